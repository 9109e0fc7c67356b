//! All that a plan is made from.

use etcd_client::Member;
use etcd_data::StoredData;
use jiff::Timestamp;
use kubeadm_config::kubeadm::{self, KubernetesRelease};
use observe::{ClusterState, MemberState};
use report::{Policy, Source};
use text::Version;

use super::ApiServer;
use super::host_survey::{HostSurvey, has_open_port};
use crate::cluster_dir::{ClusterDirectory, Journal};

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
    /// The operator has named these members with `--without`.
    pub without: &'a [String],
    /// This is false if the operator does each step.
    pub is_automatic: bool,
    /// This is false unless the transport can read the members' data.
    pub sees_data: bool,
    /// The directory has left its stamp in the cluster, and the cluster has none.
    pub has_lost_stamp: bool,
    /// This tells whether the latest change was this same command.
    pub is_repeat: bool,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn host(&self, name: &str) -> Option<&HostSurvey> {
        self.hosts.iter().find(|host| host.member == name)
    }

    /// Returns the version that a member runs, or else the one that its host would start.
    pub fn version_of(&self, name: &str) -> Option<Version> {
        let running = self.state.member(name).and_then(MemberState::version);
        running.or_else(|| self.host(name)?.version)
    }

    /// Returns the ID of the cluster that the directory describes. One that was adopted in an
    /// outage goes by the data with the highest revision.
    pub fn cluster_id(&self) -> Option<u64> {
        let known = &self.cluster_dir.known;
        let current = self
            .hosts
            .iter()
            .filter_map(HostSurvey::data)
            .filter(|data| data.cluster_id.is_some_and(|id| !known.is_former(id)));
        known
            .cluster_id
            .map(|id| id.0)
            .or_else(|| current.max_by_key(|data| data.revision())?.cluster_id)
    }

    /// Returns a host's data, unless it is seen to be another cluster's.
    pub fn own_data<'h>(&self, host: &'h HostSurvey) -> Option<&'h StoredData> {
        let is_ours = |id: u64| Some(id) == self.cluster_id();
        host.data()
            .filter(|data| data.cluster_id.is_none_or(is_ours))
    }

    /// Tells whether a member is seen to run: on its host, or by a port that is open.
    pub fn runs(&self, name: &str) -> bool {
        self.host(name).is_some_and(HostSurvey::runs) || has_open_port(name, self.state)
    }

    /// Returns the members that the cluster lists and the directory lacks: by a member that
    /// answers, or else by the newest data on the hosts.
    pub fn strangers(&self) -> Vec<Member> {
        let newest = self
            .hosts
            .iter()
            .filter_map(|host| self.own_data(host)?.database.as_ref())
            .max_by_key(|database| database.applied_index);
        let answering = self.state.members.iter().filter(|member| {
            member
                .cluster_id()
                .is_some_and(|id| self.cluster_id().is_none_or(|ours| ours == id))
        });
        let live = answering
            .map(MemberState::stored_list)
            .find(|list| !list.is_empty());
        let list = live
            .or(newest.map(|database| database.members.as_slice()))
            .unwrap_or_default();
        let is_known = |listed: &Member| {
            self.cluster_dir.members.iter().any(|member| {
                listed.name == **member.name()
                    || listed
                        .peer_urls
                        .iter()
                        .any(|url| member.address.peer.is_address_of(url))
            })
        };
        list.iter()
            .filter(|listed| !is_known(listed))
            .cloned()
            .collect()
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
