//! A stopped member's real data, disk and log: each fault gets its own code, wherever the member's
//! files are.

use std::net::TcpListener;

use lab::{Lab, Run, tool};

use super::starts::scene::{Kind, Scene, Truth, url};

/// A script, the code, and a piece of the finding.
const DAMAGE: [(&str, &str, &str); 11] = [
    ("rm snap/db", "member-data-incomplete", "snap/db is missing"),
    (": >snap/db", "member-data-incomplete", "snap/db is empty"),
    (
        "cp ../../early.db snap/db",
        "member-data-incomplete",
        "before the snapshot at entry",
    ),
    (
        "rm -r wal",
        "member-data-incomplete",
        "--allow snapshot-unverified",
    ),
    (
        "truncate -s 4000 wal/*.wal",
        "member-data-incomplete",
        "it has lost its end",
    ),
    (
        "cp wal/*.wal wal/0000000000000002-0000000000000099.wal",
        "member-data-incomplete",
        "lacks a file between",
    ),
    (
        "rm snap/*.snap; mv wal/*.wal wal/0000000000000001-0000000000000009.wal",
        "member-data-incomplete",
        "has no .snap file",
    ),
    (
        "LC_ALL=C sed -i s/key7/kex7/ wal/*.wal",
        "member-data-damaged",
        "members restore SNAPSHOT",
    ),
    (
        "truncate -s 12288 snap/db",
        "member-data-damaged",
        "shorter than its own header says",
    ),
    (
        "mkdir ../proxy",
        "member-data-folder",
        "both member and proxy",
    ),
    (
        "mv ../member ../proxy",
        "member-data-folder",
        "does not start as a member",
    ),
];

#[test]
fn each_fault_in_the_data_is_named_and_nothing_is_changed() {
    let mut scene = Scene::new(Kind::Alone, "3.5", true);
    scene.lab.sh(
        "rm -f m.data/member/wal/*.tmp; truncate -s 64K m.data/member/wal/*.wal; cp -r m.data \
         sound",
    );
    scene
        .check("")
        .fails_only_with("etcd-refused")
        .says("no cause was found")
        .lists_check("which is member");
    for (script, code, words) in DAMAGE {
        scene.lab.sh(&format!("cd m.data/member; {script}"));
        let before = scene.lab.files("m.data");
        scene.check("").fails_only_with(code).says(words);
        scene.check("--offline").fails_only_with(code);
        assert!(before == scene.lab.files("m.data"));
        scene.lab.sh("rm -r m.data; cp -r sound m.data");
    }

    let lock = std::fs::File::open(scene.lab.path("m.data/member/snap/db")).unwrap();
    lock.lock().unwrap();
    scene
        .check("")
        .fails_only_with("member-data-locked")
        .says("fuser");
    lock.unlock().unwrap();
    let metrics = url();
    scene.set("listen-metrics-urls", &metrics);
    let listener = TcpListener::bind(metrics.strip_prefix("http://").unwrap()).unwrap();
    scene
        .check("--offline")
        .fails_only_with("member-port-taken")
        .says("ss -ltnp");
    drop(listener);
    scene.flags.remove("listen-metrics-urls");

    scene.release = "3.4";
    assert_eq!(scene.start(false), Truth::Exits);
    let run = scene
        .check("--log m.log")
        .fails_only_with("member-data-release")
        .says("cannot be downgraded");
    assert!(run.codes("note").contains(&"member-data-release"));
    // The files no longer show the cause, so the line is all that is known.
    scene.release = "3.5";
    scene
        .check("--log m.log")
        .fails_only_with("member-data-release")
        .says("if that has been fixed since");
    assert!(
        scene
            .check("--log m.log --offline")
            .succeeds()
            .has("member-data-release")
    );
    scene.lab.sh("cp m.log old.log");
    assert_eq!(scene.start(true), Truth::Works);
    for flags in ["--log old.log", "--log old.log --offline"] {
        assert!(!scene.check(flags).succeeds().has("member-data-release"));
    }
}

#[test]
fn the_data_of_others_and_of_a_removed_member() {
    let scene = Scene::new(Kind::Follower, "3.5", false);
    scene
        .lab
        .sh("mv m.data own; cp -r --sparse=always b.data m.data");
    scene
        .check("")
        .fails_only_with("member-data-foreign")
        .says("holds the data of member b");
    scene.run_a_stranger();
    scene.lab.sh("rm -r m.data; mv x.data m.data");
    scene
        .check("")
        .fails_only_with("member-data-foreign")
        .says("with the members x");
    assert_eq!(
        scene.check("--offline").codes("warning"),
        ["member-running-alone"]
    );
    scene.restore(true);
    scene
        .check("")
        .fails_only_with("member-data-lost")
        .says("a restore of this member alone");
    scene.restore(false);
    scene
        .check("--offline")
        .fails_only_with("member-running-alone")
        .says("http://localhost:2380");
    scene.lab.sh("rm -r m.data; mv own m.data");
    scene.at_a(&format!("member remove {}", scene.id.as_ref().unwrap()));
    lab::wait_until("both have heard", || {
        scene.check("").has("etcd-not-a-member")
    });
    scene
        .check("")
        .fails_only_with("etcd-not-a-member")
        .says("members replace m");
    scene.add();
    lab::wait_until("both have heard", || {
        scene
            .check("")
            .stdout
            .contains("the cluster expects it as member")
    });
}

