//! Repairs with the directory and the hosts apart, and with hosts that are lost.

use super::NO_API_SERVER;
use lab::wait_until;

use super::super::network::{Network, address};

#[test]
fn a_repair_goes_on_without_the_hosts_that_the_operator_names() {
    let network = Network::new(&["a", "b", "c", "d"]);
    network.bootstrap(&["a", "b", "c"], "--set wal-dir=/var/lib/etcd-wal");
    let get = || {
        network
            .etcdctl("get key --print-value-only --command-timeout 60s")
            .succeeds()
            .stdout
    };
    network.etcdctl("put key saved").succeeds();
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    network.etcdctl("put key later").succeeds();
    network
        .product("members restore backup.db --dir c --yes --apply /bin/true")
        .exits(2)
        .says("--ssh");

    // A member that runs on with the old data would be a second cluster.
    network.put("a", "/etc/sudo-asks", "");
    network
        .attempt("restore backup.db")
        .fails_only_with("ssh-failed")
        .says("a password is required");
    network
        .attempt(&format!("restore backup.db --without a {NO_API_SERVER}"))
        .fails_only_with("host-occupied")
        .says("member a runs");
    network.remove("hosts/a/etc/sudo-asks");
    wait_until("c holds it", || {
        network.on("c", "grep -l later /var/lib/etcd-wal/*.wal | wc -l") == "1\n"
    });
    network.cut_power("a");
    network.cut_power("b");
    network
        .product("members adopt --dir late --ssh {c}")
        .fails_with("ssh-failed");
    network
        .product("members adopt --dir late --ssh {c} --allow ssh-failed")
        .succeeds();
    let plan = network
        .product(&format!(
            "members recover --dir late --ssh --dry-run --without a,b {NO_API_SERVER}"
        ))
        .succeeds()
        .json;
    assert_eq!(plan["plan"][0], "c: stop etcd");
    assert!(
        plan["cautions"]
            .to_string()
            .contains(&format!("{} MUST STAY OFF", address("b"))),
        "{plan}"
    );

    // Those hosts may boot again with their old data, so only the operator can leave them out.
    network
        .attempt("recover")
        .fails_only_with("ssh-failed")
        .says("--without a,b");
    network
        .attempt("recover --without a,b")
        .fails_with("repair-api-server-unseen");
    network
        .change(&format!("recover --without a,b {NO_API_SERVER}"))
        .warns(&["change-member-down"; 2])
        .says(&format!("{} MUST STAY OFF", address("a")));
    assert_eq!(get(), "later\n");
    network.power_on("a");
    network.change("replace a");
    network
        .change("restore backup.db --without b")
        .warns(&["change-member-down"]);
    assert_eq!(get(), "saved\n");
    network.change("replace b={d}");
    network
        .product("members check --ssh --dir c --deep")
        .warns(&["member-unsafe-setting"; 3]);
    let left = network.on(
        "c",
        "cd /var/lib; ls -d etcd-wal* etcd-data/c/member* | sed 's/-2.*//' | xargs",
    );
    let moved = |root: &str| format!("{root} {root}.before {root}.before");
    assert_eq!(
        left.trim(),
        format!("{} {}", moved("etcd-data/c/member"), moved("etcd-wal"))
    );
}

#[test]
fn an_api_server_comes_back_with_the_members_after_the_ca_has_expired() {
    let network = Network::new(&["a", "b", "c", "cp1"]);
    network.bootstrap(&["a", "b", "c"], "--control-plane {cp1}");
    network.start_api_server("cp1");
    network.on(
        "cp1",
        "kubeadm init phase upload-config kubeadm --config /etc/kubernetes/kubeadm.yaml",
    );
    network.sh(
        "openssl x509 -in c/ca/ca.crt -signkey c/ca/ca.key -days -1 -out expired.crt; cp c/ca/ca.key key.pem; rm -r c
                for file in hosts/?/etc/etcd/pki/ca.crt hosts/cp1/etc/kubernetes/pki/etcd/ca.crt; do cp expired.crt $file; done",
    );
    for host in ["a", "b", "c"] {
        network.on(
            host,
            "systemctl stop etcd.service; systemctl start etcd.service",
        );
    }
    let ca = "--ca-cert expired.crt --ca-key key.pem --algorithm ECDSA-P256";
    network
        .product(&format!(
            "members adopt --dir c --ssh {{a}} --control-plane {{cp1}} {ca} --timeout 2s"
        ))
        .succeeds();
    network.change("renew --timeout 2s");
    assert_eq!(
        network.get("cp1", "/etc/kubernetes/pki/etcd/ca.crt"),
        network.read("c/ca/ca.crt")
    );
    network.product("check --ssh {cp1}").succeeds();
    assert!(
        network
            .api(
                "cp1",
                "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
            )
            .contains("ClusterConfiguration")
    );
}

