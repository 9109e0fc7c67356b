//! Broken and unusual set-ups on real etcd. Those marked `confirmed` are put to the real API server
//! as well.

use std::io::{Read, Write};
use std::net::TcpListener;

use lab::judge::{self, Verdict};
use lab::{Ca, EtcdSpec, EtcdTls, Leaf, Pair, Run, Site, free_port, wait_until};
use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose as Usage, IsCa};

fn judge_broken(site: &Site, codes: &[&str], says: &str, confirm: bool) {
    let run = site.on_config("prepare").fails_with(codes[0]).says(says);
    let mut found = run.codes("error");
    found.dedup();
    assert_eq!(found, codes, "{run}");
    assert!(
        run.findings()
            .iter()
            .all(|finding| finding["location"].is_object() && finding["fix"] != ""),
        "{run}"
    );
    assert!(!site.path("pki").exists(), "something was written");
    if confirm {
        site.kubeadm("1.34", "init phase certs all --config kubeadm.yaml")
            .succeeds();
        assert_ne!(
            judge::config(site, Site::CONFIG, &[]),
            Verdict::Works,
            "a false alarm"
        );
    }
}

fn judge_healthy(site: &Site, warnings: &[&str], confirm: bool) {
    site.on_config("prepare").warns(warnings);
    assert_eq!(site.files("pki").len(), 12);
    if confirm {
        assert_eq!(
            judge::config(site, Site::CONFIG, &[]),
            Verdict::Works,
            "a miss"
        );
    }
}

/// Each row: name, whether to confirm, the error codes in order, a piece of the report, and the
/// set-up.
macro_rules! broken {
    ($($name:ident $($confirmed:ident)?: $codes:expr, $says:literal, |$site:ident| $setup:expr;)*) => {$(
        #[test]
        #[allow(unused_mut)]
        fn $name() {
            let mut $site = Site::new();
            $setup;
            judge_broken(&$site, &$codes, $says, stringify!($($confirmed)?) == "confirmed");
        }
    )*};
}

/// Each row: name, whether to confirm, the warnings, and the set-up.
macro_rules! healthy {
    ($($name:ident $($confirmed:ident)?: $warnings:expr, |$site:ident| $setup:expr;)*) => {$(
        #[test]
        fn $name() {
            let mut $site = Site::new();
            $setup;
            judge_healthy(&$site, &$warnings, stringify!($($confirmed)?) == "confirmed");
        }
    )*};
}

trait SetUps: Sized {
    fn up(&mut self) -> &mut Self;
    fn serving_pair(&mut self, server: Pair) -> &mut Self;
    fn serving(&mut self, leaf: Leaf) -> &mut Self;
    fn trusting(&mut self, trusted: Option<String>) -> &mut Self;
    fn with_flags(&mut self, flags: &str) -> &mut Self;
    fn full(&mut self) -> &mut Self;
    /// A client certificate that openssl makes, for what rcgen cannot.
    fn openssl_client(&self, key: &str, signing: &str);
    fn intermediate(&self, leaf: Leaf) -> Ca;
    /// Turns etcd's own auth on, after these etcdctl commands.
    fn enable_auth(&self, commands: &[&str]);
    fn grant(&self, permission: &str);
}

impl SetUps for Site {
    fn up(&mut self) -> &mut Self {
        self.start(EtcdSpec::mutual(&self.ca, 1));
        self
    }

    fn serving_pair(&mut self, server: Pair) -> &mut Self {
        let tls = EtcdTls {
            server,
            trusted: Some(self.ca.pem().to_owned()),
        };
        self.start(EtcdSpec {
            tls: Some(tls),
            ..EtcdSpec::plain(1)
        });
        self
    }

    fn serving(&mut self, leaf: Leaf) -> &mut Self {
        self.serving_pair(self.ca.issue(leaf))
    }

    fn trusting(&mut self, trusted: Option<String>) -> &mut Self {
        self.start(EtcdSpec {
            tls: Some(EtcdTls {
                trusted,
                ..EtcdTls::mutual(&self.ca)
            }),
            ..EtcdSpec::plain(1)
        });
        self
    }

    fn with_flags(&mut self, flags: &str) -> &mut Self {
        self.start(EtcdSpec {
            flags: flags.to_owned(),
            ..EtcdSpec::mutual(&self.ca, 1)
        });
        self
    }

