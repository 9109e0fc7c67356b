//! What the other members say, for one that is down.

use std::collections::BTreeSet;

use etcd_client::{Fault, Member, Stage};
use futures_util::future::join_all;
use host::Context;
use member_config::{EtcdRelease, Side};
use net::Endpoint;

use crate::members::{MemberGroup, MemberHost, credentials};
use crate::{MemberState, Survey};

/// This is twice the largest cluster that is advised.
const MOST_CALLS: usize = 14;

/// This is another member that answered.
pub struct PeerReport {
    pub peer_urls: Vec<Endpoint>,
    pub cluster_id: u64,
    pub members: Vec<Member>,
    /// It is known to have a quorum, so its list is the cluster's.
    pub is_current: bool,
    pub cluster_release: Option<EtcdRelease>,
}

#[derive(Default)]
pub struct PeerReports {
    /// The current members come first.
    pub answered: Vec<PeerReport>,
    /// These are the peer URLs at which the member itself would get no answer.
    pub silent: Vec<(Endpoint, Fault)>,
}

impl PeerReports {
    /// Adds to the group's answers those of the peers that the member's settings or its data name.
    pub(super) async fn ask(member: &MemberHost, group: &MemberGroup, context: &Context) -> Self {
        let (Some(state), Some(directory)) = (&group.state, member.start.directory()) else {
            return Self::default();
        };
        let settings = member.settings();
        let own = member.settings().advertised(Side::Peer);
        let is_own_call = |asked: &MemberState| asked.name == member.label;
        let heard = state
            .members
            .iter()
            .filter(|asked| !is_own_call(asked) && asked.answer().is_some());
        let mut found = Self {
            answered: heard.filter_map(PeerReport::of).collect(),
            silent: Vec::new(),
        };
        let listed = settings
            .peers()
            .filter(|peer| Some(&peer.name) != settings.name().as_ref())
            .flat_map(|it| it.urls);
        let stored = directory.members().iter().flat_map(Member::peer_endpoints);
        let is_heard = |url: &Endpoint| {
            found
                .answered
                .iter()
                .any(|peer_report| peer_report.peer_urls.contains(url))
        };
        let urls: BTreeSet<_> = listed
            .chain(stored)
            .filter(|url| !own.contains(url) && !is_heard(url))
            .collect();
        let survey = Survey::of(context);
        let credentials = credentials(member, member, Side::Peer);
        let call = async |url: Endpoint| {
            let prober = survey.prober(&credentials);
            let earlier = state
                .members
                .iter()
                .filter_map(|asked| asked.peer.as_ref())
                .find(|call| call.url == url);
            let view = match earlier {
                Some(call) => call.outcome.clone(),
                None => prober.peer_view(&url).await.outcome,
            };
            // Only a member without data is held to the cluster's version by its peers.
            let page = if view.is_ok() && !directory.has_log() {
                prober.get(&url, "/version").await.outcome.ok()
            } else {
                None
            };
            (
                url,
                view,
                page.and_then(|page| page.cluster_version())
                    .map(EtcdRelease::of),
            )
        };
        for (url, view, cluster_release) in
            join_all(urls.into_iter().take(MOST_CALLS).map(call)).await
        {
            match view {
                Ok(view) => found
                    .answered
                    .extend(view.cluster_id.map(|cluster_id| PeerReport {
                        peer_urls: vec![url],
                        cluster_id,
                        members: view.members,
                        is_current: false,
                        cluster_release,
                    })),
                Err(fault @ Fault::Refused) => found.silent.push((url, fault)),
                // From another machine, these say nothing of the member's own way there.
                Err(
                    fault @ (Fault::NoSuchHost(_)
                    | Fault::Unreachable(_)
                    | Fault::TimedOut(Stage::Tcp)),
                ) if context.host.is_running() => {
                    found.silent.push((url, fault));
                }
                Err(_) => {}
            }
        }
        found
            .answered
            .retain(|peer_report| !peer_report.members.is_empty());
        found
            .answered
            .sort_by_key(|peer_report| !peer_report.is_current);
        found
    }
}

impl PeerReport {
    fn of(asked: &MemberState) -> Option<Self> {
        Some(Self {
            peer_urls: asked.own_entry()?.peer_endpoints().collect(),
            cluster_id: asked.cluster_id()?,
            members: asked.stored_list().to_vec(),
            is_current: asked.is_healthy(),
            cluster_release: asked.cluster_release(),
        })
    }
}
