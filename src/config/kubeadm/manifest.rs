//! The API server's static Pod manifest.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ClusterConfig, External};
use crate::codes::cluster;
use crate::host::Host;
use crate::report::{Finding, Located, Location, Source};
use crate::yaml::{self, Node};

pub const MANIFEST_PATH: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

#[derive(Clone, Debug)]
pub struct ApiServerManifest {
    /// The etcd that its flags name.
    pub etcd: External,
    /// The items of `command` and `args`.
    pub(super) words: Vec<Located<String>>,
    mounts: Vec<PathBuf>,
    pub(super) first_mount: Option<Location>,
    pub(super) first_volume: Option<Location>,
}

impl ApiServerManifest {
    /// The node's own, or why it does not count. None if the node has none.
    pub fn on_node(host: &dyn Host, cluster: &ClusterConfig) -> Option<Result<Self, String>> {
        let manifest = host
            .text_if_present(&host.resolve(Path::new(MANIFEST_PATH)))
            .transpose()?
            .and_then(|source| Self::parse(&source));
        let foreign = "it has another certificatesDir; name it with --manifest to compare all the same";
        Some(
            manifest
                .map_err(|finding| finding.message)
                .and_then(|own| own.may_belong_to(cluster).then_some(own).ok_or(foreign.to_owned())),
        )
    }

    pub fn parse(source: &Arc<Source>) -> Result<Self, Finding> {
        let stream = yaml::parse(source)?;
        let nothing = Node { value: yaml::Value::Null, location: source.whole() };
        Self::from_pod(stream.documents.iter().find(|document| !document.is_null()).unwrap_or(&nothing))
    }

    pub(super) fn from_pod(pod: &Node) -> Result<Self, Finding> {
        fn list<'a>(node: &'a Node, path: &str) -> &'a [Node] {
            node.at(path).map_or(&[], Node::items)
        }
        let containers = list(pod, "spec.containers").iter().map(|container| {
            let words: Vec<_> = list(container, "command")
                .iter()
                .chain(list(container, "args"))
                .filter_map(Node::located_text)
                .collect();
            let mounts = list(container, "volumeMounts").iter().filter_map(|mount| mount.get("mountPath")?.text());
            Self {
                etcd: External::from_flags(|name| flag(&words, name), &pod.location),
                mounts: mounts.map(PathBuf::from).collect(),
                first_mount: list(container, "volumeMounts").first().map(|mount| mount.location.clone()),
                first_volume: list(pod, "spec.volumes").first().map(|volume| volume.location.clone()),
                words,
            }
        });
        containers.into_iter().find(|manifest| manifest.flag("etcd-servers").is_some()).ok_or_else(|| {
            let message = format!("{} has no container with --etcd-servers", pod.location.file());
            cluster::MANIFEST
                .finding(message, "name the API server's manifest, as kubeadm writes it")
                .at(&pod.location.source().whole())
        })
    }

    /// A flag's value. The last one wins.
    fn flag(&self, name: &str) -> Option<Located<String>> {
        flag(&self.words, name)
    }

    /// False if its flags show that it runs from another `certificatesDir`.
    fn may_belong_to(&self, cluster: &ClusterConfig) -> bool {
        self.flag("tls-cert-file").is_none_or(|file| {
            cluster.api_server_flags.contains_key("tls-cert-file")
                || Path::new(&file.value).starts_with(&cluster.certificates_dir)
        })
    }

    /// Whether the container can see a path.
    pub(super) fn mounts(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| path.starts_with(mount))
    }
}

fn flag(words: &[Located<String>], name: &str) -> Option<Located<String>> {
    words.iter().enumerate().rev().find_map(|(index, word)| {
        match word.value.strip_prefix("--")?.strip_prefix(name)? {
            "" => words.get(index + 1).cloned(),
            rest => rest.strip_prefix('=').map(|value| Located::new(value.to_owned(), &word.location)),
        }
    })
}
