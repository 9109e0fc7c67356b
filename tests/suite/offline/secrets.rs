//! No password, token or key reaches a report, whatever is wrong with the URL or the file that
//! holds it.

use lab::{Lab, Run, Site};

const FORMATS: [&str; 5] = ["text", "json", "sarif", "junit", "github"];
/// Every secret of these tests has this in each of its pieces, and nothing else has.
const MARK: &str = "zq9";

/// Each has a password of its own, so that no file's is hidden for another's sake.
fn urls() -> Vec<String> {
    let forms = [
        "https://me:A@127.0.0.1:1",
        "https://A@127.0.0.1:1",
        "me:A@127.0.0.1:1",
        "https:/me:A@127.0.0.1:1",
        "https//me:A@127.0.0.1:1",
        "socks5://me:A@127.0.0.1:1",
        "unix://me:A@socket",
        "https://me:A@127.0.0.1:port/path",
        "https://me:A@B@127.0.0.1:1",
        "https://me:A,B@127.0.0.1:1",
        "https://me:A;B@127.0.0.1:1",
        "https://me:A B@127.0.0.1:1",
        "https://me:A/B@127.0.0.1:1",
        "https://me:A#B@127.0.0.1:1",
        "https://me:A=B@127.0.0.1:1",
        "https://me:A%B@[::1",
        "https://127.0.0.1:2 https://me:A@127.0.0.1:1",
    ];
    let fill = |(index, form): (usize, &&str)| {
        form.replace('A', &format!("Left{index}{MARK}"))
            .replace('B', &format!("right{index}{MARK}"))
    };
    forms.iter().enumerate().map(fill).collect()
}

/// Returns the exit status.
#[track_caller]
fn shows_nothing(lab: &Lab, formats: &[&str], arguments: &str, variables: &[(&str, &str)]) -> i32 {
    let run = |format| {
        let run = Run::of(
            lab.command(lab::program(), &format!("{arguments} -v -o {format}"))
                .envs(variables.to_vec()),
        );
        let printed = run.to_string().to_lowercase();
        let leaks: Vec<_> = printed.lines().filter(|line| line.contains(MARK)).collect();
        assert!(
            leaks.is_empty(),
            "{arguments} -o {format}, {variables:?}:\n{}",
            leaks.join("\n")
        );
        run.status
            .filter(|status| *status <= 2)
            .unwrap_or_else(|| panic!("{run}"))
    };
    formats.iter().map(run).max().unwrap()
}

/// Writes each text to a file of this name in a directory of its own, and returns the paths as
/// arguments.
fn write_all(lab: &Lab, name: &str, texts: impl Iterator<Item = String>) -> String {
    texts
        .enumerate()
        .map(|(index, text)| lab.write(&format!("{index}/{name}"), text) + " ")
        .collect()
}

const CLUSTER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
const ETCD: &str = "etcd: {external: {endpoints: ['http://etcd.test:2379']}}\n";
const JOIN: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";

#[test]
fn a_login_in_a_configs_url_is_never_shown() {
    let lab = Lab::new();
    let flag = |name, value| {
        format!("{CLUSTER}{ETCD}apiServer:\n  extraArgs:\n  - {{name: {name}, value: '{value}'}}\n")
    };
    for template in [
        format!("{CLUSTER}etcd:\n  external:\n    endpoints:\n    - URL\n"),
        format!("{CLUSTER}etcd:\n  external:\n    URL: 1\n    endpoints: [URL]\n"),
        format!("{CLUSTER}{ETCD}controlPlaneEndpoint: URL\n"),
        format!("{CLUSTER}{ETCD}apiServer:\n  extraEnvs:\n  - name: HTTPS_PROXY\n    value: URL\n"),
        flag("etcd-servers", "URL"),
        flag("etcd-servers-overrides", "/events#URL"),
        flag("etcd-servers-overrides", "URL"),
        flag("etcd-cafile", "URL"),
        flag("etcd-compaction-interval", "URL"),
        format!("{JOIN}discovery:\n  bootstrapToken:\n    apiServerEndpoint: URL\n"),
    ] {
        let files = write_all(
            &lab,
            "kubeadm.yaml",
            urls().iter().map(|url| template.replace("URL", url)),
        );
        shows_nothing(&lab, &FORMATS, &format!("check --config-only {files}"), &[]);
        // A socket is skipped, not refused.
        assert!(
            lab.json(&format!("check --config-only {files}"))
                .findings()
                .len()
                >= urls().len() - 1,
            "{template}"
        );
    }
}

