//! Each rolling command still reaches its goal if it is killed as each step begins, before it acts,
//! and while it acts.
//!
//! The engine's model test has a kill point at every effect. So here a kind of step is killed for
//! its first member alone, unless `KUBEADM_ETCD_KILL_EVERY_MEMBER` is set, as scripts/test-long
//! does.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use lab::{Run, wait_until};
use serde_json::Value;

use super::cluster::{Cluster, NAMES, spec};

/// Each `mkdir` succeeds once for a point.
const KILL_ONCE_BEFORE_AND_ONCE_DURING: &str = r#"
point=points/$(sed -n '/"pending"/,$s/.*"kind": "\(.*\)".*/\1/p' c/change.json)$POINT_SUFFIX
if mkdir "$point-before" 2>/dev/null; then kill -9 $PPID; exit; fi
if mkdir "$point-during" 2>/dev/null; then kill -9 $PPID; fi"#;

/// Also kills between two steps. `steps` are those that the journal must show, each as its kind and
/// its first members.
pub fn kill_at_every_step(cluster: &Cluster, arguments: &str, steps: &[(&str, &[&str])]) -> Run {
    let lab = &cluster.lab;
    let kills_every_member = std::env::var_os("KUBEADM_ETCD_KILL_EVERY_MEMBER").is_some();
    let point = |kind: &str, member: &str| {
        if kills_every_member {
            format!("{kind}-{member}")
        } else {
            kind.to_owned()
        }
    };
    let expected: BTreeSet<_> = steps
        .iter()
        .flat_map(|(kind, names)| names.iter().map(|name| point(kind, name)))
        .collect();
    lab.sh("rm -rf points; mkdir points");
    let suffix = if kills_every_member {
        "-$MEMBER_NAME"
    } else {
        ""
    };
    cluster.before_each_apply(&format!(
        "POINT_SUFFIX={suffix}{KILL_ONCE_BEFORE_AND_ONCE_DURING}"
    ));

    let journal = || {
        std::fs::read_to_string(lab.path("c/change.json"))
            .ok()?
            .parse::<Value>()
            .ok()
    };
    let point_of = |step: &Value| {
        let member = step["target"]["member"]
            .as_str()
            .or(step["target"]["members"][0].as_str());
        Some(point(step["kind"].as_str()?, member.unwrap_or("")))
    };
    let mut begun = BTreeSet::new();
    let mut ended = BTreeSet::new();
    let mut is_new_point = |journal: &Value| match point_of(&journal["pending"]["step"]) {
        Some(pending) => begun.insert(pending),
        // After the last step, the same command would begin a new change.
        None => {
            begun.len() < expected.len()
                && ended.insert(
                    journal["completed"]
                        .as_array()
                        .unwrap()
                        .last()
                        .and_then(point_of),
                )
        }
    };
    let run = loop {
        let mut child = cluster
            .command(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while child.try_wait().unwrap().is_none() {
            if journal()
                .is_some_and(|journal| journal["finished"] == false && is_new_point(&journal))
            {
                child.kill().unwrap();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let run = Run::from(child.wait_with_output().unwrap());
        if run.status.is_some() {
            break run;
        }
    };
    cluster.before_each_apply("");
    assert_eq!(
        (run.status, &run.json["done"]),
        (Some(0), &true.into()),
        "{run}"
    );
    assert_eq!(begun, expected);

    // In this layout a renewed certificate is served as soon as it is written, and these steps
    // start and stop nothing.
    let needs_no_apply = [
        "renew",
        "reissue",
        "build-seed-data",
        "save-survivor",
        "leave-cluster",
    ];
    for point in expected
        .iter()
        .filter(|point| !needs_no_apply.iter().any(|kind| point.starts_with(kind)))
    {
        assert!(
            lab.path(format!("points/{point}-during")).exists(),
            "{point}"
        );
    }
    run
}

#[test]
fn a_timeout_and_an_interrupt_end_all_that_the_program_started() {
    let cluster = Cluster::with_tls(1);
    let has_ended = || cluster.lab.sh("flock -n child.lock echo ended || true") == "ended\n";
    cluster.before_each_apply("flock child.lock sh -c 'touch started; sleep 600' & wait");
    cluster
        .attempt("rotate-ca --accept-pause --wait 2s")
        .fails_only_with("change-apply-failed")
        .says("was killed");
    wait_until("the program's child has ended", has_ended);

    cluster.lab.remove("started");
    let mut run = cluster
        .command("rotate-ca --accept-pause")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the program's child runs", || {
        cluster.lab.path("started").exists()
    });
    cluster.lab.sh(&format!("kill -TERM {}", run.id()));
    assert_eq!(run.wait().unwrap().code(), None);
    wait_until("the program's child has ended", has_ended);
}

#[test]
fn enable_tls() {
    let cluster = Cluster::with_http(lab::etcd_release(), 3);
    cluster
        .etcdctl("c/control-plane", "put kept value")
        .succeeds();
    cluster.lab.sh("cp -r c/control-plane plain");
    kill_at_every_step(
        &cluster,
        "enable-tls",
        &[("serve-https", &NAMES), ("peer-https", &NAMES)],
    );
    assert!(cluster.admits("plain"));
    kill_at_every_step(&cluster, "enable-tls --finish", &[("close-http", &NAMES)]);
    cluster.has_voters(&NAMES);
    cluster.has_only_https();
    cluster.turns_away("plain");
    cluster.etcdctl("c/control-plane", "get kept").says("value");
}

#[test]
fn add_remove_and_renew() {
    let cluster = Cluster::with_tls(3);
    kill_at_every_step(&cluster, &format!("add {}", spec("d")), &[("add", &["d"])]);
    cluster.has_voters(&["a", "b", "c", "d"]);
    kill_at_every_step(&cluster, "remove b", &[("remove", &["b"])]);
    cluster.has_voters(&["a", "c", "d"]);
    assert!(!cluster.lab.path("c/members/b").exists() && !cluster.lab.path("c/data/b").exists());

    let before = cluster.served();
    kill_at_every_step(&cluster, "renew", &[("renew", &["a", "c", "d"])]);
    cluster.has_voters(&["a", "c", "d"]);
    cluster.serves_the_directories_certificates();
    assert!(
        cluster
            .served()
            .iter()
            .all(|certificate| !before.contains(certificate))
    );
}

#[test]
fn rotate_ca() {
    let cluster = Cluster::with_tls(3);
    cluster.lab.sh("cp -r c/control-plane first-ca");
    kill_at_every_step(&cluster, "rotate-ca", &[("trust-both-cas", &NAMES)]);
    assert!(cluster.admits("first-ca") && cluster.admits("c/control-plane"));
    let next = cluster.lab.read("c/ca/next.crt");
    kill_at_every_step(
        &cluster,
        "rotate-ca --finish",
        &[("reissue", &NAMES), ("trust-only-new-ca", &NAMES)],
    );
    cluster.has_voters(&NAMES);
    cluster.serves_the_directories_certificates();
    for file in [
        "ca/ca.crt",
        "members/b/pki/ca.crt",
        "control-plane/pki/etcd/ca.crt",
    ] {
        assert_eq!(cluster.lab.read(&format!("c/{file}")), next, "{file}");
    }
    assert!(
        !cluster.lab.path("c/ca/next.key").exists() && !cluster.lab.path("c/ca/next.crt").exists()
    );
    cluster.lab.sh("cp c/ca/ca.crt first-ca/pki/etcd/");
    cluster.turns_away("first-ca");
}
