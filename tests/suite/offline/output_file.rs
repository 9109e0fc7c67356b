//! `--output-file`, and the metrics of a run that asks no etcd.

use std::io::Read;
use std::os::unix::fs::symlink;

use lab::Site;

const TO_METRICS: &str = "-o prometheus --output-file out/etcd.prom";

fn site() -> Site {
    let site = Site::new();
    site.sh("mkdir out");
    site
}

#[test]
fn metrics_are_replaced_whole_and_a_wrong_call_leaves_them() {
    let site = site();
    let check = |more: &str| {
        site.run(&format!(
            "check --offline --config kubeadm.yaml {more} {TO_METRICS}"
        ))
    };
    assert_eq!(check("").succeeds().stdout, "");
    let passed = site.read("out/etcd.prom");
    let mut being_read = std::fs::File::open(site.path("out/etcd.prom")).unwrap();
    assert!(
        passed.contains("kubeadm_etcd_ok{command=\"check\",target=\"kubeadm.yaml\"} 1\n"),
        "{passed}"
    );

    for wrong in ["absent.yaml", "--no-such-flag"] {
        check(wrong).exits(2);
        assert_eq!(site.read("out/etcd.prom"), passed);
    }

    site.remove("tls");
    check("").exits(1).logs("error[file-missing]");
    let failed = site.read("out/etcd.prom");
    assert!(failed.contains("target=\"kubeadm.yaml\"} 0\n"), "{failed}");
    assert!(
        failed.contains("code=\"file-missing\",severity=\"error\"} 3\n"),
        "{failed}"
    );
    let mut rest = String::new();
    being_read.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, passed);
    assert_eq!(
        Vec::from_iter(site.files("out")),
        [("etcd.prom".to_owned(), (0o644, failed.into_bytes()))]
    );
}

#[test]
fn a_run_that_finds_no_certificate_leaves_the_last_expiry_dates() {
    let site = site();
    let list = || {
        site.run(&format!(
            "check-expiration --offline --config kubeadm.yaml {TO_METRICS}"
        ))
    };
    list();
    let before = site.read("out/etcd.prom");
    assert!(before.contains("tls/client.crt"), "{before}");
    site.remove("tls");
    list().exits(1);
    assert_eq!(site.read("out/etcd.prom"), before);
}

#[test]
fn other_reports_are_private_and_tell_of_a_wrong_call() {
    let site = site();
    site.run("check --config-only kubeadm.yaml -o json --output-file out/report.json")
        .succeeds();
    assert_eq!(site.files("out")["report.json"].0, 0o600);
    symlink("out/report.json", site.path("link.json")).unwrap();
    for wrong in ["absent.yaml", "--no-such-flag"] {
        site.write("out/report.json", "{\"ok\": true}");
        site.chmod("out/report.json", 0o640);
        site.run(&format!("check {wrong} -o json --output-file link.json"))
            .exits(2);
        assert!(
            site.read("out/report.json").contains("\"ok\": false"),
            "{wrong}"
        );
    }
    assert!(site.path("link.json").is_symlink() && site.files("out")["report.json"].0 == 0o640);
}

#[test]
fn a_report_that_cannot_be_stored_is_printed() {
    let site = site();
    site.sh("mkfifo pipe");
    for place in ["absent/report.txt", "out", "pipe"] {
        let run = site.run(&format!(
            "check --config-only kubeadm.yaml --output-file {place}"
        ));
        run.exits(1)
            .says("No error was found")
            .logs("the report is not written");
    }
}

#[test]
fn a_label_stays_one_value_and_holds_no_password() {
    let site = site();
    site.write("a\"b\\c.yaml", site.read(Site::CONFIG));
    site.run("check --config-only 'a\"b\\c.yaml' -o prometheus")
        .succeeds()
        .says(r#"target="a\"b\\c.yaml"} 1"#);
    let run = site.run("members status --endpoints http://root:hunter2@127.0.0.1:1 -o prometheus");
    assert!(
        run.stdout.contains("kubeadm_etcd_ok{") && !run.to_string().contains("hunter2"),
        "{run}"
    );
}