#[test]
fn a_login_in_a_members_url_is_never_shown() {
    let lab = Lab::new();
    for (name, template) in [
        (
            "etcd.env",
            "ETCD_NAME=a\nETCD_INITIAL_CLUSTER=a=URL\nETCD_INITIAL_ADVERTISE_PEER_URLS=URL\n",
        ),
        (
            "etcd.env",
            "ETCD_LISTEN_CLIENT_URLS=URL\nexport \
             ETCD_ADVERTISE_CLIENT_URLS=URL\nETCDCTL_ENDPOINTS=URL\n",
        ),
        (
            "etcd.env",
            "ETCD_DISCOVERY=URL\nETCD_DISCOVERY_PROXY=\"URL\n",
        ),
        (
            "etcd.service",
            "[Service]\nExecStart=/bin/etcd --listen-peer-urls URL \\\n  --initial-cluster URL\n",
        ),
        (
            "etcd.yml",
            "name: a\nadvertise-client-urls: URL\ninitial-cluster: a=URL\n",
        ),
    ] {
        let files = write_all(
            &lab,
            name,
            urls().iter().map(|url| {
                template
                    .replace("URL\n", &format!("{url}\n"))
                    .replace("URL ", &format!("{url} "))
            }),
        );
        let check = format!("members check --config-only --show-effective {files}");
        assert_eq!(shows_nothing(&lab, &FORMATS, &check, &[]), 1, "{template}");
        shows_nothing(
            &lab,
            &FORMATS[..2],
            &format!("members endpoints {files}"),
            &[],
        );
    }
}

#[test]
fn a_secret_in_an_argument_or_a_variable_is_never_shown() {
    let site = Site::new();
    site.endpoints(&["https://etcd.test:2379"]);
    let key = format!("--certificate-key {}", "0".repeat(64));
    for (index, url) in urls().iter().enumerate() {
        let formats = ["text", FORMATS[1 + index % 4]];
        let fails = |arguments: &str, variables: &[_]| {
            assert_ne!(
                shows_nothing(&site, &formats, arguments, variables),
                0,
                "{arguments}"
            );
        };
        fails(&format!("members status --endpoints '{url}'"), &[]);
        fails("members status", &[("ETCDCTL_ENDPOINTS", url)]);
        fails(
            "check --offline --strict kubeadm.yaml",
            &[("HTTPS_PROXY", url)],
        );
        fails(
            &format!("members bootstrap --dir new --member 'a={url}'"),
            &[],
        );
        fails(&format!("download-certs '{url}' {key}"), &[]);
        fails(&format!("check '{url}'"), &[]);
    }
    for arguments in [
        "download-certs 127.0.0.1:1 --token abcdef.zq9short",
        "download-certs 127.0.0.1:1 --certificate-key=zq9tooshort",
        "download-certs 127.0.0.1:1 --tokn=abcdef.zq93456789abcdef",
        "download-certs 127.0.0.1:1 abcdef.zq93456789abcdef",
        "check 0123456789abcdef0123456789abcdefzq9",
        "members status --endpoints 127.0.0.1:1 --user me:zq9word",
    ] {
        assert_ne!(
            shows_nothing(&site, &FORMATS, arguments, &[]),
            0,
            "{arguments}"
        );
    }
}

/// The text with each slip of an editor on each line. NONCE becomes five digits that differ from
/// one to the next.
fn slips(text: &str) -> impl Iterator<Item = String> {
    let changes: [fn(&str) -> String; 9] = [
        |line| format!(" {line}"),
        |line| format!("    {line}"),
        |line| line.strip_prefix("  ").unwrap_or(line).to_owned(),
        |line| format!("\t{}", line.trim_start()),
        |line| line.replacen([':', '='], " ", 1),
        |line| line.replacen(": ", ":", 1),
        |line| line.replacen(": ", ": \"", 1).replacen('=', "=\"", 1),
        |line| line.replacen(": ", ": |\n", 1).replacen('=', "=\\\n", 1),
        |line| line.replace('\n', " "),
    ];
    let cases =
        (0..text.lines().count()).flat_map(move |slipped| changes.map(|change| (slipped, change)));
    cases.enumerate().map(move |(case, (slipped, change))| {
        let lines = text.split_inclusive('\n').enumerate();
        let changed: String = lines
            .map(|(at, line)| {
                if at == slipped {
                    change(line)
                } else {
                    line.into()
                }
            })
            .collect();
        changed.replace("NONCE", &format!("{case:05}"))
    })
}

