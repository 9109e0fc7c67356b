//! Repairs with the folder and the hosts apart, and with hosts that are lost.

use lab::wait_until;

use super::super::network::{Network, address};

const BOOTSTRAP: &str = "members bootstrap --dir c --member a={a},b={b},c={c} --ssh --algorithm ECDSA-P256 \
                         --set unsafe-no-fsync=true --kubernetes-version 1.34.3";

#[test]
fn lost_hosts_block_neither_an_adoption_nor_a_recovery_nor_a_restore() {
    let network = Network::new(&["a", "b", "c", "d"]);
    network.product(&format!("{BOOTSTRAP} --set wal-dir=/var/lib/etcd-wal")).succeeds();
    let get = || network.etcdctl("get key --print-value-only --command-timeout 60s").succeeds().stdout;
    network.etcdctl("put key saved").succeeds();
    network.product("snapshot save backup.db --ssh {a}").succeeds();
    network.etcdctl("put key later").succeeds();
    network.product("members restore backup.db --dir c --yes --apply /bin/true").exits(2).says("--ssh");

    // A member that runs on with the old data would be a second cluster.
    network.put("a", "/etc/sudo-asks", "");
    network.attempt("restore backup.db").fails_only_with("host-occupied").says("member a runs");
    network.remove("hosts/a/etc/sudo-asks");
    wait_until("c holds it", || network.on("c", "grep -l later /var/lib/etcd-wal/*.wal | wc -l") == "1\n");
    for host in ["a", "b"] {
        network.on(host, "kill -9 $(cat /var/lib/stand-ins/etcd.service.pid)");
        network.put(host, "/etc/sudo-asks", "");
    }
    network.product("members adopt --dir late --ssh {c}").fails_with("ssh-failed");
    network.product("members adopt --dir late --ssh {c} --allow ssh-failed").succeeds();
    let plan = network.product("members recover --dir late --ssh --dry-run").succeeds().json;
    assert_eq!(plan["plan"][0], "c: stop etcd");
    assert!(plan["cautions"].to_string().contains(&format!("{} MUST STAY OFF", address("b"))), "{plan}");

    network.change("recover").warns(&["change-member-down"; 2]).says(&format!("{} MUST STAY OFF", address("a")));
    assert_eq!(get(), "later\n");
    network.remove("hosts/a/etc/sudo-asks");
    network.change("replace a");
    network.change("restore backup.db").warns(&["change-member-down"]);
    assert_eq!(get(), "saved\n");
    network.change("replace b={d}");
    network.product("members check --ssh --dir c --deep").warns(&["member-unsafe-setting"; 3]);
    let left = network.on("c", "cd /var/lib; ls -d etcd-wal* etcd-data/c/* | sed 's/-2.*//' | xargs");
    let moved = |root: &str| format!("{root} {root}.before {root}.before");
    assert_eq!(left.trim(), format!("{} {}", moved("etcd-data/c/member"), moved("etcd-wal")));
}

#[test]
fn an_api_server_comes_back_with_the_members_after_the_ca_has_expired() {
    let network = Network::new(&["a", "b", "c", "cp1"]);
    network.product(&format!("{BOOTSTRAP} --control-plane {{cp1}}")).succeeds();
    network.start_api_server("cp1");
    network.on("cp1", "kubeadm init phase upload-config kubeadm --config /etc/kubernetes/kubeadm.yaml");
    network.sh("openssl x509 -in c/ca/ca.crt -signkey c/ca/ca.key -days -1 -out expired.crt; cp c/ca/ca.key key.pem; rm -r c
                for file in hosts/?/etc/etcd/pki/ca.crt hosts/cp1/etc/kubernetes/pki/etcd/ca.crt; do cp expired.crt $file; done");
    for host in ["a", "b", "c"] {
        network.on(host, "systemctl stop etcd.service; systemctl start etcd.service");
    }
    let ca = "--ca-cert expired.crt --ca-key key.pem --algorithm ECDSA-P256";
    network.product(&format!("members adopt --dir c --ssh {{a}} --control-plane {{cp1}} {ca} --timeout 2s")).succeeds();
    network.change("renew --timeout 2s");
    assert_eq!(network.get("cp1", "/etc/kubernetes/pki/etcd/ca.crt"), network.read("c/ca/ca.crt"));
    network.product("check --ssh {cp1}").succeeds();
    assert!(
        network.api("cp1", "/api/v1/namespaces/kube-system/configmaps/kubeadm-config").contains("ClusterConfiguration")
    );
}

#[test]
fn a_member_is_replaced_whose_host_was_dead_before_there_was_a_folder() {
    let network = Network::new(&["a", "b", "c", "d"]);
    network.product(BOOTSTRAP).succeeds();
    network.on("b", "kill -9 $(cat /var/lib/stand-ins/etcd.service.pid)");
    network.put("b", "/etc/sudo-asks", "");
    network.sh("mv c lost");
    let ca = "--ca-cert lost/ca/ca.crt --ca-key lost/ca/ca.key --algorithm ECDSA-P256";
    network.product(&format!("members adopt --dir c --ssh {{c}} --allow ssh-failed {ca}")).succeeds();
    network.attempt("replace b").fails_only_with("change-no-such-member").says("b=HOST");
    network.change("replace b={d}");
    let status = network.product("members status --dir c --deep").warns(&[]);
    assert!(status.json["quorum"]["healthy"] == 3 && status.stdout.contains(&address("d")), "{status}");
}
