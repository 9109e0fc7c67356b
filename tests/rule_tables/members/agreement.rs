//! Several members' settings against each other.

use super::{THREE_FILES, settings, three_members};
use crate::{Lab, Run};

const C: &str = "/c/etcd.env";
const DUPLICATE: &str = "error member-duplicate";
const DISAGREE: [&str; 1] = ["error member-disagreement"];

fn check_all(lab: &Lab) -> Run {
    lab.json(&format!("members check {THREE_FILES} --config-only"))
}

fn list_a_fourth(lab: &Lab) {
    lab.edit(C, ":2380,c=", ":2380,d=https://198.51.100.4:2380,c=");
}

table! { three_members() => check_all;
    initial_members: [], "a, b, c agree", |_| ();
    a_founder_with_a_longer_list: DISAGREE, "only c has d=", |lab| list_a_fourth(lab);
    a_founder_with_another_token: DISAGREE, "TOKEN", |lab| lab.append(C, "ETCD_INITIAL_CLUSTER_TOKEN=other");
    a_later_member_may_differ: [], "the settings of c", |lab| {
        list_a_fourth(lab);
        lab.append(C, "ETCD_INITIAL_CLUSTER_STATE=existing\nETCD_INITIAL_CLUSTER_TOKEN=other")
    };
    a_copied_file: [DUPLICATE, DUPLICATE, DUPLICATE, "warning member-duplicate"], "/b/etcd.env", |lab| {
        lab.write(C, settings('b'))
    };
    a_member_that_nobody_lists: ["warning member-separate-clusters"], "separate clusters", |lab| {
        lab.write(C, settings('d') + "ETCD_INITIAL_CLUSTER=\n")
    };
}

#[test]
fn the_odd_one_out_is_the_place() {
    let lab = three_members();
    list_a_fourth(&lab);
    assert_eq!(check_all(&lab).findings()[0]["location"]["file"], C);
}

#[test]
fn fifty_members_on_one_host_need_their_own_ports_and_directories() {
    let lab = Lab::default();
    let url = |port: i32| format!("http://127.0.0.1:{port}");
    let list: Vec<_> = (0..50)
        .map(|index| format!("m{index}={}", url(20_000 + index)))
        .collect();
    let write = |index| {
        let client = url(10_000 + index);
        let peer = url(20_000 + index);
        let list = list.join(",");
        let script = format!(
            "etcd --name m{index} --data-dir /srv/m{index} --listen-client-urls {client} \
             --advertise-client-urls {client} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster {list}"
        );
        lab.write(&format!("/m{index}"), script)
    };
    let command = format!(
        "members check --config-only {}",
        (0..50).map(write).collect::<Vec<_>>().join(" ")
    );
    lab.json(&command).warns(&[]);
    lab.edit("/m7", ":10007", ":10008");
    lab.edit("/m9", "/srv/m9", "/srv/m1");
    assert_eq!(
        lab.json(&command).codes("error"),
        ["member-port-conflict", "member-duplicate"]
    );
}
