//! What differs between releases of etcd. 3.6 and 3.7 are known from their source alone.

use lab::Run;

use super::cases::case;
use super::{check, effective, member};

fn with(release: &str, lines: &str) -> Run {
    check(
        member('a') + &lines.replace(' ', "\n"),
        &format!("--etcd-version {release}"),
    )
}

fn with_keys(release: &str, keys: &str) -> Run {
    check(
        format!("name: a\ndata-dir: /srv/etcd\n{keys}\n"),
        &format!("--etcd-version {release}"),
    )
}

#[test]
fn the_cases_get_their_verdicts() {
    case("u09-cipher-openssl.env", "")
        .fails_only_with("member-value-invalid")
        .says("write TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256");
    case("u10-log-warning.env", "")
        .fails_only_with("member-value-invalid")
        .says("warn, error");
    case("u11-half-client-pair.env", "")
        .fails_only_with("member-tls-incomplete")
        .says("ETCD_CLIENT_KEY_FILE");
    case("u12-unix-opaque.env", "").succeeds();
    let run = case("u13-y-catchup.yml", "").succeeds();
    assert_eq!(
        effective(&run, "experimental-snapshot-catchup-entries"),
        "5000"
    );
    let run = case("u14-pod-3.7-good.yaml", "").succeeds();
    assert!(
        run.json["members"][0]["etcdVersion"] == "3.7" && !run.has("release-unknown"),
        "{run}"
    );
    case("u15-e36-both.env", "--etcd-version 3.6")
        .fails_only_with("member-value-invalid")
        .says("together with");
    case("u15-e36-both.env", "--etcd-version 3.5").succeeds();
    assert!(
        case("f07-old-image.compose.yml", "")
            .succeeds()
            .has("release-unknown")
    );
}

#[test]
fn a_setting_stops_only_the_releases_that_refuse_it() {
    for (lines, refusing) in [
        ("ETCD_LOG_LEVEL=warning", "3.4 3.5 3.6"),
        ("ETCD_V2_DEPRECATION=not-yet", "3.6 3.7"),
        ("ETCD_FEATURE_GATES=PriorityRequest=true", "3.6"),
        ("ETCD_FEATURE_GATES=InitialCorruptCheck", "3.6 3.7"),
        ("ETCD_FEATURE_GATES=LeaseCheckpointPersist=true", "3.6 3.7"),
        (
            "ETCD_FEATURE_GATES=LeaseCheckpointPersist=true,LeaseCheckpoint=true",
            "",
        ),
        (
            "ETCD_FEATURE_GATES=InitialCorruptCheck=true \
             ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true",
            "3.6",
        ),
        (
            "ETCD_EXPERIMENTAL_MEMORY_MLOCK=true ETCD_MEMORY_MLOCK=true",
            "3.6",
        ),
        (
            "ETCD_INITIAL_CLUSTER= ETCD_DISCOVERY_ENDPOINTS=https://d.example.test:2379",
            "3.6 3.7",
        ),
        ("ETCD_LISTEN_METRICS_URLS=unix:///run/etcd.sock", "3.4"),
    ] {
        let refuses = |release: &&str| {
            with(release, lines)
                .codes("error")
                .contains(&"member-value-invalid")
        };
        assert_eq!(
            ["3.4", "3.5", "3.6", "3.7"]
                .into_iter()
                .filter(refuses)
                .collect::<Vec<_>>()
                .join(" "),
            refusing,
            "{lines}"
        );
    }
}

#[test]
fn a_removed_flag_names_its_successor() {
    for (release, flag, code, fix) in [
        (
            "3.7",
            "experimental-corrupt-check-time=1h",
            "member-setting-removed",
            "write --corrupt-check-time",
        ),
        (
            "3.7",
            "experimental-initial-corrupt-check",
            "member-setting-removed",
            "the gate InitialCorruptCheck",
        ),
        (
            "3.7",
            "discovery=https://d.example.test",
            "member-setting-removed",
            "after etcd 3.6",
        ),
        (
            "3.5",
            "corrupt-check-time=1h",
            "member-setting-unknown",
            "write --experimental-corrupt-check-time",
        ),
        (
            "3.5",
            "next-cluster-version-compatible",
            "member-setting-removed",
            "after etcd 3.4",
        ),
        (
            "3.4",
            "peer-client-cert-file=/a.crt",
            "member-setting-unknown",
            "was added in 3.5",
        ),
    ] {
        check(
            format!("exec etcd --name=a --{flag}"),
            &format!("--etcd-version {release}"),
        )
        .fails_only_with(code)
        .says(fix);
    }
}

