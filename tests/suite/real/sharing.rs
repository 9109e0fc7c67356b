//! `upload-certs`, `download-certs` and joins, against real kubeadm, kube-apiserver and
//! kube-controller-manager.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lab::control_plane::{ControlPlane, EtcdMode, KEY, RBAC, SECRET, SYSTEM, TOKEN};
use lab::{ApiServer, Ca, Leaf, Run, Site, free_port, wait_until};
use serde_json::{Value, json};

trait Sharing: Sized {
    /// kubeadm takes the key from the config alone.
    fn upload_by_kubeadm(&self, release: &str, config: &str);
    /// What a download left in `second`, which is then removed.
    fn take_download(&self) -> std::collections::BTreeMap<String, (u32, Vec<u8>)>;
    fn secret(&self) -> Value;
    /// The Secret, its timer, Role and RoleBinding, without what is random.
    fn uploaded_objects(&self) -> Value;
    /// Runs the command that a finding's fix ends with, on the first node.
    fn run_fix(&self, run: &Run, code: &str);
    #[track_caller]
    fn download_fails(&self, flags: &str, code: &str) -> Run;
}

impl Sharing for ControlPlane {
    fn upload_by_kubeadm(&self, release: &str, config: &str) {
        self.write(
            "keyed.yaml",
            config.replace(
                "nodeRegistration:",
                &format!("certificateKey: '{KEY}'\nnodeRegistration:"),
            ),
        );
        let arguments =
            "init phase upload-certs --upload-certs --config keyed.yaml --kubeconfig admin.conf";
        self.kubeadm(release, arguments).succeeds();
    }

    fn take_download(&self) -> std::collections::BTreeMap<String, (u32, Vec<u8>)> {
        let files = self.files("second");
        for (name, (_, content)) in &files {
            assert_eq!(content, self.read(name).as_bytes(), "{name}");
        }
        self.remove("second");
        files
    }

    fn secret(&self) -> Value {
        self.call("GET", SECRET, Value::Null)
    }

    fn uploaded_objects(&self) -> Value {
        let secret = self.secret();
        let mut owner = secret["metadata"]["ownerReferences"][0].clone();
        let timer = self.call(
            "GET",
            &format!("{SYSTEM}/secrets/{}", owner["name"].as_str().unwrap()),
            Value::Null,
        );
        assert_eq!(owner["uid"].take(), timer["metadata"]["uid"]);
        owner["name"].take();
        let lengths = |object: &Value| {
            json!(
                object["data"]
                    .as_object()
                    .unwrap()
                    .iter()
                    .map(|(key, value)| (key, value.as_str().map_or(0, str::len)))
                    .collect::<Vec<_>>()
            )
        };
        let rbac = |kind| {
            self.call(
                "GET",
                &format!("{RBAC}/{kind}/kubeadm:kubeadm-certs"),
                Value::Null,
            )
        };
        let role = rbac("roles");
        let binding = rbac("rolebindings");
        json!([
            secret["type"],
            lengths(&secret),
            owner,
            timer["type"],
            lengths(&timer),
            timer["data"]["description"],
            role["rules"],
            binding["roleRef"],
            binding["subjects"]
        ])
    }

    fn run_fix(&self, run: &Run, code: &str) {
        let fix = run.finding(code)["fix"].as_str().unwrap();
        let command = fix.rsplit_once("run: kubeadm-etcd ").unwrap().1;
        // The ConfigMap names `second`; on a real first node the files are where it says.
        self.sh("rm -rf second; mkdir second; cp -a pki tls second/");
        self.run(&format!(
            "{command} --kubeconfig admin.conf --certificate-key {KEY}"
        ))
        .succeeds();
        self.remove("second");
    }

    #[track_caller]
    fn download_fails(&self, flags: &str, code: &str) -> Run {
        let run = self.download(flags).fails_only_with(code);
        assert!(!self.path("second").exists(), "something was written");
        run
    }
}

