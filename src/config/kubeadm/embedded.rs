//! A ClusterConfiguration that another program's file holds, or a part of one. It has no `apiVersion`.

use std::sync::Arc;

use crate::codes::config;
use crate::report::{Finding, Findings, Located, Location};
use crate::yaml::{self, Entry, Node, ScalarKind, Stream, Value};

/// Cluster API's kinds, each with the path of its spec, and of kubeadm's part in that.
const CLUSTER_API: [(&str, &str, &str); 4] = [
    ("KubeadmControlPlane", "spec", "kubeadmConfigSpec.clusterConfiguration"),
    ("KubeadmControlPlaneTemplate", "spec.template.spec", "kubeadmConfigSpec.clusterConfiguration"),
    ("KubeadmConfig", "spec", "clusterConfiguration"),
    ("KubeadmConfigTemplate", "spec.template.spec", "clusterConfiguration"),
];

/// Keys that the holder turns into others, or that v1beta4 keeps elsewhere.
const DROPPED: [&str; 4] =
    ["apiVersion", "certificateValidityPeriodDays", "caCertificateValidityPeriodDays", "timeoutForControlPlane"];

enum Holder<'a> {
    ClusterApi { spec: &'a Node, part: &'a Node },
    Kind(&'a Node),
    Fragment(&'a Node),
}

/// The documents, with each `List` replaced by its items.
pub(super) fn objects(stream: &Stream) -> impl Iterator<Item = &Node> {
    stream.documents.iter().filter(|node| !node.is_null()).flat_map(|node| {
        match text_of(node, "kind").ends_with("List") {
            true => node.get("items").map_or(&[][..], Node::items),
            false => std::slice::from_ref(node),
        }
    })
}

fn text_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::text).unwrap_or("")
}

/// None in a file that kubeadm itself can read.
fn holders(stream: &Stream) -> Vec<Holder<'_>> {
    if stream.documents.iter().any(|node| text_of(node, "apiVersion").starts_with("kubeadm.k8s.io/")) {
        return Vec::new();
    }
    let holder = |node| match (text_of(node, "apiVersion").split('/').next()?, text_of(node, "kind")) {
        ("", "") => node.entry("etcd").map(|_| Holder::Fragment(node)),
        ("kind.x-k8s.io", "Cluster") => Some(Holder::Kind(node)),
        ("controlplane.cluster.x-k8s.io" | "bootstrap.cluster.x-k8s.io", kind) => {
            let (_, spec, part) = CLUSTER_API.iter().find(|(name, ..)| *name == kind)?;
            let spec = node.at(spec)?;
            Some(Holder::ClusterApi { spec, part: spec.at(part).filter(|part| !part.entries().is_empty())? })
        }
        _ => None,
    };
    objects(stream).filter_map(holder).collect()
}

/// Whether what can be judged in the file is no input for kubeadm as it stands.
pub(super) fn is_foreign(stream: &Stream) -> bool {
    !holders(stream).is_empty() || stream.documents.iter().any(|node| text_of(node, "kind") == "List")
}

/// For the commands that act on a config. A ConfigMap's config has been taken out before.
pub(super) fn refuse(stream: Stream, file: &Location) -> Result<Stream, Finding> {
    let message = format!("{} is not a file that kubeadm reads, so only check takes it", file.file());
    let fix = "give the file that kubeadm --config gets, in which each document starts with apiVersion and kind";
    if is_foreign(&stream) { Err(config::DOCUMENT.finding(message, fix).at(file)) } else { Ok(stream) }
}

/// In the shape of v1beta4.
pub(super) fn cluster_configuration(stream: &Stream, found: &mut Findings) -> Result<Option<Node>, Finding> {
    let holders = holders(stream);
    let (node, version, what) = match holders.as_slice() {
        [] => return Ok(None),
        [Holder::ClusterApi { spec, part }] => ((*part).clone(), spec.get("version").cloned(), "Cluster API's object"),
        [Holder::Kind(cluster)] => match of_kind(cluster)? {
            Some((patch, version)) => (patch, version, "kind's patches"),
            None => return Ok(None),
        },
        [Holder::Fragment(node)] => ((*node).clone(), None, "a fragment with no apiVersion and kind"),
        [_, Holder::ClusterApi { part: second, .. } | Holder::Kind(second) | Holder::Fragment(second), ..] => {
            let message = "the file holds the config of a second cluster, and one is judged at a time";
            return Err(config::DOCUMENT.finding(message, "give each a file of its own").at(&second.location));
        }
    };
    let message = format!("only the ClusterConfiguration in {what} is judged, not the file that kubeadm will get");
    found.add(config::EMBEDDED.finding(message, "check that file too, on the node").at(&node.location));
    let mut entries = modernize(&node).entries().to_vec();
    if let Some(version) = version {
        entries.retain(|entry| &*entry.key.value != "kubernetesVersion");
        entries.push(entry("kubernetesVersion", version));
    }
    Ok(Some(map(entries, &node.location)))
}

/// The cluster's merge patches and then its first control-plane node's, as one; and that node's release.
fn of_kind(cluster: &Node) -> Result<Option<(Node, Option<Node>)>, Finding> {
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
    Ok(merged.map(|merged| (merged, version)))
}

/// As a JSON merge patch.
fn merge(base: &Node, patch: &Node) -> Node {
    let (Value::Map(old), Value::Map(new)) = (&base.value, &patch.value) else { return patch.clone() };
    let mut earlier: std::collections::HashMap<_, _> =
        old.iter().map(|entry| (&entry.key.value, &entry.node)).collect();
    let patched = |entry: &Entry, base: Option<&Node>| Entry {
        key: entry.key.clone(),
        node: base.map_or_else(|| entry.node.clone(), |base| merge(base, &entry.node)),
    };
    let changed: Vec<_> = new.iter().map(|entry| patched(entry, earlier.remove(&entry.key.value))).collect();
    let kept = old.iter().filter(|entry| earlier.contains_key(&entry.key.value)).cloned();
    map(kept.chain(changed.into_iter().filter(|entry| !entry.node.is_null())).collect(), &base.location)
}

/// A holder takes `extraArgs` as a map or as a list, by its own release.
fn modernize(node: &Node) -> Node {
    let Value::Map(entries) = &node.value else { return node.clone() };
    let argument = |Entry { key, node }: &Entry| {
        map(vec![entry("name", string(&key.value, &key.location)), entry("value", node.clone())], &key.location)
    };
    let convert = |Entry { key, node }: &Entry| {
        let node = match (&*key.value, &node.value) {
            ("extraArgs", Value::Map(flags)) => {
                Node { value: Value::List(flags.iter().map(argument).collect()), location: node.location.clone() }
            }
            _ => modernize(node),
        };
        Entry { key: key.clone(), node }
    };
    map(entries.iter().filter(|entry| !DROPPED.contains(&&*entry.key.value)).map(convert).collect(), &node.location)
}

fn map(entries: Vec<Entry>, location: &Location) -> Node {
    Node { value: Value::Map(entries.into()), location: location.clone() }
}

fn string(text: &str, location: &Location) -> Node {
    Node { value: Value::Scalar(ScalarKind::Text, text.into()), location: location.clone() }
}

fn entry(key: &str, node: Node) -> Entry {
    Entry { key: Located::new(Arc::from(key), &node.location), node }
}
