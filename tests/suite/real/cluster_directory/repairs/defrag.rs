//! `members defrag`

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use lab::{Run, wait_until};
use serde_json::json;

use super::super::cluster::Cluster;
use super::start_api_server;
use super::watcher::Watcher;

fn defrag(cluster: &Cluster, flags: &str) -> Run {
    cluster.lab.json(&format!(
        "members defrag --dir c --yes --timeout 30s {flags}"
    ))
}

/// With a new key each time, or with history alone.
fn fill(cluster: &Cluster, key: impl Fn(usize) -> String) {
    let put = |number| {
        cluster.etcdctl(
            "c/control-plane",
            &format!("put {} {}", key(number), "x".repeat(120_000)),
        )
    };
    assert!((0..200).any(|number| put(number).stderr.contains("database space exceeded")));
}

#[test]
fn one_command_ends_nospace_under_a_running_api_server() {
    let cluster = Cluster::new(lab::etcd_release());
    cluster
        .bootstrap(
            3,
            "--algorithm ECDSA-P256 --set unsafe-no-fsync=true --set quota-backend-bytes=4000000",
        )
        .start("c");
    let lab = &cluster.lab;
    let api = start_api_server(&cluster);
    Watcher::during(lab, &api, |watcher| {
        watcher.create("first");
        fill(&cluster, |_| "history".to_owned());
        assert!(!api.stores(lab, "refused"));
        let plan = defrag(&cluster, "--compact --dry-run").succeeds().json;
        assert!(
            plan["plan"][3]
                .as_str()
                .unwrap()
                .contains("move leadership off it"),
            "{plan}"
        );
        assert!(
            plan["cautions"][0]
                .as_str()
                .unwrap()
                .contains("may stall for about 1 second"),
            "{plan}"
        );

        // The compaction, three members and the leadership.
        for step in 0..5 {
            let mut command =
                cluster.product("members defrag --dir c --yes --compact --timeout 30s");
            let mut run = command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            let lines = BufReader::new(run.stderr.take().unwrap())
                .lines()
                .map(Result::unwrap);
            let is_reached = lines
                .filter(|line| line.starts_with(char::is_lowercase))
                .nth(step)
                .is_some();
            let run = Run::from(run.kill().and_then(|()| run.wait_with_output()).unwrap());
            // Leadership may have moved by itself, which saves a step.
            assert!(
                is_reached || (step == 4 && run.status == Some(0)),
                "step {step}: {run}"
            );
        }
        assert_eq!(
            defrag(&cluster, "--compact").warns(&[]).json["members"]
                .as_array()
                .unwrap()
                .len(),
            3
        );
        watcher.create("second");
        watcher.comes_to_see(&["first", "second"]);
    });
    assert_eq!(cluster.get("history").len(), 120_000);
    lab.json("members status --dir c --deep").warns(&[]);
    assert_eq!(
        defrag(&cluster, "--min-gain 60").succeeds().json["plan"],
        json!([])
    );

    cluster.by_hand("stop", "c");
    wait_until("the others have a leader", || {
        cluster.admits("c/control-plane")
    });
    defrag(&cluster, "--min-gain 0").fails_only_with("change-member-down");
    defrag(&cluster, "--min-gain 0 --allow change-member-down").fails_only_with("change-quorum");
}

#[test]
fn the_alarm_stays_while_the_keys_themselves_fill_a_member() {
    let cluster = Cluster::new("3.4");
    cluster
        .bootstrap(
            1,
            "--algorithm ECDSA-P256 --set quota-backend-bytes=1000000",
        )
        .start("c");
    fill(&cluster, |number| format!("big/{number}"));
    cluster
        .lab
        .sh("echo ETCD_QUOTA_BACKEND_BYTES=500000 >>c/members/a/etcd.env");
    cluster.by_hand("restart", "a");
    wait_until("it serves", || cluster.admits("c/control-plane"));
    defrag(&cluster, "--compact")
        .fails_only_with("change-quorum")
        .says("--accept-pause");
    defrag(&cluster, "--accept-pause")
        .fails_only_with("etcd-nospace")
        .says("with --compact");
    defrag(&cluster, "--compact --accept-pause")
        .fails_only_with("etcd-nospace")
        .says("the keys themselves");
    assert!(
        cluster
            .etcdctl("c/control-plane", "alarm list")
            .succeeds()
            .stdout
            .contains("NOSPACE")
    );
    cluster
        .etcdctl("c/control-plane", "del --prefix big/")
        .succeeds();
    defrag(&cluster, "--compact --accept-pause").warns(&[]);
    cluster
        .etcdctl("c/control-plane", "put small value")
        .succeeds();
}