fn round_trips(release: &str) {
    let mut plane = ControlPlane::start(release);
    for (mode, count) in [
        (EtcdMode::Tls, 9),
        (EtcdMode::Plain, 6),
        (EtcdMode::Local, 8),
    ] {
        plane.switch_to(mode);
        plane.upload_with_key().succeeds();
        let our_objects = plane.uploaded_objects();
        plane.join_phase("download-certs").succeeds();
        let by_kubeadm = plane.take_download();
        assert_eq!(by_kubeadm.len(), count);

        plane.upload_by_kubeadm(release, &plane.read(Site::CONFIG));
        assert_eq!(plane.uploaded_objects(), our_objects);
        plane.download("").warns(&[]);
        assert_eq!(plane.take_download(), by_kubeadm);
    }
}

#[test]
fn round_trips_with_kubeadm_1_34() {
    round_trips("1.34");
}

#[test]
fn round_trips_with_kubeadm_1_30() {
    round_trips("1.30");
}

#[test]
fn secrets_of_kubeadm_1_24_and_1_18_are_read() {
    let plane = ControlPlane::start("1.30");
    let config = plane.read(Site::CONFIG);
    plane.upload_by_kubeadm("1.24", &config.replace("v1.30.3", "v1.24.3"));
    plane.download("").succeeds();
    assert_eq!(plane.take_download().len(), 9);

    // 1.18 reads only /etc/kubernetes/admin.conf, so it gets a mount namespace with an /etc of its
    // own.
    plane.call("DELETE", SECRET, Value::Null);
    let old = config
        .replace("v1.30.3", "v1.18.8")
        .replace("v1beta3", "v1beta2");
    plane.write(
        "keyed.yaml",
        old.replace(
            "nodeRegistration:",
            &format!("certificateKey: '{KEY}'\nnodeRegistration:"),
        ),
    );
    plane.write("etc/kubernetes/admin.conf", plane.read("admin.conf"));
    let kubeadm = lab::tool("kubernetes-1.18", "kubeadm");
    plane.sh(&format!(
        "unshare -rm sh -c 'mount --bind etc /etc && {} init phase upload-certs --upload-certs \
         --config keyed.yaml'",
        kubeadm.display()
    ));
    plane.download("").succeeds();
    assert_eq!(plane.take_download().len(), 9);
}

#[test]
fn a_second_api_server_runs_from_what_a_join_prepared() {
    let plane = ControlPlane::start("1.34");
    assert!(plane.api.stores(&plane, "from-the-first"));
    plane.upload_with_key().warns(&[]);
    plane.json("check --config join.yaml").warns(&[]);
    plane
        .json("prepare --config join.yaml --dry-run")
        .warns(&[])
        .acts("would-create");
    assert!(!plane.path("second").exists());

    assert_eq!(
        plane.json("prepare --config join.yaml").warns(&[]).json["next"],
        "kubeadm join --config join.yaml"
    );
    let prepared = plane.files("second");
    assert_eq!(prepared.len(), 15);
    assert!(
        plane
            .x509("second/pki/apiserver.crt", "-ext subjectAltName")
            .contains("node-2, IP Address:10.96.0.1, IP Address:203.0.113.11")
    );
    plane.json("prepare --config join.yaml").warns(&[]);
    plane.join_phase("download-certs").succeeds();
    assert!(
        !plane
            .join_phase("certs")
            .succeeds()
            .stdout
            .contains("Generating")
    );
    assert_eq!(plane.files("second"), prepared);
    assert!(ApiServer::start(&plane, "1.34", "second.yaml").holds(&plane, "from-the-first"));

    // Without a key nothing is downloaded, and still no CA is made.
    plane.remove("second");
    plane.write(
        "keyless.yaml",
        plane
            .read("join.yaml")
            .replace(&format!("  certificateKey: '{KEY}'\n"), ""),
    );
    assert!(
        plane
            .json("prepare --config keyless.yaml")
            .exits(1)
            .has("pki-incomplete")
    );

    // kubeadm's join never asks etcd.
    plane.endpoints(&[format!("https://127.0.0.1:{}", free_port())]);
    plane.publish_config();
    plane
        .json("prepare --config join.yaml")
        .fails_only_with("etcd-refused");
    assert!(!plane.path("second").exists());
}

