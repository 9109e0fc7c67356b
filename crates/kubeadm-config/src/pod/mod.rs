//! The API server's static Pod: the one that a manifest holds, or the one that kubeadm will write for a config.
//!
//! A config is first turned into kubeadm's manifest, whose values keep the places that they came from. From there on,
//! both are read alike.

mod container;
mod flags;
mod generated;
mod implied;
mod json_patch;
mod merge_patch;
mod mounts;
mod patches;
mod storage;
pub(super) mod tree;

use std::path::Path;
use std::sync::Arc;

use host::{Context, Depth, Host};
use report::codes::{cluster, general};
use report::{Finding, Findings, Located, Location, Source};
use text::Version;
use yaml::Node;

use crate::kubeadm::{ClusterConfig, External, KubernetesRelease, NodeConfig};

pub use container::Variable;
pub use flags::{Flag, FlagType, STORAGE_FLAGS, StorageFlag};
pub use mounts::{Mount, PathType, Unseen, Volume};
pub use storage::Override;

pub const MANIFEST_PATH: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

/// A real Pod has about 200.
const MAX_VALUES: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Config,
    /// A config whose patches could not be applied, so that the Pod may turn out otherwise.
    UnpatchedConfig,
    Manifest,
}

impl Origin {
    /// What one of our commands needs, after its other arguments, to work on the same Pod.
    pub fn arguments(self) -> &'static str {
        if self == Self::Manifest { "" } else { " --config FILE" }
    }
}

/// Has no `Debug`, since flags and variables may hold secrets.
#[derive(Clone)]
pub struct ApiServerPod {
    /// The config or the manifest.
    pub location: Location,
    pub origin: Origin,
    pub release: KubernetesRelease,
    /// In the command line's order, repeats included.
    pub flags: Vec<Flag>,
    pub environment: Vec<Variable>,
    pub mounts: Vec<Mount>,
    /// The etcd that the flags name, with paths as the Pod sees them. None for a config that leaves etcd to kubeadm, or
    /// whose etcd section has errors.
    pub etcd: Option<External>,
    pub overrides: Vec<Override>,
    /// What kubeadm, the kubelet or the API server would refuse in it, and what could not be worked out.
    pub faults: Findings,
    /// Whether it is judged as an upgrade would start it.
    pub is_upgrade: bool,
    /// The whole manifest, and the API server's container in it.
    pub(super) document: Node,
    pub(super) container: Node,
}

impl ApiServerPod {
    /// As kubeadm would write it, if it ran on this host with our environment.
    pub fn of_config(cluster: &ClusterConfig, node: &NodeConfig, context: &Context) -> Self {
        let may_look = context.depth >= Depth::Offline;
        let inherited = if may_look { context.proxy_variables.clone() } else { Vec::new() };
        Self::generate(cluster, node, may_look.then_some(&*context.host), &inherited)
    }

    /// Without a host, no file is looked at.
    pub fn generate(
        cluster: &ClusterConfig,
        node: &NodeConfig,
        host: Option<&dyn Host>,
        inherited: &[(String, String)],
    ) -> Self {
        let plain = generated::manifest(cluster, node, host, inherited);
        let mut faults = Findings::default();
        let patched = match (&node.patches_directory, host) {
            (None, _) => Some(plain.clone()),
            (Some(folder), Some(host)) => patches::apply(&plain, folder, host, &mut faults),
            (Some(folder), None) => {
                faults.add(Findings::skipped(format!("the patches in {}", folder.value.display()), "--config-only"));
                None
            }
        };
        let origin = if patched.is_some() { Origin::Config } else { Origin::UnpatchedConfig };
        let document = patched.unwrap_or(plain);
        if let Err(finding) = within_limit(&document, &cluster.location) {
            let nothing = tree::null(&cluster.location);
            return Self::read(
                nothing.clone(),
                nothing,
                origin,
                cluster.release,
                &cluster.location,
                finding.fatal().into(),
            );
        }
        let container = container::find(&document).cloned().unwrap_or_else(|| tree::null(&cluster.location));
        let mut pod = Self::read(document, container, origin, cluster.release, &cluster.location, faults);
        storage::read(&mut pod, Some(cluster));
        pod
    }

