//! `members restore`

use lab::Run;

use super::super::cluster::{Cluster, NAMES};
use super::super::kills::kill_at_every_step;
use super::watcher::Watcher;
use super::{data_directories, member_ids, save, start_api_server};

#[test]
fn a_running_api_server_and_its_watcher_follow_two_restores_of_one_file() {
    let cluster = Cluster::with_tls(3);
    let lab = &cluster.lab;
    let api = start_api_server(&cluster);
    let ids = member_ids(&cluster);
    Watcher::during(lab, &api, |watcher| {
        watcher.create("kept");
        watcher.create("deleted-later");
        save(&cluster, "backup.db");
        watcher.delete("deleted-later");
        watcher.create("made-later");
        let plan = cluster
            .attempt("restore backup.db --dry-run")
            .succeeds()
            .json["cautions"]
            .to_string();
        assert!(
            plan.contains("seconds old") && plan.contains("changes so far"),
            "{plan}"
        );

        let steps = [
            ("build-seed-data", &["a"][..]),
            ("stop-members", &["a"]),
            ("start-seed", &["a"]),
            ("open-cluster", &["a"]),
            ("rejoin", &["b", "c"]),
        ];
        kill_at_every_step(&cluster, "restore backup.db", &steps)
            .warns(&[])
            .lists_check("3 members hold the same data");
        watcher.comes_to_see(&["deleted-later", "kept"]);
        watcher.create("between");
        cluster.change("restore backup.db").warns(&[]);
        watcher.comes_to_see(&["deleted-later", "kept"]);
        watcher.create("afterwards");
    });
    cluster.has_voters(&NAMES);
    assert!(member_ids(&cluster).iter().all(|id| !ids.contains(id)));
    for name in NAMES {
        assert_eq!(
            data_directories(&cluster, name),
            "member member.before member.before"
        );
        lab.sh(&format!(
            "grep -rq made-later c/data/{name}/member.before-*"
        ));
        assert!(
            lab.read(&format!("c/members/{name}/etcd.env"))
                .contains("STATE=existing")
        );
    }
    assert!(!lab.path("c/repair").exists());
    cluster.change("renew");
}

#[test]
fn a_damaged_truncated_or_foreign_snapshot_changes_nothing() {
    let cluster = Cluster::with_tls(1);
    let other = Cluster::with_tls(1);
    let lab = &cluster.lab;
    other.put("key", "theirs");
    save(&other, &lab.at("foreign.db"));
    cluster.put("key", "saved-value");
    save(&cluster, "good.db");
    cluster.put("key", "present");
    lab.sh(
        "LC_ALL=C sed s/saved-value/wrong-value/g good.db >flipped.db; head -c -5000 good.db >cut.db
            head -c 8224 good.db >cut-like-a-checksum.db; head -c 8192 good.db >cut-at-a-page.db; head -c -32 good.db >bare.db
            cp foreign.db foreign-alone.db; touch empty.db",
    );
    let state = || {
        (
            lab.read("c/run/a.pid"),
            data_directories(&cluster, "a"),
            lab.files("c/members"),
            lab.path("c/change.json").exists(),
        )
    };
    let before = state();
    for file in [
        "flipped",
        "cut",
        "cut-like-a-checksum",
        "cut-at-a-page",
        "empty",
    ] {
        cluster
            .attempt(&format!("restore {file}.db --allow snapshot-damaged"))
            .fails_only_with("snapshot-damaged");
    }
    cluster
        .attempt("restore bare.db")
        .fails_only_with("snapshot-unverified");
    cluster
        .attempt("restore foreign.db")
        .fails_only_with("snapshot-foreign")
        .says("is from the cluster");
    cluster
        .attempt("restore foreign-alone.db")
        .fails_only_with("snapshot-foreign")
        .says("its members were at");
    cluster.attempt("restore absent.db").exits(2);
    cluster
        .attempt("restore good.db --without x")
        .fails_only_with("change-no-such-member");

    Run::with_input(
        &mut cluster.product("members restore good.db --dir c --apply ./apply -o json"),
        b"n\n",
    )
    .fails_only_with("change-not-confirmed");
    assert!(state() == before);
    assert_eq!(cluster.get("key"), "present");

    cluster.change("restore bare.db --allow snapshot-unverified");
    assert_eq!(cluster.get("key"), "saved-value");
    cluster.change("restore foreign.db --allow snapshot-foreign");
    assert_eq!(cluster.get("key"), "theirs");
}

