//! The API server's Pod, as a config, its patches or a manifest make it.

use lab::{Lab, Run, Site, project_file};

use super::config::{by_line, case};

const MANIFEST: &str = "kube-apiserver.yaml";

fn case_text(name: &str) -> String {
    std::fs::read_to_string(project_file("tests/cases").join(name)).unwrap()
}

fn pair(directory: &str, config: &str) -> Run {
    let directory = project_file("tests/cases").join(directory);
    Lab::new().json(&format!(
        "check --config-only {0}/{config} {0}/{MANIFEST}",
        directory.display()
    ))
}

/// A site whose `apiServer` has these lines too. `LAB` stands for its directory.
fn site_with(lines: &str) -> Site {
    let site = Site::new();
    let lines = lines.replace("LAB", &site.at("")).replace('\n', "\n  ");
    site.edit(
        Site::CONFIG,
        "apiServer:",
        &format!("apiServer:\n  {lines}"),
    );
    site
}

/// Each is `NAME=VALUE`.
fn with_flags(flags: &str) -> Site {
    let item = |flag: &str| {
        flag.split_once('=')
            .map(|(name, value)| format!("{{name: {name}, value: '{value}'}}"))
    };
    site_with(&format!(
        "extraArgs: [{}]",
        flags
            .split(' ')
            .filter_map(item)
            .collect::<Vec<_>>()
            .join(", ")
    ))
}

fn with_patch(name: &str, text: &str) -> Site {
    let site = Site::new();
    site.write(
        &format!("patches/{name}"),
        text.replace("LAB", &site.at("")),
    );
    let patches = format!(
        "patches: {{directory: {}}}\nnodeRegistration:",
        site.at("patches")
    );
    site.edit(Site::CONFIG, "nodeRegistration:", &patches);
    site
}

fn skips(run: &Run, check: &str) -> bool {
    run.json["skipped"].to_string().contains(check)
}

#[test]
fn each_case_gets_its_verdict() {
    let cases: [(&str, i32, &[&str]); 6] = [
        ("f03-overrides-commas.yaml", 1, &["13 error pod-flag"]),
        (
            "f21-extraargs-files.yaml",
            1,
            &[
                "9 error pod-file-unseen",
                "9 warning config-etcd-override",
                "10 warning config-etcd-override",
                "11 warning config-etcd-override",
            ],
        ),
        ("u01-sibling-folder.yaml", 1, &["12 error pod-file-unseen"]),
        ("u02-proxy-env.yaml", 0, &["12 warning etcd-proxied"]),
        ("u07-ep-path.yaml", 0, &[]),
        ("u16-peer-port.yaml", 0, &["12 warning etcd-peer-port"]),
    ];
    for (name, status, findings) in cases {
        assert_eq!(by_line(&case(name).exits(status)), findings, "{name}");
    }
    case("u02-proxy-env.yaml").says("add 192.0.2.10 to NO_PROXY");
    pair("f01-local-configmap", "configmap.yaml")
        .fails_only_with("etcd-settings-drift")
        .says("at localhost");
    let run = pair("f02-not-mounted", "kubeadm.yaml").fails_only_with("pod-file-unseen");
    assert_eq!(by_line(&run), ["12 error pod-file-unseen"]);
    assert!(
        run.finding("pod-file-unseen")["location"]["file"]
            .as_str()
            .unwrap()
            .ends_with(MANIFEST)
    );
}

