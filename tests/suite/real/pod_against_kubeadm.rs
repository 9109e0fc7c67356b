//! Holds the Pod that we work out for a config against the manifest that real kubeadm writes for
//! it.

use std::fs;
use std::process::Command;

use host::Local;
use kubeadm_config::kubeadm;
use kubeadm_config::pod::ApiServerPod;
use report::{Policy, Source};

const INHERITED: [(&str, &str); 2] = [
    ("HTTPS_PROXY", "http://127.0.0.1:1"),
    ("no_proxy", "a.test"),
];
const FILES: &str = "/srv/tls/ca.crt /srv/tls/c.crt /srv/tls/c.key";

#[derive(Clone, Copy, Debug)]
struct Case<'a> {
    release: &'a str,
    /// `caFile`, `certFile` and `keyFile`, or as many as are set. None for a local etcd.
    files: Option<&'a str>,
    /// More of the ClusterConfiguration.
    more: &'a str,
    patches: &'a [(&'a str, &'a str)],
}

const USUAL: Case = Case {
    release: "1.34",
    files: Some(FILES),
    more: "",
    patches: &[],
};

impl Case<'_> {
    fn config(&self) -> String {
        let api = match self.release {
            "1.18" => "v1beta2",
            "1.24" | "1.30" => "v1beta3",
            _ => "v1beta4",
        };
        let etcd = self.files.map_or(String::new(), |files| {
            let keys = ["caFile", "certFile", "keyFile"].into_iter().zip(files.split_whitespace());
            let keys: String = keys.map(|(key, path)| format!(", {key}: {path}")).collect();
            format!("etcd: {{external: {{endpoints: ['https://192.0.2.11:2379', 'https://b.test:2379']{keys}}}}}\n")
        });
        let patches = if self.patches.is_empty() {
            ""
        } else {
            "patches: {directory: /patches}\n"
        };
        format!(
            "apiVersion: kubeadm.k8s.io/{api}\nkind: InitConfiguration\nlocalAPIEndpoint: \
             {{advertiseAddress: 192.0.2.1}}\nnodeRegistration: {{name: a, criSocket: \
             'unix:///none.sock'}}\n{patches}---\napiVersion: kubeadm.k8s.io/{api}\nkind: \
             ClusterConfiguration\nkubernetesVersion: v{}.3\n{etcd}{}\n",
            self.release, self.more
        )
    }

    /// Both must write the same Pod, or both refuse. Returns whether kubeadm wrote one.
    fn agrees(&self) -> bool {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        ["etc/pki/ca-trust/a", "usr/share/ca-certificates/a", "tmp/a"]
            .into_iter()
            .for_each(|name| write(name, ""));
        self.patches
            .iter()
            .for_each(|(name, text)| write(&format!("patches/{name}"), text));
        write("kubeadm.yaml", &self.config());

        let config = kubeadm::read(
            &Source::new("kubeadm.yaml", self.config()),
            &Policy::default(),
        )
        .1
        .unwrap();
        let host = Local {
            root: Some(root.path().to_owned()),
        };
        let inherited = INHERITED.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let ours = ApiServerPod::generate(
            config.cluster.as_ref().unwrap(),
            &config.node,
            Some(&host),
            &inherited,
        );

        let program = lab::tool(&format!("kubernetes-{}", self.release), "kubeadm");
        let mut kubeadm = Command::new("unshare");
        kubeadm
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .envs(INHERITED)
            .arg("-rn")
            .arg(program);
        kubeadm
            .args("init phase control-plane apiserver --config /kubeadm.yaml --rootfs".split(' '))
            .arg(root.path());
        let output = kubeadm.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let faults = &ours.faults.list;
        if !output.status.success() {
            assert!(
                said.contains("patch") && ours.faults.has_error(),
                "{self:?}\nkubeadm: {said}"
            );
            return false;
        }
        let manifest = fs::read_to_string(
            root.path()
                .join("etc/kubernetes/manifests/kube-apiserver.yaml"),
        )
        .unwrap();
        let theirs = ApiServerPod::parse(&Source::new("manifest", manifest)).unwrap();
        assert_eq!(describe(&ours), describe(&theirs), "{self:?}\n{faults:?}");
        assert_eq!(
            ours.faults.has_error(),
            theirs.faults.has_error(),
            "{self:?}\n{faults:?}"
        );
        true
    }
}

fn describe(pod: &ApiServerPod) -> Vec<String> {
    let flags = pod
        .flags
        .iter()
        .map(|flag| format!("--{}={}", flag.name, flag.value.value));
    let mut variables: Vec<_> = pod
        .environment
        .iter()
        .map(|it| format!("{}={:?}", it.name, it.value))
        .collect();
    // This kubeadm writes them in a random order.
    if pod.release.version.minor == 30 {
        variables.sort();
    }
    let mounts = pod.mounts.iter().map(|mount| {
        let volume = mount
            .volume
            .as_ref()
            .map(|volume| (&volume.host_path.value, volume.path_type));
        format!("{:?} {:?} {volume:?}", mount.path, mount.sub_path)
    });
    flags.chain(variables).chain(mounts).collect()
}