#[test]
fn an_upload_without_config_is_diagnosed_and_the_printed_fix_works() {
    let plane = ControlPlane::start("1.34");
    plane.upload_with_key().succeeds();
    let good = plane.secret();
    let refused = plane.json("upload-certs --kubeconfig admin.conf").exits(2);
    assert_eq!(
        refused.findings(),
        [refused.finding("upload-needs-config").clone()]
    );
    assert_eq!(plane.secret(), good);

    // As on a real node, where kubeadm finds the files in its default directory.
    plane.sh("mkdir -p etc/kubernetes; cp -a pki etc/kubernetes/");
    let kubeadm = lab::tool("kubernetes-1.34", "kubeadm");
    let upload = format!(
        "{} init phase upload-certs --upload-certs --certificate-key {KEY} --kubeconfig admin.conf",
        kubeadm.display()
    );
    plane.sh(&format!(
        "echo 'hosts: files' > etc/nsswitch.conf; unshare -rm sh -c 'mount --bind etc /etc && \
         {upload}'"
    ));
    plane
        .join_phase("download-certs")
        .exits(1)
        .logs("does not include the required certificate or key");
    plane.sh("rm -rf second");

    assert!(
        plane
            .on_config("check --kubeconfig admin.conf")
            .fails_only_with("secret-uploaded-without-config")
            .json["join"]["ready"]
            == false
    );
    let diagnosis = plane.download_fails("", "secret-uploaded-without-config");
    plane.run_fix(&diagnosis, "secret-uploaded-without-config");
    plane.join_phase("download-certs").succeeds();
    assert_eq!(plane.take_download().len(), 9);
}

