//! `members bootstrap`, and opening the directory that it writes.

use lab::{Ca, Lab, Leaf, Run};

const MEMBERS: &str = "--member a=203.0.113.11 --member b=b.example.test --member c=2001:db8::c";

fn bootstrap(lab: &Lab, flags: &str) -> Run {
    lab.json(&format!(
        "members bootstrap --dir c --algorithm ECDSA-P256 {flags}"
    ))
}

#[test]
fn the_directory_passes_the_checks_and_keeps_its_keys_private() {
    let lab = Lab::new();
    let run = bootstrap(
        &lab,
        &format!("{MEMBERS} --san '*.lb.example.test' --set snapshot-count=5000"),
    )
    .warns(&[]);
    assert_eq!(
        run.json["members"][2]["clientURL"],
        "https://[2001:db8::c]:2379"
    );
    let checked = lab.json(
        "members check --offline c/members/a/etcd.env c/members/b/etcd.env c/members/c/etcd.env",
    );
    checked.warns(&[]).says("the peer certificate of b");
    assert!(
        lab.read("c/members/b/etcd.env")
            .contains("\nETCD_SNAPSHOT_COUNT=5000\n")
    );

    let ca_key = lab.read("c/ca/ca.key").into_bytes();
    for (path, (mode, content)) in lab.files("c") {
        assert_eq!(
            String::from_utf8_lossy(&content).contains("PRIVATE KEY"),
            mode == 0o600,
            "{path}"
        );
        assert_eq!(content == ca_key, path == "ca/ca.key", "{path}");
    }
    assert!(!run.stdout.contains("PRIVATE"));
}

#[test]
fn a_second_run_keeps_what_exists_and_makes_what_is_missing() {
    let lab = Lab::new();
    bootstrap(&lab, &format!("{MEMBERS} --dry-run")).acts("would-create");
    assert!(!lab.path("c").exists());
    bootstrap(&lab, MEMBERS).succeeds();
    lab.edit(
        "c/members/a/etcd.env",
        "ETCD_NAME=a",
        "# mine\nETCD_NAME='a'",
    );
    let mut before = lab.files("c");
    bootstrap(&lab, MEMBERS).warns(&[]);
    bootstrap(&lab, &format!("{MEMBERS} --validity 90d")).warns(&["folder-conflict"]);
    bootstrap(&lab, &format!("{MEMBERS} --member d=203.0.113.14"))
        .fails_only_with("folder-conflict")
        .says("members add");
    bootstrap(&lab, "--member a=203.0.113.99").fails_only_with("folder-conflict");
    assert!(lab.files("c") == before);

    lab.remove("c/members/b/pki/peer.crt");
    bootstrap(&lab, MEMBERS).warns(&[]);
    let old_key = before.remove("members/b/pki/peer.key").unwrap();
    let after = lab.files("c");
    assert!(
        after
            .iter()
            .any(|(path, file)| path.starts_with("backups/") && *file == old_key)
    );
    let changed: Vec<_> = before
        .iter()
        .filter(|(path, file)| after[*path] != **file)
        .map(|(path, _)| path)
        .collect();
    assert_eq!(changed, ["members/b/pki/peer.crt"]);

    lab.remove("c/ca");
    bootstrap(&lab, MEMBERS).fails_only_with("pki-incomplete");
}

#[test]
fn members_on_one_host_get_their_own_ports_and_directories() {
    let lab = Lab::new();
    let run = bootstrap(
        &lab,
        "--member a=203.0.113.11,b=203.0.113.11,c=203.0.113.11:4379",
    )
    .warns(&[]);
    let column = |field| {
        run.json["members"]
            .as_array()
            .unwrap()
            .iter()
            .map(move |member| member[field].as_str().unwrap())
    };
    assert!(
        column("peerURL")
            .map(|url| url.rsplit(':').next().unwrap())
            .eq(["2380", "2390", "4380"])
    );
    assert!(column("installDir").eq(["/etc/etcd", "/etc/etcd-b", "/etc/etcd-c"]));
}

