//! What a repair will need is checked before it stops anything.

use lab::Run;

use super::super::cluster::Cluster;
use super::super::network::Network;
use super::save;

const PROCESS: &str = "/var/lib/stand-ins/etcd.service.pid";

#[test]
fn a_snapshot_over_the_quota_is_refused() {
    let cluster = Cluster::with_tls(1);
    for number in 0..6 {
        cluster.put(&number.to_string(), &"x".repeat(120_000));
    }
    save(&cluster, "backup.db");
    cluster
        .lab
        .sh("echo ETCD_QUOTA_BACKEND_BYTES=500000 >>c/members/a/etcd.env");
    let process = cluster.lab.read("c/run/a.pid");

    cluster
        .attempt("restore backup.db")
        .fails_only_with("etcd-nospace")
        .says("--set quota-backend-bytes=");
    assert_eq!(cluster.lab.read("c/run/a.pid"), process);

    cluster.change("restart --accept-pause --set quota-backend-bytes=4000000");
    cluster.change("restore backup.db").warns(&[]);
}

#[test]
fn a_disk_without_room_for_the_new_data_is_refused() {
    let network = Network::new(&["a"]);
    network.on("a", "mkdir /var/lib/etcd-data");
    network.in_namespaces_of("a", "mount -t tmpfs -o size=200m none /var/lib/etcd-data");
    network.bootstrap(&["a"], "");
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    let process = network.get("a", PROCESS);

    network
        .attempt("restore backup.db")
        .fails_only_with("member-disk")
        .says("the repair needs");
    assert_eq!(network.get("a", PROCESS), process);
    assert_eq!(network.on("a", "ls /var/lib/etcd-data/a"), "member\n");
}

#[test]
fn the_hosts_own_programs_are_enough_and_a_missing_one_is_named() {
    let network = Network::new(&["a"]);
    network.bootstrap(&["a"], "");
    network.etcdctl("put key saved").succeeds();
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    let process = network.get("a", PROCESS);
    let without_etcd_here = |arguments: &str| {
        let mut command = network.command(
            lab::program(),
            &format!("members {arguments} --dir c --yes --ssh -o json"),
        );
        Run::of(command.env("PATH", "/usr/bin:/bin"))
    };

    without_etcd_here("restore backup.db")
        .fails_only_with("repair-program")
        .says("needs etcdutl 3.");
    assert_eq!(network.get("a", PROCESS), process);

    let etcdutl = lab::etcd_tool("etcdutl").canonicalize().unwrap();
    network.on("a", &format!("ln -s {} /usr/local/bin/", etcdutl.display()));
    without_etcd_here("restore backup.db").succeeds();
    network.etcdctl("put key later").succeeds();
    network.on("a", "systemctl stop etcd.service");
    without_etcd_here("recover --rebuild").succeeds();
    assert_eq!(network.value_of("key"), "later");
}
