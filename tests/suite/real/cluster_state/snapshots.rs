//! `snapshot save`, `inspect` and `list`, against what etcd's own programs say.

use std::process::Stdio;

use age::secrecy::ExposeSecret;
use lab::hosts::Hosts;
use lab::{EtcdSpec, Lab, Run};
use serde_json::{Value, json};

use super::{DataFaults, ask, snapshots_of_writes};

fn names(lab: &Lab, directory: &str) -> Vec<String> {
    lab.files(directory).into_keys().collect()
}

fn etcdutl(lab: &Lab, arguments: &str) -> Run {
    Run::of(&mut lab.command(lab::etcd_tool("etcdutl"), arguments))
}

fn saved_path(run: &Run) -> &str {
    run.json["snapshot"]["path"].as_str().unwrap()
}

#[test]
fn a_snapshot_restores_with_etcdutl_and_holds_what_etcd_says() {
    for release in [lab::etcd_release(), "3.4"] {
        let lab = Lab::new();
        let etcd = EtcdSpec {
            release,
            ..EtcdSpec::plain(1)
        }
        .start(&lab);
        let transact = |lines: String| {
            drop(
                Run::with_input(
                    &mut etcd.etcdctl_for(&lab, "txn"),
                    format!("\n{lines}\n\n").as_bytes(),
                )
                .succeeds(),
            )
        };
        // Enough for branch pages, with values that overflow a page, and with history.
        for round in 0..6 {
            let put = |index: usize| {
                format!(
                    "put /registry/pods/ns/{} {}\n",
                    round * 70 + index,
                    "v".repeat(index * index + 1)
                )
            };
            transact((0..100).map(put).collect());
        }
        transact(
            "put /registry/secrets/ns/a k8s:enc:aescbc:v1:retired:x\nput /registry/secrets/ns/b \
             hunter2\nput /other x\n"
                .to_owned(),
        );
        transact(
            "put /registry/secrets/ns/a k8s:enc:aesgcm:v1:current:hunter2\nput \
             /registry/minions/n x\n"
                .to_owned(),
        );
        etcd.etcdctl(&lab, "del --prefix /registry/pods/ns/1")
            .succeeds();

        let call = format!("snapshot save one.db --endpoints {}", etcd.clients[0]);
        let saved = lab.json(&call).warns(&[]);
        lab.json(&call)
            .fails_only_with("snapshot-not-saved")
            .says("exists");
        let metadata = lab.read("one.db.json").parse::<Value>().unwrap();
        let status = etcd.etcdctl(&lab, "endpoint status -w json").json;
        let header = &status[0]["Status"]["header"];
        assert_eq!(metadata, saved.json["snapshot"]["metadata"]);
        assert_eq!(
            [
                "formatVersion",
                "revision",
                "clusterId",
                "etcdVersion",
                "encryptionKeys"
            ]
            .map(|field| &metadata[field]),
            [
                &json!(3),
                &header["revision"],
                &json!(format!("{:x}", header["cluster_id"].as_u64().unwrap())),
                &status[0]["Status"]["version"],
                &json!(["aesgcm:current"])
            ]
        );
        assert_eq!(
            lab.sh("stat -c %a one.db; head -c -32 one.db | sha256sum | cut -c-64"),
            format!("600\n{}\n", metadata["sha256"].as_str().unwrap())
        );
        etcdutl(&lab, "snapshot restore one.db --data-dir restored").succeeds();

        let pods = etcd
            .etcdctl(&lab, "get --prefix /registry/pods/ --print-value-only")
            .succeeds()
            .stdout;
        let inspected = lab.json("snapshot inspect one.db").warns(&[]);
        let text = lab.run("snapshot inspect one.db").succeeds();
        let row = |resource, keys, bytes, key: Option<&str>| json!({"resource": resource, "keys": keys, "bytes": bytes, "encryptedBy": key});
        let expected = [
            row("(outside the prefix)", 1, 1, None),
            row("nodes", 1, 1, None),
            row(
                "pods",
                pods.lines().count(),
                pods.lines().map(str::len).sum(),
                None,
            ),
            row("secrets", 1, 7, None),
            row("secrets", 1, 33, Some("aesgcm:current")),
        ];
        assert_eq!(inspected.json["snapshot"]["resources"], json!(expected));
        assert_eq!(
            inspected.json["snapshot"]["members"][0]["peerUrls"],
            json!(etcd.peers)
        );
        assert!(
            ![inspected, text, saved]
                .iter()
                .any(|run| run.to_string().contains("hunter2"))
        );

        // The last rows are deletions, which a compaction drops.
        etcd.etcdctl(&lab, &format!("compact --physical {}", header["revision"]))
            .succeeds();
        etcd.etcdctl(&lab, "snapshot save theirs.db").succeeds();
        let compacted = lab.json("snapshot inspect theirs.db").warns(&[]).json;
        assert_eq!(
            (
                &compacted["snapshot"]["revision"],
                &compacted["snapshot"]["resources"]
            ),
            (&header["revision"], &json!(expected))
        );
        lab.sh("cp one.db.json theirs.db.json");
        lab.json("snapshot inspect theirs.db")
            .warns(&["snapshot-metadata"]);
    }
}

