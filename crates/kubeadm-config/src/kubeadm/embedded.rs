//! A ClusterConfiguration that another program's file holds, or a part of one. It has no
//! `apiVersion`.

use std::sync::Arc;

use report::codes::config;
use report::{Finding, Findings, Located, Location, Severity};
use text::closest;
use yaml::{Entry, Node, ScalarKind, Stream, Value};

/// These are Cluster API's kinds, each with the path of its spec, and of kubeadm's part in that.
const CLUSTER_API: [(&str, &str, &str); 4] = [
    (
        "KubeadmControlPlane",
        "spec",
        "kubeadmConfigSpec.clusterConfiguration",
    ),
    (
        "KubeadmControlPlaneTemplate",
        "spec.template.spec",
        "kubeadmConfigSpec.clusterConfiguration",
    ),
    ("KubeadmConfig", "spec", "clusterConfiguration"),
    (
        "KubeadmConfigTemplate",
        "spec.template.spec",
        "clusterConfiguration",
    ),
];

/// These are keys that the holder turns into others, or that v1beta4 keeps elsewhere.
const DROPPED: [&str; 5] = [
    "apiVersion",
    "metadata",
    "certificateValidityPeriodDays",
    "caCertificateValidityPeriodDays",
    "timeoutForControlPlane",
];

/// This says where a fragment of Cluster API's object or of a chart's values has kubeadm's part.
const FRAGMENT_PATHS: [&str; 3] = [
    "clusterConfiguration",
    "kubeadmConfigSpec.clusterConfiguration",
    "spec.kubeadmConfigSpec.clusterConfiguration",
];

/// A text with no header is a part of a ClusterConfiguration if it has one of these keys at its
/// top.
const FRAGMENT_KEYS: [&str; 4] = [
    "etcd",
    "apiServer",
    "controlPlaneEndpoint",
    "kubernetesVersion",
];

enum Holder<'a> {
    ClusterApi {
        spec: &'a Node,
        part: Option<&'a Node>,
    },
    Kind(&'a Node),
    Fragment(Node),
}

/// This is a holder's ClusterConfiguration, the release that it names beside that, and what it is.
struct Held {
    node: Node,
    version: Option<Node>,
    what: &'static str,
}

impl Holder<'_> {
    fn open(self) -> Result<Held, Finding> {
        Ok(match self {
            Self::ClusterApi { spec, part } => {
                let node = part.map_or_else(|| map(Vec::new(), &spec.location), without_variables);
                let version = spec
                    .get("version")
                    .filter(|version| !has_variable(version))
                    .cloned();
                Held {
                    node,
                    version,
                    what: "Cluster API's object",
                }
            }
            Self::Kind(cluster) => of_kind(cluster)?,
            Self::Fragment(node) => Held {
                node,
                version: None,
                what: "a fragment with no apiVersion and kind",
            },
        })
    }
}

/// Returns the documents, with each `List` replaced by its items.
pub(super) fn objects(stream: &Stream) -> impl Iterator<Item = &Node> {
    stream
        .documents
        .iter()
        .filter(|node| !node.is_null())
        .flat_map(|node| {
            if text_of(node, "kind").ends_with("List") {
                node.get("items").map_or(&[][..], Node::items)
            } else {
                std::slice::from_ref(node)
            }
        })
}

fn text_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::text).unwrap_or("")
}

/// Returns None in a file that kubeadm itself can read.
fn holders(stream: &Stream) -> Vec<Holder<'_>> {
    if stream
        .documents
        .iter()
        .any(|node| text_of(node, "apiVersion").starts_with("kubeadm.k8s.io/"))
    {
        return Vec::new();
    }
    let holder = |node| match (
        text_of(node, "apiVersion").split('/').next()?,
        text_of(node, "kind"),
    ) {
        ("", "") => fragment(node).map(Holder::Fragment),
        ("kind.x-k8s.io" | "kind.sigs.k8s.io", "Cluster") => Some(Holder::Kind(node)),
        ("controlplane.cluster.x-k8s.io" | "bootstrap.cluster.x-k8s.io", kind) => {
            let (_, spec, part) = CLUSTER_API.iter().find(|(name, ..)| *name == kind)?;
            let spec = node.at(spec).unwrap_or(node);
            Some(Holder::ClusterApi {
                spec,
                part: spec.at(part),
            })
        }
        _ => None,
    };
    objects(stream).filter_map(holder).collect()
}

