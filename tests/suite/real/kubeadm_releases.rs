//! Our tables of kubeadm's releases, and its ways to find an address and a user, against the real
//! ones.

use lab::control_plane::{ControlPlane, TOKEN};
use lab::{Run, Site, tool};

#[test]
fn each_release_takes_the_feature_gates_that_we_say() {
    let gates = "ControlPlaneKubeletLocalMode CoreDNS EtcdLearnerMode IPv6DualStack \
                 MergeCLIArgumentsWithConfig NodeLocalCRISocket PublicKeysECDSA \
                 RootlessControlPlane UnversionedKubeletConfigMap UpgradeAddonsBeforeControlPlane \
                 WaitForAllControlPlaneComponents";
    for release in ["1.18", "1.24", "1.30", "1.34"] {
        let site = Site::new();
        site.for_release(release);
        for gate in gates.split_whitespace() {
            site.set("featureGates", &format!("{{{gate}: true}}"));
            let theirs = site.kubeadm(release, "config images list --config kubeadm.yaml");
            let ours = site.on_config("check --config-only --strict");
            assert_eq!(
                ours.status == Some(0),
                theirs.status == Some(0),
                "{release} {gate}\n{ours}\n{theirs}"
            );
        }
    }
}

#[test]
fn we_refuse_what_keeps_kubeadm_from_writing_the_manifest() {
    let no_allocation =
        "controllerManager: {extraArgs: [{name: allocate-node-cidrs, value: 'false'}]}";
    let token = |fields: &str| format!("bootstrapTokens: [{{{fields}}}]\nnodeRegistration:");
    let repository = |name: &str| {
        (
            "apiServer:",
            format!("imageRepository: '{name}'\napiServer:"),
        )
    };
    for (from, to) in [
        ("203.0.113.10", "169.254.1.1".to_owned()),
        ("203.0.113.10", "'fe80::1'".to_owned()),
        ("203.0.113.10", "'fd00::1'".to_owned()),
        (
            "apiServer:",
            "networking: {podSubnet: 'fd00::/104'}\napiServer:".to_owned(),
        ),
        (
            "apiServer:",
            format!("networking: {{podSubnet: 'fd00::/104'}}\n{no_allocation}\napiServer:"),
        ),
        ("nodeRegistration:", token("usages: [signing]")),
        (
            "nodeRegistration:",
            token("usages: [authentication], groups: ['system:bootstrappers:a']"),
        ),
        (
            "nodeRegistration:",
            token("groups: ['system:bootstrappers:A']"),
        ),
        ("v1beta4", "v1".to_owned()),
        repository("Registry.example.test:5000/a--b__c"),
        repository("registry.example.test/K8s"),
        repository("registry.example.test/a..b"),
        repository("registry.example.test:port/a"),
        repository("[::1]:5000/a"),
    ] {
        let site = Site::new();
        site.edit(Site::CONFIG, from, &to);
        let phase = "init phase control-plane apiserver --dry-run --config kubeadm.yaml";
        let theirs = Run::of(
            site.command(tool("kubernetes-1.34", "kubeadm"), phase)
                .env("KUBEADM_INIT_DRYRUN_DIR", site.path("")),
        );
        // kubeadm also writes a manifest with which the API server stops.
        let ours = site.on_config("check --config-only --allow pod-flag");
        assert_eq!(
            ours.status == Some(0),
            theirs.status == Some(0),
            "{to}\n{ours}\n{theirs}"
        );
    }
}

#[test]
fn the_default_address_is_the_one_that_kubeadm_picks() {
    for (network, address) in [
        // The kernel would call out from the second address.
        (
            "ip addr add 10.9.0.5/24 dev e0; ip addr add 203.0.113.5/24 dev e0; ip route add \
             default via 203.0.113.1",
            "10.9.0.5",
        ),
        (
            "ip addr add 169.254.0.5/16 dev e0; ip addr add 10.9.0.6/32 dev lo; ip route add \
             default via 169.254.0.1",
            "10.9.0.6",
        ),
    ] {
        let site = Site::new();
        site.unset(&["localAPIEndpoint", "advertiseAddress"]);
        let script = format!(
            "ip link set lo up; ip link add e0 type veth peer name e1; ip link set e0 up; ip link set e1 up; {network}
             \"$0\" prepare --offline --config kubeadm.yaml; mv pki ours; \"$1\" init phase certs all --config kubeadm.yaml"
        );
        let mut command = site.command("unshare", "-rn sh -ec");
        Run::of(
            command
                .arg(script)
                .arg(lab::program())
                .arg(tool("kubernetes-1.34", "kubeadm")),
        )
        .succeeds();
        assert_eq!(
            site.sans("ours/apiserver.crt"),
            site.sans("pki/apiserver.crt")
        );
        assert!(
            site.sans("ours/apiserver.crt")
                .contains(&format!("IP:{address}"))
        );
    }
}

