//! No repair loses an acknowledged write that some reachable member still holds.

use lab::wait_until;

use super::super::cluster::{Cluster, NAMES};
use super::super::failures::turn_on_auth;
use super::{data_directories, save};

fn cluster_with(size: usize, setting: &str) -> Cluster {
    let cluster = Cluster::new(lab::etcd_release());
    cluster
        .bootstrap(size, &format!("--algorithm ECDSA-P256 --set {setting}"))
        .start("c");
    cluster
}

fn wait_until_stored(cluster: &Cluster, names: &str, value: &str) {
    wait_until("the databases have it", || {
        cluster
            .lab
            .sh(&format!(
                "grep -L {value} c/data/[{names}]/member/snap/db || true"
            ))
            .is_empty()
    });
}

fn damage(cluster: &Cluster, files: &str) {
    cluster.lab.sh(&format!(
        "LC_ALL=C sed -i s/right-value/wrong-value/g {files}"
    ));
}

#[test]
fn a_root_password_that_has_changed_shows_before_clients_get_in() {
    let cluster = turn_on_auth(lab::etcd_release());
    save(&cluster, "backup.db --user root:sesame");
    for call in [
        "--user root:sesame auth disable",
        "user delete root",
        "put key present",
        "user add root:other",
        "user grant-role root root",
        "auth enable",
    ] {
        cluster.etcdctl("c/control-plane", call).succeeds();
    }

    let run = cluster
        .attempt("restore backup.db --user root:other")
        .fails_only_with("etcd-auth-denied")
        .says("root's password in this data")
        .says("were started again");
    assert!(!run.stderr.contains("[4/"), "{run}");
    cluster
        .etcdctl(
            "c/control-plane",
            "--user root:other --command-timeout 60s get key",
        )
        .succeeds()
        .says("present");
}

#[test]
fn a_survivor_that_an_interrupted_recovery_saved_is_not_used_at_the_next_outage() {
    let cluster = Cluster::with_tls(2);
    let interrupt = || {
        cluster.kill_when("recover --rebuild", |journal| {
            journal["pending"]["step"]["kind"] == "build-seed-data"
        })
    };

    for next_repair in ["recover", "recover --rebuild"] {
        cluster.kill(&["a", "b"]);
        interrupt();
        cluster.start("c");
        let value = next_repair.len().to_string();
        cluster.put("key", &value);

        cluster.kill(&["a", "b"]);
        cluster.change(next_repair);
        assert_eq!(cluster.get("key"), value);
        assert_eq!(
            data_directories(&cluster, "b").contains("before"),
            next_repair.ends_with("--rebuild")
        );
    }
}

#[test]
fn a_restore_whose_cluster_serves_goes_on_days_later() {
    let cluster = Cluster::with_tls(2);
    save(&cluster, "backup.db");
    cluster.kill_when("restore backup.db", |journal| {
        journal["completed"].to_string().contains("open-cluster")
    });
    cluster.put("key", "in-the-new-cluster");

    let mut journal: serde_json::Value = cluster.lab.read("c/change.json").parse().unwrap();
    journal["started"] = (journal["started"].as_i64().unwrap() - 3 * 24 * 3600).into();
    cluster.lab.write("c/change.json", journal.to_string());

    cluster
        .change("restore backup.db")
        .logs("is already running");
    cluster.has_voters(&["a", "b"]);
    assert_eq!(cluster.get("key"), "in-the-new-cluster");
}

#[test]
fn a_damaged_log_does_not_matter_if_the_database_has_all_of_it() {
    let cluster = Cluster::with_tls(3);
    cluster.kill(&["a"]);
    cluster.put("key", "right-value");
    cluster.put("last", "last-value");
    wait_until_stored(&cluster, "b", "last-value");
    cluster.kill(&["b", "c"]);
    cluster.lab.remove("c/data/c");
    damage(&cluster, "c/data/b/member/wal/*.wal");

    cluster.change("recover --rebuild");
    assert_eq!(
        [cluster.get("key"), cluster.get("last")],
        ["right-value", "last-value"]
    );
}

#[test]
fn the_operator_chooses_if_the_newest_copy_is_damaged() {
    // With this setting the database lags far behind the log.
    let cluster = Cluster::with_tls(3);
    cluster.change("restart --set backend-batch-interval=1h");
    cluster.put("early", "kept");
    wait_until("a has it", || {
        cluster
            .lab
            .sh("grep -l early c/data/a/member/wal/*.wal | wc -l")
            == "1\n"
    });
    cluster.kill(&["a"]);
    cluster.put("key", "right-value");
    cluster.put("last", "last-value");
    cluster.kill(&["b", "c"]);
    cluster.lab.remove("c/data/c");
    damage(&cluster, "c/data/b/member/wal/*.wal");

    cluster
        .attempt("recover --rebuild")
        .fails_only_with("repair-choice")
        .says("b may hold writes that a lacks")
        .says("--from");
    assert_eq!(data_directories(&cluster, "a"), "member");
    cluster
        .change("recover --from a")
        .logs("Every write that a does not hold is lost");
    assert_eq!(cluster.get("early"), "kept");
}

#[test]
fn the_two_copies_that_agree_win() {
    let cluster = Cluster::with_tls(3);
    cluster.put("key", "right-value");
    wait_until_stored(&cluster, "abc", "right-value");
    cluster.kill(&NAMES);
    damage(&cluster, "c/data/a/member/snap/db");

    cluster.change("recover --rebuild");
    assert_eq!(cluster.get("key"), "right-value");
}

#[test]
fn databases_that_are_behind_their_snapshots_give_way_to_a_whole_one() {
    let cluster = cluster_with(3, "snapshot-count=3");
    cluster.kill(&NAMES);
    cluster
        .lab
        .sh("for name in a b; do cp c/data/$name/member/snap/db $name.db; done");
    cluster.start("c");
    for number in 0..20 {
        cluster.put("key", &format!("value-{number}"));
    }
    wait_until_stored(&cluster, "abc", "value-19");
    cluster.kill(&NAMES);
    cluster
        .lab
        .sh("for name in a b; do cp $name.db c/data/$name/member/snap/db; done");

    cluster.change("recover --rebuild");
    cluster.has_voters(&NAMES);
    assert_eq!(cluster.get("key"), "value-19");
}

#[test]
fn a_quorum_of_wiped_members_is_not_the_cluster() {
    let cluster = Cluster::with_tls(3);
    cluster.put("key", "right-value");
    wait_until_stored(&cluster, "c", "right-value");
    cluster.kill(&NAMES);
    cluster.lab.sh("rm -r c/data/a c/data/b");
    for name in ["a", "b"] {
        cluster.by_hand("restart", name);
    }
    wait_until("they form a quorum", || cluster.admits("c/control-plane"));

    for command in ["recover", "replace c"] {
        cluster
            .attempt(command)
            .fails_only_with("repair-choice")
            .says("recover --from c");
    }
    cluster.change("recover --from c");
    cluster.has_voters(&NAMES);
    assert_eq!(cluster.get("key"), "right-value");
}
