//! A database at its quota.

use lab::hosts::Hosts;

use super::{COMMANDS, DataFaults, ask, follow_fix, saved_snapshots, snapshots_of_writes};

#[test]
fn a_full_database_fails_before_the_alarm_and_the_fix_frees_every_member() {
    let hosts = Hosts::new(3);
    snapshots_of_writes(&hosts, &["x".repeat(120_000).as_str(); 6]);
    (0..3).for_each(|index| hosts.append(index, "ETCD_QUOTA_BACKEND_BYTES=600000"));
    let hosts = hosts.restored_from(&["5.db"; 3]);
    let put = |index: usize| {
        hosts.etcdctl(
            &hosts.clients[index],
            "put /small value --command-timeout 60s",
        )
    };
    for command in COMMANDS {
        ask(&hosts, command)
            .fails_only_with("etcd-nospace")
            .says("the next writes raise the NOSPACE alarm");
    }
    assert_eq!(
        hosts
            .etcdctl(&hosts.clients[0], "alarm list")
            .succeeds()
            .stdout,
        ""
    );
    assert!(put(0).exits(1).stderr.contains("database space exceeded"));

    hosts.endpoints(&hosts.clients[..1]);
    let run = ask(&hosts, "check")
        .fails_only_with("etcd-nospace")
        .says("has raised the NOSPACE alarm");
    follow_fix(&hosts, &run, "etcd-nospace");
    assert_eq!(saved_snapshots(&hosts), 1);
    (0..3).for_each(|index| drop(put(index).succeeds()));
    assert!(hosts.values().iter().all(|value| value.len() == 120_000));
    hosts.endpoints(&hosts.clients);
    hosts.assert_sound();
}

#[test]
fn the_fix_works_before_the_database_is_full() {
    let hosts = Hosts::new(1);
    snapshots_of_writes(&hosts, &["x".repeat(120_000).as_str(); 6]);
    let size = std::fs::metadata(hosts.path("5.db")).unwrap().len();
    hosts.append(0, &format!("ETCD_QUOTA_BACKEND_BYTES={}", size * 11 / 10));
    let hosts = hosts.restored_from(&["5.db"]);
    follow_fix(
        &hosts,
        &ask(&hosts, "check").warns(&["member-quota"]),
        "member-quota",
    );
    hosts.assert_sound();
}