#[test]
fn keep_prunes_only_what_it_saved_from_this_cluster() {
    let lab = Lab::new();
    let mut ours = EtcdSpec::plain(1).start(&lab);
    let other = EtcdSpec::plain(1).start(&lab);
    let call = format!(
        "snapshot save b/ --keep 2 --endpoints {} -o json",
        ours.clients[0]
    );
    let foreign = lab
        .json(&format!(
            "snapshot save b/ --endpoints {}",
            other.clients[0]
        ))
        .succeeds();
    lab.json(&format!(
        "snapshot save b/named.db --endpoints {}",
        ours.clients[0]
    ))
    .succeeds();
    ours.etcdctl(&lab, "snapshot save b/etcdctl.db").succeeds();
    let spared = names(&lab, "b");
    lab.write("b/.kubeadm-etcd-partialKILLED", "half");

    let at_once: Vec<_> = (0..4)
        .map(|_| {
            lab.command(lab::program(), &call)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        })
        .collect();
    let runs: Vec<_> = at_once
        .into_iter()
        .map(|run| Run::from(run.wait_with_output().unwrap()).succeeds())
        .collect();
    assert_eq!(
        runs.iter()
            .map(saved_path)
            .collect::<std::collections::HashSet<_>>()
            .len(),
        4
    );
    let last = [
        lab.run(&call).succeeds(),
        lab.run(&call).succeeds().acts("removed"),
    ];
    let mut expected = spared;
    expected.extend(
        last.iter()
            .flat_map(|run| ["", ".json"].map(|end| format!("{}{end}", &saved_path(run)[2..]))),
    );
    expected.sort();
    assert_eq!(names(&lab, "b"), expected);

    ours.stop(0);
    lab.run(&call.replace("keep 2", "keep 1"))
        .fails_only_with("etcd-refused");
    assert_eq!(names(&lab, "b"), expected);

    let listed = lab.json("snapshot list b --max-age 1h").warns(&[]);
    assert_eq!(
        (
            listed.fields("snapshots", "path")[0],
            listed.fields("snapshots", "path").len()
        ),
        (saved_path(&last[1]), 5)
    );
    lab.run("snapshot list b -o prometheus")
        .succeeds()
        .says("kubeadm_etcd_snapshots{folder=\"b\"} 5\n");
    // A file that was cut short is no backup, however young.
    lab.sh(&format!(
        "mkdir old; cp {0} {0}.json old/; truncate -s 100 old/*.db; cp b/etcdctl.db old/; touch \
         -d -3days old/etcdctl.db",
        saved_path(&foreign)
    ));
    assert!(
        lab.json("snapshot list old --max-age 2d")
            .fails_only_with("snapshot-stale")
            .says("3 days old")
            .has("snapshot-damaged")
    );
    lab.sh("mkdir none");
    lab.run("snapshot list none --max-age 1h -o prometheus")
        .exits(1)
        .says("timestamp_seconds{folder=\"none\"} 0\n");
    lab.run("snapshot list absent").exits(2);
}