#[test]
fn each_reason_for_a_failed_download_has_its_own_name() {
    let mut plane = ControlPlane::start("1.34");
    let readiness = |plane: &ControlPlane| {
        plane.json(&format!(
            "check --config kubeadm.yaml --kubeconfig admin.conf --certificate-key {KEY}"
        ))
    };
    plane.download_fails("", "join-rbac-missing");
    plane.upload_with_key().succeeds();
    assert_eq!(readiness(&plane).succeeds().json["join"]["ready"], true);

    plane.download_fails("--certificate-key abc123", "certificate-key-malformed");
    plane.download_fails(
        &format!("--certificate-key {}", "f".repeat(64)),
        "certificate-key-wrong",
    );

    let mut value = STANDARD
        .decode(plane.secret()["data"]["sa.key"].as_str().unwrap())
        .unwrap();
    value[40] ^= 1;
    plane.call(
        "PATCH",
        SECRET,
        json!({"data": {"sa.key": STANDARD.encode(value)}}),
    );
    plane.download_fails("", "secret-damaged").says("sa.key");
    plane.call("PATCH", SECRET, json!({"data": {"external-etcd.key": ""}}));
    let empty = plane
        .download_fails("", "secret-incomplete")
        .says("external-etcd.key");
    plane.run_fix(&empty, "secret-incomplete");

    plane.call(
        "DELETE",
        &format!("{RBAC}/rolebindings/kubeadm:kubeadm-certs"),
        Value::Null,
    );
    wait_until("the binding is gone", || {
        readiness(&plane).has("join-rbac-missing")
    });
    plane.run_fix(
        &plane.download_fails("", "join-rbac-missing"),
        "join-rbac-missing",
    );

    // kubeadm uploads any file, and its download then fails half-way.
    let key = plane.read("pki/ca.key");
    plane.write("pki/sa.key", &key);
    plane.upload_by_kubeadm("1.34", &plane.read(Site::CONFIG));
    plane
        .download_fails("", "key-mismatch")
        .says("the node that uploaded it");
    plane.remove("pki/sa.pub");
    plane.upload_with_key().fails_only_with("file-missing");
    plane.on_config("prepare").succeeds();

    let by_flags = |token: &str, pin: &str| {
        plane.json(&format!(
            "download-certs {} --token {token} {pin} --certificate-key {KEY} --timeout 2s \
             --dry-run",
            plane.api.address()
        ))
    };
    let pin = format!("--discovery-token-ca-cert-hash {}", plane.pin());
    plane.upload_with_key().succeeds();
    by_flags(TOKEN, &pin).succeeds();
    by_flags(TOKEN, "--discovery-token-unsafe-skip-ca-verification").succeeds();
    by_flags(TOKEN, "").fails_only_with("discovery-no-pin");
    by_flags(
        TOKEN,
        &format!("--discovery-token-ca-cert-hash sha256:{KEY}"),
    )
    .fails_only_with("discovery-pin-mismatch")
    .says(&plane.pin());
    by_flags("abcdef.ffffffffffffffff", &pin).fails_only_with("join-token-wrong");
    by_flags("zzzzzz.0123456789abcdef", &pin).fails_only_with("join-token-expired");
    let stale = plane
        .api
        .write_kubeconfig(&plane, "stale.conf", "zzzzzz.0123456789abcdef");
    plane.download_fails(&format!("--kubeconfig {stale}"), "join-token-expired");

    plane
        .upload(&format!("--certificate-key {KEY} --ttl 5m"))
        .succeeds();
    assert!(readiness(&plane).succeeds().has("secret-expiring"));
    plane
        .upload(&format!("--certificate-key {KEY} --ttl 1s"))
        .succeeds();
    wait_until("the controllers delete the Secret", || {
        plane.api.request(&plane, "GET", SECRET, &Value::Null).0 == 404
    });
    plane.download_fails("", "secret-missing");
    assert!(
        readiness(&plane)
            .succeeds()
            .codes("warning")
            .contains(&"secret-missing")
    );

    plane.call(
        "DELETE",
        &format!("{SYSTEM}/configmaps/kubeadm-config"),
        Value::Null,
    );
    plane.download_fails("", "cluster-config-missing");
    plane.stop_controller();
    plane.call(
        "DELETE",
        "/api/v1/namespaces/kube-public/configmaps/cluster-info",
        Value::Null,
    );
    plane.download_fails("", "discovery-cluster-info");
}

#[test]
fn downloads_keep_what_exists_and_reach_the_cluster_in_every_way() {
    let mut plane = ControlPlane::start("1.34");
    plane.upload_with_key().succeeds();
    plane.write("second/pki/ca.crt", "an earlier cluster's");
    plane.write("second/pki/sa.key", plane.read("pki/sa.key"));
    let before = plane.files("second");
    plane.download("").fails_only_with("file-differs");
    assert_eq!(plane.files("second"), before);
    plane.download("--force").succeeds().acts("reused");
    let (_, (mode, backup)) = plane
        .files("second")
        .into_iter()
        .find(|(name, _)| name.starts_with("pki/ca.crt.bak-"))
        .unwrap();
    assert_eq!(
        (mode, backup.as_slice()),
        (0o600, b"an earlier cluster's".as_slice())
    );
    plane.remove("second");

    plane.write("key", format!("\u{feff}{}\r\n", KEY.to_uppercase()));
    let info = plane.call(
        "GET",
        "/api/v1/namespaces/kube-public/configmaps/cluster-info",
        Value::Null,
    );
    plane.write(
        "cluster-info.conf",
        info["data"]["kubeconfig"].as_str().unwrap(),
    );
    plane.api.write_kubeconfig(&plane, "token.conf", TOKEN);
    for way in [
        "--kubeconfig admin.conf",
        "--discovery-file token.conf",
        &format!("--discovery-file cluster-info.conf --tls-bootstrap-token {TOKEN}"),
    ] {
        let run = plane
            .run(&format!(
                "download-certs {way} --certificate-key-file key -v"
            ))
            .succeeds()
            .logs("GET https://");
        assert!(
            ![KEY, &TOKEN[7..], "PRIVATE KEY"]
                .iter()
                .any(|secret| run.to_string().contains(secret)),
            "{run}"
        );
        assert_eq!(plane.take_download().len(), 9);
    }

    // The printed command works as it is, though its token is signed only after the download has
    // begun to wait.
    plane.stop_controller();
    let upload = plane
        .run("upload-certs --config kubeadm.yaml --kubeconfig admin.conf --print-join-command -v")
        .succeeds();
    let key = upload.stdout.lines().last().unwrap();
    assert!(key.len() == 64 && !upload.stderr.contains(key), "{upload}");
    let arguments = upload
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("kubeadm join "))
        .unwrap();
    let mut download = plane.command(lab::program(), &format!("download-certs {arguments}"));
    let mut waiting = lab::Process::spawn(&mut download, plane.path("waiting.log"));
    wait_until("it waits", || {
        waiting
            .log()
            .contains("waiting up to 5 minutes for the controller manager")
    });
    plane.start_controller();
    wait_until("the download ends", || waiting.has_exited());
    assert_eq!(plane.take_download().len(), 9);
    plane
        .kubeadm(
            "1.34",
            &format!("join phase control-plane-prepare download-certs {arguments}"),
        )
        .succeeds();
    assert_eq!(plane.take_download().len(), 9);
}

