//! A cluster's life by the pages of docs/guides. Between their commands, each test does what the
//! page leaves to kubeadm, a kubelet or bad luck.

mod guide;

use guide::Guide;
use lab::{Run, tool, wait_until};

use super::network::{Network, address};

const CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";
const SECRETS: &str = "/api/v1/namespaces/shop/secrets";

fn after_day_one(further_hosts: &[&str]) -> Network {
    let network = Network::new(&[&["a", "b", "c", "cp1"], further_hosts].concat());
    let mut guide = Guide::open(&network, "day-one");
    guide.step();
    guide.step();
    network.put(
        "cp1",
        CONFIG,
        &(network.get("cp1", CONFIG) + "controlPlaneEndpoint: '{cp1}:6443'\n"),
    );
    guide.step();
    network.start_api_server("cp1");
    for phase in ["upload-config kubeadm", "bootstrap-token"] {
        network.on("cp1", &format!(
            "kubeadm init phase {phase} --config {CONFIG} --kubeconfig /etc/kubernetes/super-admin.conf"
        ));
    }
    guide.finish();
    network.request(
        "cp1",
        r#"--json '{"metadata": {"name": "shop"}}'"#,
        "/api/v1/namespaces",
    );
    network.request(
        "cp1",
        r#"--json '{"metadata": {"name": "db"}, "stringData": {"word": "sesame"}}'"#,
        SECRETS,
    );
    network
}

#[track_caller]
fn has_the_secret(network: &Network, host: &str) {
    assert!(
        network
            .api(host, &format!("{SECRETS}/db"))
            .contains("c2VzYW1l")
    );
}

fn wait_for_finding(network: &Network, code: &str) {
    wait_until(code, || {
        network
            .product("members status --dir etcd-cluster")
            .has(code)
    });
}

#[test]
fn a_node_joins_and_a_year_passes() {
    let network = after_day_one(&["cp2"]);
    // It signs for the join token.
    network.on("cp1", &format!("kubeadm init phase kubeconfig controller-manager --config {CONFIG}
        kubeadm init phase control-plane controller-manager --config {CONFIG}
        sed -i 's/--controllers=.*/--controllers=bootstrapsigner/' /etc/kubernetes/manifests/kube-controller-manager.yaml
        kubelet kube-controller-manager"));

    let mut join = Guide::open(&network, "join");
    let printed = join.step();
    for (variable, flag) in [
        ("TOKEN", "--token"),
        ("HASH", "--discovery-token-ca-cert-hash"),
        ("KEY", "--certificate-key"),
    ] {
        let mut rest = printed.split_whitespace().skip_while(|word| *word != flag);
        join.set(variable, rest.nth(1).unwrap());
    }
    join.step();
    network.put("cp2", CONFIG, &network.get("cp1", CONFIG));
    network.start_api_server("cp2");
    join.finish();

    Guide::open(&network, "adopt").finish();

    let served = || [network.served("a", 2379), network.served("cp2", 6443)];
    let before = served();
    Guide::open(&network, "yearly-renewal").finish();
    assert!(before.iter().zip(served()).all(|(old, new)| *old != new));
    has_the_secret(&network, "cp2");
}

#[test]
fn a_backup_brings_back_an_object_the_data_and_the_whole_cluster() {
    let network = after_day_one(&["cp2", "d", "e", "f"]);
    network.write("offsite/.keep", "");
    network.write(
        ".config/rclone/rclone.conf",
        format!(
            "[offsite]\ntype = alias\nremote = {}\n",
            network.at("offsite")
        ),
    );
    Guide::open(&network, "backups").finish();
    let snapshot = network.sh("ls etcd-copy/*.db.age");
    let with_snapshot = |name: &str| {
        let mut guide = Guide::open(&network, name);
        guide.set("SNAPSHOT", snapshot.trim());
        guide
    };

    for name in ["restore-objects", "restore-snapshot"] {
        network.request("cp1", "-X DELETE", &format!("{SECRETS}/db"));
        with_snapshot(name).finish();
        wait_until("the Secret is back", || {
            network.api("cp1", SECRETS).contains("c2VzYW1l")
        });
    }

    for host in ["a", "b", "c", "cp1"] {
        network.cut_power(host);
    }
    network.remove("etcd-cluster");
    with_snapshot("disaster-recovery").finish();
    network.start_api_server_from("cp2", "/etc/kubernetes/kubeadm-restored.yaml");
    has_the_secret(&network, "cp2");
}

#[test]
fn each_outage_is_repaired() {
    let network = after_day_one(&[]);

    network.on(
        "b",
        "systemctl stop etcd.service; rm -r /var/lib/etcd-data/b/member",
    );
    Guide::open(&network, "lost-member").finish();
    has_the_secret(&network, "cp1");

    network.cut_power("b");
    network.cut_power("c");
    wait_for_finding(&network, "etcd-no-quorum");
    let mut lost_quorum = Guide::open(&network, "lost-quorum");
    lost_quorum.step();
    lost_quorum.step();
    has_the_secret(&network, "cp1");
    network.power_on("b");
    network.power_on("c");
    lost_quorum.finish();
    has_the_secret(&network, "cp1");
}

/// Makes the guides' directory, with other settings than day one gives it.
fn bootstrap(network: &Network, flags: &str) {
    network
        .product(&format!(
            "members bootstrap --dir etcd-cluster --ssh --member a={{a}},b={{b}},c={{c}} {flags}"
        ))
        .succeeds();
    // The network's own helpers look there.
    network.sh("ln -s etcd-cluster c");
}

#[test]
fn a_full_database_is_freed() {
    let network = Network::new(&["a", "b", "c"]);
    bootstrap(&network, "--set quota-backend-bytes=2000000");
    let value = "x".repeat(100_000);
    wait_until("the quota is reached", || {
        network.etcdctl(&format!("put key {value}")).status != Some(0)
    });
    wait_for_finding(&network, "etcd-nospace");

    Guide::open(&network, "full-database").finish();
    network.etcdctl("put key again").succeeds();
}

#[test]
fn etcd_is_upgraded() {
    let network = Network::with_etcd("3.4", &["a", "b", "c"]);
    bootstrap(&network, "");
    let program = tool("etcd-3.5", "etcd").canonicalize().unwrap();
    for host in ["a", "b", "c"] {
        network.on(
            host,
            &format!(
                "mkdir /usr/local/bin/new; ln -s '{}' /usr/local/bin/new/etcd",
                program.display()
            ),
        );
    }
    let version = Run::of(&mut network.command(&program, "--version")).stdout;
    let version = version.split_whitespace().nth(2).unwrap();

    let mut guide = Guide::open(&network, "upgrade-etcd");
    guide.set("VERSION", version);
    guide.finish();
    for host in ["a", "b", "c"] {
        let status = network.etcdctl_at(host, "endpoint status").succeeds();
        assert!(
            status.stdout.contains(version),
            "{}: {status}",
            address(host)
        );
    }
}