#[test]
fn a_member_is_replaced_whose_host_was_dead_before_there_was_a_directory() {
    let network = Network::new(&["a", "b", "c", "d"]);
    network.bootstrap(&["a", "b", "c"], "");
    network.cut_power("b");
    network.sh("mv c lost");
    let ca = "--ca-cert lost/ca/ca.crt --ca-key lost/ca/ca.key --algorithm ECDSA-P256";
    network
        .product(&format!(
            "members adopt --dir c --ssh {{c}} --allow ssh-failed {ca}"
        ))
        .succeeds();
    network
        .attempt("replace b")
        .fails_only_with("change-no-such-member")
        .says("b=HOST");
    network.change("replace b={d}");
    let status = network.product("members status --dir c --deep").warns(&[]);
    assert!(
        status.json["quorum"]["healthy"] == 3 && status.stdout.contains(&address("d")),
        "{status}"
    );
}

#[test]
fn a_restore_moves_a_log_directory_aside_and_makes_lost_directories_anew() {
    let network = Network::new(&["a"]);
    // The log's own directory is inside `member`, and so moves with it.
    network.bootstrap(&["a"], "--set wal-dir=/var/lib/etcd-data/a/member/log");
    network.etcdctl("put key saved").succeeds();
    network
        .product("snapshot save backup.db --dir c")
        .succeeds();
    network.etcdctl("put key later").succeeds();
    let data = || network.on("a", "ls /var/lib/etcd-data/a | sed 's/-2.*//' | xargs");

    network.change("restore backup.db");
    assert_eq!(
        (network.value_of("key"), data()),
        ("saved".to_owned(), "member member.before\n".to_owned())
    );

    // A host that has lost the directories above the data gets them back open, so that a service
    // user can reach its own.
    network.on("a", "systemctl stop etcd.service; rm -r /var/lib/etcd-data");
    network.change("restore backup.db");
    assert_eq!(
        network.on(
            "a",
            "stat -c %a /var/lib/etcd-data /var/lib/etcd-data/a/member | xargs"
        ),
        "755 700\n"
    );
    assert_eq!(network.value_of("key"), "saved");
}

#[test]
fn a_place_that_cannot_be_looked_at_does_not_count_as_empty() {
    let network = Network::new(&["a"]);
    network.on(
        "a",
        "mkdir -p /var/lib/etcd-data/a/member /etc/kubernetes/manifests; chmod 000 \
         /var/lib/etcd-data /etc/kubernetes",
    );
    let bootstrap = network.product(
        "members bootstrap --dir c --member a={a} --ssh --ssh-no-sudo --algorithm ECDSA-P256",
    );
    let expiry = network.product("check-expiration --ssh {a} --ssh-no-sudo");
    network.on("a", "chmod 755 /var/lib/etcd-data /etc/kubernetes");
    bootstrap
        .fails_only_with("ssh-failed")
        .says("Permission denied");
    expiry
        .fails_only_with("host-error")
        .says("Permission denied");
}

#[test]
fn a_connection_that_breaks_in_the_middle_of_a_step_leaves_the_member_running() {
    let network = Network::new(&["a", "b", "c"]);
    network.bootstrap(&["a", "b", "c"], "");
    // The first stop on this host also ends every ssh session that it has.
    network.on("b", r#"cd /usr/local/bin; mv systemctl real-systemctl
        printf '#!/bin/sh\nif [ $1 = stop ] && mkdir /var/lib/dropped; then pkill -9 -f "sshd.*: admin"; fi\nexec real-systemctl "$@"\n' >systemctl
        chmod +x systemctl"#);
    network
        .attempt("restart --set snapshot-count=7000")
        .fails_only_with("ssh-failed")
        .says("cannot reach");
    network.change("restart --set snapshot-count=7000");
    assert!(
        network
            .get("b", "/etc/etcd/etcd.env")
            .contains("ETCD_SNAPSHOT_COUNT=7000\n")
    );
    // With no flag, the command finds the member of that host.
    assert_eq!(
        network.product("members status --ssh {b}").succeeds().json["quorum"]["healthy"],
        3
    );
}

#[test]
fn the_release_of_a_stopped_member_is_read_from_its_program() {
    let network = Network::with_etcd("3.5", &["a"]);
    network.bootstrap(&["a"], "");
    network
        .product("snapshot save backup.db --dir c")
        .succeeds();
    network.on("a", "systemctl stop etcd.service");
    let program = network.path("hosts/a/usr/local/bin/etcd");
    std::fs::remove_file(&program).unwrap();
    std::os::unix::fs::symlink(
        lab::tool("etcd-3.4", "etcd").canonicalize().unwrap(),
        program,
    )
    .unwrap();

    let checked = network
        .product("members check --ssh {a}")
        .fails_with("member-data-release");
    assert_eq!(checked.fields("members", "etcdVersion"), ["3.4"]);
    network
        .attempt("restore backup.db")
        .fails_with("repair-program")
        .says("the members run 3.4");
}