#[test]
fn a_token_that_is_not_signed_yet_is_waited_for_and_told_from_an_expired_one() {
    const LATE: &str = "latest.0123456789abcdef";
    let mut plane = ControlPlane::start("1.34");
    plane.upload_with_key().succeeds();
    plane.stop_controller();
    plane
        .kubeadm(
            "1.34",
            &format!("token create {LATE} --kubeconfig admin.conf"),
        )
        .succeeds();
    plane
        .kubeadm(
            "1.34",
            "token create lapsed.0123456789abcdef --ttl 1s --kubeconfig admin.conf",
        )
        .succeeds();
    let join = plane.read("join.yaml").replace(TOKEN, LATE);
    let prepare = |config: &str| {
        plane.write("late.yaml", config);
        plane.json("prepare --config late.yaml --timeout 2s -v")
    };

    let brief = format!("{join}timeouts: {{discovery: 3s}}\n");
    prepare(&brief)
        .fails_only_with("join-token-unsigned")
        .says("is valid")
        .says("within 3 seconds");
    let old = join
        .replace("v1beta4", "v1beta3")
        .replace("discovery:\n", "discovery:\n  timeout: 4s\n");
    prepare(&old)
        .fails_only_with("join-token-unsigned")
        .says("within 4 seconds");

    // The controller is down here too, so only the API server can tell.
    for unknown in [
        "lapsed.0123456789abcdef",
        "nobody.0123456789abcdef",
        "latest.ffffffffffffffff",
    ] {
        let run = prepare(&join.replace(LATE, unknown)).fails_only_with("join-token-expired");
        assert!(!run.stderr.contains("waiting up to"), "{run}");
    }

    let unpinned = brief.replace(
        &format!("caCertHashes: ['{}']", plane.pin()),
        "unsafeSkipCAVerification: true",
    );
    let run = prepare(&unpinned)
        .fails_only_with("join-token-unsigned")
        .says("without a CA hash");
    let is_anonymous = |request: &str| request.ends_with("/cluster-info");
    assert!(
        run.stderr
            .lines()
            .filter(|line| line.starts_with("GET "))
            .all(is_anonymous),
        "{run}"
    );

    // A server that publishes the pinned CA beside its own is not verified by that pin.
    let info = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
    let other = Ca::new("other");
    let published = plane.call("GET", info, Value::Null)["data"]["kubeconfig"]
        .as_str()
        .unwrap()
        .to_owned();
    let own = plane.read("pki/ca.crt");
    let both = published.replace(&STANDARD.encode(&own), &STANDARD.encode(own + other.pem()));
    plane.call("PATCH", info, json!({"data": {"kubeconfig": both}}));
    plane.write("other.crt", other.pem());
    prepare(&brief.replace(&plane.pin(), &plane.pin_of("other.crt")))
        .fails_only_with("api-unreachable")
        .says("certificate");
    plane.call("PATCH", info, json!({"data": {"kubeconfig": published}}));
    assert!(!plane.path("second").exists());

    plane.write("late.yaml", join);
    let mut command = plane.command(lab::program(), "prepare --config late.yaml -v");
    let mut waiting = lab::Process::spawn(&mut command, plane.path("waiting.log"));
    // That many requests outlast the time that one request gets.
    wait_until("it has asked for long", || {
        waiting.log().matches("/version").count() > 27 || waiting.has_exited()
    });
    plane.start_controller();
    wait_until("prepare ends", || waiting.has_exited());
    assert!(
        waiting.log().contains("kubeadm join --config late.yaml"),
        "{}",
        waiting.log()
    );
}

