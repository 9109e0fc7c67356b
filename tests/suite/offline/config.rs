//! Reading kubeadm configs.

use lab::{Lab, Run, Site, project_file};

pub(super) fn case(name: &str) -> Run {
    Lab::new().json(&format!(
        "check --config-only --config {}",
        project_file(&format!("tests/cases/{name}")).display()
    ))
}

/// Each finding as `line severity code`, from the top of the file down.
pub(super) fn by_line(run: &Run) -> Vec<String> {
    let mut findings = run.findings().to_vec();
    findings.sort_by_key(|finding| finding["location"]["line"].as_u64());
    findings
        .iter()
        .map(|it| {
            format!(
                "{} {} {}",
                it["location"]["line"], it["severity"], it["code"]
            )
            .replace('"', "")
        })
        .collect()
}

#[test]
fn each_case_gets_its_verdict() {
    let cases: [(&str, i32, &[&str]); 8] = [
        ("k01-v1alpha1-flat.yaml", 0, &["1 note config-api-obsolete"]),
        ("k02-v1alpha2-jinja.yaml", 1, &["7 error config-template"]),
        (
            "k04-v1beta1-no-scheme.yaml",
            1,
            &[
                "1 note config-api-obsolete",
                "7 error config-endpoint",
                "8 error config-endpoint",
            ],
        ),
        (
            "k06-v1beta3-external-misindented.yaml",
            1,
            &["1 note config-api-obsolete", "6 error config-etcd-key"],
        ),
        (
            "k08-v1beta4-scalar-endpoints.yaml",
            1,
            &["6 error config-type"],
        ),
        (
            "k10-v1beta4-valid-but-wrong.yaml",
            1,
            &[
                "7 warning config-endpoint-no-port",
                "8 error config-endpoint",
                "9 warning config-endpoint-placeholder",
                "10 error config-endpoint",
                "12 warning config-endpoint-duplicate",
            ],
        ),
        (
            "k11-v1beta4-http-endpoints.yaml",
            0,
            &["9 warning config-http-endpoints"],
        ),
        (
            "k12-v1beta4-etcd-host.yaml",
            0,
            &["9 note config-local-etcd"],
        ),
    ];
    for (name, status, findings) in cases {
        let run = case(name).exits(status);
        assert_eq!(by_line(&run), findings, "{name}");
        lab::record_codes(run.fields("findings", "code").into_iter());
    }
}