#[test]
fn etcdctls_snapshot_of_3_4_restores_without_its_alarms_and_its_lock() {
    let cluster = Cluster::with_http("3.4", 1);
    cluster.put("key", "saved");
    cluster.put("/kubeadm-etcd/lock", "laptop:/etcd");
    for alarm in ["NOSPACE", "CORRUPT"] {
        let url = &cluster.endpoints("c/control-plane")[0];
        cluster.lab.sh(&format!(
            r#"curl -fsS {url}/v3/maintenance/alarm -d '{{"action":"ACTIVATE","alarm":"{alarm}"}}'"#
        ));
    }
    cluster
        .etcdctl("c/control-plane", "snapshot save theirs.db")
        .succeeds();
    assert_eq!(
        cluster
            .lab
            .json("snapshot inspect theirs.db")
            .succeeds()
            .json["snapshot"]["alarms"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    cluster.by_hand("stop", "a");
    cluster.change("restore theirs.db");
    assert_eq!(
        cluster
            .etcdctl("c/control-plane", "alarm list")
            .succeeds()
            .stdout,
        ""
    );
    assert_eq!(
        [cluster.get("key"), cluster.get("/kubeadm-etcd/lock")],
        ["saved", ""]
    );
    cluster.etcdctl("c/control-plane", "put key new").succeeds();
}

#[test]
fn new_data_that_does_not_come_up_gives_way_to_the_old() {
    let cluster = Cluster::with_tls(2);
    save(&cluster, "backup.db");
    cluster.put("key", "present");
    cluster
        .before_each_apply("[ $MEMBER_ACTION = stop ] || ! ls c/data/a/member.before-* || exit 1");
    cluster
        .attempt("restore backup.db")
        .fails_only_with("change-apply-failed")
        .says("with the data that they had before");
    cluster.before_each_apply("");
    cluster.has_voters(&["a", "b"]);
    assert_eq!(cluster.get("key"), "present");

    // Once the new data may be in place, nothing else may start the old members.
    cluster.before_each_apply("[ $MEMBER_ACTION = stop ] || { kill -9 $PPID; exit; }");
    assert_eq!(cluster.attempt("restore backup.db").status, None);
    cluster.before_each_apply("");
    for command in ["recover", "remove a", "renew"] {
        cluster
            .attempt(command)
            .fails_only_with("change-out-of-order")
            .says("members restore");
    }
    cluster.attempt("restore backup.db --undo").succeeds();
    cluster.has_voters(&["a", "b"]);
    assert_eq!(cluster.get("key"), "present");
}

#[test]
fn an_encrypted_snapshot_is_restored_with_its_key_and_never_by_hand() {
    use age::secrecy::ExposeSecret;
    let cluster = Cluster::with_tls(2);
    let key = age::pq::Identity::generate();
    cluster
        .lab
        .write("key.txt", key.to_string().expose_secret());
    cluster.put("key", "saved");
    save(
        &cluster,
        &format!("backup.age --encrypt-to {}", key.to_public()),
    );
    cluster.put("key", "later");
    cluster
        .attempt("restore backup.age")
        .fails_only_with("snapshot-encrypted");
    cluster
        .lab
        .json("members restore backup.age --identity key.txt --dir c --yes")
        .exits(2)
        .says("--apply");
    cluster.change("restore backup.age --identity key.txt");
    cluster.has_voters(&["a", "b"]);
    assert_eq!(
        (cluster.get("key"), data_directories(&cluster, "b")),
        ("saved".to_owned(), "member member.before".to_owned())
    );
}

#[test]
fn with_etcds_auth_on_a_snapshot_and_a_restore_need_its_root_user() {
    let cluster = super::super::failures::turn_on_auth(lab::etcd_release());
    cluster
        .lab
        .json("snapshot save backup.db --dir c")
        .fails_only_with("snapshot-not-saved")
        .says("--user root");
    save(&cluster, "backup.db --user root:sesame");
    cluster
        .attempt("restore backup.db --user root:wrong --timeout 2s")
        .fails_only_with("etcd-auth-denied");
    cluster.by_hand("stop", "a");
    cluster
        .attempt("restore backup.db")
        .fails_only_with("etcd-auth-denied")
        .says("--user root");
    cluster.change("restore backup.db --user root:sesame");
    assert_eq!(data_directories(&cluster, "a"), "member member.before");
}
