//! The API server's Pod, where real kubeadm and the real API server decide.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use lab::judge::{self, Verdict};
use lab::{EtcdSpec, EtcdTls, Leaf, Run, Site, free_port, tool};

fn add_to_api_server(site: &Site, line: &str) {
    site.edit(Site::CONFIG, "apiServer:", &format!("apiServer:\n  {line}"));
}

/// Our verdict, once the API server has given the same.
#[track_caller]
fn confirmed(site: &Site) -> Run {
    let ours = site.on_config("check");
    site.kubeadm("1.34", "init phase certs all --config kubeadm.yaml")
        .succeeds();
    let theirs = judge::config(site, Site::CONFIG, &[]);
    assert_eq!(
        ours.status == Some(0),
        theirs == Verdict::Works,
        "{theirs:?}\n{ours}"
    );
    ours
}

#[test]
fn linked_certs_need_the_mount_that_the_fix_names() {
    let site = Site::with_etcd(1);
    site.sh(
        "mkdir elsewhere; mv tls/client.* elsewhere; ln -s $PWD/elsewhere/client.{crt,key} tls",
    );
    let directory = site.at("elsewhere");
    confirmed(&site)
        .fails_only_with("pod-file-unseen")
        .says(&format!("{directory} as its hostPath and mountPath"));
    add_to_api_server(
        &site,
        &format!("extraVolumes: [{{name: a, hostPath: {directory}, mountPath: {directory}}}]"),
    );
    // A path after the port is as harmless as we say.
    site.endpoints(&[format!("{}/v3", site.etcd().clients[0])]);
    confirmed(&site).warns(&[]);
}

#[test]
fn a_directory_whose_name_starts_as_certificates_dirs_is_not_mounted() {
    let site = Site::with_etcd(1);
    site.sh("mv tls pki-etcd");
    site.edit(Site::CONFIG, "/tls/", "/pki-etcd/");
    confirmed(&site)
        .fails_only_with("pod-file-unseen")
        .says("kubeadm treats its directory as a part of");
}

#[test]
fn the_servers_of_an_override_are_dialled() {
    let site = Site::with_etcd(1);
    let mut events = EtcdSpec::mutual(&site.ca, 1).start(&site);
    let flag = format!(
        "{{name: etcd-servers-overrides, value: '/events#{}'}}",
        events.clients[0]
    );
    add_to_api_server(&site, &format!("extraArgs: [{flag}]"));
    assert!(
        site.on_config("check").warns(&[]).json["passed"]
            .to_string()
            .contains(&events.clients[0])
    );
    events.stop(0);
    confirmed(&site)
        .fails_only_with("etcd-refused")
        .says("the etcd for /events");
}

/// Connects every caller to one port of loopback, whatever it asks for.
fn proxy_to(port: u16) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let own = listener.local_addr().unwrap().port();
    let serve = move |mut caller: TcpStream| {
        let mut request = BufReader::new(caller.try_clone()?);
        (&mut request)
            .lines()
            .map_while(Result::ok)
            .find(String::is_empty);
        let mut etcd = TcpStream::connect(("127.0.0.1", port))?;
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut answers = etcd.try_clone()?;
        std::thread::spawn(move || std::io::copy(&mut answers, &mut caller));
        std::io::copy(&mut request, &mut etcd)
    };
    std::thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            std::thread::spawn(move || serve(caller));
        }
    });
    own
}

#[test]
fn an_etcd_that_only_the_pods_proxy_reaches_stands_and_falls_with_it() {
    let mut site = Site::new();
    let tls = EtcdTls {
        server: site.ca.issue(Leaf::server(&["127.0.0.1", "etcd.invalid"])),
        ..EtcdTls::mutual(&site.ca)
    };
    site.start(EtcdSpec {
        tls: Some(tls),
        ..EtcdSpec::plain(1)
    });
    let port = site.etcd().clients[0]
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    site.endpoints(&[format!("https://etcd.invalid:{port}")]);
    let proxy = format!("127.0.0.1:{}", proxy_to(port));
    add_to_api_server(
        &site,
        &format!("extraEnvs: [{{name: HTTPS_PROXY, value: 'http://{proxy}'}}]"),
    );
    let run = confirmed(&site).warns(&["etcd-proxied"]);
    assert!(
        run.json["skipped"]
            .to_string()
            .contains("only the proxy reaches it"),
        "{run}"
    );

    site.edit(Site::CONFIG, &proxy, &format!("127.0.0.1:{}", free_port()));
    confirmed(&site)
        .fails_with("etcd-proxied")
        .says("cannot be used");
}