#[test]
fn each_release_writes_the_same_flags_and_mounts() {
    let by_map = "apiServer: {extraArgs: {etcd-prefix: /a, etcd-servers: 'https://c:1', v: '2'}, \
                  extraVolumes: [{name: a, hostPath: /h, mountPath: /m, pathType: File}]}";
    for release in ["1.18", "1.24", "1.30"] {
        assert!(
            Case {
                release,
                files: None,
                ..USUAL
            }
            .agrees()
        );
        assert!(
            Case {
                release,
                more: by_map,
                ..USUAL
            }
            .agrees()
        );
        assert!(
            Case {
                release,
                files: Some("/etc/pki/etcd/ca.crt"),
                ..USUAL
            }
            .agrees()
        );
    }
}

#[test]
fn the_directories_of_etcds_files_are_mounted_by_kubeadms_rules() {
    for files in [
        "",
        FILES,
        "/srv/ca.crt",
        "/etc/kubernetes/pki/etcd/ca.crt /etc/kubernetes/pki-etcd/c.crt /etc/kubernetes/c.key",
        "/srv/b/ca.crt /srv/a/deep/c.crt /srv/a/c.key",
        "/srv/tls/ca.crt /srv/tls-client/c.crt /srv/tls-client/c.key",
        "/srv/tls-ca/ca.crt /srv/tls/c.crt /srv/tls/c.key",
        "/etc/ssl/certs/ca.crt /etc/ssl/certs2/c.crt /etc/ssl/private/c.key",
        "/etc/pki/etcd/ca.crt /etc/pki/tls/certs/c.crt /etc/ca-certificates/c.key",
        "/srv//a/../b/ca.crt /srv/./b/c.crt /c.key",
    ] {
        assert!(
            Case {
                files: Some(files),
                ..USUAL
            }
            .agrees()
        );
    }
}

#[test]
fn extra_arguments_variables_and_volumes_replace_kubeadms_own() {
    for more in [
        "certificatesDir: /srv/tls/",
        "certificatesDir: /srv/t\nnetworking: {dnsDomain: k.test, serviceSubnet: 10.0.0.0/24}",
        "apiServer: {extraArgs: [{name: etcd-prefix, value: /z}, {name: etcd-prefix, value: /a}, {name: etcd-cafile}]}",
        "apiServer: {extraArgs: [{name: etcd-servers, value: 'https://d:1'}, {name: etcd-servers, value: 'https://c:1'}]}",
        "apiServer: {extraEnvs: [{name: Z, value: '1'}, {name: HTTPS_PROXY, value: ''}, {name: Z, value: '$(no_proxy)'}]}",
        "apiServer: {extraEnvs: [{name: P, value: /p}], extraArgs: [{name: etcd-prefix, value: '$(P)/$$(P)/$(Q)'}]}",
        "apiServer: {extraVolumes: [{name: k8s-certs, hostPath: /h, mountPath: /m}, {name: z, hostPath: /h, mountPath: /h}]}",
        "apiServer: {extraVolumes: [{name: again, hostPath: /srv/tls, mountPath: /srv/tls}]}",
    ] {
        assert!(Case { more, ..USUAL }.agrees());
    }
    for more in [
        "",
        "etcd: {local: {extraArgs: [{name: advertise-client-urls, value: 'https://c:1'}]}}",
    ] {
        assert!(
            Case {
                files: None,
                more,
                ..USUAL
            }
            .agrees()
        );
    }
}

#[test]
fn strategic_patches_merge_as_kubeadms_do() {
    let volume = "volumes: [{name: z, hostPath: {path: /h}}]";
    for (container, spec, is_applied) in [
        ("args: [--etcd-prefix=/a]", "", true),
        (
            "command: [kube-apiserver, '--etcd-servers=https://c:1']",
            "",
            true,
        ),
        (
            "env: [{name: Z, value: a}, {name: no_proxy, value: b}, {name: A, value: c}]",
            "",
            true,
        ),
        ("env: [{name: HTTPS_PROXY, $patch: delete}]", "", true),
        ("env: [{$patch: replace}, {name: A, value: c}]", "", true),
        ("env: null", "", true),
        (
            "volumeMounts: [{name: z, mountPath: /m, subPath: s}]",
            volume,
            true,
        ),
        (
            "volumeMounts: [{name: z, mountPath: /srv/tls}, {name: z, mountPath: /etc/ssl/certs}]",
            volume,
            true,
        ),
        (
            "volumeMounts: [{mountPath: /srv/tls, $patch: delete}]",
            "",
            true,
        ),
        ("volumeMounts: [{name: z, mountPath: /m}]", "", true),
        (
            "resources: {limits: {cpu: 1}}",
            "volumes: [{name: k8s-certs, hostPath: {path: /h}}]",
            true,
        ),
        (
            "tty: true",
            "volumes: [{name: k8s-certs, emptyDir: {}, $retainKeys: [name, emptyDir]}]",
            true,
        ),
        (
            "$deleteFromPrimitiveList/command: [--etcd-cafile=/srv/tls/ca.crt]",
            "",
            true,
        ),
        ("volumeMounts: [{name: z}]", volume, false),
        ("env: [{name: A, value: 1}]", "", false),
        ("args: --etcd-prefix=/a", "", false),
    ] {
        let patch =
            format!("spec:\n  containers: [{{name: kube-apiserver, {container}}}]\n  {spec}\n");
        assert_eq!(
            Case {
                patches: &[("kube-apiserver.yaml", &patch)],
                ..USUAL
            }
            .agrees(),
            is_applied,
            "{patch}"
        );
    }
    assert!(
        Case {
            patches: &[(
                "kube-apiserver.yaml",
                "spec: {containers: [{name: apiserver, args: [-v]}]}"
            )],
            ..USUAL
        }
        .agrees()
    );
}