    pub fn parse(source: &Arc<Source>) -> Result<Self, Finding> {
        let stream = yaml::parse(source)?;
        let nothing = tree::null(&source.whole());
        Self::of_manifest(stream.documents.iter().find(|document| !document.is_null()).unwrap_or(&nothing))
    }

    pub(super) fn of_manifest(document: &Node) -> Result<Self, Finding> {
        let file = document.location.source().whole();
        within_limit(document, &file)?;
        let container = container::find(document).ok_or_else(|| {
            let message = format!("{} has no container with --etcd-servers", file.file());
            cluster::MANIFEST.finding(message, "name the API server's manifest, as kubeadm writes it").at(&file)
        })?;
        let release = container::release(container);
        let mut pod =
            Self::read(document.clone(), container.clone(), Origin::Manifest, release, &file, Findings::default());
        storage::read(&mut pod, None);
        Ok(pod)
    }

    /// The node's own manifest. None if it has none.
    pub fn on_node(host: &dyn Host) -> Option<Result<Self, Finding>> {
        let source = host.text_if_present(&host.resolve(Path::new(MANIFEST_PATH))).transpose()?;
        Some(source.and_then(|source| Self::parse(&source)))
    }

    fn read(
        document: Node,
        container: Node,
        origin: Origin,
        release: KubernetesRelease,
        location: &Location,
        mut faults: Findings,
    ) -> Self {
        faults.add(container::refusals(&document, &container));
        let environment = container::environment(&container);
        let flags = flags::parse(&container::arguments(&container, &environment), &mut faults);
        let mounts = mounts::read(&document, &container, &mut faults);
        let (location, etcd, overrides) = (location.clone(), None, Vec::new());
        Self {
            location,
            origin,
            release,
            flags,
            environment,
            mounts,
            etcd,
            overrides,
            faults,
            is_upgrade: false,
            document,
            container,
        }
    }

    /// From here on, it is judged as the Pod that an upgrade would start, if that kept its flags.
    pub fn upgrade_to(&mut self, version: Version) {
        (self.release, self.is_upgrade) = (KubernetesRelease { version, is_stated: true }, true);
    }

    /// Whether kubeadm has yet to accept its etcd.
    pub fn faces_preflight(&self) -> bool {
        self.is_upgrade || self.origin != Origin::Manifest
    }

    /// Every value of a flag, named without its dashes.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Located<String>> {
        self.flags.iter().filter(move |flag| flag.name == name).map(|flag| &flag.value)
    }

    /// The value of a flag that takes one: the last wins. It may be empty.
    pub fn flag(&self, name: &str) -> Option<&Located<String>> {
        self.flags.iter().rfind(|flag| flag.name == name).map(|flag| &flag.value)
    }

    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.environment.iter().rfind(|variable| variable.name == name)
    }

    /// The keys that the API server stores under, with a slash at each end.
    pub fn etcd_prefix(&self) -> String {
        let prefix = self.flag("etcd-prefix").map_or("registry", |flag| &flag.value);
        let cleaned = generated::clean(&format!("/{prefix}"));
        if cleaned == "/" { cleaned } else { cleaned + "/" }
    }

    pub fn has_host_network(&self) -> bool {
        self.document.at("spec.hostNetwork").and_then(Node::bool) == Some(true)
    }

    pub fn has_own_user(&self) -> bool {
        let user = self
            .container
            .at("securityContext.runAsUser")
            .or_else(|| self.document.at("spec.securityContext.runAsUser"));
        user.is_some_and(|user| user.text() != Some("0"))
    }

    pub fn has_host_aliases(&self) -> bool {
        !tree::items(&self.document, "spec.hostAliases").is_empty()
    }
}

fn within_limit(document: &Node, place: &Location) -> Result<(), Finding> {
    if tree::measure(document, MAX_VALUES).0 <= MAX_VALUES {
        return Ok(());
    }
    let message = format!("the API server's Pod has more than {MAX_VALUES} values");
    Err(general::INPUT_LIMIT.finding(message, "name the right file: no real Pod comes near this limit").at(place))
}
