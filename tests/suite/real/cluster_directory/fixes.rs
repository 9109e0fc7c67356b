//! The commands in fixes, run as they are printed from the operator's machine. Each must make its
//! finding go away.

use lab::{Run, wait_until};

use super::network::Network;

/// Runs `ask`, the fix of its finding, and `ask` again.
#[track_caller]
fn cure(network: &Network, code: &str, ask: impl Fn() -> Run) {
    network.apply_fix(ask().finding(code));
    let after = ask();
    assert!(!after.has(code), "{after}");
}

#[test]
fn the_fixes_for_a_cluster_work_as_printed() {
    let network = Network::new(&["a", "b", "c"]);
    network.bootstrap(&["a", "b", "c"], "--validity 20d");
    // The directory keeps that choice, and a renewal should last longer here.
    network.edit("c/cluster.json", "480", "8760");
    network.etcdctl("put key kept").succeeds();
    let status = || network.product("members status --dir c --timeout 20s");

    cure(&network, "cert-expiring", || {
        network.product("check-expiration --dir c")
    });
    cure(&network, "change-out-of-order", || {
        network.attempt("rotate-ca --finish --dry-run")
    });

    network.on("b", "echo ETCD_SNAPSHOT_COUNT=7000 >>/etc/etcd/etcd.env");
    cure(&network, "host-changed", || {
        network.attempt("restart --set snapshot-count=8000")
    });
    network.sh("cp -a c older");
    network.change("restart");
    cure(&network, "folder-out-of-date", || {
        network.product("members restart --dir older --ssh --dry-run")
    });

    network.on(
        "c",
        "systemctl stop etcd.service; rm -r /var/lib/etcd-data/c/member",
    );
    cure(&network, "change-member-down", || {
        network.attempt("restart --dry-run")
    });
    status().succeeds();

    for host in ["b", "c"] {
        network.on(host, "systemctl stop etcd.service");
    }
    wait_until("the quorum is lost", || status().has("etcd-no-quorum"));
    cure(&network, "etcd-no-quorum", status);

    let is_in_a_step = |journal: &serde_json::Value| !journal["pending"].is_null();
    assert!(
        network
            .run_until(
                lab::program(),
                "restart --set snapshot-count=9000",
                is_in_a_step
            )
            .is_none()
    );
    cure(&network, "change-out-of-order", || {
        network.attempt("remove c --dry-run")
    });
    assert_eq!(network.value_of("key"), "kept");
}

#[test]
fn the_fixes_for_a_nodes_files_work_as_printed() {
    let network = Network::new(&["a", "cp1"]);
    network.bootstrap(&["a"], "--control-plane {cp1}");
    let config = "--config /etc/kubernetes/kubeadm.yaml";
    network.put(
        "cp1",
        "/etc/kubernetes/kubeadm.yaml",
        &(network.get("cp1", "/etc/kubernetes/kubeadm.yaml") + "encryptionAlgorithm: ECDSA-P256\n"),
    );
    let prepare = || network.product(&format!("prepare --ssh {{cp1}} {config}"));
    let on_node = |script: &str| network.on("cp1", &format!("cd /etc/kubernetes\n{script}"));
    prepare().succeeds();

    on_node("chmod 644 pki/apiserver.key");
    cure(&network, "key-mode", prepare);
    network.sh("cp -p c/ca/ca.key hosts/cp1/etc/kubernetes/pki/etcd/");
    cure(&network, "etcd-ca-key-on-node", prepare);
    on_node("rm pki/front-proxy-client.key");
    cure(&network, "pki-incomplete", prepare);
    on_node("echo 'apiServer: {certSANs: [api.test]}' >>kubeadm.yaml");
    cure(&network, "cert-san-missing", prepare);
    on_node(&format!(
        "kubeadm init phase kubeconfig admin {config}; rm pki/ca.* pki/apiserver.* pki/apiserver-kubelet-client.*"
    ));
    cure(&network, "kubeconfig-other-ca", prepare);
}

#[test]
fn a_host_without_coreutils_is_named() {
    let network = Network::new(&["a"]);
    network.put(
        "a",
        "/usr/local/bin/readlink",
        "#!/bin/sh\necho 'readlink: unrecognized option: e' >&2; exit 1\n",
    );
    network.chmod("hosts/a/usr/local/bin/readlink", 0o755);
    network
        .product("check --ssh {a}")
        .says("has no GNU coreutils");
}
