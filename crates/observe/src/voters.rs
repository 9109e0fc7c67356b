//! Which voter of the API server's etcd answers at which URL.

use std::collections::{BTreeSet, HashSet};

use etcd_client::Member;
use host::Context;
use kubeadm_config::kubeadm::External;
use kubeadm_config::pod::ApiServerPod;
use net::Endpoint;

use super::external_etcd::{ClientFiles, LiveEtcd};
use super::{ClusterState, MemberState, Survey, Target};

pub struct Voters {
    pub members: Vec<Member>,
    /// The URLs in use first, then the others that were given, then those that the members
    /// advertise.
    pub answers: Vec<(Endpoint, Option<u64>)>,
}

impl Voters {
    /// `etcd` is the Pod's, on this host. Returns None unless one cluster with a quorum answers at
    /// its endpoints, or, where none of them answers at all, at the `others`.
    pub async fn observe(
        pod: &ApiServerPod,
        etcd: &External,
        others: &[Endpoint],
        context: &Context,
    ) -> Option<Self> {
        let credentials = ClientFiles::read(&*context.host, etcd).credentials;
        let prefix = pod.etcd_prefix();
        let survey = Survey {
            prefix: &prefix,
            ..Survey::of(context)
        };
        let ask = async |urls: &[Endpoint]| {
            survey
                .observe(urls.iter().map(|url| Target::at(url, &credentials)))
                .await
                .members
        };
        let mut seen = HashSet::new();
        let mut urls: Vec<_> = etcd
            .endpoints
            .iter()
            .map(|url| &url.value)
            .chain(others)
            .cloned()
            .collect();
        urls.retain(|url| seen.insert(url.clone()));
        let mut states = ask(&urls).await;
        let clusters = |states: &[MemberState]| {
            states
                .iter()
                .filter_map(MemberState::cluster_id)
                .collect::<HashSet<_>>()
        };
        let in_use =
            Some(clusters(states.get(..etcd.endpoints.len())?)).filter(|ids| !ids.is_empty());
        let [ours] = Vec::from_iter(in_use.unwrap_or_else(|| clusters(&states)))[..] else {
            return None;
        };
        let serves = |state: &MemberState| {
            state.cluster_id() == Some(ours)
                && MemberState {
                    is_foreign: false,
                    ..state.clone()
                }
                .is_healthy()
        };
        let members = states
            .iter()
            .find(|state| serves(state))?
            .answer()?
            .members
            .clone();
        // The API server calls every endpoint by one scheme, and another node's loopback is not
        // ours.
        let scheme = urls.first()?.scheme;
        let has_loopback = urls.iter().any(|url| url.host.is_loopback());
        let is_usable = |url: &Endpoint| {
            url.scheme == scheme
                && !url.host.is_unspecified()
                && (has_loopback || !url.host.is_loopback())
        };
        let reached: HashSet<_> = states
            .iter()
            .filter(|state| serves(state))
            .filter_map(MemberState::id)
            .collect();
        let rest = members
            .iter()
            .filter(|member| !reached.contains(&member.id))
            .flat_map(Member::client_endpoints);
        let advertised: Vec<_> = rest
            .filter(|url| is_usable(url) && seen.insert(url.clone()))
            .collect();
        states.extend(ask(&advertised).await);
        let is_voter = |id: &u64| {
            members
                .iter()
                .any(|member| member.id == *id && !member.is_learner)
        };
        let voter = |(url, state): (Endpoint, &MemberState)| {
            let id = state
                .id()
                .filter(|id| is_voter(id) && serves(state) && url.scheme == scheme);
            (url, id)
        };
        let answers = urls
            .into_iter()
            .chain(advertised)
            .zip(&states)
            .map(voter)
            .collect();
        Some(Self { members, answers })
    }
}

/// Returns the clusters that answer at the Pod's endpoints, as etcdctl writes their IDs.
pub async fn cluster_ids(pod: &ApiServerPod, context: &Context) -> BTreeSet<String> {
    let Some(etcd) = pod.etcd_on(&*context.host) else {
        return BTreeSet::new();
    };
    LiveEtcd::observe(
        pod,
        &etcd,
        &ClientFiles::read(&*context.host, &etcd),
        context,
    )
    .await
    .state
    .cluster_ids()
}

impl ClusterState {
    pub fn cluster_ids(&self) -> BTreeSet<String> {
        self.clusters().keys().map(|id| format!("{id:x}")).collect()
    }
}
