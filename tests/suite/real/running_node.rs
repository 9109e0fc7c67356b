//! The commands with no config, on a node whose files are under `--rootfs`.

use lab::control_plane::{ControlPlane, SYSTEM};
use lab::judge::{self, Verdict};
use lab::{ApiServer, EtcdSpec, Leaf, Run, Site, free_port};
use serde_json::{Value, json};

const MANIFEST: &str = "root/etc/kubernetes/manifests/kube-apiserver.yaml";
const CONFIG_MAP: &str = "ConfigMap kube-system/kubeadm-config";
const DRIFT: &str = "etcd-settings-drift";

/// Gives the node its certificates, and the manifest that kubeadm writes for the config.
fn install(site: &Site) {
    site.write(MANIFEST, ApiServer::manifest(site, "1.34", Site::CONFIG));
    site.sh("mkdir -p root/$PWD; cp -a pki tls root/$PWD/");
}

/// With kubeconfigs that lead to no API server.
fn node_in_an_outage(members: usize) -> Site {
    let site = Site::with_etcd(members);
    site.set(
        "controlPlaneEndpoint",
        &format!("127.0.0.1:{}", free_port()),
    );
    site.on_config("prepare").succeeds();
    let directory = site.at("root/etc/kubernetes");
    site.kubeadm(
        "1.34",
        &format!("init phase kubeconfig admin --config kubeadm.yaml --kubeconfig-dir {directory}"),
    )
    .succeeds();
    install(&site);
    site
}

fn bare(site: &Site, command: &str) -> Run {
    site.json(&format!("{command} --rootfs root"))
}

fn servers(site: &Site) -> Vec<String> {
    let manifest = site.read(MANIFEST);
    let list = manifest
        .lines()
        .find_map(|line| line.split_once("--etcd-servers="))
        .unwrap()
        .1;
    let mut urls: Vec<_> = list.split(',').map(str::to_owned).collect();
    urls.sort();
    urls
}

#[test]
fn with_no_manifest_each_command_says_what_it_needs() {
    let site = Site::new();
    site.sh("mkdir root");
    for command in ["check", "check-expiration", "renew", "sync-endpoints"] {
        assert!(bare(&site, command).exits(2).has("usage"), "{command}");
    }
}

#[test]
fn an_expired_etcd_client_is_found_and_renewed_while_the_api_server_is_down() {
    let site = node_in_an_outage(1);
    let run = bare(&site, "check --strict").succeeds();
    assert_eq!(run.json["read"], json!([MANIFEST]));
    assert!(
        run.json["skipped"].to_string().contains("kubeadm-config"),
        "{run}"
    );

    let pair = site
        .ca
        .issue(Leaf::client("kube-apiserver-etcd-client").valid(-9, -1));
    pair.write(&site, &format!("root{}", site.at("tls/client")));
    let run = bare(&site, "check")
        .fails_only_with("cert-expired")
        .says("--etcd-certfile");
    assert_eq!(run.finding("cert-expired")["location"]["file"], MANIFEST);
    let run = bare(&site, "check-expiration").fails_only_with("cert-expired");
    assert_eq!(
        run.finding("cert-expired")["fix"],
        "kubeadm-etcd renew apiserver-etcd-client --rootfs root"
    );
    assert_eq!(run.json["read"], json!([MANIFEST]));

    bare(&site, "renew").fails_only_with("renew-needs-ca-key");
    site.write("ca.key", &site.ca.pair.key);
    assert_eq!(
        bare(&site, "renew --etcd-ca-key ca.key").warns(&[]).json["read"],
        json!([MANIFEST])
    );
    assert!(
        bare(&site, "check --strict").succeeds().json["passed"]
            .to_string()
            .contains("pki has no fault")
    );
    let renewed = format!("root{}", site.at("pki/apiserver.crt"));
    assert_ne!(site.read(&renewed), site.read("pki/apiserver.crt"));
    assert_eq!(site.sans(&renewed), site.sans("pki/apiserver.crt"));
    site.sh("cp -a root/$PWD/{pki,tls} .");
    assert_eq!(judge::manifest(&site, &site.read(MANIFEST)), Verdict::Works);
}

#[test]
fn a_joined_node_with_a_keyless_ca_and_its_own_serving_pair_raises_no_alarm() {
    let site = node_in_an_outage(1);
    site.sh("cd root/$PWD; rm pki/ca.key; cp pki/apiserver.* tls");
    site.edit(MANIFEST, "pki/apiserver.", "tls/apiserver.");
    bare(&site, "check").warns(&[]);
    assert!(
        bare(&site, "check-expiration")
            .warns(&[])
            .stdout
            .contains("pki/front-proxy-client.crt")
    );
}

