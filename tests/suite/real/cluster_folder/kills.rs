//! Each rolling command, killed at every point that it reports, still reaches its goal.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::cluster::{Cluster, NAMES, spec};
use crate::lab::Run;

/// Kills the command at the first line of progress that no earlier run printed, until a run prints none.
fn kill_at_every_point(cluster: &Cluster, arguments: &str, points: &[&str]) {
    let mut passed = HashSet::new();
    loop {
        let mut child = cluster.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut step, mut log) = (String::new(), String::new());
        let is_new = |line: &String| {
            log += &format!("{line}\n");
            // A step's number changes from run to run.
            if let Some((_, text)) = line.strip_prefix('[').and_then(|rest| rest.split_once("] ")) {
                step = text.to_owned();
                return passed.insert(step.clone());
            }
            (line.starts_with("saving") || !step.is_empty()) && passed.insert(format!("{step} {line}"))
        };
        // Stays open until the kill, so that the --apply program can go on writing.
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        if lines.find(is_new).is_some() {
            child.kill().unwrap();
        }
        let run = Run::from(child.wait_with_output().unwrap());
        if run.status.is_some() {
            assert_eq!((run.status, &run.json["done"]), (Some(0), &true.into()), "{log}{run}");
            break;
        }
        // A quick last step may have ended before the kill, and one more renewal would start afresh.
        if arguments == "renew"
            && step.starts_with("control-plane")
            && cluster.lab.read("c/change.json").contains("\"finished\": true")
        {
            break;
        }
    }
    for point in points {
        assert!(passed.iter().any(|line| line.contains(point)), "never killed at {point:?}: {passed:#?}");
    }
}

#[test]
fn enable_tls() {
    let cluster = Cluster::with_http("3.5", 3);
    cluster.etcdctl("c/control-plane", "put kept value").succeeds();
    cluster.lab.sh("cp -r c/control-plane plain");
    let points = [
        "snapshot",
        "serve https",
        "move leadership",
        "as the peer URL of b",
        "restart c",
        "catch up",
        "control-plane/",
    ];
    kill_at_every_point(&cluster, "enable-tls", &points);
    assert!(cluster.admits("plain"));
    kill_at_every_point(&cluster, "enable-tls --finish", &["a: serve only https", "restart b"]);
    cluster.has_voters(&NAMES);
    cluster.has_only_https();
    assert!(!cluster.admits("plain"));
    cluster.etcdctl("c/control-plane", "get kept").says("value");
}

#[test]
fn add_remove_and_renew() {
    let cluster = Cluster::with_tls(3);
    kill_at_every_point(&cluster, &format!("add {}", spec("d")), &["add d as a learner", "restart d", "promote d"]);
    cluster.has_voters(&["a", "b", "c", "d"]);
    kill_at_every_point(&cluster, "remove b", &["to remove b", "stop b"]);
    cluster.has_voters(&["a", "c", "d"]);
    assert!(!cluster.lab.path("c/members/b").exists() && !cluster.lab.path("c/data/b").exists());

    let before = cluster.served();
    kill_at_every_point(&cluster, "renew", &["a: renew", "c: renew", "d: renew", "control-plane/"]);
    cluster.has_voters(&["a", "c", "d"]);
    cluster.serves_the_folders_certificates();
    assert!(cluster.served().iter().all(|certificate| !before.contains(certificate)));
}

#[test]
fn rotate_ca() {
    let cluster = Cluster::with_tls(3);
    cluster.lab.sh("cp -r c/control-plane first-ca");
    kill_at_every_point(&cluster, "rotate-ca", &["trust the new CA", "restart a", "control-plane/"]);
    assert!(cluster.admits("first-ca") && cluster.admits("c/control-plane"));
    let next = cluster.lab.read("c/ca/next.crt");
    kill_at_every_point(&cluster, "rotate-ca --finish", &["from the new CA", "trust only", "control-plane/"]);
    cluster.has_voters(&NAMES);
    cluster.serves_the_folders_certificates();
    for file in ["ca/ca.crt", "members/b/pki/ca.crt", "control-plane/pki/etcd/ca.crt"] {
        assert_eq!(cluster.lab.read(&format!("c/{file}")), next, "{file}");
    }
    assert!(!cluster.lab.path("c/ca/next.key").exists() && !cluster.lab.path("c/ca/next.crt").exists());
    cluster.lab.sh("cp c/ca/ca.crt first-ca/pki/etcd/");
    assert!(!cluster.admits("first-ca"));
}
