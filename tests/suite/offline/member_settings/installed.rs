//! `members check` with no file.

use lab::{Lab, Run};
use serde_json::json;

use super::member;

const UNIT: &str = "[Service]\nEnvironmentFile=/etc/etcd/etcd.env\nExecStart=/usr/bin/etcd\n";
const POD: &str =
    "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command: [etcd, --name=in-pod]\n";
const OTHER_POD: &str =
    "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command: [kube-apiserver]\n";

/// A host under `root/`. A content that starts with `->` makes a link.
fn check_host(files: &[(&str, &str)]) -> (Lab, Run) {
    let lab = Lab::new();
    lab.write("root/etc/etcd/etcd.env", member('a'));
    for (path, content) in files {
        let path = format!("root{path}");
        lab.write(&path, content);
        if let Some(target) = content.strip_prefix("->") {
            lab.remove(&path);
            std::os::unix::fs::symlink(target, lab.path(&path)).unwrap();
        }
    }
    let run = lab.json("members check --rootfs root --offline");
    (lab, run)
}

#[test]
fn what_starts_etcd_is_found() {
    const PACKAGED: &str = "/usr/lib/systemd/system/etcd.service";
    const OWN: &str = "/etc/systemd/system/etcd.service";
    const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
    let enabled = (
        "/etc/systemd/system/multi-user.target.wants/etcd.service",
        "->/usr/lib/systemd/system/etcd.service",
    );
    type Row<'a> = (&'a [(&'a str, &'a str)], &'a [&'a str], &'a [&'a str]);
    let rows: [Row; 10] = [
        (&[(PACKAGED, UNIT)], &[PACKAGED], &["a"]),
        (
            &[
                (PACKAGED, "[Service]\nExecStart=/usr/bin/etcd --name old\n"),
                (OWN, UNIT),
            ],
            &[OWN],
            &["a"],
        ),
        (
            &[
                (PACKAGED, UNIT),
                (
                    "/etc/systemd/system/etcd2.service",
                    "->/usr/lib/systemd/system/etcd.service",
                ),
            ],
            &[PACKAGED],
            &["a"],
        ),
        (
            &[
                ("/etc/systemd/system/etcd-main.service", UNIT),
                (
                    "/etc/systemd/system/etcd-backup.service",
                    "[Service]\nExecStart=/usr/bin/etcdctl snapshot save x\n",
                ),
            ],
            &["/etc/systemd/system/etcd-main.service"],
            &["a"],
        ),
        (
            &[
                (MANIFEST, POD),
                ("/etc/kubernetes/manifests/.etcd.yaml.swp", POD),
                ("/etc/kubernetes/manifests/kube-apiserver.yaml", OTHER_POD),
            ],
            &[MANIFEST],
            &["in-pod"],
        ),
        (
            &[
                ("/var/lib/kubelet/config.yaml", "staticPodPath: /etc/pods\n"),
                ("/etc/pods/store.yml", POD),
                (MANIFEST, POD),
            ],
            &["/etc/pods/store.yml"],
            &["in-pod"],
        ),
        (
            &[(PACKAGED, UNIT), (MANIFEST, POD)],
            &[MANIFEST],
            &["in-pod"],
        ),
        (
            &[(PACKAGED, UNIT), enabled, (MANIFEST, POD)],
            &[PACKAGED, MANIFEST],
            &["a", "in-pod"],
        ),
        (
            &[
                (PACKAGED, UNIT),
                enabled,
                (OWN, "->/dev/null"),
                (MANIFEST, POD),
            ],
            &[MANIFEST],
            &["in-pod"],
        ),
        (
            &[
                (PACKAGED, UNIT),
                (
                    "/etc/systemd/system/etcd.service.d/name.conf",
                    "[Service]\nEnvironmentFile=\nEnvironment=ETCD_NAME=b\n",
                ),
            ],
            &[PACKAGED],
            &["b"],
        ),
    ];
    for (files, read, names) in rows {
        let (_lab, run) = check_host(files);
        let found: Vec<_> = run.json["members"]
            .as_array()
            .unwrap()
            .iter()
            .map(|member| &member["name"])
            .collect();
        assert_eq!(found, names, "{files:?}\n{run}");
        assert_eq!(
            run.json["read"],
            json!(
                read.iter()
                    .map(|path| format!("root{path}"))
                    .collect::<Vec<_>>()
            )
        );
    }
}

#[test]
fn a_unit_that_is_passed_over_is_listed() {
    let (lab, _) = check_host(&[
        ("/lib/systemd/system/etcd.service", UNIT),
        ("/etc/kubernetes/manifests/etcd.yaml", POD),
    ]);
    let run = lab.run("members check --rootfs root --offline");
    run.says("read root/etc/kubernetes/manifests/etcd.yaml")
        .says("etcd.service")
        .says("it is not enabled");
}

#[test]
fn a_broken_manifest_is_reported_and_a_host_without_etcd_is_a_wrong_call() {
    let (_lab, run) = check_host(&[(
        "/etc/kubernetes/manifests/etcd.yaml",
        "kind: Pod\nspec: [\n",
    )]);
    assert_eq!(
        run.findings()[0]["location"]["file"],
        "root/etc/kubernetes/manifests/etcd.yaml",
        "{run}"
    );
    let (_lab, run) = check_host(&[("/etc/kubernetes/manifests/kube-apiserver.yaml", OTHER_POD)]);
    run.exits(2)
        .says("neither a systemd unit nor a static Pod in root/etc/kubernetes/manifests");
}