#[test]
fn a_wrong_call_writes_nothing() {
    let lab = Lab::new();
    for flags in [
        "--member a",
        "--member ../a=203.0.113.11",
        "--member 'a b=203.0.113.11'",
        "--member a=https://203.0.113.11:2379",
        "--member a=0.0.0.0",
        "--member a=203.0.113.11:70000",
        "--member a=203.0.113.11,a=203.0.113.12",
        "--member a=203.0.113.11,b=203.0.113.11:2380",
        "--member a=203.0.113.11 --set name=b",
        "--member a=203.0.113.11 --install-dir relative",
        "--member a=203.0.113.11 --validity 1m",
        "--member a=203.0.113.11 --ca-cert ca.crt",
    ] {
        assert!(bootstrap(&lab, flags).exits(2).has("usage"), "{flags}");
    }
    bootstrap(&lab, &format!("{MEMBERS} --set snapshot-cuont=1"))
        .fails_only_with("member-setting-unknown");
    assert!(!lab.path("c").exists());
}

#[test]
fn a_ca_of_ones_own_must_be_able_to_sign() {
    let lab = Lab::new();
    let ca = Ca::new("own");
    ca.pair.write(&lab, "own");
    ca.issue(Leaf::client("leaf")).write(&lab, "leaf");
    Leaf::authority("old")
        .valid(-9, -1)
        .signed_by(None)
        .pair
        .write(&lab, "old");
    let with = |certificate, key| {
        bootstrap(
            &lab,
            &format!("{MEMBERS} --ca-cert {certificate}.crt --ca-key {key}.key"),
        )
    };
    with("own", "leaf").fails_only_with("key-mismatch");
    with("leaf", "leaf").fails_only_with("cert-chain-invalid");
    with("old", "old").fails_only_with("cert-expired");
    assert!(!lab.path("c").exists());

    lab.write("c/ca/ca.key", "someone else's");
    with("own", "own").fails_only_with("folder-conflict");
    lab.remove("c");
    with("own", "own").warns(&[]);
    assert_eq!(lab.read("c/control-plane/pki/etcd/ca.crt"), ca.pem());
}

#[test]
fn an_odd_path_stays_text_for_a_shell_and_for_the_checks() {
    let lab = Lab::new();
    let dir = r#"it's "$(odd)" 100% `x`"#;
    // What looks like a variable is usually one that was quoted by mistake.
    let quoted = shlex::try_quote(dir).unwrap();
    let meant = "--allow member-value-mangled";
    lab.json(&format!(
        "members bootstrap --dir {quoted} {meant} --in-place --algorithm ECDSA-P256 --member \
         a=127.0.0.1"
    ))
    .warns(&[]);
    assert_eq!(
        lab.sh(&format!(
            ". ./{quoted}/members/a/etcd.env; echo \"$ETCD_DATA_DIR\""
        ))
        .trim(),
        lab.at(&format!("{dir}/data/a"))
    );
    let checked = lab
        .json(&format!(
            "members check --offline {meant} {quoted}/members/a/etcd.service"
        ))
        .warns(&[]);
    assert_eq!(checked.fields("members", "name"), ["a"]);
}

#[test]
fn a_directory_that_cannot_be_trusted_is_refused_before_any_call() {
    let lab = Lab::new();
    let renew = |dir| lab.json(&format!("members renew --dir {dir} --yes"));
    assert!(renew("c").exits(2).has("input-unreadable") && !lab.path("c").exists());
    bootstrap(
        &lab,
        &format!("--in-place --member a=127.0.0.1:{}", lab::free_port()),
    )
    .succeeds();
    lab.json("members renew --dir c --apply 'no such program'")
        .exits(2);
    lab.sh("cp -r c moved");
    renew("moved")
        .fails_only_with("folder-invalid")
        .says("move it back");

    lab.edit("c/members/a/etcd.env", "ETCD_NAME=a", "export ETCD_NAME=a");
    assert_eq!(
        renew("c")
            .fails_only_with("folder-invalid")
            .finding("folder-invalid")["location"]["line"],
        2
    );
    lab.edit("c/cluster.json", "\"name\": \"a\"", "\"name\": \"../a\"");
    renew("c")
        .fails_only_with("folder-invalid")
        .says("cluster.json");
    lab.edit(
        "c/cluster.json",
        "\"formatVersion\": 2",
        "\"formatVersion\": 3",
    );
    renew("c").fails_only_with("folder-too-new");
}

#[test]
fn a_setting_of_any_supported_release_is_taken() {
    let lab = Lab::new();
    let bootstrap = "members bootstrap --dir c --member a=198.51.100.1 --algorithm ECDSA-P256";
    lab.json(&format!(
        "{bootstrap} --set watch-progress-notify-intervall=5s"
    ))
    .exits(1);
    lab.json(&format!(
        "{bootstrap} --set watch-progress-notify-interval=5s"
    ))
    .warns(&[]);
    assert!(
        lab.read("c/members/a/etcd.env")
            .contains("ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL=5s")
    );
}