fn fragment(node: &Node) -> Option<Node> {
    // kubeadm's own file with a slip in its header is no fragment.
    if node
        .entries()
        .iter()
        .any(|entry| closest(entry.key.value.trim(), ["apiVersion"]).is_some())
    {
        return None;
    }
    match FRAGMENT_PATHS.iter().find_map(|path| node.at(path)) {
        Some(part) => Some(part.clone()),
        None if FRAGMENT_KEYS.iter().any(|key| node.entry(key).is_some()) => Some(node.clone()),
        None => node
            .at("external.endpoints")
            .map(|_| map(vec![entry("etcd", node.clone())], &node.location)),
    }
}

fn has_variable(node: &Node) -> bool {
    node.text().is_some_and(|text| text.contains("${"))
        || node
            .items()
            .iter()
            .chain(node.entries().iter().map(|entry| &entry.node))
            .any(has_variable)
}

/// Leaves out the values in which clusterctl fills in `${NAME}`, except those of an external etcd,
/// which are checked.
fn without_variables(node: &Node) -> Node {
    let kept = |entry: &Entry| match entry.node.text() {
        _ if &*entry.key.value == "external" => Some(entry.clone()),
        Some(_) if has_variable(&entry.node) => None,
        _ => Some(Entry {
            key: entry.key.clone(),
            node: without_variables(&entry.node),
        }),
    };
    let value = match &node.value {
        Value::Map(entries) => Value::Map(entries.iter().filter_map(kept).collect()),
        Value::List(items) => Value::List(
            items
                .iter()
                .filter(|item| !has_variable(item))
                .cloned()
                .collect(),
        ),
        other => other.clone(),
    };
    Node {
        value,
        location: node.location.clone(),
    }
}

/// Tells whether what can be checked in the file is no input for kubeadm as it stands.
pub(super) fn is_foreign(stream: &Stream) -> bool {
    !holders(stream).is_empty()
        || stream
            .documents
            .iter()
            .any(|node| text_of(node, "kind") == "List")
}

/// Refuses an embedded config, for the commands that act on one. A ConfigMap's config has been
/// taken out before.
pub(super) fn refuse(stream: Stream, file: &Location) -> Result<Stream, Finding> {
    let message = format!(
        "{} is not a file that kubeadm reads, so only check accepts it",
        file.file()
    );
    let fix = "give the file that kubeadm --config gets, in which each document starts with \
               apiVersion and kind";
    if is_foreign(&stream) {
        Err(config::DOCUMENT.finding(message, fix).at(file))
    } else {
        Ok(stream)
    }
}

/// Returns the embedded ClusterConfiguration in the shape of v1beta4.
pub(super) fn cluster_configuration(
    stream: &Stream,
    found: &mut Findings,
) -> Result<Option<Node>, Finding> {
    let mut held = holders(stream)
        .into_iter()
        .map(Holder::open)
        .collect::<Result<Vec<_>, _>>()?;
    // A cluster's file also has its workers' templates, which say nothing of etcd.
    let is_external = |held: &Held| held.node.at("etcd.external").is_some();
    held.sort_by_key(|held| {
        (
            !is_external(held),
            held.node.entry("etcd").is_none(),
            held.version.is_none(),
        )
    });
    for other in held.iter().skip(1).filter(|held| is_external(held)) {
        let message =
            "this second config with an external etcd is not checked: only one in each file is";
        let finding = config::EMBEDDED
            .finding(message, "check it in a file of its own")
            .at(&other.node.location);
        found.add(finding.with_severity(Severity::Warning));
    }
    let Some(Held {
        node,
        version,
        what,
    }) = held.into_iter().next()
    else {
        return Ok(None);
    };
    let message = format!(
        "only the ClusterConfiguration in {what} is checked, not the file that kubeadm will get"
    );
    found.add(
        config::EMBEDDED
            .finding(message, "check that file too, on the node")
            .at(&node.location),
    );
    let mut entries = modernize(&node).entries().to_vec();
    if let Some(version) = version {
        entries.retain(|entry| &*entry.key.value != "kubernetesVersion");
        entries.push(entry("kubernetesVersion", version));
    }
    Ok(Some(map(entries, &node.location)))
}

