//! No repair leaves two clusters that both take writes.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use lab::{Run, wait_until};

use super::super::cluster::{Cluster, NAMES};
use super::super::network::{Network, address};
use super::{NO_API_SERVER, data_directories, save};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

#[test]
fn members_that_run_out_of_sight_stop_a_repair() {
    let network = Network::new(&NAMES);
    network.bootstrap(&NAMES, "");
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    let process = || network.get("a", "/var/lib/stand-ins/etcd.service.pid");
    let before = process();

    for name in ["b", "c"] {
        network.sh_with_network(&format!("ip rule add to {} prohibit", address(name)));
    }
    network
        .attempt("restore backup.db")
        .fails_only_with("ssh-failed")
        .says("--without b,c");
    network
        .attempt(&format!("restore backup.db --without b,c {NO_API_SERVER}"))
        .fails_only_with("host-occupied")
        .says("has a quorum");

    // This directory has never seen b and c, and the cluster's own list has them.
    network
        .product("members adopt --dir late --ssh {a} --allow ssh-failed")
        .succeeds();
    network
        .product("members restore backup.db --dir late --ssh --yes")
        .fails_only_with("ssh-failed")
        .says("the cluster lists it");
    assert_eq!(process(), before);

    network.on("a", "systemctl stop etcd.service");
    assert_eq!(
        network.change("recover").json["plan"],
        serde_json::json!([])
    );
    network.in_namespaces_of("a", "ip rule add dport 2379 prohibit");
    network
        .attempt("recover")
        .fails_only_with("ssh-failed")
        .says("--without b,c");
    assert_eq!(network.on("a", "ls /var/lib/etcd-data/a"), "member\n");
}

#[test]
fn hosts_that_boot_during_the_question_leave_nothing_to_rebuild() {
    let cluster = Cluster::with_tls(3);
    cluster.kill(&["b", "c"]);

    let mut command = cluster.product(&format!(
        "members recover --without b,c {NO_API_SERVER} --dir c --apply ./apply -o json"
    ));
    let mut recover = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(recover.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.contains("MUST STAY OFF")));

    for name in ["b", "c"] {
        cluster.by_hand("restart", name);
    }
    cluster.put("key", "after-the-boot");
    let process = cluster.lab.read("c/run/a.pid");
    recover.stdin.take().unwrap().write_all(b"y\n").unwrap();

    let run = Run::from(recover.wait_with_output().unwrap());
    assert_eq!(cluster.lab.read("c/run/a.pid"), process, "{run}");
    assert_eq!(data_directories(&cluster, "a"), "member");
    assert_eq!(cluster.get("key"), "after-the-boot");
}

#[test]
fn a_second_operator_is_locked_out_while_etcd_is_down() {
    let network = Network::new(&["a"]);
    network.bootstrap(&["a"], "");
    network.etcdctl("put key saved").succeeds();
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    network.sh("cp -r c copy");

    let has_stopped =
        |journal: &serde_json::Value| journal["completed"].to_string().contains("stop-members");
    assert!(
        network
            .run_until(lab::program(), "restore backup.db", has_stopped)
            .is_none()
    );
    for command in ["recover", "restore backup.db"] {
        network
            .product(&format!("members {command} --dir copy --ssh --yes"))
            .fails_only_with("change-in-progress")
            .says("is being repaired from");
    }

    network.change("restore backup.db");
    assert_eq!(network.value_of("key"), "saved");
    assert!(!network.on("a", "ls /var/lib/etcd-data/a").contains("lock"));
}

#[test]
fn a_rollback_does_not_start_the_members_that_an_earlier_repair_left_out() {
    let cluster = Cluster::with_tls(3);
    save(&cluster, "backup.db");
    cluster.kill(&["b", "c"]);
    cluster.change(&format!("recover --without b,c {NO_API_SERVER}"));
    cluster.put("key", "in-the-new-cluster");

    // The seed member does not start with its new data, and does with its previous data.
    cluster.before_each_apply(
        "[ $MEMBER_ACTION = stop ] || [ $(ls -d c/data/a/member.before-* | \
                 wc -l) = 1 ] || exit 1",
    );
    cluster
        .attempt("restore backup.db")
        .fails_only_with("change-apply-failed")
        .says("with the data that they had before");
    assert_eq!(cluster.get("key"), "in-the-new-cluster");
    cluster
        .lab
        .sh("flock -n c/run/b.running true; flock -n c/run/c.running true");
}

#[test]
fn an_api_server_never_calls_the_old_cluster_when_its_hosts_come_back() {
    let network = Network::new(&["a", "b", "c", "cp1"]);
    network.bootstrap(&NAMES, "--control-plane {cp1}");
    network.start_api_server("cp1");
    network.on(
        "cp1",
        "kubeadm init phase upload-config kubeadm --config /etc/kubernetes/kubeadm.yaml",
    );
    let listed = || {
        NAMES.map(|name| {
            network
                .get("cp1", MANIFEST)
                .contains(&format!("{}:2379", address(name)))
        })
    };
    let stored = || {
        network.api(
            "cp1",
            "/api/v1/namespaces/kube-system/configmaps/kubeadm-config",
        )
    };
    wait_until("a holds the ConfigMap", || {
        network.on(
            "a",
            "grep -l ClusterConfiguration /var/lib/etcd-data/a/member/wal/*.wal | wc -l",
        ) == "1\n"
    });

    for name in ["b", "c"] {
        network.cut_power(name);
    }
    network.allow_only_ssh();
    network
        .change("recover --without b,c")
        .warns(&["change-member-down"; 2])
        .says("MUST STAY OFF");
    assert_eq!(listed(), [true, false, false]);

    for name in ["b", "c"] {
        network.power_on(name);
    }
    for name in ["b", "c"] {
        network.change(&format!("replace {name}"));
    }
    assert_eq!(listed(), [true; 3]);
    network
        .product("members check --ssh --dir c --deep")
        .succeeds();

    network.allow_all_ports();
    assert!(stored().contains(&address("c")));
}
