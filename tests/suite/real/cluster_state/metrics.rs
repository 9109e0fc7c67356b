//! `-o prometheus`, against what etcdctl says of each member.

use std::collections::BTreeMap;

use lab::hosts::Hosts;
use lab::{Run, Site, wait_until};

use super::{DataFaults, snapshots_of_writes};

const WATCHED: [&str; 2] = ["check", "members status"];

fn measure(hosts: &Hosts, command: &str) -> Run {
    hosts.run(&format!(
        "{command} --config {} -o prometheus --timeout 60s",
        Site::CONFIG
    ))
}

/// A gauge's values, by one of its labels.
fn values(run: &Run, gauge: &str, label: &str) -> BTreeMap<String, u64> {
    let sample = |line: &str| {
        let (labels, value) = line
            .strip_prefix(&format!("kubeadm_etcd_{gauge}{{"))?
            .split_once("} ")?;
        let (_, from_value) = labels.split_once(&format!("{label}=\""))?;
        Some((
            from_value.split('"').next()?.to_owned(),
            value.parse().unwrap(),
        ))
    };
    run.stdout.lines().filter_map(sample).collect()
}

fn of_members(run: &Run, gauge: &str) -> Vec<u64> {
    values(run, gauge, "member").into_values().collect()
}

#[track_caller]
fn single(run: &Run, gauge: &str) -> u64 {
    values(run, gauge, "command")
        .into_values()
        .next()
        .unwrap_or_else(|| panic!("no {gauge}:\n{run}"))
}

#[test]
fn the_gauges_follow_a_cluster_down() {
    let hosts = Hosts::new(3);
    (0..3).for_each(|index| hosts.append(index, "ETCD_QUOTA_BACKEND_BYTES=50000000"));
    let mut hosts = hosts.start();
    let told = |hosts: &Hosts| {
        let all = hosts
            .etcdctl(
                &hosts.clients.join(","),
                "endpoint status -w json --command-timeout 60s",
            )
            .succeeds();
        let statuses: Vec<_> = (0..3).map(|index| &all.json[index]["Status"]).collect();
        let leads = statuses
            .iter()
            .map(|status| u64::from(status["leader"] == status["header"]["member_id"]));
        (
            Vec::from_iter(leads),
            Vec::from_iter(
                statuses
                    .iter()
                    .map(|status| status["dbSize"].as_u64().unwrap()),
            ),
        )
    };
    for command in WATCHED {
        // On a busy machine, the leader and the sizes can change between two looks.
        wait_until("etcd stays as it is for one run", || {
            let before = told(&hosts);
            let run = measure(&hosts, command);
            if before != told(&hosts) || run.status != Some(0) {
                return false;
            }
            assert_eq!(
                (
                    of_members(&run, "member_is_leader"),
                    of_members(&run, "member_db_size_bytes")
                ),
                before
            );
            assert_eq!(of_members(&run, "member_quota_bytes"), [50_000_000; 3]);
            assert_eq!(of_members(&run, "member_healthy"), [1; 3]);
            assert_eq!(
                ["ok", "has_leader", "voters", "healthy_voters"].map(|gauge| single(&run, gauge)),
                [1, 1, 3, 3]
            );
            true
        });
    }

    hosts.stop(2);
    wait_until("the others have a leader", || {
        hosts.etcdctl(&hosts.clients[0], "endpoint health").status == Some(0)
    });
    for command in WATCHED {
        wait_until("the others miss it", || {
            of_members(&measure(&hosts, command), "member_healthy") == [1, 1, 0]
        });
        let run = measure(&hosts, command).exits(1);
        assert_eq!(
            (
                single(&run, "ok"),
                values(&run, "findings", "code")["etcd-refused"]
            ),
            (0, 1)
        );
        assert_eq!(
            values(&run, "endpoint_healthy", "endpoint")[&hosts.clients[2]],
            0
        );
        assert_eq!(
            values(&run, "member_db_size_bytes", "member")
                .into_keys()
                .collect::<Vec<_>>(),
            ["m0", "m1"]
        );
    }

    hosts.stop(1);
    for command in WATCHED {
        wait_until("the last has no leader", || {
            single(&measure(&hosts, command), "has_leader") == 0
        });
        let run = measure(&hosts, command).exits(1);
        assert_eq!(
            (
                single(&run, "healthy_voters"),
                of_members(&run, "member_is_leader")
            ),
            (0, vec![0; 3])
        );
    }
}

#[test]
fn a_raised_alarm_is_a_gauge() {
    let hosts = Hosts::new(1);
    snapshots_of_writes(&hosts, &["x".repeat(120_000).as_str(); 2]);
    hosts.append(0, "ETCD_QUOTA_BACKEND_BYTES=100000");
    let hosts = hosts.restored_from(&["1.db"]);
    hosts
        .etcdctl(&hosts.clients[0], "put /small value --command-timeout 60s")
        .exits(1);
    for command in WATCHED {
        let alarms = values(&measure(&hosts, command).exits(1), "alarm", "alarm");
        assert_eq!((alarms["NOSPACE"], alarms["CORRUPT"]), (1, 0));
    }
}
