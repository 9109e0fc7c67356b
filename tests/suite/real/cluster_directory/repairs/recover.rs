//! `members recover`

use super::NO_API_SERVER;
use lab::{Run, wait_until};

use super::super::cluster::{Cluster, NAMES};
use super::super::kills::kill_at_every_step;
use super::watcher::Watcher;
use super::{data_directories, follow_by_hand, member_ids, save, start_api_server};

#[test]
fn stopped_members_are_started_and_lost_ones_are_rebuilt_under_a_running_api_server() {
    let cluster = Cluster::with_tls(3);
    let lab = &cluster.lab;
    let api = start_api_server(&cluster);
    let ids = member_ids(&cluster);
    assert_eq!(
        cluster.change("recover").json["plan"],
        serde_json::json!([])
    );
    Watcher::during(lab, &api, |watcher| {
        watcher.create("first");
        cluster.kill(&["b", "c"]);
        lab.json("members status --dir c")
            .exits(1)
            .says("members recover");
        kill_at_every_step(&cluster, "recover", &[("start-stopped", &["b"])]);
        cluster.has_voters(&NAMES);
        assert_eq!(
            (member_ids(&cluster), data_directories(&cluster, "b")),
            (ids, "member".to_owned())
        );

        watcher.create("second");
        wait_until("every member holds it", || {
            lab.sh("grep -l second c/data/*/member/wal/*.wal | wc -l") == "3\n"
        });
        cluster.kill(&["a", "c"]);
        lab.sh("rm -r c/data/a c/data/c");
        let steps = [
            ("stop-members", &["a"][..]),
            ("save-survivor", &["b"]),
            ("build-seed-data", &["b"]),
            ("start-seed", &["b"]),
            ("open-cluster", &["b"]),
            ("rejoin", &["a", "c"]),
        ];
        kill_at_every_step(&cluster, "recover", &steps).warns(&[]);
        watcher.create("third");
        watcher.comes_to_see(&["first", "second", "third"]);
    });
    cluster.has_voters(&NAMES);
    assert_eq!(data_directories(&cluster, "b"), "member member.before");
    assert_eq!(
        lab.sh("grep -rliE 'force.new.cluster' c --exclude-dir=run || true"),
        ""
    );
    let saved = lab.files("c/snapshots").pop_first().unwrap().0;
    lab.json(&format!(
        "snapshot inspect c/snapshots/{saved} -i c/data/b/kubeadm-etcd.keys"
    ))
    .warns(&[]);
}

/// With `--force-new-cluster` alone, etcd drops that write.
#[test]
fn the_last_write_before_a_power_cut_is_kept_from_the_longest_log() {
    let cluster = Cluster::with_tls(3);
    cluster.kill(&["a"]);
    cluster.put("last", "acknowledged");
    cluster.kill(&["b", "c"]);
    let run = cluster
        .change(&format!("recover --rebuild --without c {NO_API_SERVER}"))
        .warns(&["change-member-down"])
        .says("MUST STAY OFF");
    run.logs("replaying the log of b");
    assert_eq!(cluster.get("last"), "acknowledged");
    assert_eq!(
        (cluster.listed().len(), data_directories(&cluster, "c")),
        (2, "member".to_owned())
    );

    // It comes back with the old cluster's data.
    cluster.by_hand("restart", "c");
    cluster.change("replace c");
    cluster.has_voters(&NAMES);
    assert_eq!(data_directories(&cluster, "c"), "member member.before");
}

#[test]
fn etcd_3_4_is_recovered_with_its_own_program() {
    let cluster = Cluster::new("3.4");
    cluster.bootstrap(2, "--algorithm ECDSA-P256").start("c");
    cluster.put("last", "acknowledged");
    cluster.kill(&["b"]);
    cluster.change(&format!("recover --without b {NO_API_SERVER}"));
    assert_eq!(cluster.get("last"), "acknowledged");
    follow_by_hand(&cluster, "replace b");
    cluster.has_voters(&["a", "b"]);
}

/// While a member has never answered, etcd records 3.0.0 as the cluster's version.
#[test]
fn a_cluster_whose_members_never_agreed_on_a_version_is_recovered_and_restored() {
    let cluster = Cluster::new(lab::etcd_release());
    let lab = &cluster.lab;
    cluster.bootstrap(3, "--algorithm ECDSA-P256");
    cluster.by_hand("restart", "a");
    cluster.by_hand("restart", "b");
    cluster.put("key", "saved");
    wait_until("a has stored that version", || {
        !lab.sh("grep -laF clusterVersion3.0.0 c/data/a/member/snap/db || true")
            .is_empty()
    });
    save(&cluster, "backup.db");
    let inspected = lab.json("snapshot inspect backup.db").succeeds();
    assert!(!inspected.stdout.contains("3.0.0"), "{inspected}");
    cluster.put("key", "acknowledged");
    cluster.kill(&["b"]);

    cluster.change(&format!("recover --without b,c {NO_API_SERVER}"));
    assert_eq!(cluster.get("key"), "acknowledged");
    cluster.change("restore backup.db");
    assert_eq!(cluster.get("key"), "saved");
}

#[test]
fn nothing_is_rebuilt_from_no_data() {
    let cluster = Cluster::with_tls(1);
    cluster.kill(&["a"]);
    cluster.lab.remove("c/data/a");
    cluster
        .attempt("recover")
        .fails_only_with("repair-no-survivor")
        .says("members restore");
}

#[test]
fn a_failed_recovery_starts_the_members_again_and_keeps_no_stale_snapshot() {
    let cluster = Cluster::with_tls(1);
    let lab = &cluster.lab;
    cluster.put("key", "first");
    cluster.kill(&["a"]);
    let real = lab::etcd_tool("etcdutl");
    lab.write(
        "failing/etcdutl",
        format!(
            "#!/bin/sh\n[ $1 = version ] && exec '{}' version\nexit 1\n",
            real.display()
        ),
    );
    lab.sh("cp failing/etcdutl failing/new; chmod +x failing/new; mv failing/new failing/etcdutl");
    let path = format!(
        "{}:{}",
        lab.at("failing"),
        lab::path_with_etcd(lab::etcd_release()).display()
    );
    Run::of(cluster.command("recover --rebuild").env("PATH", path))
        .fails_only_with("repair-program")
        .says("were started again");

    cluster.put("key", "second");
    cluster.kill(&["a"]);
    cluster.change("recover --rebuild");
    assert_eq!(cluster.get("key"), "second");
}
