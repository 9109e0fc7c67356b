//! `members restart` and `members upgrade`

use lab::{Run, tool, wait_until};

use super::cluster::{Cluster, NAMES};
use super::kills::kill_at_every_step;
use super::network::{Network, address};
use super::writer::under_writes;

/// Each member's version, and the leader's name.
pub fn versions(cluster: &Cluster) -> (Vec<String>, &'static str) {
    let all = cluster
        .etcdctl("c/control-plane", "endpoint status -w json")
        .succeeds()
        .json;
    let statuses = || {
        all.as_array()
            .unwrap()
            .iter()
            .map(|member| &member["Status"])
    };
    let leader = statuses()
        .position(|status| status["leader"] == status["header"]["member_id"])
        .unwrap();
    (
        statuses()
            .map(|status| status["version"].as_str().unwrap()[..3].to_owned())
            .collect(),
        NAMES[leader],
    )
}

fn version_of(release: &str) -> String {
    let said = Run::of(
        std::process::Command::new(tool(&format!("etcd-{release}"), "etcd")).arg("--version"),
    )
    .stdout;
    said.split_whitespace().nth(2).unwrap().to_owned()
}

pub fn upgrade_to(release: &str) -> String {
    format!(
        "upgrade --to {} --etcd-binary {}",
        version_of(release),
        tool(&format!("etcd-{release}"), "etcd").display()
    )
}

#[test]
fn a_quota_is_raised_under_its_alarm_and_a_bad_setting_is_taken_back() {
    let cluster = Cluster::new(lab::etcd_release());
    cluster
        .bootstrap(
            3,
            "--algorithm ECDSA-P256 --set unsafe-no-fsync=true --set quota-backend-bytes=500000",
        )
        .start("c");
    let put = |number| {
        cluster.etcdctl(
            "c/control-plane",
            &format!("put {number} {}", "x".repeat(120_000)),
        )
    };
    assert!((0..200).any(|number| put(number).stderr.contains("database space exceeded")));
    let before = cluster.lab.files("c/members");
    cluster.attempt("restart").fails_only_with("etcd-nospace");
    cluster
        .attempt("restart --set quota-backend-bytes=100000")
        .fails_only_with("etcd-nospace")
        .says("a larger quota");
    cluster
        .attempt("restart --set quota-backend-byte=1")
        .fails_only_with("member-setting-unknown")
        .says("write quota-backend-bytes");
    cluster
        .attempt("restart --set quota-backend-bytes=8GB")
        .fails_only_with("member-value-invalid");
    cluster
        .attempt("restart --set force-new-cluster=true")
        .exits(2)
        .says("members recover");
    assert!(cluster.lab.files("c/members") == before);

    kill_at_every_step(
        &cluster,
        "restart --set quota-backend-bytes=8388608 --unset unsafe-no-fsync",
        &[("restart", &NAMES)],
    );
    assert_eq!(
        cluster
            .lab
            .run("members status --dir c")
            .stdout
            .matches("of 8.0 MiB")
            .count(),
        3
    );
    assert!(!cluster.lab.read("c/members/b/etcd.env").contains("FSYNC"));
    cluster.lab.json("members defrag --dir c --yes").succeeds();
    cluster.put("kept", "value");

    let before = cluster.lab.files("c/members");
    let leader = versions(&cluster).1;
    cluster
        .before_each_apply("! grep -q SNAPSHOT_COUNT $MEMBER_DIR/etcd.env || MEMBER_ACTION=stop");
    let failed = cluster
        .attempt("restart --set snapshot-count=7 --wait 8s")
        .fails_only_with("change-member-lost");
    assert!(
        failed.says("previous files").json["plan"][2]
            .as_str()
            .unwrap()
            .starts_with(leader)
    );
    assert!(cluster.lab.files("c/members") == before);
    cluster.has_voters(&NAMES);
}

