//! The API server's static Pod: the one that a manifest holds, or the one that kubeadm will write
//! for a config.
//!
//! A config is first turned into kubeadm's manifest, whose values keep the places that they came
//! from. From there on, both are read alike.

mod container;
mod etcd_access;
mod flags;
mod generated;
mod implied;
mod json_patch;
mod manual_edits;
mod merge_patch;
mod mounts;
mod patches;
mod reading;
mod storage;
pub(super) mod tree;

pub use container::Variable;
pub use flags::{Flag, FlagType, STORAGE_FLAGS, StorageFlag};
use host::Host;
use kubernetes_client::StoredConfig;
pub use manual_edits::is_tied_to_hosts;
pub use mounts::{Mount, NewMount, PathType, Unseen, Volume};
use net::Endpoint;
pub use patches::files_in as patch_files;
use report::Command;
use report::{Findings, Located, Location};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use text::Version;
use yaml::Node;

use crate::kubeadm::config_argument;
use crate::kubeadm::{External, KubernetesRelease};

pub const API_SERVER_PORT: u16 = 6443;
pub const MANIFEST_PATH: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Config,
    /// This is a config whose patches could not be applied, so that the Pod may turn out otherwise.
    UnpatchedConfig,
    Manifest,
}

/// Has no `Debug`, since flags and variables may hold secrets.
#[derive(Clone)]
pub struct ApiServerPod {
    /// This is the config or the manifest.
    pub location: Location,
    pub origin: Origin,
    pub release: KubernetesRelease,
    /// They are in the command line's order, repeats included.
    pub flags: Vec<Flag>,
    pub environment: Vec<Variable>,
    pub mounts: Vec<Mount>,
    /// This is the etcd that the flags name, with paths as the Pod sees them. This is None for a
    /// config that leaves etcd to kubeadm, or whose etcd section has errors.
    pub etcd: Option<External>,
    pub overrides: Vec<Override>,
    /// This is what kubeadm, the kubelet or the API server would refuse in it, and what could not
    /// be worked out.
    pub faults: Findings,
    /// This tells whether it is checked as an upgrade would start it.
    pub is_upgrade: bool,
    /// This tells whether `kubeadm join` will write it.
    pub is_join: bool,
    /// This is the whole manifest, and the API server's container in it.
    pub(super) document: Node,
    pub(super) container: Node,
}

impl ApiServerPod {
    /// From here on, it is checked as the Pod that an upgrade would start, if that kept its flags.
    pub fn upgrade_to(&mut self, version: Version) {
        self.release = KubernetesRelease {
            version,
            is_stated: true,
        };
        self.is_upgrade = true;
    }

    /// Tells whether kubeadm has yet to accept its etcd. Only `kubeadm init` checks an external
    /// one.
    pub fn faces_preflight(&self) -> bool {
        self.origin != Origin::Manifest && !self.is_upgrade && !self.is_join
    }

    /// Returns one of our commands, with the config that it needs to work on the same Pod.
    pub fn command(&self, words: &[&str]) -> Command {
        // A node that runs reads its manifest and the ConfigMap by itself.
        let is_found =
            self.origin == Origin::Manifest || self.location.file() == StoredConfig::NAME;
        let config = ["--config", config_argument(&self.location)];
        Command::own(
            words
                .iter()
                .copied()
                .chain(config.into_iter().filter(|_| !is_found)),
        )
    }

    /// Returns where the host has the file that a flag names, if the Pod sees one there.
    pub fn file_of(&self, flag: &Located<String>, host: &dyn Host) -> Option<PathBuf> {
        let path = self.host_file(Some(host), Path::new(&flag.value)).ok()?;
        (!flag.value.is_empty()).then(|| host.resolve(&path))
    }

    /// Returns every value of a flag, named without its dashes.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Located<String>> {
        self.flags
            .iter()
            .filter(move |flag| flag.name == name)
            .map(|flag| &flag.value)
    }

    /// The value of a flag that takes one: the last wins. It may be empty.
    pub fn flag(&self, name: &str) -> Option<&Located<String>> {
        self.flags
            .iter()
            .rfind(|flag| flag.name == name)
            .map(|flag| &flag.value)
    }

    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.environment
            .iter()
            .rfind(|variable| variable.name == name)
    }

    /// Returns the keys that the API server stores under, with a slash at each end.
    pub fn etcd_prefix(&self) -> String {
        let prefix = self
            .flag("etcd-prefix")
            .map_or("registry", |flag| &flag.value);
        let cleaned = generated::clean(&format!("/{prefix}"));
        if cleaned == "/" {
            cleaned
        } else {
            cleaned + "/"
        }
    }

    pub fn has_host_network(&self) -> bool {
        self.document.at("spec.hostNetwork").and_then(Node::bool) == Some(true)
    }

    /// Returns the user that the container runs as, unless that is root.
    pub fn own_user(&self) -> Option<PodUser> {
        let number = |node: &Node| node.text()?.parse::<u32>().ok();
        let setting = |name: &str| {
            let own = self.container.at(&format!("securityContext.{name}"));
            number(own.or_else(|| self.document.at(&format!("spec.securityContext.{name}")))?)
        };
        let further = tree::items(&self.document, "spec.securityContext.supplementalGroups");
        let mut groups = vec![setting("runAsGroup").unwrap_or(0)];
        groups.extend(further.iter().filter_map(number).chain(setting("fsGroup")));
        Some(PodUser {
            id: setting("runAsUser").filter(|id| *id != 0)?,
            groups,
        })
    }

    pub fn has_host_aliases(&self) -> bool {
        !tree::items(&self.document, "spec.hostAliases").is_empty()
    }
}

/// These are the endpoints of each `GROUP/RESOURCE` in `--etcd-servers-overrides`.
pub type OverrideLists = BTreeMap<String, Vec<Endpoint>>;

/// This is an etcd of `--etcd-servers-overrides`. It is called with the same files as the main one.
#[derive(Clone, Debug)]
pub struct Override {
    /// Each is written as `GROUP/RESOURCE`.
    pub resources: Vec<String>,
    pub etcd: External,
}

#[derive(Clone, Debug)]
pub struct PodUser {
    pub id: u32,
    pub groups: Vec<u32>,
}