#[test]
fn a_discovery_file_is_fetched_from_a_trusted_https_server_only() {
    let plane = ControlPlane::start("1.34");
    plane.upload_with_key().succeeds();
    let web_ca = Ca::new("web");
    plane.write("web-ca.crt", web_ca.pem());
    plane.write("other-ca.crt", Ca::new("other").pem());
    web_ca
        .issue(Leaf::server(&["127.0.0.1", "files.test"]))
        .write(&plane, "web");

    // With -HTTP, each file is a whole response.
    let info = plane.call(
        "GET",
        "/api/v1/namespaces/kube-public/configmaps/cluster-info",
        Value::Null,
    );
    for (name, head, body) in [
        (
            "cluster.conf",
            "200 OK",
            info["data"]["kubeconfig"].as_str().unwrap(),
        ),
        ("moved", "302 Found\r\nLocation: /cluster.conf", ""),
        (
            "to-plain",
            "302 Found\r\nLocation: http://127.0.0.1:1/cluster.conf?signature=hush",
            "",
        ),
        ("circle", "302 Found\r\nLocation: /circle", ""),
        ("gone", "404 Not Found", ""),
        ("page", "200 OK", "<html>Sign in</html>"),
    ] {
        let length = body.len();
        plane.write(
            name,
            format!(
                "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            ),
        );
    }
    let port = free_port();
    let serve = format!("s_server -HTTP -accept 127.0.0.1:{port} -cert web.crt -key web.key");
    let _server = lab::Process::spawn(&mut plane.command("openssl", &serve), plane.path("web.log"));
    wait_until("the web server listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });

    let fetch = |url: &str, environment: &[(&str, &str)]| {
        let arguments = format!(
            "download-certs --discovery-file {url} --token {TOKEN} --certificate-key {KEY} -o json"
        );
        let mut command = plane.command(lab::program(), &arguments);
        let run = Run::of(
            command
                .env("SSL_CERT_FILE", "web-ca.crt")
                .envs(environment.iter().copied()),
        );
        assert!(!run.to_string().contains("hush"), "{run}");
        run
    };
    let at = |path: &str| format!("https://127.0.0.1:{port}/{path}");
    for path in ["cluster.conf", "moved"] {
        fetch(&at(path), &[]).warns(&[]);
        assert_eq!(plane.take_download().len(), 9);
    }
    let refused =
        |run: Run, cause: &str| assert_eq!(run.says(cause).codes("error"), ["input-unreadable"]);
    refused(
        fetch(
            &at("cluster.conf?signature=hush"),
            &[("SSL_CERT_FILE", "other-ca.crt")],
        ),
        "certificate",
    );
    refused(fetch(&at("to-plain"), &[]), "not https");
    refused(fetch(&at("circle"), &[]), "redirects");
    refused(fetch(&at("gone"), &[]), "404");
    fetch(&at("page"), &[]).fails_only_with("kubeconfig-invalid");
    assert!(!plane.path("second").exists());

    // Only the proxy knows this name.
    let (proxy, requests) = connect_proxy(port);
    let proxy = format!("http://user:hush@127.0.0.1:{proxy}");
    fetch("https://files.test/moved", &[("HTTPS_PROXY", &proxy)]).warns(&[]);
    assert_eq!(plane.take_download().len(), 9);
    let request = requests.try_recv().unwrap();
    assert!(
        request.starts_with("CONNECT files.test:443 ")
            && request.contains(&STANDARD.encode("user:hush")),
        "{request}"
    );
    refused(
        fetch(
            "https://misnamed.test/cluster.conf",
            &[("HTTPS_PROXY", &proxy)],
        ),
        "certificate",
    );
}

/// A proxy that leads every CONNECT to one loopback port. Returns its own port, and the requests'
/// heads.
fn connect_proxy(to: u16) -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let port = listener.local_addr().unwrap().port();
    let (heads, received) = mpsc::channel();
    std::thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let lines = BufReader::new(&caller)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            heads.send(lines.collect::<Vec<_>>().join("\n")).unwrap();
            let mut server = TcpStream::connect(("127.0.0.1", to)).unwrap();
            caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let mut from = server.try_clone().unwrap();
            let mut back = caller.try_clone().unwrap();
            std::thread::spawn(move || std::io::copy(&mut from, &mut back));
            let _ = std::io::copy(&mut caller, &mut server);
            let _ = server.shutdown(Shutdown::Both);
        }
    });
    (port, received)
}