    fn full(&mut self) -> &mut Self {
        self.with_flags("--quota-backend-bytes 100000");
        let put = format!("put key {}", "x".repeat(60_000));
        wait_until("the quota is hit", || {
            self.etcd().etcdctl(self, &put).status != Some(0)
        });
        self
    }

    fn openssl_client(&self, key: &str, signing: &str) {
        self.ca.pair.write(self, "signer");
        self.sh(&format!(
            "openssl req -new -newkey {key} -nodes -keyout tls/client.key -subj /CN=client 2>/dev/null |
             openssl x509 -req -CA signer.crt -CAkey signer.key -set_serial 7 -days 365 -out tls/client.crt {signing} 2>/dev/null"
        ));
    }

    fn intermediate(&self, leaf: Leaf) -> Ca {
        leaf.signed_by(Some(&self.ca))
    }

    fn enable_auth(&self, commands: &[&str]) {
        for command in ["user add root:secret", "user grant-role root root"]
            .iter()
            .chain(commands)
            .chain(&["auth enable"])
        {
            self.etcd().etcdctl(self, command).succeeds();
        }
    }

    fn grant(&self, permission: &str) {
        let grant = format!("role grant-permission k8s --prefix {permission}");
        let user = "kube-apiserver-etcd-client";
        self.enable_auth(&[
            &format!("user add {user} --no-password"),
            "role add k8s",
            &grant,
            &format!("user grant-role {user} k8s"),
        ]);
    }
}

fn client() -> Leaf {
    Leaf::client("client")
}

fn local_server() -> Leaf {
    Leaf::server(&["127.0.0.1"])
}

/// A server that sends these bytes to every caller.
fn answering(answer: &'static [u8]) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = (stream.read(&mut [0; 4096]), stream.write_all(answer));
        }
    });
    port
}

/// Ends TLS in front of a plain etcd, as stunnel does, and offers no protocol by ALPN.
fn tls_proxy(pair: &Pair, backend: &str) -> u16 {
    use rustls::pki_types::pem::PemObject;
    let chain = vec![PemObject::from_pem_slice(pair.certificate.as_bytes()).unwrap()];
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = config
        .with_single_cert(
            chain,
            PemObject::from_pem_slice(pair.key.as_bytes()).unwrap(),
        )
        .unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config));
    let backend = backend.replace("http://", "");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let port = free_port();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind(("127.0.0.1", port)))
        .unwrap();
    let serve = async move {
        while let Ok((caller, _)) = listener.accept().await {
            let handshake = acceptor.accept(caller);
            let backend = tokio::net::TcpStream::connect(backend.clone());
            tokio::spawn(async {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut backend.await?).await
            });
        }
    };
    std::thread::spawn(move || runtime.block_on(serve));
    port
}

const VERSION_PAGE: &[u8] =
    b"HTTP/1.1 200 OK\r\nServer: impostor\r\nContent-Length: 23\r\n\r\n{\"etcdserver\":\"3.5.30\"}";

mod broken {
    use super::*;

