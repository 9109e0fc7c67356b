//! What lies between an API server and etcd's members, and what etcd refuses only at a write.

use lab::judge::Verdict;
use lab::{Ca, EtcdSpec, EtcdTls, Leaf, Process, Site, etcd_tool, free_port, judge, wait_until};

#[test]
fn an_etcd_that_serves_reads_and_takes_no_transaction_is_no_yes() {
    for flags in ["--max-txn-ops=0", "--max-request-bytes=1000"] {
        let mut site = Site::new();
        site.start(EtcdSpec {
            flags: flags.to_owned(),
            ..EtcdSpec::mutual(&site.ca, 1)
        });
        let setting = flags.trim_start_matches('-').split('=').next().unwrap();
        site.on_config("prepare")
            .fails_only_with("etcd-write-refused")
            .says(setting);
    }
}

#[test]
fn the_transaction_that_is_tried_writes_nothing() {
    let site = Site::with_etcd(1);
    let revision = || {
        site.etcd()
            .etcdctl(&site, "get none -w json")
            .succeeds()
            .json["header"]["revision"]
            .clone()
    };
    let before = revision();
    site.on_config("check").warns(&[]);
    assert!(before.is_number() && revision() == before);
}

#[test]
fn a_grpc_proxy_is_named_and_not_taken_for_a_member() {
    let mut site = Site::new();
    site.start(EtcdSpec::plain(1));
    site.without_files();
    let address = format!("127.0.0.1:{}", free_port());
    let arguments = format!(
        "grpc-proxy start --endpoints {} --listen-addr {address} --advertise-client-url {address}",
        site.etcd().clients[0]
    );
    let _proxy = Process::spawn(
        &mut site.command(etcd_tool("etcd"), &arguments),
        site.path("proxy.log"),
    );
    wait_until("the proxy listens", || {
        std::net::TcpStream::connect(&address).is_ok()
    });
    site.endpoints(&[format!("http://{address}")]);
    let run = site.on_config("check").succeeds();
    assert!(
        run.has("etcd-grpc-proxy") && !run.stdout.contains("member remove"),
        "{run}"
    );
}

#[test]
fn a_client_certificate_that_etcd_would_refuse_is_not_written() {
    let mut site = Site::new();
    let clients = Ca::new("etcd-ca");
    let tls = EtcdTls {
        trusted: Some(clients.pem().to_owned()),
        ..EtcdTls::mutual(&site.ca)
    };
    site.client_pair(&clients.issue(Leaf::client("kube-apiserver-etcd-client")));
    site.start(EtcdSpec {
        tls: Some(tls),
        ..EtcdSpec::plain(1)
    });
    site.on_config("prepare").succeeds();
    site.ca.pair.write(&site, "servers");
    clients.pair.write(&site, "clients");
    let before = site.files("tls");

    site.on_config("renew apiserver-etcd-client --etcd-ca-key servers.key")
        .fails_only_with("etcd-client-cert-rejected")
        .says("is not replaced");
    assert!(site.files("tls") == before);
    site.on_config(
        "renew apiserver-etcd-client --etcd-ca-key clients.key --etcd-ca-cert clients.crt",
    )
    .succeeds()
    .lists_check("etcd accepts the new client certificate");
    assert_eq!(judge::config(&site, Site::CONFIG, &[]), Verdict::Works);

    site.etcds[0].stop(0);
    site.on_config("renew apiserver-etcd-client --etcd-ca-key servers.key")
        .fails_only_with("etcd-client-cert-rejected")
        .says("no endpoint answers");
}

#[test]
fn a_name_with_the_addresses_of_two_clusters_is_no_yes() {
    let site = Site::new();
    site.without_files();
    let port = free_port();
    let start = |address: &str| {
        let peer = format!("http://{address}:{}", free_port());
        let arguments = format!(
            "--data-dir {address} --unsafe-no-fsync --listen-client-urls http://{address}:{port} \
             --advertise-client-urls http://etcd.test:{port} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        );
        let etcd = Process::spawn(
            &mut site.command(etcd_tool("etcd"), &arguments),
            site.path(format!("{address}.log")),
        );
        wait_until("it serves", || {
            etcd.log().contains("serving client traffic")
        });
        etcd
    };
    site.write("hosts", "127.0.0.1 etcd.test\n127.0.0.2 etcd.test\n");
    site.endpoints(&[format!("http://etcd.test:{port}")]);
    let check = || {
        let mut command = site.command(
            "unshare",
            "-rm sh -c 'mount --bind hosts /etc/hosts && exec \"$@\"' sh",
        );
        command.env("RESOLV_MULTI", "on").arg(lab::program());
        lab::Run::of(command.args([
            "check",
            "--config",
            Site::CONFIG,
            "--timeout",
            "60s",
            "-o",
            "json",
        ]))
    };

    let _first = start("127.0.0.1");
    check().succeeds().says("127.0.0.2");
    let _second = start("127.0.0.2");
    check().fails_with("etcd-cluster-mismatch");
}