#[test]
fn sarif_doubles_braces_and_gives_every_result_a_location() {
    let lab = Lab::new();
    let first_result = |arguments: &str| {
        lab.run(&format!("check -o sarif {arguments}")).json["runs"][0]["results"][0].clone()
    };
    let braces = first_result(&format!(
        "--config-only {}",
        project_file("tests/cases/u08-sarif-braces.yaml").display()
    ));
    assert!(
        braces["message"]["text"]
            .as_str()
            .unwrap()
            .contains("no key a{{0}} at"),
        "{braces}"
    );
    let usage = first_result("--rootfs .");
    assert_eq!(usage["ruleId"], "usage");
    assert_eq!(
        usage["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "."
    );
}

#[test]
fn a_hand_edited_manifest_has_drifted_from_the_dumped_config_map() {
    let lab = Lab::new();
    let read =
        |name| std::fs::read(project_file(&format!("tests/cases/k13-drift/{name}"))).unwrap();
    lab.write("map.yaml", read("kubeadm-config-configmap.yaml"));
    let manifest = lab.write(
        "root/etc/kubernetes/manifests/kube-apiserver.yaml",
        read("kube-apiserver.yaml"),
    );
    let drift = ["etcd-settings-drift"; 3];
    lab.json(&format!(
        "check --config-only --config map.yaml --manifest {manifest}"
    ))
    .warns(&drift)
    .says("kubeadm upgrade will revert");
    lab.json(&format!("check --config-only {manifest} map.yaml"))
        .warns(&drift);
    assert_eq!(
        lab.json("check --offline --config map.yaml --rootfs root")
            .codes("warning"),
        drift
    );
}

#[test]
fn a_misread_etcd_key_is_reported_with_the_key_that_was_meant() {
    for (from, to, fix) in [
        ("  external:", "  External:", "write external"),
        ("  external:", "  extrenal:", "write external"),
        ("\netcd:", "\nEtcd:", "write etcd"),
        ("\netcd:", "\nectd:", "write etcd"),
        ("caFile", "cafile", "write caFile"),
        ("keyFile", "key-file", "write keyFile"),
        ("endpoints", "endpoint", "write endpoints"),
        ("    keyFile", "  keyFile", "etcd.external.keyFile"),
        ("    keyFile", "keyFile", "etcd.external.keyFile"),
        ("\n    ", "\n  ", "etcd.external.endpoints"),
        ("  external:\n", "", "etcd.external.endpoints"),
        ("  external:", "  local:", "etcd.external.endpoints"),
        ("\netcd:\n", "\n", "etcd.external"),
        (
            "    keyFile",
            "\u{a0}\u{a0}\u{a0}\u{a0}keyFile",
            "non-breaking",
        ),
    ] {
        let site = Site::new();
        site.edit(Site::CONFIG, from, to);
        let run = site
            .on_config("prepare --offline")
            .fails_only_with("config-etcd-key");
        assert_eq!(run.codes("error").len(), 1, "{run}");
        assert!(
            run.finding("config-etcd-key")["fix"]
                .as_str()
                .unwrap()
                .contains(fix),
            "{run}"
        );
        assert!(!site.path("pki").exists());
    }
}

#[test]
fn each_fault_of_a_config_has_its_code() {
    for (from, to, status, code) in [
        ("certificatesDir", "certificateDir", 0, "config-unknown-key"),
        (
            "apiServer:",
            "clusterName: a\nclusterName: b\napiServer:",
            0,
            "config-duplicate-key",
        ),
        (
            "apiServer:",
            "etcd: {}\napiServer:",
            1,
            "config-duplicate-key",
        ),
        ("---\n", "", 1, "config-duplicate-key"),
        (
            "---\n",
            "---\napiVersion: v1\nkind: Namespace\n---\n",
            0,
            "config-foreign-document",
        ),
        (
            "kind: InitConfiguration",
            "kind: ClusterConfiguration",
            1,
            "config-document",
        ),
        (
            "kind: ClusterConfiguration",
            "kind: ClusterConfig",
            1,
            "config-document",
        ),
        ("kind: ClusterConfiguration\n", "", 1, "config-document"),
        ("v1beta4", "v1beta9", 1, "config-api-version"),
        ("v1.34.3", "v1.28.0", 0, "config-api-version"),
        ("node-1", "${NODE}", 1, "config-template"),
        (
            "https://127.0.0.1:1",
            "'https://<etcd-ip>:2379'",
            1,
            "config-template",
        ),
        ("node-1", "'{{ name }}'", 1, "config-template"),
        ("https://127.0.0.1:1", "", 1, "config-etcd-invalid"),
        ("127.0.0.1:1", "127.0.0.1:2379?v3", 1, "config-endpoint"),
        ("127.0.0.1:1", "10.0.0.256:2379", 1, "config-endpoint"),
        (
            "apiServer:",
            "apiServer:\n  extraArgs: [{name: etcd-servers, value: 'https://127.0.0.1:2'}]",
            0,
            "config-etcd-override",
        ),
        ("203.0.113.10", "127.0.0.1", 1, "config-value"),
        ("  external:", "\texternal:", 1, "yaml-syntax"),
    ] {
        let site = Site::new();
        site.edit(Site::CONFIG, from, to);
        let run = site.on_config("check --config-only").exits(status);
        assert_eq!(&run.findings()[0], run.finding(code), "{run}");
    }
}

#[test]
fn every_api_version_gives_the_same_certificate() {
    let cluster = "certificatesDir: /pki\nnetworking: {serviceSubnet: \
                   10.7.0.0/16}\nkubernetesVersion: v1.11.0\n";
    let flat = "etcd: {endpoints: ['http://127.0.0.1:1']}";
    let nested = "etcd: {external: {endpoints: ['http://127.0.0.1:1']}}";
    let master = |etcd| {
        format!(
            "kind: MasterConfiguration\nnodeName: n1\napi: {{advertiseAddress: \
             203.0.113.10}}\napiServerCertSANs: [a.test]\n{cluster}{etcd}"
        )
    };
    let split = |endpoint, sans| {
        let init = format!(
            "kind: InitConfiguration\nnodeRegistration: {{name: n1}}\n{endpoint}: \
             {{advertiseAddress: 203.0.113.10}}"
        );
        format!("{init}\n---\nkind: ClusterConfiguration\n{sans}\n{cluster}{nested}")
    };
    let mut configs = vec![
        ("v1alpha1", master(flat)),
        ("v1alpha2", master(nested)),
        (
            "v1alpha3",
            split("apiEndpoint", "apiServerCertSANs: [a.test]"),
        ),
    ];
    configs.extend(["v1beta1", "v1beta2", "v1beta3", "v1beta4"].map(|api| {
        (
            api,
            split("localAPIEndpoint", "apiServer: {certSANs: [a.test]}"),
        )
    }));
    let lab = Lab::new();
    for (api, config) in configs {
        lab.write(
            "kubeadm.yaml",
            config.replace("kind:", &format!("apiVersion: kubeadm.k8s.io/{api}\nkind:")),
        );
        let run = lab
            .json("prepare --offline --config kubeadm.yaml --rootfs .")
            .succeeds();
        assert!(
            !run.has("config-unknown-key")
                && !run.has("cert-san-missing")
                && lab.files("pki").len() == 12,
            "{api}: {run}"
        );
        let names = "DNS:a.test DNS:kubernetes DNS:kubernetes.default DNS:kubernetes.default.svc \
                     DNS:kubernetes.default.svc.cluster.local DNS:n1";
        assert_eq!(
            lab.sans("pki/apiserver.crt").join(" "),
            format!("{names} IP:10.7.0.1 IP:203.0.113.10")
        );
        lab.remove("pki/apiserver.crt");
    }
}

#[test]
fn a_config_reads_the_same_however_it_was_saved() {
    let lab = Lab::new();
    let plain =
        std::fs::read_to_string(project_file("tests/cases/k10-v1beta4-valid-but-wrong.yaml"))
            .unwrap();
    let check = |bytes: &[u8]| {
        Run::with_input(
            &mut lab.command(lab::program(), "check --config-only --config - -o json"),
            bytes,
        )
    };
    let expected = check(plain.as_bytes()).json;
    for variant in [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        plain.replace('\n', " \t\n"),
        plain.trim_end().to_owned(),
    ] {
        assert_eq!(check(variant.as_bytes()).json, expected, "{variant:?}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{plain}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    check(&utf16)
        .fails_only_with("file-encoding")
        .says("UTF-16");
    check(&[plain.as_bytes(), b"# caf\xe9\n"].concat()).fails_only_with("file-encoding");
    check(plain.replace("kind: ", "kind:\u{a0}").as_bytes())
        .exits(1)
        .says("non-breaking");
    check(
        format!("{plain}---\n{plain}")
            .replace('\n', "\r")
            .as_bytes(),
    )
    .fails_only_with("file-encoding")
    .says("CR alone");
    check(format!("```yaml\n{plain}```\n").as_bytes())
        .fails_only_with("yaml-syntax")
        .says("Markdown");
    let json = "{\n\t\"apiVersion\": \"kubeadm.k8s.io/v1beta4\",\n\t\"kind\": \
                \"ClusterConfiguration\",\n\t\"etcd\": {\"external\": {\"endpoints\": \
                [\"a:1\"]}}\n}";
    assert_eq!(
        by_line(&check(json.as_bytes())),
        ["4 error config-endpoint"]
    );
}

#[test]
fn a_file_for_both_init_and_join_needs_a_choice() {
    let site = Site::new();
    let join = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ndiscovery: {file: \
                {kubeConfigPath: /none}}\n";
    site.write(
        Site::CONFIG,
        format!("{}---\n{join}", site.read(Site::CONFIG)),
    );
    assert!(site.on_config("prepare --offline").exits(2).has("usage"));
    assert!(
        site.on_config("prepare --as join")
            .succeeds()
            .has("config-worker-join")
    );
    assert!(!site.path("pki").exists());
    site.on_config("prepare --offline --as init").succeeds();
}

#[test]
fn the_examples_raise_only_what_they_are_about() {
    let lab = Lab::new();
    let examples: Vec<_> = std::fs::read_dir(project_file("kubeadm-configs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(examples.len() >= 6);
    for path in examples {
        let warnings: &[&str] = if path.ends_with("plain-http.yaml") {
            &["etcd-plain-http"]
        } else {
            &[]
        };
        lab.json(&format!("check --config-only {}", path.display()))
            .warns(warnings);
    }
}

#[test]
fn a_kubeconfig_is_read_as_client_go_reads_it_and_its_slips_are_named() {
    let site = Site::new();
    site.on_config("prepare --offline").succeeds();
    let upload = |content: &[u8]| {
        site.write("kubeconfig", content);
        site.on_config("upload-certs --dry-run --kubeconfig kubeconfig")
    };
    let sound = "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', insecure-skip-tls-verify: true}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
users: [{name: u, user: {token: t}}]
";
    let utf16: Vec<u8> = format!("\u{feff}{sound}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    upload(&utf16).fails_only_with("api-unreachable");
    for (right, wrong, cause) in [
        ("cluster: c,", "cluster: C,", "the cluster \"C\""),
        ("user: u}", "user: U}", "the user \"U\""),
        (
            "token: t",
            "client-key-data: é",
            "client-key-data is not base64",
        ),
        (sound, "", "lists no cluster"),
    ] {
        upload(sound.replace(right, wrong).as_bytes())
            .fails_only_with("kubeconfig-invalid")
            .says(cause);
    }
}