#[test]
fn a_new_member_that_waits_for_a_name() {
    let mut scene = Scene::new(Kind::Added, "3.5", false);
    let unknown = url().replace("127.0.0.1", "absent.invalid");
    scene.at_a(&format!("member add e --learner --peer-urls {unknown}"));
    scene.set(
        "initial-cluster",
        format!("{},e={unknown}", scene.flags["initial-cluster"]),
    );
    lab::wait_until("both have heard", || {
        scene
            .check("")
            .codes("warning")
            .contains(&"etcd-no-such-host")
    });
    scene.release = "3.4";
    scene
        .check("")
        .fails_with("member-data-release")
        .says("the cluster that m joins is from etcd 3.5");
}

#[test]
fn a_member_that_may_not_write_its_data() {
    let mut scene = Scene::new(Kind::Alone, "3.5", true);
    scene.is_unprivileged = true;
    let denied = [
        "m.data",
        "m.data/member",
        "m.data/member/snap",
        "m.data/member/snap/db",
        "m.data/member/wal",
        "m.data/member/wal/*.wal",
    ];
    for path in denied {
        scene.lab.sh(&format!("chmod u-w {path}"));
        scene
            .check("")
            .fails_only_with("member-file-denied")
            .says("chmod -R u+rwX");
        assert_eq!(scene.start(false), Truth::Exits, "{path}");
        scene.lab.sh("chmod -R u+rwX m.data");
    }
    scene.lab.sh("chmod u-w m.data/member/snap/*.snap");
    scene.check("").fails_only_with("etcd-refused");
    assert_eq!(scene.start(true), Truth::Works);
}

#[test]
fn a_static_pods_data_and_log_are_found_under_rootfs() {
    let mut scene = Scene::new(Kind::Alone, "3.5", true);
    scene.lab.sh(": >m.data/member/snap/db");
    assert_eq!(scene.start(false), Truth::Exits);
    scene.set("data-dir", "/data");
    let flags: Vec<_> = scene
        .flags
        .iter()
        .map(|(flag, value)| format!("\"--{flag}={value}\""))
        .collect();
    scene.lab.write(
        "root/etc/kubernetes/manifests/etcd.yaml",
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: etcd, namespace: kube-system}}\nspec:\n  hostNetwork: true\n  containers:\n  \
             - name: etcd\n    image: etcd:3.5.30\n    command: [etcd, {}]\n    volumeMounts: [{{name: data, mountPath: /data}}]\n  \
             volumes: [{{name: data, hostPath: {{path: /srv/etcd}}}}]\n",
            flags.join(", ")
        ),
    );
    scene.lab.sh(
        "pods=root/var/log/pods/kube-system_etcd; mkdir -p root/srv $pods-{node_1,events-node_2}/etcd; mv m.data root/srv/etcd
         sed 's/^/2030-01-01T00:00:00.5Z stderr F /' m.log >$pods-node_1/etcd/9.log; head -n 1 m.log >$pods-node_1/etcd/10.log
         echo 'panic: of the other Pod' >$pods-events-node_2/etcd/11.log",
    );
    for flags in ["", "--offline"] {
        let run = scene
            .lab
            .json(&format!("members check --rootfs root {flags}"))
            .fails_only_with("member-data-incomplete");
        run.says("root/srv/etcd/member/snap/db is empty")
            .says("etcd-node_1/etcd: failed to recover v3 backend from snapshot");
    }
}

/// In namespaces of its own, on a disk of its own. etcd must end, and the product then runs.
const ON_A_SMALL_DISK: &str = r#"
ip link set lo up
mount -t tmpfs -o "$OPTIONS" none disk
timeout 180 "$0" --data-dir "$PWD/disk/data" >etcd.log 2>&1 && exit 9
"$@"
"#;

#[test]
fn a_small_disk_and_a_read_only_one() {
    for (options, ours, theirs) in [
        ("size=30m", "next needs 64 MB", "no space left"),
        ("ro", "is read-only", "read-only file system"),
    ] {
        let lab = Lab::new();
        lab.write("disk/mount-point", "");
        lab.write(
            "start",
            format!("exec etcd --data-dir {}", lab.at("disk/data")),
        );
        let mut command = lab.command("unshare", "--map-root-user --net --mount bash -ec");
        command
            .arg(ON_A_SMALL_DISK)
            .arg(tool("etcd-3.5", "etcd"))
            .arg(lab::program())
            .env("OPTIONS", options);
        let run = Run::of(command.args("members check start --log etcd.log -o json".split(' ')));
        assert_eq!(
            run.fails_only_with("member-disk")
                .says(ours)
                .says(theirs)
                .codes("note"),
            ["member-disk"]
        );
    }
}
