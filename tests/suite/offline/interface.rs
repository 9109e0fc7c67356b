//! Exit statuses, common flags, report formats, and the documents that the program generates.

use std::process::Stdio;

use lab::{Lab, Run, Site, project_file};

#[test]
fn wrong_calls_exit_2_and_still_give_json() {
    let lab = Lab::new();
    for (arguments, code) in [
        ("check", "usage"),
        ("check --config a --allow no-such-code", "usage"),
        ("check --config a --timeout 0s", "usage"),
        ("explain no-such-code", "usage"),
        ("check --config absent.yaml", "input-unreadable"),
    ] {
        let run = lab.json(arguments).exits(2);
        assert_eq!(
            (
                &run.json["schemaVersion"],
                &run.json["ok"],
                run.codes("error")
            ),
            (&1.into(), &false.into(), vec![code]),
            "{run}"
        );
    }
    lab.run("explain -o prometheus").exits(2);
}

#[test]
fn strict_fails_on_warnings_and_allow_ignores_one_code() {
    let site = Site::new();
    site.chmod("tls/client.key", 0o644);
    site.on_config("prepare --offline --strict").exits(1);
    assert!(!site.path("pki").exists());
    let ignored = site
        .on_config("check --offline --strict --allow key-mode")
        .succeeds();
    assert_eq!(ignored.finding("key-mode")["allowed"], true);
    site.run("check --config kubeadm.yaml --offline --allow key-mode")
        .says("ignored by --allow key-mode");
}

#[test]
fn checks_that_did_not_run_are_listed_as_skipped() {
    let site = Site::new();
    site.remove("tls");
    let skipped = |flag: &str, status| {
        site.on_config(&format!("check {flag}")).exits(status).json["skipped"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        (skipped("--config-only", 0), skipped("--offline", 1)),
        (3, 1)
    );
}

#[test]
fn one_run_checks_several_files_and_an_unreadable_one_hides_nothing() {
    let site = Site::new();
    site.write(
        "bad.yaml",
        site.read(Site::CONFIG).replace("caFile", "cafile"),
    );
    let run = site
        .json("check --config-only --config kubeadm.yaml absent.yaml bad.yaml")
        .exits(2)
        .lists_check("kubeadm.yaml is a valid");
    assert_eq!(run.codes("error"), ["input-unreadable", "config-etcd-key"]);
}

#[test]
fn kubeadms_spellings_of_verbosity_work() {
    let site = Site::new();
    for flag in ["-v", "-v=5", "--v=5", "-v 5", "--v 5", "-vv"] {
        site.run(&format!(
            "prepare --offline --dry-run {flag} --config kubeadm.yaml"
        ))
        .succeeds()
        .logs("making 6 ECDSA-P256 keys");
    }
}

#[test]
fn text_from_a_file_cannot_drive_a_terminal_or_a_ci_runner() {
    let site = Site::new();
    site.set(r#""\e[2J\n::error::x <&%0A""#, "1");
    site.write("a,b:c.yaml", site.read(Site::CONFIG));
    let report = |format: &str| {
        site.run(&format!("check --config-only a,b:c.yaml -o {format}"))
            .succeeds()
            .stdout
    };
    assert!(
        ["text", "json", "junit", "sarif", "github"]
            .iter()
            .all(|format| !report(format).contains('\x1b'))
    );
    let github = report("github");
    let commands: Vec<_> = github
        .lines()
        .filter(|line| !line.starts_with("::debug::"))
        .collect();
    assert!(
        matches!(commands[..], [only] if only.starts_with("::warning file=a%2Cb%3Ac.yaml,line=22,col=1,title=config-unknown-key::")),
        "{github}"
    );
    assert!(github.contains("%250A") && report("junit").contains("&lt;&amp;"));
}

#[test]
fn secrets_in_a_faulty_config_are_not_echoed() {
    let site = Site::new();
    let key = "5ec4e7".repeat(10);
    for line in [
        format!("certificateKey: {key}x"),
        format!("certifcateKey: {key}abcd"),
        format!("bootstrapTokens: [{{token: {key}}}]"),
        format!("certificateKey: [{key}"),
    ] {
        site.write(
            "faulty.yaml",
            site.read(Site::CONFIG)
                .replace("nodeRegistration:", &format!("{line}\nnodeRegistration:")),
        );
        let run = site
            .run("check --config-only --strict -v faulty.yaml")
            .exits(1);
        assert!(!run.to_string().contains("5ec4e7"), "{run}");
    }
    let run = site
        .run(&format!(
            "download-certs 127.0.0.1:1 --token {key} --certificate-key {key}abcd"
        ))
        .exits(2);
    assert!(!run.to_string().contains("5ec4e7"), "{run}");
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run = Run::of(
        Lab::new()
            .command(lab::program(), "explain")
            .current_dir("/")
            .stdout(writer)
            .stderr(Stdio::piped()),
    )
    .succeeds();
    assert_eq!(run.stderr, "");
}

#[test]
fn the_page_of_codes_is_current_and_explain_gives_the_same_text() {
    let lab = Lab::new();
    let page = std::fs::read_to_string(project_file("docs/reference/codes.md")).unwrap();
    assert!(
        lab.run("generate codes").succeeds().stdout == page,
        "run: cargo run -- generate codes > docs/reference/codes.md"
    );
    let explanation = lab.run("explain etcd-peer-port").succeeds().stdout;
    assert!(
        explanation.lines().skip(1).all(|line| page.contains(line))
            && explanation.contains("preface")
    );
}

#[test]
fn man_pages_and_completions_cover_the_commands() {
    let lab = Lab::new();
    lab.run("generate man man").succeeds();
    assert!(
        lab.read("man/kubeadm-etcd-members-check.1")
            .contains("show\\-effective")
    );
    for shell in ["bash", "zsh", "fish"] {
        lab.run(&format!("generate completions {shell}"))
            .succeeds()
            .says("sync-endpoints");
    }
}
