//! Several members' files at once.

use super::{member, write_pki};
use crate::lab::{Ca, Lab, Run};

const FILES: &str = "a/etcd.env b/etcd.env c/etcd.env";

fn cluster() -> Lab {
    let lab = Lab::new();
    for name in ['a', 'b', 'c'] {
        lab.write(&format!("{name}/etcd.env"), member(name));
    }
    lab.write("root/etc/hostname", "a");
    lab
}

fn with_c(text: &str) -> Run {
    let lab = cluster();
    lab.write("c/etcd.env", text);
    lab.json(&format!("members check {FILES} --config-only"))
}

#[test]
fn founders_must_agree() {
    with_c(&member('c')).warns(&[]).says("a, b, c agree");
    let longer = member('c').replace(":2380,c=", ":2380,d=https://198.51.100.4:2380,c=");
    let run = with_c(&longer).fails_only_with("member-disagreement").says("only c has d=");
    assert_eq!(run.findings()[0]["location"]["file"], "c/etcd.env");
    with_c(&(member('c') + "ETCD_INITIAL_CLUSTER_TOKEN=other\n")).fails_only_with("member-disagreement");
    with_c(&(longer + "ETCD_INITIAL_CLUSTER_STATE=existing\nETCD_INITIAL_CLUSTER_TOKEN=other\n")).warns(&[]);
}

#[test]
fn a_copied_file_is_a_duplicate() {
    with_c(&member('b')).fails_only_with("member-duplicate");
}

#[test]
fn a_member_that_nobody_lists_is_a_cluster_of_its_own() {
    with_c(&(member('d') + "ETCD_INITIAL_CLUSTER=\n")).warns(&["member-separate-clusters"]);
}

#[test]
fn only_this_hosts_member_is_held_to_the_shared_paths() {
    let (lab, ca) = (cluster(), Ca::new("etcd"));
    let command = format!("members check {FILES} --offline --rootfs root");
    lab.json(&command).warns(&[]).says("the certificates of a");
    write_pki(&lab, "root/etc/etcd/pki", &ca, 'b');
    lab.json(&command).warns(&[]).says("the peer certificate of b").says("the certificates of c");
    lab.remove("root/etc/etcd/pki/server.key");
    assert_eq!(lab.json(&command).codes("error"), ["file-missing"]);
}

#[test]
fn each_must_trust_the_others() {
    let (lab, ca, twin) = (cluster(), Ca::new("etcd"), Ca::new("etcd"));
    let command = format!("members check {FILES} --offline --rootfs root");
    ['a', 'b', 'c'].into_iter().for_each(|name| write_pki(&lab, &format!("{name}/pki"), &ca, name));
    lab.json(&command).warns(&[]).says("the peer certificate of c");
    write_pki(&lab, "c/pki", &twin, 'c');
    lab.json(&command).fails_only_with("member-peer-rejected").says("another CA of that name");
    for name in ['a', 'b', 'c'] {
        lab.write(&format!("{name}/pki/ca.crt"), [ca.pem(), twin.pem()].concat());
    }
    lab.json(&command).warns(&[]);
}

#[test]
fn fifty_members_on_one_host_need_their_own_ports_and_folders() {
    let lab = Lab::new();
    let list: Vec<_> = (0..50).map(|index| format!("m{index}=http://127.0.0.1:{}", 20_000 + index)).collect();
    for index in 0..50 {
        let (client, peer) =
            (format!("http://127.0.0.1:{}", 10_000 + index), format!("http://127.0.0.1:{}", 20_000 + index));
        let flags = format!(
            "--listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
        );
        lab.write(
            &format!("m{index}"),
            format!("etcd --name m{index} --data-dir /srv/m{index} {flags} --initial-cluster {}", list.join(",")),
        );
    }
    let command =
        format!("members check --config-only {}", (0..50).map(|index| format!("m{index} ")).collect::<String>());
    lab.json(&command).warns(&[]);
    lab.edit("m7", ":10007", ":10008");
    lab.edit("m9", "/srv/m9", "/srv/m1");
    assert_eq!(lab.json(&command).codes("error"), ["member-port-conflict", "member-duplicate"]);
}