#[test]
fn no_snapshot_from_before_a_loss_is_pruned_until_the_operator_accepts_it() {
    let mut hosts = Hosts::new(1).start();
    let fill = |hosts: &Hosts| {
        for index in 0..24 {
            hosts
                .etcdctl(
                    &hosts.clients[0],
                    &format!("put /registry/pods/{index} value"),
                )
                .succeeds();
        }
    };
    let save = |hosts: &Hosts, flags: &str| {
        hosts.on_config(&format!("snapshot save b/ --keep 2 --timeout 60s {flags}"))
    };
    let count = |hosts: &Hosts| names(hosts, "b").len() / 2;
    fill(&hosts);
    let good = [save(&hosts, "").succeeds(), save(&hosts, "").succeeds()];

    // The member restarts on an empty disk, with the same cluster ID.
    hosts.stop(0);
    hosts.remove("m0/data");
    hosts.restart(0);
    save(&hosts, "")
        .fails_only_with("snapshot-setback")
        .says("the revision went back from 25 to 1");
    // The loss stays known when the revision has caught up, and its first snapshot is pruned.
    fill(&hosts);
    for _ in 0..3 {
        save(&hosts, "").fails_only_with("snapshot-setback");
    }
    assert!(count(&hosts) == 4 && good.iter().all(|run| hosts.path(saved_path(run)).exists()));
    hosts
        .json("snapshot list b --max-age 1h")
        .fails_only_with("snapshot-setback");
    hosts
        .run("snapshot list b -o prometheus")
        .says("snapshot_setback{folder=\"b\"} 1\n");

    save(&hosts, "--allow snapshot-setback").succeeds();
    assert_eq!(count(&hosts), 2);
    hosts.json("snapshot list b --max-age 1h").warns(&[]);

    // Snapshots from the future hold no place, and are no measure for the next.
    hosts.sh(r#"sed -i 's/"time": "20/"time": "29/' b/*.json"#);
    for _ in 0..3 {
        save(&hosts, "").succeeds();
    }
    assert_eq!(count(&hosts), 4);

    hosts
        .etcdctl(&hosts.clients[0], "del --prefix /registry/pods/")
        .succeeds();
    save(&hosts, "")
        .fails_only_with("snapshot-setback")
        .says("only 0 of 24 keys");
}

#[test]
#[expect(
    deprecated,
    reason = "these are the keys that age-keygen makes by default"
)]
fn an_encrypted_snapshot_opens_only_with_a_recipients_key() {
    let program = lab::program();
    let lab = Lab::new();
    let etcd = EtcdSpec::plain(1).start(&lab);
    etcd.etcdctl(
        &lab,
        &format!(
            "put /registry/secrets/a k8s:enc:kms:v2:vault:{}",
            "hunter2".repeat(15_000)
        ),
    )
    .succeeds();
    let keys = [0, 1, 2].map(|index| {
        let key = age::x25519::Identity::generate();
        lab.write(
            &format!("{index}.txt"),
            format!(
                "\u{feff}# created\r\n{}\r\n",
                key.to_string().expose_secret()
            ),
        );
        key
    });
    let call = |target: &str| {
        format!(
            "{program} snapshot save {target} --endpoints {}",
            etcd.clients[0]
        )
    };
    let to = format!(
        "--encrypt-to {} --encrypt-to {}",
        keys[0].to_public(),
        keys[1].to_public()
    );
    lab.sh(&format!(
        "{} {to}; {} {to} >piped.age; {} >piped.db; mv b/*.db.age saved.age",
        call("b/"),
        call("-"),
        call("-")
    ));
    assert_eq!(
        lab.sh("grep -l hunter2 saved.age piped.* b/*; grep -c kms:vault b/*.json"),
        "piped.db\n1\n"
    );
    etcdutl(&lab, "snapshot restore piped.db --data-dir restored").succeeds();
    for file in ["saved.age", "piped.age"] {
        lab.json(&format!("snapshot inspect {file}"))
            .fails_only_with("snapshot-encrypted");
        lab.json(&format!("snapshot inspect {file} -i 2.txt"))
            .fails_only_with("snapshot-encrypted");
        let opened = lab
            .json(&format!("snapshot inspect {file} -i 2.txt -i 1.txt"))
            .warns(&[]);
        assert_eq!(
            opened.json["snapshot"]["encryptionKeys"],
            json!(["kms:vault"])
        );
    }
    lab.sh("head -c -10 saved.age >cut.age");
    lab.json("snapshot inspect cut.age -i 0.txt")
        .fails_only_with("snapshot-damaged");
    let secret = keys[0].to_string();
    assert!(
        !lab.run(&format!(
            "snapshot save x --encrypt-to {}",
            secret.expose_secret()
        ))
        .exits(2)
        .to_string()
        .contains(secret.expose_secret())
    );
    lab.sh(&format!("! {} >/dev/full", call("-")));
}