#[test]
fn a_refused_upload_leaves_the_secret_alone() {
    let plane = ControlPlane::start("1.34");
    let quiet = plane.run(&format!(
        "upload-certs --config kubeadm.yaml --kubeconfig admin.conf --certificate-key {KEY} \
         --skip-certificate-key-print"
    ));
    assert!(!quiet.succeeds().stdout.contains(KEY));
    let good = plane.secret();
    plane.sh("mkdir saved; cp -a pki tls kubeadm.yaml admin.conf saved/");
    let refused = |code: &str| {
        let run = plane.upload("").fails_with(code);
        assert_eq!(plane.secret(), good);
        plane.sh("cp -a saved/* .");
        run
    };
    plane.upload("--dry-run").succeeds().acts("would-replace");
    plane.remove("tls/client.key");
    refused("file-missing");
    plane.client(Leaf::client("client").valid(-9, -1));
    refused("cert-expired");
    plane.local_etcd();
    refused("cluster-config-mismatch");
    Ca::new("kubernetes").pair.write(&plane, "pki/ca");
    refused("cluster-config-mismatch");
    plane.client_pair(&plane.ca.pair);
    refused("upload-etcd-ca-key");
    plane.api.write_kubeconfig(&plane, "admin.conf", "nobody");
    refused("api-denied");
    plane.write("admin.conf", "apiVersion: v1\nkind: Config\n");
    refused("kubeconfig-invalid");
    plane.remove("pki/front-proxy-ca.key");
    refused("upload-ca-keyless").says("front-proxy-client.crt");

    plane.remove("pki/front-proxy-ca.key");
    plane
        .upload(&format!(
            "--certificate-key {KEY} --allow upload-ca-keyless"
        ))
        .succeeds();
    plane.join_phase("download-certs").succeeds();
    assert_eq!(plane.take_download().len(), 8);
    plane
        .json("prepare --config join.yaml")
        .fails_only_with("ca-keyless");

    plane.unset(&["controlPlaneEndpoint"]);
    plane.publish_config();
    assert!(
        plane
            .json("check --config join.yaml")
            .exits(1)
            .has("cluster-no-endpoint")
    );
}

