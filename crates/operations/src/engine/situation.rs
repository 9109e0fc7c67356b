//! All that a plan is made from.

use jiff::Timestamp;
use kubeadm_config::kubeadm::{self, KubernetesRelease};
use observe::ClusterState;
use report::{Policy, Source};
use text::Version;

use super::ApiServer;
use crate::cluster_dir::{ClusterDirectory, Journal};
use crate::runtime::DataPresence;

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub cluster_dir: &'a ClusterDirectory,
    pub journal: &'a Journal,
    pub state: &'a ClusterState,
    /// This is empty unless the control planes were looked at.
    pub api_servers: &'a [ApiServer],
    pub changes_api_servers: bool,
    /// This is empty unless the change can go on without some hosts.
    pub hosts: &'a [HostSurvey],
    /// This is false if the operator does each step.
    pub is_automatic: bool,
    /// This tells whether the latest change was this same command.
    pub is_repeat: bool,
    pub now: Timestamp,
}

impl Situation<'_> {
    /// Returns the oldest etcd among the members: the one that answers, or else the one that its
    /// host would start.
    pub fn oldest_etcd(&self) -> Option<Version> {
        self.state
            .versions()
            .min()
            .or_else(|| self.hosts.iter().filter_map(|host| host.version).min())
    }

    /// Returns the release of an API server, or else the one that the cluster directory's
    /// `kubeadm.yaml` states.
    pub fn kubernetes(&self) -> Option<KubernetesRelease> {
        let running = self
            .api_servers
            .iter()
            .filter_map(|node| Some(node.pod.as_ref()?.release));
        let read = |text: &String| {
            kubeadm::read_cluster(&Source::new("", text.as_str()), &Policy::default())
                .1
                .ok()
        };
        let stated = self
            .cluster_dir
            .control_plane
            .config
            .iter()
            .filter_map(read)
            .map(|config| config.release);
        running.chain(stated).find(|release| release.is_stated)
    }
}

/// This is what a repair finds on a member's host.
#[derive(Clone, Debug)]
pub struct HostSurvey {
    pub member: String,
    pub state: HostState,
    /// This is the version of the program or the image that the member starts, where the host
    /// tells it.
    pub version: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostState {
    Reached(DataPresence),
    /// The operator has named it with `--without`, and so vouches that it stays off.
    LeftOut,
    /// We could not look, for this reason. The member may be running all the same.
    Unseen(String),
}

impl HostSurvey {
    pub fn is_reached(&self) -> bool {
        matches!(self.state, HostState::Reached(_))
    }

    pub fn may_have_data(&self) -> bool {
        matches!(
            self.state,
            HostState::Reached(DataPresence::Present | DataPresence::Unknown)
        )
    }

    /// Returns None for a host that was reached.
    pub fn why_absent(&self) -> Option<&str> {
        match &self.state {
            HostState::Reached(_) => None,
            HostState::LeftOut => Some("--without names it"),
            HostState::Unseen(reason) => Some(reason),
        }
    }
}
