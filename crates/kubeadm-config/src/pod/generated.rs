//! The manifest that kubeadm writes for a config, before patches. Probes, resources and labels are
//! left out.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use host::Host;
use report::{Located, Location};
use text::Version;
use yaml::Node;

use super::tree::{self, items, list, map, text, text_at};
use crate::kubeadm::{ClusterConfig, Etcd, FileSetting, KubernetesRelease, NodeConfig};

type Argument = (String, Located<String>);

const SYSTEM_CAS: &str = "/etc/ssl/certs";

/// These are the flags that name a file in `certificatesDir`.
pub const PKI_FLAGS: [(&str, &str); 9] = [
    ("client-ca-file", "ca.crt"),
    ("kubelet-client-certificate", "apiserver-kubelet-client.crt"),
    ("kubelet-client-key", "apiserver-kubelet-client.key"),
    ("proxy-client-cert-file", "front-proxy-client.crt"),
    ("proxy-client-key-file", "front-proxy-client.key"),
    ("requestheader-client-ca-file", "front-proxy-ca.crt"),
    ("service-account-key-file", "sa.pub"),
    ("tls-cert-file", "apiserver.crt"),
    ("tls-private-key-file", "apiserver.key"),
];

/// They are in the order of [`FileSetting::ALL`].
pub const LOCAL_ETCD_FILES: [&str; 3] = [
    "etcd/ca.crt",
    "apiserver-etcd-client.crt",
    "apiserver-etcd-client.key",
];

const FIXED_FLAGS: [(&str, &str); 9] = [
    ("allow-privileged", "true"),
    ("authorization-mode", "Node,RBAC"),
    ("enable-admission-plugins", "NodeRestriction"),
    ("enable-bootstrap-token-auth", "true"),
    (
        "kubelet-preferred-address-types",
        "InternalIP,ExternalIP,Hostname",
    ),
    ("requestheader-allowed-names", "front-proxy-client"),
    ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
    ("requestheader-group-headers", "X-Remote-Group"),
    ("requestheader-username-headers", "X-Remote-User"),
];

pub fn manifest(
    cluster: &ClusterConfig,
    node: &NodeConfig,
    host: Option<&dyn Host>,
    inherited: &[(String, String)],
) -> Node {
    let place = &cluster.location;
    let words = arguments(cluster, node)
        .into_iter()
        .map(|(name, to)| text(format!("--{name}={}", to.value), &to.location));
    let (mounts, volumes): (Vec<_>, Vec<_>) = volumes(cluster, host).into_values().unzip();
    let variables = Some(environment(cluster, inherited)).filter(|variables| !variables.is_empty());
    let container = [
        ("name", text("kube-apiserver", place)),
        (
            "image",
            text(
                format!("kube-apiserver:v{}", cluster.release.version),
                place,
            ),
        ),
        (
            "command",
            list(
                std::iter::once(text("kube-apiserver", place)).chain(words),
                place,
            ),
        ),
        ("volumeMounts", list(mounts, place)),
    ];
    let container = map(
        container
            .into_iter()
            .chain(variables.map(|variables| ("env", list(variables, place)))),
        place,
    );
    let spec = [
        ("containers", list([container], place)),
        ("hostNetwork", tree::yes(place)),
        ("volumes", list(volumes, place)),
    ];
    map(
        [("kind", text("Pod", place)), ("spec", map(spec, place))],
        place,
    )
}

/// Returns a key of `apiServer`, which the alpha versions have at the top level.
fn setting<'a>(cluster: &'a ClusterConfig, name: &str, in_alpha: &str) -> Option<&'a Node> {
    cluster.document.get("apiServer").map_or_else(
        || cluster.document.get(in_alpha),
        |section| section.get(name),
    )
}

fn extra_arguments(cluster: &ClusterConfig) -> Vec<Argument> {
    setting(cluster, "extraArgs", "apiServerExtraArgs").map_or_else(Vec::new, named_values)
}

/// Reads names and values from a map, or from v1beta4's list. A value that is left out is empty.
fn named_values(node: &Node) -> Vec<Argument> {
    let value = |node: Option<&Node>, place| {
        node.and_then(Node::located_text)
            .unwrap_or(Located::new(String::new(), place))
    };
    let of_map = node.entries().iter().map(|entry| {
        (
            entry.key.value.to_string(),
            value(Some(&entry.node), &entry.key.location),
        )
    });
    let of_list = node.items().iter().filter_map(|item| {
        Some((
            text_at(item, "name")?.to_owned(),
            value(item.get("value"), &item.get("name")?.location),
        ))
    });
    of_map.chain(of_list).collect()
}

