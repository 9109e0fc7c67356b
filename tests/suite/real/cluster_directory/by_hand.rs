//! Rolling changes without `--apply`: one printed step a run.

use super::cluster::{Cluster, NAMES, spec};

/// Does what each run asks for, and returns how many steps that was.
fn follow(cluster: &Cluster, arguments: &str) -> usize {
    for steps in 0.. {
        let run = cluster
            .lab
            .json(&format!("members {arguments} --dir c --yes"))
            .succeeds();
        if run.json["done"] == true {
            return steps;
        }
        assert!(steps < 10, "{run}");
        cluster.by_hand("restart", run.json["next"][0]["member"].as_str().unwrap());
    }
    unreachable!()
}

#[test]
fn etcd_3_4_moves_to_tls_and_grows() {
    let cluster = Cluster::with_http("3.4", 3);
    let lab = &cluster.lab;
    let ask = || {
        cluster
            .lab
            .json("members enable-tls --dir c --yes")
            .succeeds()
            .json["next"]
            .clone()
    };
    let before = lab.files("c/members");
    let first = ask();
    assert_eq!(ask(), first, "a step that was not done is asked for again");
    lab.run("members enable-tls --dir c --undo")
        .succeeds()
        .says("Rolled back");
    assert!(lab.files("c/members") == before);

    assert_eq!(follow(&cluster, "enable-tls"), 6);
    assert_eq!(follow(&cluster, &format!("add {}", spec("d"))), 1);
    assert_eq!(follow(&cluster, "enable-tls --finish"), 4);
    cluster.has_only_https();
    assert_eq!(follow(&cluster, "remove d"), 0);
    cluster.has_voters(&NAMES);
}

#[test]
fn renewal_in_place_needs_no_restart_and_its_snapshot_restores() {
    let cluster = Cluster::with_tls(1);
    let lab = &cluster.lab;
    let before = cluster.served();
    cluster
        .etcdctl("c/control-plane", "put kept in-the-snapshot")
        .succeeds();
    assert_eq!(follow(&cluster, "renew"), 0);
    assert_ne!(cluster.served(), before);
    cluster.serves_the_directories_certificates();

    let (name, (mode, _)) = lab.files("c/snapshots").pop_first().unwrap();
    assert_eq!(mode, 0o600);
    // By hand, no member's host can be given the key.
    lab.decrypt(
        &format!("c/snapshots/{name}"),
        "c/ca/snapshots.key",
        "saved.db",
    );
    let restore = "snapshot restore saved.db --data-dir restored";
    lab::Run::of(&mut lab.command(lab::etcd_tool("etcdutl"), restore)).succeeds();
    lab.sh("grep -q in-the-snapshot restored/member/snap/db");
}

#[test]
fn installed_files_are_asked_for_until_the_member_serves_them() {
    let cluster = Cluster::new(lab::etcd_release());
    let lab = &cluster.lab;
    let copy = "mkdir -p host; cp -r c/members/a/. host/";
    let paths = format!(
        "--install-dir {} --data-dir {}",
        lab.at("host"),
        lab.at("data")
    );
    lab.json(&format!(
        "members bootstrap --dir c --algorithm ECDSA-P256 --member {} {paths}",
        spec("a")
    ))
    .warns(&[]);
    lab.sh(copy);
    cluster.start("c");
    for _ in 0..2 {
        lab.run("members renew --dir c --yes")
            .succeeds()
            .says(&format!("members/a/ to {}/", lab.at("host")));
    }
    lab.sh(copy);
    lab.run("members renew --dir c --yes")
        .succeeds()
        .says("Done.");
    cluster.serves_the_directories_certificates();
}