#[test]
fn a_kubeconfig_works_for_us_as_it_does_for_kubeadm() {
    let plane = ControlPlane::start("1.34");
    plane.upload_with_key().succeeds();
    plane.write("conf/token", TOKEN);
    let credential = format!(
        r#"{{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {{"token": "{TOKEN}"}}}}"#
    );
    plane.write("conf/login", format!("#!/bin/sh\necho '{credential}'\n"));
    plane.chmod("conf/login", 0o700);
    let wrapped = format!(
        "certificate-authority-data: {:?}",
        plane.sh("base64 pki/ca.crt")
    );
    let by_path = "certificate-authority-data: '', certificate-authority: pki/ca.crt";
    let program = "exec: {apiVersion: client.authentication.k8s.io/v1, command: conf/login, \
                   interactiveMode: Never}";
    let join = plane.read("join.yaml") + "timeouts: {discovery: 60s}\n";
    let start = join.find("discovery:").unwrap();
    let end = join.find("controlPlane:").unwrap();
    let unknown = "aaaaaa.0000000000000000";
    plane.edit(
        "join.yaml",
        "discovery:\n",
        &format!("discovery:\n  tlsBootstrapToken: {unknown}\n"),
    );
    plane.download("").fails_only_with("join-token-expired");
    plane.join_phase("download-certs").exits(1);
    for (ca, user, token, works) in [
        (&*wrapped, "", TOKEN, true),
        (by_path, "tokenFile: conf/token", "''", true),
        (by_path, "tokenFile: conf/token", unknown, false),
        (by_path, program, "''", true),
    ] {
        let file = plane.write(
            "conf/discovery",
            format!(
                "apiVersion: v1\nkind: Config\ncurrent-context: a\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]\n\
                 clusters: [{{name: a, cluster: {{server: 'https://{}', {ca}}}}}]\nusers: [{{name: a, user: {{{user}}}}}]\n",
                plane.api.address()
            ),
        );
        let discovery = format!(
            "discovery: {{tlsBootstrapToken: {token}, file: {{kubeConfigPath: '{file}'}}}}\n"
        );
        plane.write(
            "join.yaml",
            [&join[..start], &discovery, &join[end..]].concat(),
        );
        for run in [
            |plane: &ControlPlane| plane.download(""),
            |plane: &ControlPlane| plane.join_phase("download-certs"),
        ] {
            run(&plane).exits(i32::from(!works));
            assert_eq!(
                plane.path("second/pki/ca.key").exists(),
                works,
                "{user} {token}"
            );
            plane.sh("rm -rf second");
        }
    }

    plane.write("conf/token", format!("{TOKEN}\n"));
    plane.edit("conf/discovery", program, "tokenFile: conf/token");
    plane.edit("join.yaml", "discovery: 60s", "discovery: 1s");
    plane
        .download("")
        .fails_only_with("kubeconfig-invalid")
        .says("holds a line break");
    assert!(
        plane
            .join_phase("download-certs")
            .exits(1)
            .stderr
            .contains("invalid header field value")
    );

    // In any other kubeconfig, as for kubectl, paths are relative to the file, and the token is
    // trimmed.
    let discovery = plane
        .read("conf/discovery")
        .replace("pki/ca.crt", "../pki/ca.crt");
    for user in [
        program.replace("conf/", "./"),
        "tokenFile: token".to_owned(),
    ] {
        plane.write(
            "conf/user",
            discovery.replace("tokenFile: conf/token", &user),
        );
        // The token may read no Secret but kubeadm-certs, so the API server knows it and denies the
        // upload.
        plane
            .on_config("upload-certs --kubeconfig conf/user")
            .exits(1)
            .says("system:bootstrap:abcdef");
    }
}
