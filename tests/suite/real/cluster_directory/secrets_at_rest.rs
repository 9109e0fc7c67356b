//! What a cluster directory leaves readable on the operator's machine.

use std::os::unix::process::CommandExt;

use lab::{Lab, Run, wait_until};

use super::cluster::Cluster;
use super::network::Network;

/// Lists the files that hold a text, apart from the members' own data.
fn files_with(lab: &Lab, text: &str) -> String {
    lab.sh(&format!(
        "grep -rl '{text}' c --exclude-dir=data --exclude-dir=run | sort || true"
    ))
}

fn snapshots(lab: &Lab) -> Vec<String> {
    lab.files("c/snapshots")
        .into_keys()
        .filter(|name| !name.ends_with(".json"))
        .collect()
}

#[test]
fn a_change_leaves_neither_data_nor_its_key_and_the_snapshot_restores() {
    let network = Network::new(&["a"]);
    network.bootstrap(&["a"], "");
    network.etcdctl("put secret hunter2").succeeds();
    // Release 0.1.0 left the directory open, and plain snapshots in it.
    network.chmod("c", 0o755);
    network
        .product("snapshot save c/snapshots/20260101T000000Z.db --dir c --ssh {a}")
        .succeeds();
    let changed = network
        .change("restart --accept-pause")
        .says("20260101T000000Z.db");
    assert!(changed.has("snapshot-plain"));
    assert_eq!(network.sh("stat -c %a c"), "700\n");
    assert_eq!(
        files_with(&network, "hunter2\\|AGE-SECRET-KEY"),
        "c/snapshots/20260101T000000Z.db\n"
    );
    assert_eq!(
        network.on("a", "stat -c %a /var/lib/etcd-data/a/kubeadm-etcd.keys"),
        "600\n"
    );

    for file in snapshots(&network) {
        network
            .etcdctl("del secret --command-timeout 60s")
            .succeeds();
        network.change(&format!("restore c/snapshots/{file}"));
        assert_eq!(network.value_of("secret"), "hunter2");
    }
    let recipient = network.age_key("key.txt");
    network
        .json(&format!("members encrypt --dir c --encrypt-to {recipient}"))
        .warns(&[]);
    assert_eq!(files_with(&network, "hunter2"), "");
    network
        .json("snapshot verify c/snapshots/20260101T000000Z.db.age")
        .warns(&[]);
    network
        .json("snapshot inspect c/snapshots/20260101T000000Z.db.age -i key.txt")
        .warns(&[]);
}

#[test]
fn a_snapshot_key_that_stayed_in_the_directory_still_restores_once_it_is_encrypted() {
    let cluster = Cluster::with_tls(1);
    let lab = &cluster.lab;
    cluster.put("secret", "hunter2");
    // By hand, no member's host can take the key.
    lab.json("members renew --dir c --yes").succeeds();
    let saved = snapshots(lab).remove(0);
    cluster.put("secret", "changed");

    let [first, second] = ["first.txt", "second.txt"].map(|file| lab.age_key(file));
    lab.json(&format!("members encrypt --dir c --encrypt-to {first}"))
        .succeeds();
    lab.json(&format!(
        "members encrypt --dir c --encrypt-to {second} -i first.txt"
    ))
    .succeeds();
    assert_eq!(files_with(lab, "AGE-SECRET-KEY"), "");

    let restore = format!("restore c/snapshots/{saved}");
    for identity in ["", "-i first.txt"] {
        cluster
            .attempt(&format!("{restore} {identity}"))
            .fails_only_with("snapshot-encrypted");
    }
    cluster.change(&format!("{restore} -i second.txt"));
    let read = cluster.etcdctl("c/control-plane", "get secret --print-value-only");
    assert_eq!(read.stdout.trim(), "hunter2");
}

#[test]
fn only_the_last_five_snapshots_stay_unless_the_cluster_has_lost_data() {
    let cluster = Cluster::with_tls(1);
    let lab = &cluster.lab;
    let restart = || cluster.change("restart --accept-pause");
    restart();
    let first = snapshots(lab).remove(0);
    for year in 2001..2008 {
        lab.sh(&format!("cd c/snapshots; for end in '' .json; do cp {first}$end {year}0101T000000Z.db.age$end; done"));
    }
    lab.sh(&format!(
        "cd c/snapshots; cp {first} mine.db.age; sed -i 's/\"revision\": /&99999/' 2001*.json"
    ));
    restart().acts("removed");

    let kept = snapshots(lab);
    let years: Vec<_> = kept.iter().map(|name| &name[..4]).collect();
    assert_eq!(
        (&years[..4], years.len(), years[6]),
        (&["2001", "2005", "2006", "2007"][..], 7, "mine"),
        "{kept:?}"
    );
}