#[test]
fn from_3_4_to_3_5_and_back_and_on_again_under_writes() {
    let cluster = Cluster::with_http("3.4", 3);
    let old_count = || {
        versions(&cluster)
            .0
            .iter()
            .filter(|version| *version == "3.4")
            .count()
    };
    cluster
        .attempt("upgrade --to 3.6.5 --etcd-binary /opt/etcd")
        .fails_only_with("upgrade-path")
        .says("3.5 first");
    cluster
        .attempt("upgrade --finish")
        .fails_only_with("change-out-of-order");
    cluster.change("restart --set log-output=stderr");
    let write = |number| {
        cluster
            .etcdctl(
                "c/control-plane",
                &format!("--command-timeout 2s put w/{number} x"),
            )
            .status
            == Some(0)
    };
    let acknowledged = under_writes(write, || {
        let leader = versions(&cluster).1;
        let followers: Vec<_> = NAMES.into_iter().filter(|name| *name != leader).collect();
        kill_at_every_step(&cluster, &upgrade_to("3.5"), &[("upgrade", &followers)])
            .says("raises the cluster's version");
        assert_eq!(old_count(), 1);
        let settings = || {
            cluster
                .lab
                .read(&format!("c/members/{}/etcd.env", followers[0]))
        };
        assert!(
            settings().contains("ETCD_LOG_OUTPUTS=stderr")
                && !settings().contains("ETCD_LOG_OUTPUT=")
        );
        assert!(
            cluster
                .change(&upgrade_to("3.5"))
                .has("upgrade-last-member")
                && old_count() == 1
        );
        kill_at_every_step(&cluster, "upgrade --undo", &[("downgrade", &followers)]);
        assert!(old_count() == 3 && settings().contains("ETCD_LOG_OUTPUT=stderr"));

        cluster.change(&upgrade_to("3.5"));
        let last = NAMES[versions(&cluster)
            .0
            .iter()
            .position(|version| version == "3.4")
            .unwrap()];
        kill_at_every_step(&cluster, "upgrade --finish", &[("upgrade", &[last])]);
    });
    assert_eq!(old_count(), 0);
    let page = cluster.lab.sh(&format!(
        "curl -s {}/version",
        cluster.endpoints("c/control-plane")[0]
    ));
    assert!(page.contains(r#""etcdcluster":"3.5.0""#), "{page}");
    let stored = cluster
        .etcdctl("c/control-plane", "get --prefix w/ --keys-only")
        .succeeds()
        .stdout;
    assert!(
        acknowledged
            .iter()
            .all(|number| stored.contains(&format!("w/{number}\n")))
    );
    cluster
        .attempt("upgrade --undo")
        .fails_only_with("change-no-return");
    assert_eq!(
        cluster.change(&upgrade_to("3.5")).json["plan"],
        serde_json::json!([])
    );
}

#[test]
fn auth_keeps_3_4_from_a_rolling_upgrade() {
    let cluster = super::failures::turn_on_auth("3.4");
    cluster
        .attempt(&format!("{} --user root:sesame", upgrade_to("3.5")))
        .fails_only_with("upgrade-path")
        .says("auth disable");
}

#[test]
fn a_unit_an_env_file_and_a_static_pod_are_upgraded_and_set_where_they_are() {
    let network = Network::with_etcd("3.5", &["a", "b", "c"]);
    let [old, new] = ["3.4", "3.5"].map(version_of);
    let unit = "/etc/systemd/system/etcd.service";
    let pod = "/etc/kubernetes/manifests/etcd.yaml";
    let flags = |name: &str| {
        let urls = [
            ("listen-client", 2379),
            ("advertise-client", 2379),
            ("listen-peer", 2380),
            ("initial-advertise-peer", 2380),
        ];
        let urls = urls
            .map(|(list, port)| format!("--{list}-urls=http://{{{name}}}:{port} "))
            .concat();
        format!(
            "--name={name} --data-dir=/var/lib/etcd \
                 {urls}--log-package-levels=etcdmain=INFO \
                 --initial-cluster=a=http://{{a}}:2380,b=http://{{b}}:2380,c=http://{{c}}:2380"
        )
    };
    network.put(
        "a",
        unit,
        &format!(
            "# ours\n[Service]\nExecStart=/usr/local/bin/3.4/etcd {}\n",
            flags("a").replace(' ', " \\\n  ")
        ),
    );
    let variable = |flag: &str| {
        flag[2..].split_once('=').map(|(name, value)| {
            format!("ETCD_{}={value}\n", name.to_uppercase().replace('-', "_"))
        })
    };
    network.put(
        "b",
        "/etc/etcd.env",
        &flags("b")
            .split(' ')
            .filter_map(variable)
            .collect::<String>(),
    );
    network.put(
        "b",
        unit,
        "[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/3.4/etcd\n",
    );
    network.put(
        "c",
        pod,
        &format!(
            "apiVersion: v1\nkind: Pod\nmetadata:\n  name: etcd\nspec:\n  containers:\n  - \
             command:\n    - etcd\n    - {}\n    image: etcd:{old}\n    name: etcd\n    \
             volumeMounts:\n    - {{name: data, mountPath: /var/lib/etcd}}\n  hostNetwork: true\n  \
             volumes:\n  - {{name: data, hostPath: {{path: /var/lib/etcd}}}}\n",
            flags("c").replace(' ', "\n    - ")
        ),
    );
    for (host, release) in NAMES
        .into_iter()
        .flat_map(|host| ["3.4", "3.5"].map(|release| (host, release)))
    {
        let program = tool(&format!("etcd-{release}"), "etcd")
            .canonicalize()
            .unwrap();
        network.on(
            host,
            &format!(
                "mkdir /usr/local/bin/{release}; ln -s {} /usr/local/bin/{release}/etcd",
                program.display()
            ),
        );
    }
    // The stand-in for the kubelet knows no images.
    network.on("c", &format!(r#"cd /usr/local/bin; rm etcd; printf '#!/bin/sh\nexec /usr/local/bin/$(grep -o "etcd:3.." {pod} | cut -c6-)/etcd "$@"\n' >etcd; chmod +x etcd; kubelet etcd"#));
    for host in ["a", "b"] {
        network.on(
            host,
            "systemctl enable etcd.service; systemctl start etcd.service",
        );
    }
    let health = format!(
        "--endpoints {} endpoint health",
        NAMES.map(|host| address(host) + ":2379").join(",")
    );
    wait_until("all serve", || {
        Run::of(&mut network.command(tool("etcd-3.5", "etcdctl"), &health)).status == Some(0)
    });
    network
        .product("members adopt --dir c --ssh {a} --etcd-version 3.4")
        .succeeds();
    let files = || {
        [("a", unit), ("b", unit), ("b", "/etc/etcd.env"), ("c", pod)].map(|(host, path)| {
            network
                .get(host, path)
                .lines()
                .filter(|line| !line.ends_with("# by kubeadm-etcd"))
                .collect::<Vec<_>>()
                .join("\n")
        })
    };
    let before = files();

    let upgrade = |program: &str| {
        format!("upgrade --image etcd:{new} --etcd-binary /usr/local/bin/{program}/etcd")
    };
    network
        .attempt(&upgrade("3.4"))
        .fails_only_with("host-unfit")
        .says(&format!("is etcd {old}"));
    network
        .attempt(&upgrade("none"))
        .fails_only_with("host-unfit")
        .says("does not run on");
    network.change(&upgrade("3.5"));
    network.change("upgrade --finish");
    assert_eq!(
        network
            .etcdctl("endpoint status")
            .succeeds()
            .stdout
            .matches(&new)
            .count(),
        3
    );
    let upgraded = before.map(|text| {
        let kept = text
            .lines()
            .filter(|line| !line.contains("etcdmain=INFO"))
            .collect::<Vec<_>>()
            .join("\n");
        kept.replace(&old, &new).replace("/3.4/", "/3.5/")
    });
    assert_eq!(files(), upgraded);

    network.change("restart --set snapshot-count=7000");
    assert_eq!(
        files().iter().filter(|text| text.contains("=7000")).count(),
        3
    );
    network.change("restart --unset snapshot-count");
    assert_eq!(files(), upgraded);
}

#[test]
fn a_setting_under_which_no_write_works_is_taken_back() {
    let cluster = Cluster::with_tls(3);
    let before = cluster.lab.files("c/members");

    let run = cluster
        .attempt("restart --set max-request-bytes=10")
        .fails_only_with("change-member-lost")
        .says("previous files");
    // From 3.6 on, such a member does not even get ready.
    run.says(if lab::etcd_release() < "3.6" {
        "accepts no writes"
    } else {
        "did not catch up"
    });
    assert!(cluster.lab.files("c/members") == before);
    cluster.has_voters(&NAMES);
    cluster.change("restart --set snapshot-count=7000");
}

#[test]
fn a_repair_in_the_middle_of_an_upgrade_keeps_the_way_back() {
    let cluster = Cluster::with_http("3.4", 3);
    cluster.put("key", "saved");
    cluster
        .lab
        .json("snapshot save backup.db --dir c")
        .succeeds();
    cluster.change(&upgrade_to("3.5"));
    let mixed = versions(&cluster).0;
    let last = NAMES[mixed.iter().position(|version| version == "3.4").unwrap()];

    cluster
        .attempt(&format!("replace {last}"))
        .fails_only_with("upgrade-last-member")
        .says("a rollback would no longer be possible");
    cluster.change("restore backup.db");
    assert_eq!(versions(&cluster).0, mixed);

    cluster.change("upgrade --undo");
    assert_eq!(versions(&cluster).0, ["3.4"; 3]);
    assert_eq!(cluster.get("key"), "saved");
}

#[test]
fn a_file_that_was_edited_after_the_start_is_compared_with_the_process() {
    let cluster = Cluster::new(lab::etcd_release());
    cluster
        .bootstrap(1, "--algorithm ECDSA-P256 --set snapshot-count=7000")
        .start("c");
    let check = || cluster.lab.json("members check c/members/a/etcd.env");
    check().warns(&[]);

    cluster.lab.edit("c/members/a/etcd.env", "=7000", "=9000");
    check()
        .warns(&["member-stale"])
        .says("ETCD_SNAPSHOT_COUNT is 9000 in the files of a, and 7000 in its running process");

    cluster.by_hand("restart", "a");
    cluster.wait_until_healthy();
    check().warns(&[]);
}