    broken! {
        ca_file_missing: ["file-missing"], "caFile", |site| site.up().remove("tls/ca.crt");
        key_file_missing: ["file-missing"], "keyFile", |site| site.up().remove("tls/client.key");
        certificate_is_a_directory: ["file-unreadable"], "directory", |site| site.up().sh("rm tls/client.crt; mkdir tls/client.crt");
        certificate_in_der: ["file-format"], "-inform der",
            |site| site.up().sh("openssl x509 -in tls/client.crt -outform der -out der; mv der tls/client.crt");
        ca_with_a_byte_order_mark confirmed: ["file-format"], "byte order mark",
            |site| { site.up(); site.write("tls/ca.crt", format!("\u{feff}{}", site.ca.pem())) };
        ca_file_holds_a_key_too confirmed: ["file-format"], "a private key among",
            |site| site.up().sh("cat tls/client.key >> tls/ca.crt");
        key_encrypted: ["key-encrypted"], "passphrase",
            |site| site.up().sh("openssl pkey -in tls/client.key -aes128 -passout pass:word -out locked; mv locked tls/client.key");
        files_swapped: ["file-swapped"], "swap the two",
            |site| site.up().sh("cd tls; mv client.crt x; mv client.key client.crt; mv x client.key; chmod 600 *");
        key_of_another_certificate: ["key-mismatch"], "is not the key of",
            |site| { site.up(); site.write("tls/client.key", site.ca.issue(client()).key) };
        client_from_another_ca confirmed: ["cert-untrusted", "etcd-client-cert-rejected"], "it trusts \"CN=etcd-ca\"",
            |site| site.up().client_pair(&Ca::new("other-ca").issue(client()));
        client_from_a_ca_of_the_same_name: ["cert-untrusted", "etcd-client-cert-rejected"], "same name",
            |site| site.up().client_pair(&Ca::new("etcd-ca").issue(client()));
        intermediate_missing: ["cert-untrusted", "etcd-client-cert-rejected"], "is an intermediate, append it",
            |site| { site.up(); site.client_pair(&site.intermediate(Leaf::authority("issuing")).issue(client())) };
        intermediate_expired: ["cert-expired"], "the intermediate", |site| {
            let issuing = site.up().intermediate(Leaf::authority("issuing").valid(-30, -2));
            site.client_pair(&issuing.issue(client()).followed_by(&issuing));
        };
        intermediate_is_no_ca: ["cert-chain-invalid"], "lacks CA:TRUE", |site| {
            let issuing = site.up().intermediate(Leaf::client("issuing"));
            site.client_pair(&issuing.issue(client()).followed_by(&issuing));
        };
        client_without_client_auth confirmed: ["cert-usage"], "clientAuth", |site| site.up().client(client().usages(&[Usage::ServerAuth]));
        client_signed_with_sha1: ["cert-weak-signature"], "SHA-1", |site| site.up().openssl_client("rsa:2048", "-sha1");
        client_expired: ["cert-expired"], "expired 3 days ago", |site| site.up().client(client().valid(-10, -3));
        client_not_yet_valid confirmed: ["cert-not-yet-valid"], "another 3 days", |site| site.up().client(client().valid(3, 300));
        wrong_ca_file: ["etcd-server-untrusted", "cert-untrusted"], "CN=other-ca",
            |site| site.up().write("tls/ca.crt", Ca::new("other-ca").pem());
        https_without_files: ["etcd-server-untrusted"], "the system's roots", |site| site.up().without_files();
        no_client_certificate: ["etcd-client-cert-required"], "CN=etcd-ca", |site| site.up().unset(&["certFile", "keyFile"]);
        etcd_trusts_another_ca: ["etcd-client-cert-rejected"], "CN=other-ca", |site| site.trusting(Some(Ca::new("other-ca").pem().to_owned()));
        client_revoked: ["etcd-client-cert-rejected"], "revoked", |site| {
            let list = site.write("revoked.crl", Ca::revocation_list(7));
            site.with_flags(&format!("--client-crl-file {list}")).client(client().with(|it| it.serial_number = Some(7.into())));
        };
        rejected_over_tls_1_2: ["etcd-client-cert-rejected"], "CN=other-ca", |site| {
            let tls = EtcdTls { trusted: Some(Ca::new("other-ca").pem().to_owned()), ..EtcdTls::mutual(&site.ca) };
            site.start(EtcdSpec { tls: Some(tls), flags: "--tls-max-version TLS1.2".to_owned(), ..EtcdSpec::plain(1) });
        };
        no_such_host: ["etcd-no-such-host"], "etcd.invalid", |site| site.endpoints(&["https://etcd.invalid:2379"]);
        nothing_listens: ["etcd-refused"], "nothing listens", |site| site.endpoints(&[format!("https://127.0.0.1:{}", free_port())]);
        closes_at_once: ["etcd-unreachable"], "without an answer", |site| site.endpoints(&[format!("https://127.0.0.1:{}", answering(b""))]);
        one_of_three_down: ["etcd-refused"], "if member m1 is permanently lost", |site| { site.start(EtcdSpec::mutual(&site.ca, 3)); site.etcds[0].stop(1) };
        no_port confirmed: ["config-endpoint-no-port"], "2379", |site| site.endpoints(&["https://127.0.0.1"]);
        http_against_tls confirmed: ["etcd-scheme-mismatch"], "speaks TLS", |site| {
            site.up().without_files();
            site.endpoints(&[site.etcd().clients[0].replace("https", "http")]);
        };
        tls_against_http: ["etcd-scheme-mismatch"], "speaks plain HTTP", |site| {
            site.start(EtcdSpec::plain(1));
            site.endpoints(&[site.etcd().clients[0].replace("http", "https")]);
        };
        peer_port confirmed: ["etcd-peer-port"], "the client URL that member m0 advertises", |site| { site.up(); site.endpoints(&site.etcd().peers) };
        peer_port_that_refuses_our_address: ["etcd-peer-port"], "client URL", |site| {
            site.up().client(Leaf::server(&["203.0.113.10"]));
            site.endpoints(&site.etcd().peers);
        };
        server_lacks_the_san confirmed: ["etcd-server-name"], "IP:203.0.113.21", |site| site.serving(Leaf::server(&["203.0.113.21"]));
        server_has_only_a_common_name: ["etcd-server-name"], "only the common name", |site| site.serving(Leaf::server(&[]));
        server_expired: ["etcd-server-expired"], "expired 2 days ago", |site| site.serving(local_server().valid(-9, -2));
        server_not_yet_valid: ["etcd-server-not-yet-valid"], "clock", |site| site.serving(local_server().valid(2, 300));
        server_without_server_auth: ["etcd-server-usage"], "serverAuth", |site| site.serving(local_server().usages(&[Usage::ClientAuth]));
        server_from_another_ca: ["etcd-server-untrusted"], "CN=other-ca", |site| site.serving_pair(Ca::new("other-ca").issue(local_server()));
        server_chain_is_too_deep: ["etcd-server-invalid"], "allows 0 intermediates", |site| {
            let upper = site.intermediate(Leaf::authority("upper").with(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))));
            let lower = Leaf::authority("lower").signed_by(Some(&upper));
            site.serving_pair(lower.issue(local_server()).followed_by(&lower).followed_by(&upper));
        };
        server_key_was_replaced_alone: ["etcd-tls-handshake"], "InternalError", |site| {
            site.up().sh("cp tls/client.key etcd-*/tls0/server.key");
        };
        auth_does_not_know_our_name confirmed: ["etcd-auth-denied"], "kube-apiserver-etcd-client", |site| site.up().enable_auth(&[]);
        auth_lets_us_only_read: ["etcd-auth-denied"], "not write it", |site| site.up().grant("read /registry/");
        quorum_lost: ["etcd-no-quorum"], "2 of the 3 voters", |site| {
            site.start(EtcdSpec::mutual(&site.ca, 3));
            (1..3).for_each(|index| site.etcds[0].stop(index));
            site.endpoints(&site.etcd().clients[..1]);
        };
        learner: ["etcd-learner"], "member promote", |site| {
            site.up();
            let learner = site.etcds[0].add_learner(&site.lab);
            site.endpoints(&[&site.etcd().clients[0], &learner]);
        };
        database_is_full: ["etcd-nospace"], "member m0", |site| site.full();
        database_is_full_behind_auth: ["etcd-nospace"], "member m0", |site| site.full().grant("readwrite /registry/");
        corruption_alarm: ["etcd-corrupt"], "CORRUPT", |site| {
            site.start(EtcdSpec::plain(1));
            site.without_files();
            site.sh(&format!(r#"curl -fsS {}/v3/maintenance/alarm -d '{{"action":"ACTIVATE","memberID":"1","alarm":"CORRUPT"}}'"#, site.etcd().clients[0]));
        };
        requests_are_too_large_for_etcd: ["etcd-read-failed"], "larger than max", |site| {
            site.up();
            let prefix = format!("[{{name: etcd-prefix, value: {}}}]", "p".repeat(1_100_000));
            site.edit(Site::CONFIG, "apiServer:", &format!("apiServer:\n  extraArgs: {prefix}"));
        };
        two_clusters: ["etcd-cluster-mismatch"], "2 different etcd clusters", |site| site.up().up();
        web_server_with_a_version_page: ["etcd-not-etcd"], "impostor", |site| {
            site.without_files();
            site.endpoints(&[format!("http://127.0.0.1:{}", answering(VERSION_PAGE))]);
        };
        ssh_server: ["etcd-not-etcd"], "neither TLS nor HTTP", |site| site.endpoints(&[format!("https://127.0.0.1:{}", answering(b"SSH-2.0-test\r\n"))]);
        metrics_port: ["etcd-not-etcd"], "gRPC", |site| {
            let metrics = format!("https://127.0.0.1:{}", free_port());
            site.with_flags(&format!("--listen-metrics-urls {metrics}")).endpoints(&[metrics]);
        };
        proxy_without_alpn confirmed: ["etcd-tls-handshake"], "ALPN", |site| {
            site.start(EtcdSpec::plain(1));
            site.endpoints(&[format!("https://127.0.0.1:{}", tls_proxy(&site.ca.issue(local_server()), &site.etcd().clients[0]))]);
        };
        ca_expired: ["cert-expired"], "the CA", |site| {
            site.ca = Leaf::authority("etcd-ca").valid(-99, -1).signed_by(None);
            site.write("tls/ca.crt", site.ca.pem());
            site.up().client(client());
        };
        etcd_too_old: ["etcd-version-too-old"], "3.5.24", |site| site.start(EtcdSpec { release: "3.4", ..EtcdSpec::mutual(&site.ca, 1) });
    }
}