#[test]
fn kubeconfigs_of_another_ca_stop_us_as_they_stop_kubeadm() {
    let site = Site::new();
    site.edit(Site::CONFIG, &site.at(""), "");
    site.sh("mkdir -p root/tmp; mv tls kubeadm.yaml root");
    let prepare = || site.json("prepare --offline --config /kubeadm.yaml --rootfs root");
    let kubeadm = || {
        let program = tool("kubernetes-1.34", "kubeadm");
        let phase = "init phase kubeconfig all --config /kubeadm.yaml --rootfs root";
        Run::of(&mut site.command("unshare", &format!("-rn {} {phase}", program.display())))
    };
    prepare().warns(&[]);
    kubeadm().succeeds();
    prepare().warns(&[]);

    site.remove("root/pki");
    prepare()
        .fails_only_with("kubeconfig-other-ca")
        .says("will be created");
    site.sh("mv root/etc aside");
    prepare().warns(&[]);
    site.sh("mv aside root/etc");
    let run = prepare().fails_only_with("kubeconfig-other-ca");
    assert!(
        kubeadm()
            .exits(1)
            .stderr
            .contains("does not contain a trusted CA")
    );

    let fix = run.finding("kubeconfig-other-ca")["fix"].as_str().unwrap();
    site.sh(&format!(
        "export TMPDIR=$PWD; {}",
        fix.split_once("is gone: ").unwrap().1
    ));
    prepare().warns(&[]);
    kubeadm().succeeds();
}

/// What `check` says of a manifest with these flags.
fn check_flags(site: &Site, release: &str, flags: &[String]) -> Run {
    let container = serde_json::json!({
        "name": "kube-apiserver",
        "image": format!("kube-apiserver:v{release}.3"),
        "command": ["kube-apiserver", "--etcd-servers=https://127.0.0.1:1"],
        "args": flags,
    });
    site.write(
        "pod.json",
        serde_json::json!({"kind": "Pod", "spec": {"containers": [container]}}).to_string(),
    );
    site.json("check --config-only pod.json")
}

#[test]
fn we_refuse_the_flags_that_the_api_server_cannot_parse_and_no_others() {
    let site = Site::new();
    let tries = "deserialization-cache-size=0 default-watch-cache-size=0x10 \
                 delete-collection-workers=1.5 etcd-quorum-read etcd_prefix=/a etcd-prefix \
                 etcd-compaction-interval=0 etcd-compaction-interval=1d \
                 etcd-readycheck-timeout=2s etcd-cafil=/a \
                 experimental-encryption-provider-config= storage-versions=v1 \
                 storage-initialization-timeout=1m watch-cache=no watch-cache=F \
                 watch-cache-sizes=\"a -etcd-prefix=/a";
    for release in ["1.30", "1.34"] {
        let api_server = |flags: &[&str]| {
            Run::of(
                site.command(tool(&format!("kubernetes-{release}"), "kube-apiserver"), "")
                    .args(flags),
            )
        };
        for flag in tries.split_whitespace().map(|flag| format!("--{flag}")) {
            let theirs = api_server(&["--version", &flag]);
            let ours = check_flags(&site, release, std::slice::from_ref(&flag));
            assert_eq!(
                ours.status, theirs.status,
                "{release} {flag}\n{ours}\n{theirs}"
            );
        }
        let help = api_server(&["--help"]).stdout;
        let listed = help
            .lines()
            .filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next());
        let listed: Vec<_> = listed.map(|name| format!("--{name}=")).collect();
        assert!(listed.len() > 100);
        let run = check_flags(&site, release, &listed);
        let is_denied = |words: &str| run.stdout.contains(words);
        assert!(
            !["has no flag", "was removed after", "comes with"]
                .into_iter()
                .any(is_denied),
            "{run}"
        );
    }
}
