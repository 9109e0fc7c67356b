//! `members check --ssh` reads a stopped member's data, ports and journal on its own host.

use lab::wait_until;

use super::network::Network;

const DATA: &str = "/var/lib/etcd-data/c/member";

#[test]
fn the_cause_is_found_on_the_members_host_and_its_fix_works() {
    let network = Network::new(&["a", "b", "c"]);
    let flags = "--algorithm ECDSA-P256 --set snapshot-count=5 --kubernetes-version 1.34.3";
    network
        .product(&format!(
            "members bootstrap --dir c --member a={{a}},b={{b}},c={{c}} --ssh {flags}"
        ))
        .succeeds();
    wait_until("c has a snapshot", || {
        network.etcdctl("put key value");
        network
            .on("c", &format!("ls {DATA}/snap"))
            .contains(".snap")
    });
    let check = || network.product("members check --ssh {c}");
    network.on("c", &format!("mv {DATA} {DATA}.moved"));
    check()
        .fails_only_with("member-data-lost")
        .says("c runs, and");
    network.on(
        "c",
        &format!("mv {DATA}.moved {DATA}; systemctl stop etcd.service"),
    );
    check()
        .fails_with("etcd-refused")
        .says("no cause was found")
        .lists_check("the data of c, which is member");

    network.on(
        "c",
        &format!("cp {DATA}/snap/db /var/lib/db; truncate -s 12288 {DATA}/snap/db"),
    );
    check()
        .fails_with("member-data-damaged")
        .says("kubeadm-etcd members replace c");
    network.on("c", &format!("cp /var/lib/db {DATA}/snap/db"));
    let other = "--data-dir /var/lib/etcd-data/c --listen-peer-urls http://127.0.0.1:3380 --listen-client-urls http://127.0.0.1:3379 \
                 --advertise-client-urls http://127.0.0.1:3379";
    network.put(
        "c",
        "/etc/systemd/system/other.service",
        &format!("ExecStart=etcd {other}\n"),
    );
    network.on("c", "systemctl start other.service");
    wait_until("it runs", || {
        network
            .on("c", "cat /var/lib/stand-ins/other.service.log")
            .contains("serving peer traffic")
    });
    check().fails_with("member-data-locked");

    // The stand-in for systemd keeps the unit's output in a file.
    network.put(
        "c",
        "/usr/local/bin/journalctl",
        "#!/bin/sh\nfor last; do :; done; cat \"/var/lib/stand-ins/${last#--unit=}.log\"\n",
    );
    network.chmod("hosts/c/usr/local/bin/journalctl", 0o755);
    network.on(
        "c",
        &format!("systemctl stop other.service; rm -r {DATA}; systemctl start etcd.service"),
    );
    wait_until("it ends", || {
        network
            .get("c", "/var/lib/stand-ins/etcd.service.log")
            .contains("\"level\":\"fatal\"")
    });
    let lost = check()
        .fails_with("member-data-lost")
        .says("in the journal of etcd.service");
    lost.says("has already been bootstrapped");
    network.change("replace c");
    check().warns(&[]);

    for host in ["a", "b", "c"] {
        network.on(
            host,
            "systemctl stop etcd.service; sed -i s/:2380/:2381/g /etc/etcd/etcd.env",
        );
    }
    check()
        .fails_only_with("member-stored-peer-url")
        .says("members recover --rebuild");
    network
        .product("members adopt --dir moved --ssh {c}")
        .succeeds();
    network
        .product("members recover --rebuild --dir moved --ssh --yes")
        .succeeds();
    assert_eq!(
        network
            .etcdctl("get key --print-value-only --command-timeout 60s")
            .succeeds()
            .stdout,
        "value\n"
    );
}