mod healthy {
    use super::*;

    healthy! {
        three_members confirmed: [], |site| site.start(EtcdSpec::mutual(&site.ca, 3));
        version_1_client confirmed: [], |site| site.up().openssl_client("rsa:2048", "");
        client_without_usages: [], |site| site.up().client(client().usages(&[]));
        client_with_any_usage: [], |site| site.up().client(client().usages(&[Usage::Any]));
        client_that_is_a_ca: [], |site| site.up().client(Leaf::authority("client"));
        ed25519_client confirmed: [], |site| site.up().client(client().key(&rcgen::PKCS_ED25519));
        p521_on_both_sides: [], |site| {
            site.serving(local_server().key(&rcgen::PKCS_ECDSA_P521_SHA512)).client(client().key(&rcgen::PKCS_ECDSA_P521_SHA512));
        };
        rsa_1024_client confirmed: ["cert-uncheckable"], |site| site.up().openssl_client("rsa:1024", "");
        server_that_is_a_ca: [], |site| site.serving(local_server().with(|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)));
        server_without_client_auth: [], |site| site.serving(local_server().usages(&[Usage::ServerAuth]));
        ca_bundle_with_an_expired_stranger: [], |site| {
            site.up();
            site.write("tls/ca.crt", Leaf::authority("etcd-ca").valid(-90, -9).signed_by(None).pem().to_owned() + site.ca.pem());
        };
        client_with_its_intermediate: [], |site| {
            let issuing = site.up().intermediate(Leaf::authority("issuing"));
            site.client_pair(&issuing.issue(client()).followed_by(&issuing));
        };
        certificate_and_key_in_one_file confirmed: [], |site| {
            site.up().sh("cat tls/client.key >> tls/client.crt");
            site.set("    keyFile", &site.at("tls/client.crt"));
        };
        text_and_crlf_around_the_pem: [], |site| site.up().sh(r"openssl x509 -text -in tls/client.crt | sed 's/$/\r/' > x; mv x tls/client.crt");
        key_after_ec_parameters: [], |site| site.up().sh("(openssl ecparam -name prime256v1; openssl ec -in tls/client.key) > x; cat x > tls/client.key");
        files_mounted_as_kubernetes_does: [], |site| site.up().sh("cd tls; mkdir ..v1; mv *.* ..v1; ln -s ..v1 ..data; for f in ca.crt client.crt client.key; do ln -s ..data/$f $f; done");
        endpoint_by_name_with_a_slash: [], |site| { site.up(); site.endpoints(&[site.etcd().clients[0].replace("127.0.0.1", "localhost") + "/"]) };
        tls_1_2_only: [], |site| site.with_flags("--tls-max-version TLS1.2");
        json_gateway_off: [], |site| site.with_flags("--enable-grpc-gateway=false");
        separate_cas_for_clients_and_servers confirmed: ["cert-untrusted"], |site| {
            let clients = Ca::new("client-ca");
            site.trusting(Some(clients.pem().to_owned())).client_pair(&clients.issue(client()));
        };
        auth_with_a_role_on_the_prefix confirmed: ["etcd-auth-limited"], |site| site.up().grant("readwrite /registry/");
        auth_with_the_root_role: [], |site| {
            site.up().enable_auth(&["user add kube-apiserver-etcd-client --no-password", "user grant-role kube-apiserver-etcd-client root"]);
        };
        plain_http: ["etcd-plain-http"], |site| { site.start(EtcdSpec::plain(1)); site.without_files() };
        plain_peer_port confirmed: ["etcd-plain-http", "etcd-peer-port"], |site| {
            // From 3.6 the peer port serves no clients.
            site.start(EtcdSpec { release: "3.5", ..EtcdSpec::plain(1) });
            site.without_files();
            site.endpoints(&site.etcd().peers);
        };
        etcd_asks_for_no_certificate: ["etcd-no-client-auth"], |site| site.trusting(None).unset(&["certFile", "keyFile"]);
        client_expires_tomorrow: ["cert-expiring"], |site| site.up().client(client().valid(-9, 1));
        server_expires_soon: ["etcd-server-expiring"], |site| site.serving(local_server().valid(-9, 9));
        key_readable_by_all: ["key-mode"], |site| site.up().chmod("tls/client.key", 0o644);
        ca_key_lies_beside_it: ["etcd-ca-key-on-node"], |site| site.up().ca.pair.clone().write(&site, "tls/ca");
        members_left_out: ["etcd-member-unlisted"], |site| { site.start(EtcdSpec::mutual(&site.ca, 3)); site.endpoints(&site.etcd().clients[..1]) };
        data_of_an_earlier_cluster: ["etcd-data-present"], |site| { site.up(); site.etcd().etcdctl(&site, "put /registry/x y").succeeds() };
        data_under_another_prefix: [], |site| {
            site.up().edit(Site::CONFIG, "apiServer:", "apiServer:\n  extraArgs: [{name: etcd-prefix, value: /second}]");
            site.etcd().etcdctl(&site, "put /registry/x y").succeeds();
        };
        http_moved_to_another_port: ["etcd-version-page"], |site| site.with_flags(&format!("--listen-client-http-urls https://127.0.0.1:{}", free_port()));
        etcd_3_4_for_kubernetes_1_30: [], |site| {
            site.start(EtcdSpec { release: "3.4", ..EtcdSpec::mutual(&site.ca, 1) });
            site.for_release("1.30");
        };
    }
}

