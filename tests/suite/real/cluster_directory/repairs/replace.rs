//! `members replace`

use lab::wait_until;

use super::super::cluster::{Cluster, NAMES, spec};
use super::super::kills::kill_at_every_step;
use super::watcher::Watcher;
use super::{data_directories, member_ids, start_api_server};

#[test]
fn a_wiped_member_comes_back_on_its_host_and_a_dead_one_on_another() {
    let cluster = Cluster::with_tls(3);
    let lab = &cluster.lab;
    let api = start_api_server(&cluster);
    let ids = member_ids(&cluster);
    cluster
        .attempt("replace x")
        .fails_only_with("change-no-such-member");
    Watcher::during(lab, &api, |watcher| {
        watcher.create("first");
        cluster.kill(&["b"]);
        lab.remove("c/data/b");
        watcher.create("second");
        lab.json("members status --dir c")
            .exits(1)
            .says("members replace b");
        cluster
            .attempt("replace c")
            .fails_only_with("change-member-down")
            .says("member b");
        kill_at_every_step(
            &cluster,
            "replace b",
            &[("leave-cluster", &["b"]), ("rejoin", &["b"])],
        )
        .warns(&[]);
        cluster.has_voters(&NAMES);

        cluster.kill(&["c"]);
        watcher.create("third");
        let elsewhere = spec("c");
        kill_at_every_step(
            &cluster,
            &format!("replace {elsewhere}"),
            &[("remove", &["c"]), ("rejoin", &["c"])],
        );
        assert!(
            cluster.endpoints("c/control-plane")[2].ends_with(elsewhere.split(':').nth(1).unwrap())
        );
        watcher.create("fourth");
        watcher.comes_to_see(&["first", "fourth", "second", "third"]);
    });
    cluster.has_voters(&NAMES);
    assert_eq!(
        Vec::from_iter(member_ids(&cluster).iter().map(|id| ids.contains(id))),
        [true, false, false]
    );
}

#[test]
fn only_the_corrupt_member_is_replaced_and_the_alarm_goes_with_it() {
    let cluster = Cluster::with_tls(3);
    let lab = &cluster.lab;
    cluster.put("key", "right-value");
    wait_until("c has stored it", || {
        lab.sh("grep -c right-value c/data/c/member/snap/db || true") != "0\n"
    });
    cluster.by_hand("stop", "c");
    lab.sh("LC_ALL=C sed -i s/right-value/wrong-value/g c/data/c/member/snap/db");
    cluster.by_hand("restart", "c");
    cluster.wait_until_healthy();
    let pki = "c/control-plane/pki";
    lab.sh(&format!(
        r#"curl -fsS --cacert {pki}/etcd/ca.crt --cert {pki}/apiserver-etcd-client.crt --key {pki}/apiserver-etcd-client.key \
           {}/v3/maintenance/alarm -d '{{"action":"ACTIVATE","alarm":"CORRUPT"}}'"#,
        cluster.endpoints("c/control-plane")[0]
    ));
    lab.json("members status --dir c --deep")
        .exits(1)
        .says("members replace c");

    let ids = member_ids(&cluster);
    cluster
        .attempt("replace a")
        .fails_only_with("etcd-data-differs")
        .says("a was left as it is");
    assert_eq!(member_ids(&cluster), ids);
    lab.remove("c/snapshots");
    cluster.change("replace c").warns(&[]);
    lab.json("members status --dir c --deep").warns(&[]);
    assert_eq!(
        (cluster.get("key"), data_directories(&cluster, "c")),
        ("right-value".to_owned(), "member member.before".to_owned())
    );
    lab.sh("grep -q wrong-value c/data/c/member.before-*/snap/db");
    // The snapshot before the change comes from a member with the right data, and has its metadata.
    let saved = lab.json("snapshot list c/snapshots").warns(&[]).json["snapshots"].clone();
    assert!(
        saved[0]["metadata"]["member"]
            .as_str()
            .is_some_and(|member| member != "c"),
        "{saved}"
    );
    lab.decrypt(
        saved[0]["path"].as_str().unwrap(),
        "c/data/a/kubeadm-etcd.keys",
        "saved.db",
    );
    lab.sh("grep -q right-value saved.db");
}