#[test]
fn a_member_with_other_data_is_passed_over_and_a_lone_survivor_still_gives_one() {
    let hosts = Hosts::new(3);
    snapshots_of_writes(&hosts, &["right-value"]);
    hosts.sh("LC_ALL=C sed s/right-value/wrong-value/g 0.db >changed.db");
    let mut hosts = hosts.restored_from(&["changed.db", "0.db", "0.db"]);
    hosts
        .etcdctl(
            &hosts.clients.join(","),
            &format!("move-leader {}", hosts.id(1)),
        )
        .succeeds();
    ask(&hosts, "snapshot save good.db")
        .warns(&["etcd-data-differs"])
        .logs(&format!("from {}", hosts.clients[0]));
    ask(&hosts, "snapshot save odd.db --member m0").fails_only_with("etcd-data-differs");
    ask(&hosts, "snapshot save odd.db --member m7").fails_only_with("change-no-such-member");
    ask(
        &hosts,
        "snapshot save odd.db --member m0 --allow etcd-data-differs",
    )
    .succeeds();
    assert_eq!(hosts.sh("grep -l wrong-value good.db odd.db"), "odd.db\n");

    // Of two that differ, neither is known to be right.
    hosts.stop(2);
    ask(&hosts, "snapshot save two.db").fails_only_with("etcd-data-differs");
    assert!(
        !hosts.path("two.db").exists()
            && !names(&hosts, "")
                .iter()
                .any(|name| name.contains("partial"))
    );
    hosts.stop(0);
    hosts
        .on_config("snapshot save last.db")
        .warns(&["etcd-no-quorum"]);
    hosts.sh("grep -q right-value last.db");
}

#[test]
fn with_no_arguments_it_calls_as_the_nodes_api_server_does() {
    let hosts = Hosts::new(1).start();
    let manifest = lab::ApiServer::manifest(&hosts, "1.34", "kubeadm.yaml");
    hosts.write(
        "root/etc/kubernetes/manifests/kube-apiserver.yaml",
        manifest,
    );
    hosts.sh(&format!(
        "mkdir -p root{0}; cp -r tls root{0}",
        hosts.at("")
    ));
    hosts
        .json("snapshot save bare.db --rootfs root")
        .warns(&[])
        .lists_check("kube-apiserver.yaml");
    assert_eq!(
        hosts
            .json("members defrag --rootfs root --dry-run --min-gain 0")
            .succeeds()
            .json["plan"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}