#[test]
fn a_mis_indented_config_shows_no_secret() {
    let init = "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
certificateKey: NONCEzq9a123456789abcdef0123456789abcdef0123456789abcdef01234567
bootstrapTokens:
  - ttl: 1h
    token: abcdef.NONCEzq9b1234567
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
etcd:
  external:
    endpoints:
      - http://etcd.test:2379
    password: NONCEzq9c
    keyFile: |
      -----BEGIN PRIVATE KEY-----
      NONCEzq9d/NONCEzq9e+NONCEzq9f
      -----END PRIVATE KEY-----
apiServer:
  extraArgs:
    - name: etcd-compaction-interval
      value: 5m
    - name: oidc-client-secret
      value: NONCEzq9g
";
    let join = "apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: api.test:6443
    token: abcdef.NONCEzq9h1234567
  tlsBootstrapToken: NONCEzq9i
";
    let manifest = "apiVersion: v1
kind: Pod
spec:
  containers:
    - name: kube-apiserver
      command:
        - kube-apiserver
        - --etcd-servers=http://etcd.test:2379
        - --oidc-client-secret=NONCEzq9j
      env:
        - name: HTTPS_PROXY
          value: me:NONCEzq9k@proxy.test:3128
";
    let lab = Lab::new();
    let files = write_all(&lab, "kubeadm.yaml", slips(init));
    assert_eq!(
        shows_nothing(&lab, &FORMATS, &format!("check --config-only {files}"), &[]),
        1
    );
    let files = write_all(&lab, "join.yaml", slips(join));
    assert_eq!(
        shows_nothing(&lab, &FORMATS, &format!("check --config-only {files}"), &[]),
        1
    );
    for text in slips(manifest) {
        shows_nothing(
            &lab,
            &["text"],
            &format!("check --config-only {}", lab.write("pod.yaml", text)),
            &[],
        );
    }
}

#[test]
fn a_mis_typed_members_file_shows_no_secret() {
    let lab = Lab::new();
    for (name, text) in [
        (
            "etcd.env",
            "ETCD_NAME=a\nETCD_ROOT_PASSWORD=NONCEzq9a\nETCD_LISTEN_PEER_URLS=http://127.0.0.1:2380\n\
             ETCDCTL_USER=root:NONCEzq9b\nETCD_DATA_DIR=/data\nETCD_DISCOVERY_PASSWORD=NONCEzq9c\n",
        ),
        (
            "etcd.service",
            "[Service]\nEnvironment=ETCD_NAME=a\nEnvironment=ETCDCTL_PASSWORD=NONCEzq9d\n\
             ExecStart=/bin/etcd --data-dir=/data \\\n  --discovery-password=NONCEzq9e \\\n  --log-level=info\n",
        ),
        (
            "etcd.yml",
            "name: a\ndata-dir: /data\ndiscovery-config:\n  client:\n    auth:\n      username: me\n      password: NONCEzq9f\n",
        ),
        (
            "compose.yml",
            "services:\n  etcd:\n    image: etcd:v3.6.0\n    environment:\n      - ETCD_NAME=a\n      \
             - ETCD_ROOT_PASSWORD=NONCEzq9g\n",
        ),
    ] {
        let check = format!(
            "members check --config-only --show-effective {}",
            write_all(&lab, name, slips(text))
        );
        assert_eq!(shows_nothing(&lab, &FORMATS, &check, &[]), 1, "{name}");
    }
}

#[test]
fn a_mis_indented_kubeconfig_shows_no_secret() {
    let kubeconfig = "clusters: [{name: c, cluster: {server: 'https://me:NONCEzq9a@127.0.0.1:1'}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
users:
  - name: u
    user:
      token: NONCEzq9b
      client-key-data: NONCEzq9c
";
    let lab = Lab::new();
    for text in slips(kubeconfig) {
        lab.write("admin.conf", text);
        assert_eq!(
            shows_nothing(
                &lab,
                &["text"],
                "upload-certs --from-cluster --kubeconfig admin.conf",
                &[]
            ),
            1
        );
    }
}