/// Returns the cluster's merge patches and then its first control-plane node's, as one; and that
/// node's release.
fn of_kind(cluster: &Node) -> Result<Held, Finding> {
    let nodes = cluster.get("nodes").map_or(&[][..], Node::items);
    let first = nodes.iter().find(|node| text_of(node, "role") != "worker");
    let mut merged: Option<Node> = None;
    for text in [Some(cluster), first]
        .into_iter()
        .flatten()
        .filter_map(|node| node.get("kubeadmConfigPatches"))
        .flat_map(Node::items)
    {
        for patch in yaml::parse_embedded(text)?
            .documents
            .iter()
            .filter(|patch| text_of(patch, "kind") == "ClusterConfiguration")
        {
            merged = Some(merged.map_or_else(|| patch.clone(), |base| merge(&base, patch)));
        }
    }
    let version = first.and_then(|node| {
        let image = node.get("image")?;
        let (_, tag) = image.text()?.split('@').next()?.rsplit_once(":v")?;
        (tag.matches('.').count() == 2).then(|| string(&format!("v{tag}"), &image.location))
    });
    Ok(Held {
        node: merged.unwrap_or_else(|| map(Vec::new(), &cluster.location)),
        version,
        what: "kind's patches",
    })
}

/// Merges two values as a JSON merge patch does.
fn merge(base: &Node, patch: &Node) -> Node {
    let (Value::Map(old), Value::Map(new)) = (&base.value, &patch.value) else {
        return patch.clone();
    };
    let mut earlier: std::collections::HashMap<_, _> = old
        .iter()
        .map(|entry| (&entry.key.value, &entry.node))
        .collect();
    let patched = |entry: &Entry, base: Option<&Node>| Entry {
        key: entry.key.clone(),
        node: base.map_or_else(|| entry.node.clone(), |base| merge(base, &entry.node)),
    };
    let changed: Vec<_> = new
        .iter()
        .map(|entry| patched(entry, earlier.remove(&entry.key.value)))
        .collect();
    let kept = old
        .iter()
        .filter(|entry| earlier.contains_key(&entry.key.value))
        .cloned();
    map(
        kept.chain(changed.into_iter().filter(|entry| !entry.node.is_null()))
            .collect(),
        &base.location,
    )
}

/// A holder takes `extraArgs` as a map or as a list, by its own release.
fn modernize(node: &Node) -> Node {
    let Value::Map(entries) = &node.value else {
        return node.clone();
    };
    let argument = |Entry { key, node }: &Entry| {
        map(
            vec![
                entry("name", string(&key.value, &key.location)),
                entry("value", node.clone()),
            ],
            &key.location,
        )
    };
    let convert = |Entry { key, node }: &Entry| {
        let node = match (&*key.value, &node.value) {
            ("extraArgs", Value::Map(flags)) => Node {
                value: Value::List(flags.iter().map(argument).collect()),
                location: node.location.clone(),
            },
            _ => modernize(node),
        };
        Entry {
            key: key.clone(),
            node,
        }
    };
    map(
        entries
            .iter()
            .filter(|entry| !DROPPED.contains(&&*entry.key.value))
            .map(convert)
            .collect(),
        &node.location,
    )
}

fn map(entries: Vec<Entry>, location: &Location) -> Node {
    Node {
        value: Value::Map(entries.into()),
        location: location.clone(),
    }
}

fn string(text: &str, location: &Location) -> Node {
    Node {
        value: Value::Scalar(ScalarKind::Text, text.into()),
        location: location.clone(),
    }
}

fn entry(key: &str, node: Node) -> Entry {
    Entry {
        key: Located::new(Arc::from(key), &node.location),
        node,
    }
}