#[test]
fn ctrl_c_in_an_encrypted_restore_leaves_no_plain_database() {
    let cluster = Cluster::with_tls(1);
    let lab = &cluster.lab;
    cluster.put("secret", "hunter2");
    let recipient = lab.age_key("key.txt");
    lab.json(&format!(
        "snapshot save saved.age --dir c --encrypt-to {recipient}"
    ))
    .succeeds();
    // This etcdutl tells its version, and then holds the restore up.
    let real = lab::etcd_tool("etcdutl");
    lab.sh(&format!(
        "mkdir bin; printf '#!/bin/sh\\n[ $1 = version ] || {{ touch {}; sleep 600; }}\\nexec {} \"$@\"\\n' >bin/etcdutl; chmod +x bin/etcdutl",
        lab.at("held"),
        real.display()
    ));
    let mut command = cluster.command("restore saved.age -i key.txt");
    let path = format!("{}:{}", lab.at("bin"), std::env::var("PATH").unwrap());
    let child = command
        .env("PATH", path)
        .process_group(0)
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("etcdutl runs", || lab.path("held").exists());
    assert!(files_with(lab, "hunter2").starts_with("c/repair/"));
    lab.sh(&format!("kill -INT -- -{}", child.id()));
    assert_eq!(Run::from(child.wait_with_output().unwrap()).status, None);
    wait_until("the copy is gone", || !lab.path("c/repair").exists());

    // After a power cut, the next change removes it.
    lab.write("c/repair/left", "hunter2");
    cluster.change("restore saved.age -i key.txt");
    lab.write("c/repair/left", "hunter2");
    cluster.change("restart --accept-pause");
    assert_eq!(files_with(lab, "hunter2"), "");
}

#[test]
fn an_encrypted_ca_key_signs_with_its_identity_and_is_never_written_plain() {
    let cluster = Cluster::new(lab::etcd_release());
    let lab = &cluster.lab;
    let [first, second] = ["first.txt", "second.txt"].map(|file| lab.age_key(file));
    cluster
        .bootstrap(1, &format!("--algorithm ECDSA-P256 --encrypt-to {first}"))
        .start("c");
    let has_no_plain_key = || {
        assert_eq!(
            lab.sh("grep -rl -e 'PRIVATE KEY' -e AGE-SECRET c/ca || true"),
            ""
        )
    };
    has_no_plain_key();

    let before = cluster.served();
    for identity in ["", "-i second.txt"] {
        cluster
            .attempt(&format!("renew --accept-pause {identity}"))
            .fails_only_with("folder-ca-keyless")
            .says("--identity");
    }
    cluster.change("renew --accept-pause -i first.txt");
    assert_ne!(cluster.served(), before);
    cluster.change("rotate-ca --accept-pause -i first.txt");
    has_no_plain_key();

    let encrypt = format!("members encrypt --dir c --encrypt-to {second}");
    lab.json(&encrypt).fails_only_with("snapshot-encrypted");
    lab.json(&format!("{encrypt} -i first.txt"))
        .warns(&[])
        .acts("replaced");
    assert!(
        lab.json(&encrypt)
            .succeeds()
            .fields("actions", "action")
            .is_empty()
    );
    cluster.change("rotate-ca --finish --accept-pause -i second.txt");
    has_no_plain_key();

    // Real age opens it, and the key can then live anywhere else.
    lab.decrypt("c/ca/ca.key.age", "second.txt", "elsewhere.key");
    lab.remove("c/ca/ca.key.age");
    cluster
        .attempt("renew --accept-pause --etcd-ca-key c/members/a/pki/peer.key")
        .fails_only_with("key-mismatch");
    cluster.change("renew --accept-pause --etcd-ca-key elsewhere.key");
    cluster.serves_the_directories_certificates();
    has_no_plain_key();
}
