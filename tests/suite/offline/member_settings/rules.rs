//! One member's settings. Those that stop etcd are also tried on the real one, in the suite of that name.

use super::{check, member};
use crate::lab::{Lab, Run};

/// Member `a`, with lines that override its own.
fn with(lines: &str) -> Run {
    check(member('a') + &lines.replace(' ', "\n"), "")
}

#[test]
fn a_sound_member_has_no_finding() {
    assert!(with("").succeeds().findings().is_empty());
}

#[test]
fn each_fault_is_the_only_error() {
    let faults = [
        ("ETCD_LISTEN_CLIENT_URLS=https://a.example.test:2379", "member-value-invalid"),
        ("ETCD_QUOTA_BACKEND_BYTES=8GB", "member-value-invalid"),
        ("ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:2379", "member-port-conflict"),
        ("ETCD_ADVERTISE_CLIENT_URLS=https://198.51.100.1:2380", "member-advertise-mismatch"),
        ("ETCD_ADVERTISE_CLIENT_URLS=https://198.51.100.1:4001", "member-advertise-mismatch"),
        ("ETCD_LISTEN_PEER_URLS=https://127.0.0.1:2380", "member-advertise-mismatch"),
        ("ETCD_LISTEN_PEER_URLS=http://198.51.100.1:2380", "member-advertise-mismatch"),
        ("ETCD_NAME=first", "member-initial-cluster"),
        ("ETCD_KEY_FILE=", "member-tls-incomplete"),
        ("ETCD_TRUSTED_CA_FILE= ETCD_CLIENT_CERT_AUTH=true", "member-tls-incomplete"),
        ("ETCDCTL_ENDPOINTS=198.51.100.2:2380", "member-etcdctl-endpoints"),
        ("ETCDCTL_ENDPOINTS=http://198.51.100.1:2379", "member-etcdctl-endpoints"),
    ];
    for (lines, code) in faults {
        with(lines).fails_only_with(code);
    }
}

#[test]
fn risks_are_warnings() {
    with("ETCD_TRUSTED_CA_FILE=").warns(&["etcd-no-client-auth"]);
    with("ETCD_PEER_TRUSTED_CA_FILE=").warns(&["member-peer-open"]);
    with("ETCD_FORCE_NEW_CLUSTER=true").warns(&["member-unsafe-setting"]);
    with("ETCD_LISTEN_CLIENT_URLS=https://198.51.100.1:2379,http://198.51.100.1:2379").warns(&["etcd-plain-http"]);
    // NAT and load balancers.
    with("ETCD_ADVERTISE_CLIENT_URLS=https://203.0.113.1:2379").warns(&["member-advertise-mismatch"]);
    with("ETCD_ADVERTISE_CLIENT_URLS=https://etcd.example.test:443").warns(&["member-advertise-mismatch"]);
}

#[test]
fn sound_variations_pass() {
    let variations = [
        "ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379 ETCD_ADVERTISE_CLIENT_URLS=https://a.example.test:2379",
        "ETCD_LISTEN_CLIENT_URLS=https://[::]:2379,unixs:///run/etcd.sock",
        "ETCD_LISTEN_METRICS_URLS=http://127.0.0.1:2381",
        "ETCD_INITIAL_CLUSTER= ETCD_DISCOVERY_SRV=example.test",
        "ETCDCTL_ENDPOINTS=198.51.100.1:2379 ETCD_AUTO_COMPACTION_RETENTION=8",
    ];
    for lines in variations {
        with(lines).warns(&[]);
    }
}

#[test]
fn the_host_decides_what_its_data_means() {
    let lab = Lab::new();
    lab.write("etcd.env", "ETCD_NAME=a\nETCD_DATA_DIR=/var/lib/etcd\nETCD_INITIAL_CLUSTER=b=http://localhost:2380\n");
    lab.write("root/etc/hostname", "a");
    let command = "members check etcd.env --offline --rootfs root";
    assert_eq!(lab.json(command).fails_only_with("member-initial-cluster").codes("note"), ["member-data-reset"]);
    lab.write("root/var/lib/etcd/member/snap/db", "");
    lab.write("root/etc/kubernetes/admin.conf", "");
    lab.json(command).warns(&["member-initial-cluster", "member-data-reset"]);
}
