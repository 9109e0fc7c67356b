//! Members that answer alike, and are not one cluster or hold different data.

use lab::hosts::Hosts;

use super::{COMMANDS, DataFaults, ask, follow_fix, saved_snapshots, snapshots_of_writes};

#[test]
fn restores_with_the_default_flags_make_three_clusters_with_one_id() {
    let hosts = Hosts::new(3);
    snapshots_of_writes(&hosts, &["old"]);
    (0..3).for_each(|index| hosts.restore(index, "0.db"));
    let mut hosts = hosts.start();
    for command in COMMANDS {
        ask(&hosts, command)
            .fails_only_with("etcd-cluster-mismatch")
            .says("separate clusters under one cluster ID");
    }
    let rows = ask(&hosts, "members status").json["members"].clone();
    assert_eq!(
        [0, 1, 2].map(|index| &rows[index]["name"]),
        ["m0", "m1", "m2"]
    );
    hosts.check_all("").fails_with("member-running-alone");
    hosts.etcdctl(&hosts.clients[0], "put /key new").succeeds();
    assert_eq!(hosts.values(), ["new", "old", "old"]);

    follow_fix(
        &hosts,
        &ask(&hosts, "check").says("etcdctl member update"),
        "etcd-cluster-mismatch",
    );
    assert_eq!(saved_snapshots(&hosts), 3);
    let update = format!(
        "member update {} --peer-urls {}",
        hosts.id(0),
        hosts.peers[0]
    );
    hosts.etcdctl(&hosts.clients[0], &update).succeeds();
    (1..3).for_each(|index| hosts.rejoin(index));
    assert_eq!(hosts.values(), ["new"; 3]);
    hosts.assert_sound();
}

#[test]
fn restores_from_three_snapshots_make_one_cluster_with_different_data() {
    let hosts = Hosts::new(3);
    snapshots_of_writes(&hosts, &["first", "second", "third"]);
    let hosts = hosts.restored_from(&["0.db", "1.db", "2.db"]);
    assert_eq!(hosts.values(), ["first", "second", "third"]);
    for command in COMMANDS {
        ask(&hosts, command)
            .fails_only_with("etcd-data-differs")
            .says("--deep");
    }
    assert!(!hosts.path("pki").exists(), "prepare wrote something");
    hosts.check_all("").fails_only_with("etcd-data-differs");
    // With no majority for any of them, nobody is blamed.
    let deep = ask(&hosts, "members status --deep").says("the members hold different data");
    assert!(
        deep.json["quorum"].is_null() && !deep.stdout.contains("member remove"),
        "{deep}"
    );
    follow_fix(&hosts, &deep, "etcd-data-differs");
    assert_eq!(saved_snapshots(&hosts), 3);
}

#[test]
fn a_member_that_is_ahead_of_the_others_is_the_odd_one() {
    let hosts = Hosts::new(3);
    snapshots_of_writes(&hosts, &["old", "new"]);
    let hosts = hosts.restored_from(&["0.db", "1.db", "0.db"]);
    let blame = format!("m1 at {} holds other data", hosts.clients[1]);
    for command in COMMANDS {
        ask(&hosts, &format!("{command} --deep"))
            .fails_only_with("etcd-data-differs")
            .says(&blame);
    }
}

#[test]
fn only_a_hash_finds_a_changed_value_and_the_fix_replaces_that_member() {
    let hosts = Hosts::new(3);
    snapshots_of_writes(&hosts, &["right-value"]);
    hosts.sh("LC_ALL=C sed s/right-value/wrong-value/g 0.db >changed.db");
    let mut hosts = hosts.restored_from(&["0.db", "0.db", "changed.db"]);
    assert_eq!(
        hosts.values(),
        ["right-value", "right-value", "wrong-value"]
    );
    ask(&hosts, "check").warns(&[]);
    let blame = format!("m2 at {} holds other data", hosts.clients[2]);
    hosts
        .check_all("--deep")
        .fails_only_with("etcd-data-differs")
        .says("m2 holds other data");
    // The odd member is found though it is none of the endpoints.
    hosts.endpoints(&hosts.clients[..1]);
    ask(&hosts, "check --deep")
        .fails_only_with("etcd-data-differs")
        .says(&blame);

    raise_corrupt(&hosts);
    ask(&hosts, "members status")
        .fails_only_with("etcd-corrupt")
        .says("members status --deep");
    follow_fix(
        &hosts,
        &ask(&hosts, "members status --deep").says(&blame),
        "etcd-data-differs",
    );
    assert_eq!(saved_snapshots(&hosts), 2);
    hosts.rejoin(2);
    hosts.endpoints(&hosts.clients);
    assert_eq!(hosts.values(), ["right-value"; 3]);
    hosts.assert_sound();

    raise_corrupt(&hosts);
    let stale = ask(&hosts, "members status --deep")
        .fails_only_with("etcd-corrupt")
        .says("no member's data differs");
    assert!(
        stale.json["members"]
            .as_array()
            .unwrap()
            .iter()
            .all(|row| row["alarms"][0] == "CORRUPT"),
        "{stale}"
    );
    follow_fix(&hosts, &stale, "etcd-corrupt");
    hosts.assert_sound();
}

/// For no member, as etcd's periodic check does.
fn raise_corrupt(hosts: &Hosts) {
    hosts.sh(&format!(
        r#"curl -fsS --cacert m0/ca.crt --cert m0/server.crt --key m0/server.key {}/v3/maintenance/alarm \
           -d '{{"action":"ACTIVATE","alarm":"CORRUPT"}}'"#,
        hosts.clients[0]
    ));
}

#[test]
fn keys_of_no_known_cluster_get_a_warning_whose_fix_deletes_nothing() {
    let hosts = Hosts::new(1).start();
    hosts
        .etcdctl(&hosts.clients[0], "put /registry/pods/x kept")
        .succeeds();
    let run = ask(&hosts, "check")
        .warns(&["etcd-data-present"])
        .says("set another etcd-prefix");
    assert!(!run.stdout.contains("etcdctl"), "{run}");

    hosts.lab.edit(
        lab::Site::CONFIG,
        "apiServer:",
        "apiServer:\n  extraArgs: [{name: etcd-prefix, value: /new}]",
    );
    ask(&hosts, "check").warns(&[]);
}
