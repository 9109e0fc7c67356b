//! Releases of Kubernetes, upgrades between them, and configs inside other programs' files.

use lab::{Lab, Run, Site, project_file};

use super::config::{by_line, case};

fn check(text: &str, flags: &str) -> Run {
    let lab = Lab::new();
    lab.write("file.yaml", text);
    lab.json(&format!("check --config-only file.yaml {flags}"))
}

fn cluster(api: &str, version: &str, more: &str) -> String {
    let etcd = "etcd: {external: {endpoints: ['https://192.0.2.1:2379']}}";
    format!(
        "apiVersion: kubeadm.k8s.io/{api}\nkind: ClusterConfiguration\nkubernetesVersion: \
         '{version}'\n{etcd}\n{more}\n"
    )
}

#[test]
fn each_case_gets_its_verdict() {
    let cases: [(&str, i32, &[&str]); 7] = [
        ("u03-removed-gate.yaml", 1, &["18 error config-value"]),
        ("u04-v137-beta3.yaml", 1, &["1 error config-api-version"]),
        ("u05-v134-v1.yaml", 1, &["1 error config-api-version"]),
        ("u06-pod-noalloc.yaml", 0, &[]),
        (
            "u18-fragment.yaml",
            1,
            &["1 note config-embedded", "3 error config-endpoint"],
        ),
        (
            "f15-cluster-api.yaml",
            1,
            &["8 note config-embedded", "10 error config-endpoint"],
        ),
        (
            "f16-kind.yaml",
            0,
            &["5 note config-embedded", "8 warning etcd-plain-http"],
        ),
    ];
    for (name, status, findings) in cases {
        assert_eq!(by_line(&case(name).exits(status)), findings, "{name}");
    }
}

#[test]
fn a_value_needs_a_release_that_has_it() {
    let gate = "featureGates: {EtcdLearnerMode: true}";
    let p384 = "encryptionAlgorithm: ECDSA-P384";
    check(&cluster("v1beta4", "v1.32.9", gate), "").warns(&[]);
    check(&cluster("v1beta4", "v1.33.0", gate), "")
        .fails_only_with("config-value")
        .says("removed after kubeadm 1.32");
    check(&cluster("v1beta4", "", gate), "").warns(&["config-value"]);
    check(&cluster("v1beta4", "", "featureGates: {CoreDNS: true}"), "")
        .fails_only_with("config-value");
    check(&cluster("v1beta4", "v1.32.0", p384), "").fails_only_with("config-value");
    check(&cluster("v1beta4", "v1.33.0", p384), "").warns(&["config-value"]);
    check(&cluster("v1beta4", "v1.37.0", p384), "").warns(&[]);
}

#[test]
fn a_release_past_the_tables_gets_a_note() {
    assert!(!check(&cluster("v1beta4", "v1.37.2", ""), "").has("release-unknown"));
    let run = check(&cluster("v1", "v1.40.0", "featureGates: {Novel: true}"), "")
        .warns(&["config-value", "config-api-version"]);
    assert_eq!(run.finding("release-unknown")["location"]["line"], 3);
    check(
        &cluster("v1beta4", "v1.37.2", ""),
        "--kubernetes-version 1.38",
    )
    .warns(&[])
    .says("Kubernetes 1.38 is newer");
}

#[test]
fn an_upgrade_is_judged_as_its_own_kubeadm_would() {
    let upgrade = |api, from, more, to: &str| {
        check(
            &cluster(api, from, more),
            &format!("--kubernetes-version {to}"),
        )
    };
    upgrade("v1beta4", "v1.33.4", "", "1.34")
        .warns(&[])
        .says("etcd 3.5.24 or later");
    upgrade("v1beta4", "v1.33.4", "", "v1.34.1")
        .warns(&[])
        .says("etcd 3.5.21 or later");
    upgrade("v1beta4", "v1.33.4", "", "1.35")
        .fails_only_with("upgrade-skips-release")
        .says("upgrade to 1.34 first");
    upgrade("v1beta4", "", "", "1.35")
        .warns(&[])
        .says("names no kubernetesVersion");
    upgrade("v1beta3", "v1.35.0", "", "1.36").warns(&[]);
    upgrade("v1beta3", "v1.36.0", "", "1.37")
        .fails_only_with("config-api-version")
        .says("config migrate");
    let gate = "featureGates: {WaitForAllControlPlaneComponents: true}";
    upgrade("v1beta4", "v1.34.3", gate, "1.35")
        .fails_only_with("config-value")
        .says("edit configmap");
    assert_eq!(
        upgrade("v1beta4", "v1.35.0", gate, "1.36")
            .codes("error")
            .len(),
        1
    );
    upgrade("v1beta4", "v1.34.3", "", "3.5").exits(2);
}

#[test]
fn the_kubelet_client_has_its_releases_subject_and_an_older_one_still_fits() {
    let site = Site::new();
    site.on_config("prepare --offline").succeeds();
    site.set("kubernetesVersion", "v1.34.8");
    site.on_config("check --offline").warns(&[]);
    site.sh("rm pki/apiserver-kubelet-client.*");
    site.on_config("prepare --offline").succeeds();
    assert!(
        !site
            .x509("pki/apiserver-kubelet-client.crt", "-subject")
            .contains("cluster-admins")
    );
    site.on_config("check --offline").warns(&[]);
    site.set("kubernetesVersion", "v1.34.7");
    site.on_config("check --offline").warns(&["cert-subject"]);
}

