//! The verdicts on the files under tests/cases.

use lab::{Lab, Run, project_file};

use super::{check, effective};

pub(super) fn case(files: &str, flags: &str) -> Run {
    let paths: Vec<_> = files
        .split(' ')
        .map(|file| format!("'{}'", project_file("tests/cases").join(file).display()))
        .collect();
    Lab::new().json(&format!(
        "members check {} --config-only --show-effective {flags}",
        paths.join(" ")
    ))
}

#[test]
fn sections_and_quotes_are_healthy() {
    let run = case("e01-sections-quotes.env", "").warns(&[]);
    assert_eq!(
        effective(&run, "initial-cluster"),
        "store-a=https://127.0.1.1:22380"
    );
    assert_eq!(effective(&run, "initial-cluster-state"), "new");
}

#[test]
fn export_works_only_in_a_shell() {
    case("e03-export.env", "")
        .fails_only_with("member-line-dropped")
        .says("client certificate auth off");
    case("e03-export.env", "--shell").warns(&[]);
}

#[test]
fn half_a_migration() {
    let run = case("e05-half-migrated.env", "").exits(1);
    assert_eq!(
        run.codes("error"),
        ["member-setting-removed", "member-advertise-mismatch"]
    );
    assert_eq!(
        run.codes("warning"),
        ["member-setting-unknown", "member-tls-unused"]
    );
}

#[test]
fn flags_shadow_variables() {
    for files in [
        "e06-shadowed/etcd.service",
        "e06-shadowed/etcd.conf e06-shadowed/etcd.service",
    ] {
        let run = case(files, "").exits(1);
        assert_eq!(run.codes("error"), ["member-flag-and-variable"; 2]);
        assert_eq!(run.json["members"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_drop_in_is_healthy() {
    for files in [
        "e07-dropin/etcd.service",
        "e07-dropin/etcd.service.d/20-tls.conf e07-dropin/etcd.service",
    ] {
        let run = case(files, "").warns(&[]);
        assert_eq!(
            effective(&run, "listen-peer-urls"),
            "https://127.0.1.1:22380"
        );
        assert_eq!(effective(&run, "election-timeout"), "2000");
        assert_eq!(run.json["members"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn flag_names_in_the_config_file() {
    let run = case("e09-flag-names.conf.yml", "").says("etcd refuses to start");
    assert_eq!(run.codes("error"), ["member-setting-ignored"; 5]);
}

#[test]
fn shell_habits_in_a_pod() {
    let mangled = "member-value-mangled";
    let run = case("e12-static-pod-shellisms.yaml", "");
    assert_eq!(
        run.codes("error"),
        [
            "member-argument",
            mangled,
            mangled,
            mangled,
            "member-data-volume"
        ]
    );
}

#[test]
fn only_the_second_compose_service_is_faulty() {
    let run = case("e13-compose.yml", "");
    assert_eq!(
        run.codes("error"),
        ["member-line-dropped", "member-value-mangled"]
    );
    assert_eq!(run.findings()[0]["location"]["line"], 22);
    assert_eq!(run.findings()[1]["location"]["line"], 21);
}

#[test]
fn colons_come_first_and_then_what_they_hide() {
    let run = case(
        "e14-colons/store-a.env e14-colons/store-b.env e14-colons/store-c.env",
        "",
    );
    assert_eq!(
        run.codes("error"),
        [["member-line-dropped"; 3], ["member-advertise-mismatch"; 3]].concat()
    );
    let warnings = [
        &["member-setting-removed"; 3][..],
        &["etcd-no-client-auth"; 3],
        &["member-disagreement"; 2],
    ];
    assert_eq!(run.codes("warning"), warnings.concat());
    assert_eq!(effective(&run, "name"), "default");
    run.says("starts alone with its defaults")
        .says("once the lines above are fixed");
}

#[test]
fn etcdctl_on_peer_ports() {
    let run = case("e15-scale-up.env", "").fails_only_with("member-etcdctl-endpoints");
    assert_eq!(run.findings().len(), 1);
    let printed = Lab::new().run(&format!(
        "members endpoints '{}'",
        project_file("tests/cases/e15-scale-up.env").display()
    ));
    let urls = [0, 1, 2].map(|index| format!("https://kv-{index}.kv.data.svc.example.test:2379"));
    assert_eq!(printed.succeeds().stdout, urls.join(",") + "\n");
}

#[test]
fn slips_that_cost_nothing_are_no_errors() {
    case("f04-harmless-ignored-key.conf.yml", "").warns(&["member-setting-ignored"]);
    case("f10-advertises-loopback-too.env", "")
        .warns(&["member-advertise-mismatch", "etcd-plain-http"]);
    case("f18-loopback-peer.env", "")
        .warns(&[])
        .says("on loopback");
}

#[test]
fn an_installer_is_judged_by_the_unit_that_it_writes() {
    let run = case("f05-installer.sh", "").warns(&["etcd-plain-http"]);
    assert_eq!(effective(&run, "name"), "store-a");
    assert_eq!(run.finding("etcd-plain-http")["location"]["line"], 9);
    assert_eq!(run.json["members"][0]["form"], "script");
}

#[test]
fn half_of_the_settings_is_no_fault() {
    let run = case("f08-flags-in-unit/etcd.conf", "").warns(&[]);
    assert_eq!(effective(&run, "cert-file"), "/srv/store-pki/m.crt");
    let half =
        std::fs::read_to_string(project_file("tests/cases/f08-flags-in-unit/etcd.conf")).unwrap();
    assert_eq!(
        check(&half, "").warns(&[]).codes("note"),
        ["member-partial"]
    );
    check(half.clone() + "ETCD_CERT_FILE=/m.crt\n", "").fails_only_with("member-tls-incomplete");

    let lab = Lab::new();
    lab.write("etcd.conf", half);
    lab.write(
        "etcd.service",
        "[Service]\nEnvironmentFile=/etc/etcd.conf\nExecStart=/usr/bin/etcd\n",
    );
    lab.json("members check etcd.conf --config-only")
        .fails_only_with("member-tls-incomplete");
    assert!(
        check("ETCD_INITIAL_CLUSTER=a=http://127.0.0.1:2380\n", "")
            .warns(&[])
            .has("member-partial")
    );
}

#[test]
fn wrappers_files_of_flags_and_debians_file_give_their_settings() {
    for (files, flag, value) in [
        ("f12-docker-wrapper/etcd.service", "name", "store-a"),
        (
            "f12-docker-wrapper/start-etcd f12-docker-wrapper/etcd.env",
            "name",
            "store-a",
        ),
        ("f14-flatcar/etcd-member.service", "name", "store-a"),
        (
            "f14-flatcar/etcd-member.service.d/20-member.conf",
            "data-dir",
            "/var/lib/etcd",
        ),
        ("f17-all-comments.env", "name", "default"),
        ("f20-args-file", "data-dir", "/srv/store"),
    ] {
        let run = case(files, "").warns(&[]);
        assert_eq!(effective(&run, flag), value, "{files}");
        assert_eq!(run.json["members"].as_array().unwrap().len(), 1, "{files}");
    }
    let run = case("u17-daemon-args", "").warns(&["etcd-plain-http", "member-peer-open"]);
    assert_eq!(
        effective(&run, "initial-cluster"),
        "store-a=http://192.0.2.11:2380"
    );
}