#[test]
fn the_config_file_has_keys_of_its_own() {
    let skip = "experimental-peer-skip-client-san-verification: true";
    let discovery = "discovery-config: {token: t, client: {endpoints: [a], auth: {username: u, \
                     password: hunter2}}}";
    for (release, keys, code) in [
        (
            "3.5",
            "experimental-snapshot-catchup-entries: 5",
            Some("member-setting-ignored"),
        ),
        ("3.6", "experimental-snapshot-catch-up-entries: 5", None),
        (
            "3.7",
            "experimental-snapshot-catch-up-entries: 5",
            Some("member-setting-unknown"),
        ),
        ("3.7", "snapshot-catchup-entries: 5", None),
        ("3.5", skip, Some("member-setting-ignored")),
        ("3.6", skip, None),
        ("3.5", "discovery-fallback: exit", None),
        (
            "3.6",
            "discovery-fallback: exit",
            Some("member-setting-ignored"),
        ),
        ("3.6", discovery, None),
        (
            "3.6",
            "discovery-password: hunter2",
            Some("member-setting-ignored"),
        ),
        (
            "3.6",
            "discovery-config: {password: hunter2}",
            Some("member-setting-ignored"),
        ),
        ("3.5", "peer-transport-security:", None),
        (
            "3.6",
            "peer-transport-security:",
            Some("member-value-invalid"),
        ),
        ("3.5", "auto-compaction-mode: ''", None),
        (
            "3.7",
            "auto-compaction-mode: ''",
            Some("member-value-invalid"),
        ),
    ] {
        let run = with_keys(release, keys);
        let mut codes = run
            .findings()
            .iter()
            .filter_map(|finding| finding["code"].as_str());
        let about_keys = codes
            .find(|code| code.starts_with("member-setting") || code.starts_with("member-value"));
        assert_eq!(about_keys, code, "{release} {keys}\n{run}");
        assert!(!run.stdout.contains("hunter2"), "{run}");
    }
}

#[test]
fn a_release_past_the_tables_gets_a_note_and_no_false_alarm() {
    let pod =
        std::fs::read_to_string(lab::project_file("tests/cases/u14-pod-3.7-good.yaml")).unwrap();
    let newer = pod
        .replace("3.7.0", "3.9.1")
        .replace("InitialCorruptCheck", "Unheard")
        .replace("--watch-", "--novel-");
    let run = check(&newer, "")
        .succeeds()
        .says("etcd 3.9 is newer")
        .says("may be new")
        .says("unless the gate is new");
    assert!(run.codes("note").contains(&"release-unknown"));
    check(&newer, "--etcd-version 3.7").exits(1);
    assert_eq!(
        with("4.0", "").warns(&[]).codes("note"),
        ["release-unknown"]
    );
}

#[test]
fn the_file_names_its_release() {
    for (text, release) in [
        (
            "/opt/etcd-v3.3.27-linux-amd64/etcd --name a --ca-file /ca.crt",
            "3.3",
        ),
        ("ETCD_VERSION=v3.6.4\netcd --name a", "3.6"),
        (
            "[Service]\nEnvironment=ETCD_IMAGE=quay.example.test:443/etcd:v3.4.1\nEnvironment=ETCD_NAME=a",
            "3.4",
        ),
        (
            "docker run -v d:/ etcd:v2.3.8 -name a -addr 127.0.0.1:4001",
            "2.3",
        ),
        ("# wget etcd-v3.3.1.tar.gz\netcd --name a", "3.5"),
    ] {
        assert_eq!(
            check(text, "").warns(&[]).json["members"][0]["etcdVersion"],
            release,
            "{text}"
        );
    }
    let exported = "export ETCD_VERSION=v3.4.16\netcd --name a";
    check(exported, "")
        .fails_only_with("member-value-invalid")
        .says("its flag --version");
    check(exported, "--etcd-version 3.5").warns(&[]);
}

#[test]
fn a_flag_of_another_release_is_an_error_only_if_the_release_is_known() {
    let old = "etcd --name a --debug";
    let new = "etcd --name a --feature-gates=InitialCorruptCheck=true";
    assert_eq!(
        check(old, "").warns(&["member-setting-removed"]).json["members"][0]["etcdVersion"],
        "3.4"
    );
    assert_eq!(
        check(new, "").warns(&[]).says("was added in etcd 3.6").json["members"][0]["etcdVersion"],
        "3.6"
    );
    check(old, "--etcd-version 3.5").fails_only_with("member-setting-removed");
    check(format!("{new} --debug"), "").exits(1);
}

#[test]
fn a_variable_or_a_key_of_a_later_release_tells_that_release() {
    let variable = member('a') + "ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL=5s\n";
    let key =
        "name: a\ndata-dir: /srv/etcd\nwatch-progress-notify-interval: 5000000000\n".to_owned();
    for text in [variable, key] {
        let run = check(&text, "").succeeds().says("was added in etcd 3.6");
        assert_eq!(run.json["members"][0]["etcdVersion"], "3.6");
        check(&text, "--etcd-version 3.5").says("is not in etcd 3.5");
    }
}