#[test]
fn each_fault_of_a_flag_is_named() {
    for (flags, status, code, text) in [
        ("etcd-servers=", 1, "pod-flag", "is empty or missing"),
        (
            "etcd-keyfile=",
            1,
            "pod-flag",
            "needs both the certificate and the key",
        ),
        ("etcd-prefx=/a", 1, "pod-flag", "write etcd-prefix"),
        ("--etcd-prefix=/a", 1, "pod-flag", "too many dashes"),
        (
            "etcd-quorum-read=true",
            1,
            "pod-flag",
            "was removed after 1.12",
        ),
        (
            "etcd-compaction-interval=5",
            1,
            "pod-flag",
            "no Go duration",
        ),
        ("storage-backend=etcd2", 1, "pod-flag", "write etcd3"),
        ("watch-cache-sizes=pods", 1, "pod-flag", "RESOURCE#SIZE"),
        (
            "etcd-servers-overrides=events#https://a.test:1",
            1,
            "pod-flag",
            "GROUP/RESOURCE",
        ),
        (
            "etcd-servers-overrides=/events#https://a.test",
            1,
            "config-endpoint-no-port",
            "https://a.test:2379",
        ),
        (
            "etcd-servers=https://a.test:1,http://b.test:1",
            0,
            "pod-flag",
            "the same scheme",
        ),
        (
            "etcd-prefix=/a etcd-prefix=/b",
            0,
            "pod-flag-repeated",
            "several values",
        ),
        (
            "etcd-cafile=ca.crt",
            1,
            "pod-file-unseen",
            "not an absolute path",
        ),
        (
            "audit-policy-file=/etc/audit/policy.yaml",
            1,
            "pod-file-unseen",
            "/etc/audit as its hostPath",
        ),
        (
            "service-account-key-file=/old/sa.pub service-account-key-file=LAB/pki/sa.pub",
            1,
            "pod-file-unseen",
            "/old",
        ),
        (
            "audit-policy-file=LAB/tls/policy.yaml",
            1,
            "pod-file-missing",
            "there is no such file",
        ),
    ] {
        let run = with_flags(flags)
            .on_config("check --offline")
            .exits(status)
            .says(text);
        assert!(
            run.finding(code)["location"]["line"].is_number(),
            "{flags}\n{run}"
        );
    }
}

#[test]
fn a_flag_that_no_known_release_has_is_an_error_up_to_the_last_of_them() {
    let site = with_flags("etcd-novel-thing=1");
    site.set("kubernetesVersion", "v1.37.0");
    site.on_config("check --config-only")
        .fails_only_with("pod-flag");
    site.set("kubernetesVersion", "v1.38.0");
    assert!(
        site.on_config("check --config-only")
            .warns(&["pod-flag"])
            .has("release-unknown")
    );
}

#[test]
fn a_file_counts_where_the_pod_finds_it() {
    let volume = |kind: &str| {
        site_with(&format!(
            "extraArgs: [{{name: etcd-cafile, value: /trust/ca.crt}}]\nextraVolumes: [{{name: \
             trust, hostPath: LAB/trust, mountPath: /trust, pathType: '{kind}'}}]"
        ))
    };
    let site = volume("DirectoryOrCreate");
    site.on_config("check --offline")
        .fails_only_with("file-missing")
        .says("--etcd-cafile");
    site.write("trust/ca.crt", site.ca.pem());
    site.on_config("check --offline")
        .warns(&["config-etcd-override"]);
    site.write("trust/ca.crt", "");
    site.on_config("check --offline")
        .fails_only_with("file-format")
        .says("trust/ca.crt is empty");

    volume("Directory")
        .on_config("check --offline")
        .fails_with("pod-file-missing")
        .says("its volume's type forbids");
    volume("Folder")
        .on_config("check --config-only")
        .fails_only_with("pod-invalid");
    site_with("extraVolumes: [{name: again, hostPath: /srv, mountPath: LAB/tls}]")
        .on_config("check --config-only")
        .fails_with("pod-invalid")
        .says("two volumes are mounted");
}

#[test]
fn a_link_is_followed_as_inside_the_pod() {
    for (script, is_seen) in [
        (
            "mkdir out; mv tls/client.key out; ln -s $PWD/out/client.key tls",
            false,
        ),
        (
            "mkdir out; mv tls/client.key out; ln -s ../out/client.key tls",
            false,
        ),
        (
            "mkdir pki; mv tls/client.key pki/etcd.key; ln -s ../pki/etcd.key tls/client.key",
            true,
        ),
        // It ends in a mount, and on its way passes through a directory that is in none.
        (
            "mv tls/client.key tls/real; mkdir out; ln -s ../tls/real out/hop; ln -s ../out/hop \
             tls/client.key",
            false,
        ),
        ("mv tls real; ln -s real tls", true),
    ] {
        let site = Site::new();
        site.sh(script);
        let run = site.on_config("prepare --offline");
        assert_eq!(
            run.codes("error"),
            if is_seen {
                vec![]
            } else {
                vec!["pod-file-unseen"]
            },
            "{script}\n{run}"
        );
        assert_eq!(site.path("pki/ca.crt").exists(), is_seen);
    }
}