#[test]
fn the_peer_ports_fix_is_the_members_client_url() {
    let site = Site::with_etcd(3);
    let etcd = site.etcd();
    site.endpoints(&[&etcd.clients[0], &etcd.peers[1], &etcd.clients[2]]);
    let run = site.on_config("check").fails_only_with("etcd-peer-port");
    assert_eq!(
        run.finding("etcd-peer-port")["fix"],
        format!(
            "use {}, the client URL that member m1 advertises",
            etcd.clients[1]
        )
    );
    assert_eq!(run.finding("etcd-peer-port")["location"]["line"], 18);
}

#[test]
fn a_silent_endpoint_hides_nothing_about_the_others() {
    let site = Site::with_etcd(1);
    let silent = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    site.endpoints(&[
        &format!("https://{}", silent.local_addr().unwrap()),
        &site.etcd().peers[0],
        &site.etcd().clients[0],
    ]);
    let run = site
        .on_config("check --timeout 3s")
        .lists_check("member m0 of 1");
    assert_eq!(
        run.codes("error"),
        ["etcd-timeout", "etcd-peer-port"],
        "{run}"
    );
}

#[test]
fn checks_leave_etcd_as_it_was() {
    let site = Site::with_etcd(1);
    let revision = || {
        site.etcd()
            .etcdctl(&site, "get '' --prefix -w json")
            .succeeds()
            .json["header"]["revision"]
            .clone()
    };
    let before = revision();
    site.on_config("check").warns(&[]);
    assert_eq!(revision(), before);
}

#[test]
fn a_future_date_is_applied_to_what_etcd_serves() {
    let site = Site::with_etcd(1);
    let run = site.on_config("check --at 400d");
    assert_eq!(
        run.codes("error"),
        ["cert-expired", "etcd-server-expired"],
        "{run}"
    );
}

#[test]
fn a_clock_that_differs_is_a_warning() {
    let site = Site::with_etcd(1);

    let mut check = site.command(lab::program(), "check --config kubeadm.yaml -o json");
    Run::of(
        check
            .env("LD_PRELOAD", lab::faults::library(&site))
            .env("CLOCK_AHEAD", "600"),
    )
    .warns(&["etcd-clock-skew"])
    .says("10 minutes behind");
}

#[test]
fn a_proxy_that_the_api_server_would_use_is_a_warning() {
    let site = Site::new();
    site.endpoints(&["https://etcd.invalid:2379"]);
    let check = |no_proxy: &str| {
        let mut check = site.command(lab::program(), "check --config kubeadm.yaml -o json");
        Run::of(
            check
                .env("HTTPS_PROXY", "http://127.0.0.1:1")
                .env("no_proxy", no_proxy),
        )
        .has("etcd-proxied")
    };
    assert!(check("") && !check(".invalid"));
}