#[test]
fn the_manifests_own_endpoints_are_dialled_and_brought_back_to_the_voters() {
    let mut site = node_in_an_outage(3);
    let all = servers(&site);
    let gone = format!("https://127.0.0.1:{}", free_port());
    site.edit(MANIFEST, &all[1], &gone);
    for command in ["check", "check --config kubeadm.yaml"] {
        let run = bare(&site, command).fails_only_with("etcd-refused");
        assert_eq!(run.finding("etcd-refused")["location"]["file"], MANIFEST);
    }
    let before = site.files("root");
    assert!(
        bare(&site, "sync-endpoints --dry-run").succeeds().json["diff"]
            .as_str()
            .unwrap()
            .contains(&all[1])
    );
    assert_eq!(site.files("root"), before);
    assert_eq!(
        bare(&site, "sync-endpoints").warns(&[]).json["read"],
        json!([MANIFEST])
    );
    assert_eq!(servers(&site), all);
    bare(&site, "check --strict").succeeds();

    // A member that is down is not gone, and without a quorum nobody knows who is.
    site.etcds[0].stop(2);
    lab::wait_until("the other two have a leader", || {
        site.etcd().etcdctl(&site, "put a b").status == Some(0)
    });
    assert_eq!(bare(&site, "sync-endpoints").succeeds().json["diff"], "");
    site.endpoints(&all[..2]);
    let away = bare(
        &site,
        "sync-endpoints --config kubeadm.yaml --manifest-only --dry-run",
    )
    .succeeds();
    assert_ne!(away.json["diff"], "");
    site.etcds[0].stop(1);
    bare(&site, "sync-endpoints").exits(1);
    assert_eq!(servers(&site), all);
}

#[test]
fn an_upgrade_is_judged_by_the_manifest_when_nothing_else_is_left() {
    let mut site = node_in_an_outage(1);
    bare(&site, "check --kubernetes-version 1.35").warns(&[]);
    bare(&site, "check --kubernetes-version 1.36").fails_only_with("upgrade-skips-release");

    let old = EtcdSpec {
        release: "3.4",
        ..EtcdSpec::mutual(&site.ca, 1)
    }
    .start(&site);
    site.edit(MANIFEST, &site.etcd().clients[0], &old.clients[0]);
    site.edit(MANIFEST, "v1.34.3", "v1.30.3");
    site.etcds.push(old);
    assert!(!bare(&site, "check").succeeds().has("etcd-version-too-old"));
    bare(&site, "check --kubernetes-version 1.31")
        .warns(&["etcd-version-too-old"])
        .says("3.5.24");

    // With the files of an etcd that kubeadm runs, it is kubeadm that upgrades it.
    site.sh(
        "cd root/$PWD; mkdir pki/etcd; cp tls/ca.crt pki/etcd; for e in crt key; do cp \
         tls/client.$e pki/apiserver-etcd-client.$e; done",
    );
    site.edit(MANIFEST, "tls/ca.crt", "pki/etcd/ca.crt");
    site.edit(MANIFEST, "tls/client", "pki/apiserver-etcd-client");
    assert!(!bare(&site, "check --kubernetes-version 1.31").has("etcd-version-too-old"));
}

#[test]
fn the_config_map_is_added_and_tells_what_an_upgrade_would_do() {
    let plane = ControlPlane::start("1.34");
    let publish = || plane.phase("upload-config kubeadm --config kubeadm.yaml");
    let stored = || {
        plane.call(
            "GET",
            &format!("{SYSTEM}/configmaps/kubeadm-config"),
            Value::Null,
        )["data"]
            .clone()
    };
    let upgrade = |flags: &str| bare(&plane, &format!("check --kubernetes-version 1.35 {flags}"));
    publish();
    install(&plane);
    plane.write("root/etc/kubernetes/admin.conf", plane.read("admin.conf"));
    for command in [
        "check",
        "check-expiration",
        "renew --dry-run",
        "sync-endpoints",
    ] {
        assert_eq!(
            bare(&plane, command).succeeds().json["read"],
            json!([MANIFEST, CONFIG_MAP]),
            "{command}"
        );
    }
    upgrade("").warns(&[]);

    // The ConfigMap still names the etcd that the data was moved away from.
    let right = stored();
    let mut former = EtcdSpec::mutual(&plane.ca, 1).start(&plane);
    plane.endpoints(&former.clients);
    publish();
    bare(&plane, "check")
        .warns(&[DRIFT])
        .says("node: kubeadm-etcd sync-endpoints");
    upgrade("")
        .fails_only_with(DRIFT)
        .says("which holds other data");
    former.stop(0);
    upgrade("")
        .fails_only_with("etcd-refused")
        .says("after the upgrade");
    bare(&plane, "sync-endpoints").warns(&[]);
    assert_eq!(stored(), right);

    plane.edit(
        MANIFEST,
        "    - --etcd-servers",
        "    - --etcd-prefix=/own\n    - --etcd-servers",
    );
    upgrade("").fails_only_with(DRIFT).says("none of its data");
    let patch = "spec: {containers: [{name: kube-apiserver, args: [--etcd-prefix=/own]}]}";
    plane.write("root/patches/kube-apiserver.yaml", patch);
    upgrade("--patches /patches").warns(&[]);
    bare(&plane, "check --patches /none").fails_only_with("pod-patch");
}