#[test]
fn a_fault_that_a_patch_brings_is_placed_in_the_patch() {
    let container =
        |line: &str| format!("spec:\n  containers:\n  - name: kube-apiserver\n    {line}\n");
    let add =
        "- op: add\n  path: /spec/containers/0/command/-\n  value: --etcd-cafile=/srv/ca.crt\n";
    let merge = container("image: a\n    command: [kube-apiserver, '--etcd-servers=']");
    for (name, text, finding) in [
        (
            "kube-apiserver+json.yaml",
            add.to_owned(),
            "3 error pod-file-unseen",
        ),
        (
            "kube-apiserver+json.yaml",
            add.replace("command", "args"),
            "2 error pod-patch",
        ),
        ("kube-apiserver.yaml", add.to_owned(), "1 error pod-patch"),
        (
            "kube-apiserver.yaml",
            container("args: [--storage-backend=etcd2]"),
            "4 error pod-flag",
        ),
        (
            "kube-apiserver.yaml",
            container("volumeMounts: [{name: a, mountPath: /a}]"),
            "4 error pod-invalid",
        ),
        ("kube-apiserver+merge.yaml", merge, "5 error pod-flag"),
    ] {
        let run = with_patch(name, &text)
            .on_config("check --offline")
            .exits(1);
        assert!(by_line(&run).contains(&finding.to_owned()), "{text}\n{run}");
        assert!(
            run.findings()[0]["location"]["file"]
                .as_str()
                .unwrap()
                .ends_with(name),
            "{text}\n{run}"
        );
    }
}

#[test]
fn patches_that_are_not_applied_are_not_passed_over_in_silence() {
    let site = with_patch("kube-apiserver.yml", "spec: {}");
    site.on_config("check --offline")
        .warns(&["pod-patch-ignored"]);
    assert!(skips(
        &site.on_config("check --config-only").warns(&[]),
        "the patches in"
    ));
    site.remove("patches");
    site.on_config("check --offline")
        .fails_only_with("pod-patch")
        .says("does not exist");
}

#[test]
fn what_cannot_be_judged_is_listed_as_skipped() {
    let later = "extraEnvs: [{name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]\n\
                 extraArgs: [{name: etcd-servers, value: 'https://$(HOST):2379'}]";
    assert!(skips(
        &site_with(later).on_config("check").succeeds(),
        "--etcd-servers"
    ));
    let aliases = "spec: {hostAliases: [{ip: 192.0.2.1, hostnames: [a.test]}]}";
    assert!(skips(
        &with_patch(MANIFEST, aliases)
            .on_config("check --offline")
            .warns(&[]),
        "hostAliases"
    ));
}

#[test]
fn what_the_next_upgrade_changes_is_said() {
    let lab = Lab::new();
    let manifest = case_text("f01-local-configmap/kube-apiserver.yaml");
    lab.write("kubeadm.yaml", case_text("f02-not-mounted/kubeadm.yaml"));
    let check = |text: &str, flags: &str| {
        lab.write(MANIFEST, text);
        lab.json(&format!(
            "check --config-only kubeadm.yaml {MANIFEST} {flags}"
        ))
    };
    let with = |flag: &str| {
        manifest.replace(
            "    volumeMounts:",
            &format!("    - {flag}\n    volumeMounts:"),
        )
    };
    let drift = "etcd-settings-drift";
    let upgrade = "--kubernetes-version 1.35";
    check(&manifest, upgrade).warns(&[]);
    check(&with("--etcd-prefix=/registry/"), "").warns(&[]);
    check(&with("--etcd-prefix=/a"), "")
        .warns(&[drift])
        .says("will find none of its data");
    check(&with("--etcd-prefix=/a"), upgrade).fails_only_with(drift);
    check(&with("--watch-cache=false"), upgrade)
        .warns(&[drift])
        .says("will drop it");
    let moved = manifest.replace("{path: /srv/store-pki}", "{path: /srv/new}");
    check(&moved, "")
        .warns(&[drift])
        .says("will take it from /srv/store-pki/ca.pem");
}

#[test]
fn a_manifest_reads_the_same_however_it_is_written() {
    let lab = Lab::new();
    let plain = case_text("f02-not-mounted/kube-apiserver.yaml");
    let as_json = serde_saphyr::from_str::<serde_json::Value>(&plain)
        .unwrap()
        .to_string();
    for variant in [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        format!("---\n{plain}"),
        plain.replace(
            "    - kube-apiserver\n",
            "    - kube-apiserver\n    args:\n",
        ),
        plain.replace("--etcd-cafile=", "--etcd-cafile\n    - "),
        plain.replace("--etcd-cafile=", "--etcd_cafile="),
        as_json,
    ] {
        lab.write(MANIFEST, &variant);
        lab.json(&format!("check --config-only {MANIFEST}"))
            .fails_only_with("pod-file-unseen")
            .says("--etcd-cafile /srv/store-pki/ca.pem");
    }
}