fn arguments(cluster: &ClusterConfig, node: &NodeConfig) -> Vec<Argument> {
    let extra = extra_arguments(cluster);
    let replaced: HashSet<_> = extra.iter().map(|(name, _)| name.clone()).collect();
    let mut all = own_arguments(cluster, node);
    all.retain(|(name, _)| !replaced.contains(name));
    let own = all.len();
    all.extend(extra);
    let sorted = if keeps_order_of_extra_arguments(cluster) {
        own
    } else {
        all.len()
    };
    all[..sorted].sort_by(|one, other| (&one.0, &one.1.value).cmp(&(&other.0, &other.1.value)));
    all
}

/// Tells whether the extra arguments keep their order. Earlier releases sort them in among
/// kubeadm's own, so that of two values the greater wins.
fn keeps_order_of_extra_arguments(cluster: &ClusterConfig) -> bool {
    const FIRST: [Version; 4] = [
        Version::new(1, 32, 12),
        Version::new(1, 33, 8),
        Version::new(1, 34, 4),
        Version::new(1, 35, 1),
    ];
    let version = cluster.release.version;
    cluster.release.is_at_least(36)
        || FIRST
            .iter()
            .any(|first| first.minor == version.minor && version >= *first)
}

fn own_arguments(cluster: &ClusterConfig, node: &NodeConfig) -> Vec<Argument> {
    let plain = |value: &str| Located::new(value.to_owned(), &cluster.location);
    let subnet = text_at(&cluster.document, "networking.serviceSubnet").unwrap_or("10.96.0.0/12");
    let mut all = vec![
        (
            "advertise-address",
            plain(
                &node
                    .address
                    .map_or("0.0.0.0".to_owned(), |address| address.to_string()),
            ),
        ),
        ("secure-port", plain("6443")),
        ("service-cluster-ip-range", plain(subnet)),
    ];
    all.extend(FIXED_FLAGS.map(|(name, value)| (name, plain(value))));
    all.extend(PKI_FLAGS.map(|(name, file)| (name, in_pki(cluster, file))));
    if cluster.release.is_at_least(20) {
        all.push((
            "service-account-issuer",
            plain(&format!(
                "https://kubernetes.default.svc.{}",
                cluster.dns_domain
            )),
        ));
        all.push((
            "service-account-signing-key-file",
            in_pki(cluster, "sa.key"),
        ));
    }
    if !cluster.release.is_at_least(22) {
        all.push(("insecure-port", plain("0")));
    }
    all.extend(etcd_arguments(cluster));
    all.into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Returns what the etcd section alone makes of the etcd flags.
pub fn etcd_arguments(cluster: &ClusterConfig) -> Vec<(&'static str, Located<String>)> {
    let (servers, files) = match &cluster.etcd {
        Etcd::External(external) => {
            let urls: Vec<_> = external
                .written
                .iter()
                .map(|url| url.value.as_str())
                .collect();
            let path = |setting| {
                external
                    .file(setting)
                    .map(|path| path.clone().map(|path| path.display().to_string()))
            };
            (
                Located::new(urls.join(","), &external.location),
                FileSetting::ALL.map(path),
            )
        }
        Etcd::Local { .. } => {
            let flags = cluster
                .document
                .at("etcd.local.extraArgs")
                .map_or_else(Vec::new, named_values);
            let advertised = flags
                .into_iter()
                .rfind(|(name, _)| name == "advertise-client-urls")
                .map(|(_, urls)| urls);
            let host = if cluster.service_address.is_ipv6() {
                "[::1]"
            } else {
                "127.0.0.1"
            };
            let usual = Located::new(format!("https://{host}:2379"), &cluster.location);
            (
                advertised.unwrap_or(usual),
                LOCAL_ETCD_FILES.map(|file| Some(in_pki(cluster, file))),
            )
        }
        Etcd::Unclear => return Vec::new(),
    };
    let files = FileSetting::ALL
        .into_iter()
        .zip(files)
        .filter_map(|(setting, path)| Some((setting.flag(), path?)));
    files.chain([("etcd-servers", servers)]).collect()
}

fn place_of_pki(cluster: &ClusterConfig) -> &Location {
    cluster
        .document
        .get("certificatesDir")
        .map_or(&cluster.location, |node| &node.location)
}

fn in_pki(cluster: &ClusterConfig, file: &str) -> Located<String> {
    Located::new(
        clean(&format!("{}/{file}", cluster.certificates_dir.display())),
        place_of_pki(cluster),
    )
}

/// kubeadm copies its own proxy variables, and `extraEnvs` replace those of the same name.
fn environment(cluster: &ClusterConfig, inherited: &[(String, String)]) -> Vec<Node> {
    let place = Location::of_file(super::container::OUR_ENVIRONMENT);
    let copied = inherited.iter().map(|(name, value)| {
        map(
            [("name", text(name, &place)), ("value", text(value, &place))],
            &place,
        )
    });
    if !cluster.release.is_at_least(28) {
        return copied.collect();
    }
    let all = copied.chain(
        items(&cluster.document, "apiServer.extraEnvs")
            .iter()
            .cloned(),
    );
    let by_name: BTreeMap<_, _> = all
        .map(|item| (text_at(&item, "name").map(str::to_owned), item))
        .collect();
    by_name.into_values().collect()
}

/// Returns each volume's mount and the volume, by name. An item of `extraVolumes` replaces
/// kubeadm's of the same name.
fn volumes(cluster: &ClusterConfig, host: Option<&dyn Host>) -> BTreeMap<String, (Node, Node)> {
    let pair = |name: &str, [from, to, kind]: [Node; 3], place: &Location| {
        let mount = map([("name", text(name, place)), ("mountPath", to)], place);
        let volume = map(
            [
                ("name", text(name, place)),
                ("hostPath", map([("path", from), ("type", kind)], place)),
            ],
            place,
        );
        (name.to_owned(), (mount, volume))
    };
    let own = |name: &str, directory: &str, place: &Location| {
        pair(
            name,
            [directory, directory, "DirectoryOrCreate"].map(|value| text(value, place)),
            place,
        )
    };
    let pki = cluster.certificates_dir.display().to_string();
    let mut all = BTreeMap::from([
        own("k8s-certs", &pki, place_of_pki(cluster)),
        own("ca-certs", SYSTEM_CAS, &cluster.location),
    ]);
    if let Some(external) = cluster.external() {
        let directories = etcd_directories(cluster, &pki).into_iter().enumerate();
        all.extend(directories.map(|(index, directory)| {
            own(
                &format!("etcd-certs-{index}"),
                &directory,
                &external.location,
            )
        }));
    }
    // Where the host is not seen, a directory counts as mounted. A file in it is then reported when
    // it is read.
    let exists = |directory: &&str| {
        host.is_none_or(|host| host.stat(&host.resolve(Path::new(directory))) != Ok(None))
    };
    let present = optional_directories(cluster.release)
        .into_iter()
        .filter(exists);
    all.extend(present.map(|directory| {
        own(
            &directory.trim_start_matches('/').replace('/', "-"),
            directory,
            &cluster.location,
        )
    }));
    for item in
        setting(cluster, "extraVolumes", "apiServerExtraVolumes").map_or(&[][..], Node::items)
    {
        let field = |name| {
            item.get(name)
                .cloned()
                .unwrap_or_else(|| text("", &item.location))
        };
        let name = text_at(item, "name").unwrap_or("");
        all.extend([pair(
            name,
            ["hostPath", "mountPath", "pathType"].map(field),
            &item.location,
        )]);
    }
    all
}

/// Returns the directories that the links in `/etc/ssl/certs` lead to. kubeadm mounts those that
/// exist.
fn optional_directories(release: KubernetesRelease) -> Vec<&'static str> {
    let red_hat: &[_] = if release.is_at_least(31) {
        &["/etc/pki/ca-trust", "/etc/pki/tls/certs"]
    } else {
        &["/etc/pki"]
    };
    [
        red_hat,
        &[
            "/etc/ca-certificates",
            "/usr/share/ca-certificates",
            "/usr/local/share/ca-certificates",
        ],
    ]
    .concat()
}

/// kubeadm compares characters, not the parts of a path: it takes `pki-etcd` to lie inside `pki`.
fn etcd_directories(cluster: &ClusterConfig, pki: &str) -> BTreeSet<String> {
    let mounted = [
        &optional_directories(cluster.release)[..],
        &[SYSTEM_CAS, pki],
    ]
    .concat();
    let files = FileSetting::ALL
        .into_iter()
        .filter_map(|setting| cluster.external()?.file(setting));
    let mut directories = BTreeSet::<String>::new();
    for directory in files.map(|file| clean(&format!("{}/..", file.value.display()))) {
        if !mounted.iter().any(|other| directory.starts_with(other)) {
            directories.retain(|other| !other.starts_with(&directory));
            if !directories.iter().any(|other| directory.starts_with(other)) {
                directories.insert(directory);
            }
        }
    }
    directories
}

/// Returns an absolute path as Go's `path.Clean` leaves it.
pub fn clean(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}