#[test]
fn several_control_planes_need_an_endpoint() {
    let keyed = format!(
        "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ncertificateKey: '{}'",
        "a".repeat(64)
    );
    let join = std::fs::read_to_string(project_file("kubeadm-configs/join.yaml")).unwrap();
    let warning = ["config-no-control-plane-endpoint"];
    for more in [keyed, format!("---\n{join}")] {
        check(&cluster("v1beta4", "v1.34.3", &more), "").warns(&warning);
        check(
            &cluster(
                "v1beta4",
                "v1.34.3",
                &format!("controlPlaneEndpoint: api.test\n{more}"),
            ),
            "",
        )
        .warns(&[]);
    }
    let beside = project_file("kubeadm-configs/join.yaml");
    check(
        &cluster("v1beta4", "v1.34.3", ""),
        &format!("'{}'", beside.display()),
    )
    .warns(&warning);
}

#[test]
fn a_held_config_is_found_merged_and_placed() {
    let read = |name| std::fs::read_to_string(project_file("tests/cases").join(name)).unwrap();
    let object = read("f15-cluster-api.yaml").replace("192.0.2.11", "https://192.0.2.11");
    let as_item = |text: &str| {
        format!(
            "apiVersion: v1\nkind: List\nitems:\n- {}",
            text.replace('\n', "\n  ")
        )
    };
    let flags = object.clone()
        + "      scheduler: {extraArgs: {v: '2'}}\n      featureGates: {EtcdLearnerMode: true}\n";
    assert_eq!(
        by_line(&check(&as_item(&flags), "")),
        ["11 note config-embedded", "18 error config-value"]
    );
    check(
        &format!(
            "# rendered\n---\napiVersion: cluster.x-k8s.io/v1beta1\nkind: Cluster\n---\n{object}"
        ),
        "",
    )
    .warns(&[]);
    check(&format!("{object}---\n{object}"), "")
        .warns(&["config-embedded"])
        .says("is not checked");
    assert_eq!(
        by_line(&check(&as_item(&cluster("v1beta4", "v1.34.3", "")), "")),
        ["2 note config-embedded"]
    );

    let node = "nodes:\n- role: control-plane\n  kubeadmConfigPatches:\n  - |\n    kind: \
                ClusterConfiguration\n    etcd: {external: {caFile: \
                /etc/kubernetes/pki/etcd/ca.crt}}\n";
    let run = check(&(read("f16-kind.yaml") + node), "").fails_only_with("config-endpoint");
    assert_eq!(run.finding("config-endpoint")["location"]["line"], 8);
}

#[test]
fn a_holder_with_variables_other_objects_or_no_etcd_is_not_refused() {
    let object = std::fs::read_to_string(project_file("tests/cases/f15-cluster-api.yaml")).unwrap();
    let worker = "apiVersion: bootstrap.cluster.x-k8s.io/v1beta2\nkind: \
                  KubeadmConfigTemplate\nspec: {template: {spec: {clusterConfiguration: \
                  {imageRepository: r.example.test}}}}\n";
    assert_eq!(
        by_line(&check(&format!("{worker}---\n{object}"), "")),
        ["12 note config-embedded", "14 error config-endpoint"]
    );
    let template =
        object.replace("v1.34.3", "${VERSION}") + "      apiServer: {certSANs: [a, '${HOST}']}\n";
    check(&template.replace("192.0.2.11", "https://192.0.2.11"), "").warns(&[]);
    check(&template.replace("192.0.2.11:2379", "${ETCD}"), "").fails_only_with("config-template");
    for text in [
        worker,
        "apiVersion: controlplane.cluster.x-k8s.io/v1beta1\nkind: \
         KubeadmControlPlaneTemplate\nspec: {template: {}}\n",
        "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n",
        "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\nkubeadmConfigPatches: ['{kind: \
         ClusterConfiguration, metadata: {name: c}}']\n",
        "controlPlaneEndpoint: cp.example.test:6443\n",
    ] {
        assert_eq!(
            check(text, "").warns(&[]).codes("note"),
            ["config-embedded", "config-local-etcd"],
            "{text}"
        );
    }
    for start in [
        "external:",
        "kubeadmConfigSpec:\n clusterConfiguration:\n  etcd:\n   external:",
    ] {
        let run = check(
            &format!("{start}\n    endpoints: [a.example.test:2379]\n"),
            "",
        )
        .fails_only_with("config-endpoint");
        assert_eq!(
            run.finding("config-endpoint")["location"]["line"],
            start.lines().count() + 1
        );
    }
    check(&format!("cat >kubeadm.yaml <<END\n{object}END\n"), "")
        .fails_only_with("config-document")
        .says("shell script");
}

#[test]
fn only_check_takes_a_held_config() {
    let lab = Lab::new();
    lab.write(
        "kind.yaml",
        std::fs::read(project_file("tests/cases/f16-kind.yaml")).unwrap(),
    );
    lab.json("prepare --offline --config kind.yaml --rootfs .")
        .fails_only_with("config-document");
    assert!(!lab.path("etc").exists());
}