#[test]
fn uploads_that_race_or_lose_the_server_leave_one_whole_secret() {
    let plane = ControlPlane::start("1.34");
    let opens = |key: &str| {
        plane
            .download(&format!("--certificate-key {key} --dry-run"))
            .status
            == Some(0)
    };
    for _ in 0..3 {
        plane.api.request(&plane, "DELETE", SECRET, &Value::Null);
        let upload = || {
            plane.upload("").succeeds().json["certificateKey"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let keys = std::thread::scope(|scope| {
            [scope.spawn(upload), scope.spawn(upload)].map(|thread| thread.join().unwrap())
        });
        assert_eq!(keys.iter().filter(|key| opens(key)).count(), 1);
    }

    // The server goes away after ever more of the client's bytes, until an upload gets through.
    plane.upload_with_key().succeeds();
    let mut failures = 0;
    for budget in (0..).step_by(600) {
        let relay = format!("127.0.0.1:{}", relay(plane.api.port, budget));
        plane.write(
            "relayed.conf",
            plane
                .read("admin.conf")
                .replace(&plane.api.address(), &relay),
        );
        let run = plane.on_config(&format!(
            "upload-certs --kubeconfig relayed.conf --certificate-key {}",
            "e".repeat(64)
        ));
        if run.status == Some(0) {
            break;
        }
        failures += 1;
        run.fails_only_with("api-unreachable");
        assert!(opens(KEY), "the old Secret was lost after {budget} bytes");
    }
    assert!(failures > 5 && opens(&"e".repeat(64)));
}

/// Passes connections on to a port until the callers have sent `budget` bytes in all.
fn relay(to: u16, mut budget: usize) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let mut server = TcpStream::connect(("127.0.0.1", to)).unwrap();
            let mut from = server.try_clone().unwrap();
            let mut back = caller.try_clone().unwrap();
            std::thread::spawn(move || std::io::copy(&mut from, &mut back));
            let mut bytes = [0; 65_536];
            while let Ok(length @ 1..) = caller.read(&mut bytes) {
                let Some(left) = budget.checked_sub(length) else {
                    return drop(caller.shutdown(Shutdown::Both));
                };
                budget = left;
                server.write_all(&bytes[..length]).unwrap();
            }
        }
    });
    port
}

#[test]
fn kubeadm_reads_a_secret_that_carries_the_provider_config() {
    let plane = ControlPlane::start_with("1.34", |site| {
        let file = site.write(
            "pki/providers.yaml",
            lab::encryption::config(&["secrets"], &[lab::encryption::identity()]),
        );
        let flag = format!(
            "apiServer:\n  extraArgs: [{{name: encryption-provider-config, value: {file}}}]"
        );
        site.edit(Site::CONFIG, "apiServer:", &flag);
    });
    plane.upload_with_key().succeeds();
    assert!(plane.secret()["data"]["kubeadm-etcd.v1.encryption-config"].is_string());
    plane.join_phase("download-certs").succeeds();
    assert_eq!(plane.take_download().len(), 9);
    plane.download("").succeeds();
    assert!(plane.take_download().contains_key("pki/providers.yaml"));
}

#[test]
fn an_api_server_that_throttles_is_named_as_such() {
    let site = Site::new();
    site.on_config("prepare --offline").succeeds();
    site.ca
        .issue(Leaf::server(&["127.0.0.1"]))
        .write(&site, "web");
    // With -HTTP, each file is a whole response.
    let body = json!({"kind": "Status", "code": 429, "message": "too many requests"}).to_string();
    site.write(
        "api/v1/namespaces/kube-system/configmaps/kubeadm-config",
        format!("HTTP/1.1 429 Too Many Requests\r\nRetry-After: 600\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
    );
    let port = free_port();
    let serve = format!("s_server -HTTP -accept 127.0.0.1:{port} -cert web.crt -key web.key");
    let _server = lab::Process::spawn(&mut site.command("openssl", &serve), site.path("web.log"));
    wait_until("it listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "one",
        "clusters": [{"name": "one", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": site.at("tls/ca.crt")}}],
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one"}}],
        "users": [{"name": "one", "user": {"token": "none"}}],
    });
    site.write("admin.conf", kubeconfig.to_string());
    site.json("upload-certs --from-cluster --kubeconfig admin.conf --timeout 60s")
        .fails_only_with("api-failed")
        .says("is overloaded");
}