#[test]
fn json_patches_apply_as_kubeadms_do() {
    for (operations, is_applied) in [
        (
            "{op: add, path: C/command/-, value: --etcd-prefix=/a}",
            true,
        ),
        (
            "{op: add, path: C/command/1, value: --etcd-prefix=/a}, {op: remove, path: \
             C/command/8}",
            true,
        ),
        (
            "{op: replace, path: C/command/10, value: '--etcd-servers=https://c:1'}",
            true,
        ),
        (
            "{op: remove, path: C/command/-1}, {op: add, path: C/command/-1, value: --v=2}",
            true,
        ),
        (
            "{op: remove, path: C/volumeMounts/2}, {op: replace, path: \
             /spec/volumes/0/hostPath/path, value: /h}",
            true,
        ),
        (
            "{op: add, path: C/env/0, value: {name: A, value: b}}, {op: copy, from: C/env/0, \
             path: C/env/-}",
            true,
        ),
        ("{op: move, from: C/command, path: C/args}", true),
        ("{op: replace, path: C/args, value: [--v=2]}", true),
        (
            "{op: test, path: C/command/7, value: --etcd-cafile=/srv/tls/ca.crt}, {op: remove, \
             path: C/command/7}",
            true,
        ),
        (
            "{op: replace, path: C/livenessProbe/failureThreshold, value: 3}, {op: remove, path: \
             C/resources}",
            true,
        ),
        ("{op: add, path: /metadata/labels/a~1b, value: c}", true),
        ("{op: test, path: C/command/7, value: other}", false),
        ("{op: add, path: C/args/-, value: --v=2}", false),
        ("{op: remove, path: C/command/99}", false),
        ("{op: remove, path: C/args}", false),
        (
            "{op: add, path: /spec/containers/1/command/-, value: --v=2}",
            false,
        ),
        ("{op: append, path: C/command, value: --v=2}", false),
        ("{op: add, value: --v=2}", false),
    ] {
        let patch = format!("[{}]", operations.replace("C/", "/spec/containers/0/"));
        assert_eq!(
            Case {
                patches: &[("kube-apiserver+json.yaml", &patch)],
                ..USUAL
            }
            .agrees(),
            is_applied,
            "{patch}"
        );
    }
}

#[test]
fn the_same_files_of_a_directory_count_in_the_same_order() {
    let add = |value: &str| {
        format!(
            r#"[{{"op": "add", "path": "/spec/containers/0/command/-", "value": "--v={value}"}}]"#
        )
    };
    let one = add("1");
    let two = add("2");
    let both = format!("{}\n---\n{}\n", add("3"), add("4"));
    let merge = "spec: {containers: [{name: kube-apiserver, image: a, command: [a, '--etcd-servers=https://c:1']}], volumes: null}";
    let cases: [(&[(&str, &str)], bool); 10] = [
        (
            &[
                ("kube-apiserver2+json.json", &one),
                ("kube-apiserver10+json.yaml", &two),
                ("kube-apiserver+json.yaml", &both),
            ],
            true,
        ),
        (
            &[
                ("a/kube-apiserver9+json.yaml", &one),
                ("kube-apiserver+json.yaml", &two),
                ("z/kube-apiserver+json.yaml", &both),
            ],
            true,
        ),
        (
            &[
                ("kube-apiserver+json.yml", &one),
                ("apiserver+json.yaml", &one),
                ("kube-scheduler+json.yaml", &one),
            ],
            true,
        ),
        (
            &[
                ("kube-apiserver0+merge.yaml", merge),
                ("kube-apiserver1+json.yaml", &one),
            ],
            true,
        ),
        (
            &[
                ("kube-apiserver.yaml", ""),
                ("kube-apiserver1.yaml", "# nothing\n"),
            ],
            true,
        ),
        (&[("kube-apiserver.yaml", &one)], false),
        (&[("kube-apiserver+json.yaml", merge)], false),
        (&[("kube-apiserver+other.yaml", merge)], false),
        (&[("etcd+other.yaml", merge)], false),
        (&[("kube-apiserver.yaml", "a: [")], false),
    ];
    for (patches, is_applied) in cases {
        assert_eq!(
            Case { patches, ..USUAL }.agrees(),
            is_applied,
            "{patches:?}"
        );
    }
    for release in ["1.24", "1.30"] {
        assert!(
            Case {
                release,
                patches: cases[0].0,
                ..USUAL
            }
            .agrees()
        );
    }
}
