//! A running cluster: every member's answer, with one meaning of "healthy" and of "one cluster".

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use etcd_client::{
    Answer, CallError, Credentials, DataHash, Fault, Handshake, Id, Member, MemberAlarm, Metrics,
    PeerView, Probe, Read, Status,
};
use member_config::{EtcdRelease, Side};
use net::Endpoint;
use text::Version;

#[derive(Clone, Debug)]
pub struct PeerCall {
    pub url: Endpoint,
    pub handshake: Handshake,
    pub outcome: Result<PeerView, Fault>,
}

#[derive(Clone, Debug, Default)]
pub struct MemberState {
    pub name: String,
    pub credentials: Rc<Credentials>,
    /// This is None where that port was not asked.
    pub client: Option<Probe>,
    pub peer: Option<PeerCall>,
    /// This is the ID under which the cluster lists it, if no target led to it and it was looked
    /// for by that list.
    pub sought: Option<u64>,
    /// There is one for each round of the second look, which is taken only if the first answers do
    /// not fit together.
    pub views: Vec<View>,
    /// This is set only in a deep comparison.
    pub hash: Option<Result<DataHash, CallError>>,
    /// For the leader, these are the members that it counts as connected, and has not heard from
    /// while we waited.
    pub unheard: Vec<u64>,
    /// It belongs to another cluster than most members do.
    pub is_foreign: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    /// They are in the order of their targets. Those that were sought come last.
    pub members: Vec<MemberState>,
    /// This is the cluster's own list, from the leader if it answered. This is empty if nobody
    /// did.
    pub list: Vec<Member>,
}

impl MemberState {
    pub fn answer(&self) -> Option<&Answer> {
        self.client.as_ref()?.outcome.as_ref().ok()
    }

    pub fn status(&self) -> Option<&Status> {
        self.answer()?.status.as_ref()
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.client.as_ref()?.endpoint)
    }

    /// Returns why the client port was of no use, if it was asked.
    pub fn fault(&self) -> Option<&Fault> {
        self.client.as_ref()?.outcome.as_ref().err()
    }

    /// Returns None where that port was not asked.
    pub fn handshake(&self, side: Side) -> Option<&Handshake> {
        if side == Side::Peer {
            Some(&self.peer.as_ref()?.handshake)
        } else {
            Some(&self.client.as_ref()?.handshake)
        }
    }

    pub fn version(&self) -> Option<Version> {
        self.status()?.version.parse().ok()
    }

    pub fn release(&self) -> Option<EtcdRelease> {
        self.version().map(EtcdRelease::of)
    }

    /// Returns the release that the members have agreed on, which is the oldest among them.
    pub fn cluster_release(&self) -> Option<EtcdRelease> {
        self.answer()?
            .version_page
            .as_ref()
            .ok()?
            .cluster_version()
            .map(EtcdRelease::of)
    }

    /// Returns the cluster's revision, as a linearizable read saw it. A member's own status may lag.
    pub fn revision(&self) -> Option<i64> {
        self.answer()?.revision
    }

    pub fn metrics(&self) -> Option<&Metrics> {
        self.answer()?.metrics.as_ref()
    }

    pub fn data_hash(&self) -> Option<DataHash> {
        self.hash.as_ref()?.as_ref().ok().copied()
    }

    /// Returns its own entry in its own list.
    pub fn own_entry(&self) -> Option<&Member> {
        self.stored_list()
            .iter()
            .find(|listed| Some(listed.id) == self.id())
    }

    pub fn peer_view(&self) -> Option<&PeerView> {
        self.peer.as_ref()?.outcome.as_ref().ok()
    }

    pub fn id(&self) -> Option<u64> {
        Some(self.answer()?.header.as_ref()?.member_id)
    }

    pub fn cluster_id(&self) -> Option<u64> {
        self.answer()
            .and_then(|answer| Some(answer.header.as_ref()?.cluster_id))
            .or_else(|| self.peer_view()?.cluster_id)
    }

    /// Returns the cluster as this member has stored it. The peer port tells even while the client
    /// port waits for a quorum.
    pub fn stored_list(&self) -> &[Member] {
        match self.client.as_ref().map(|probe| &probe.outcome) {
            Some(Ok(Answer { members, .. }) | Err(Fault::PeerPort(PeerView { members, .. })))
                if !members.is_empty() =>
            {
                members
            }
            _ => self.peer_view().map_or(&[], |view| &view.members),
        }
    }

    /// A linearizable read returns only once the member has applied all that a quorum has
    /// committed.
    pub fn is_healthy(&self) -> bool {
        let Some(answer) = self.answer() else {
            return false;
        };
        let has_quorum = match answer.read {
            Read::Keys(_) | Read::WriteDenied | Read::Denied(_) => true,
            // An alarm is the whole cluster's trouble, and is reported as that.
            Read::Failed(_) => !answer.alarms.is_empty(),
            Read::NoLeader | Read::Learner | Read::Stalled => false,
        };
        has_quorum
            && self.status().is_none_or(|status| status.leader != 0)
            && !answer.members.is_empty()
            && !self.is_foreign
    }

    /// Tells whether it answers, and etcd's auth hides the cluster from us.
    pub fn is_withheld(&self) -> bool {
        let is_hidden = |answer: &Answer| answer.status.is_none() || answer.members.is_empty();
        self.answer()
            .is_some_and(|answer| matches!(answer.read, Read::Denied(_)) && is_hidden(answer))
    }

    pub fn is_learner(&self) -> bool {
        self.answer()
            .is_some_and(|answer| answer.read == Read::Learner)
    }

    pub fn is_leader(&self) -> bool {
        self.status()
            .is_some_and(|status| status.leader == status.header.member_id)
    }
}

impl ClusterState {
    pub fn new(members: Vec<MemberState>) -> Self {
        Self::disowning(members, &[])
    }

    /// A member of one of these clusters is foreign beside any other, however many of them answer.
    pub fn disowning(mut members: Vec<MemberState>, former: &[Id]) -> Self {
        let ids: Vec<_> = members.iter().filter_map(MemberState::cluster_id).collect();
        let weight = |member: &&MemberState| {
            let is_current = member
                .cluster_id()
                .is_some_and(|id| !former.contains(&Id(id)));
            (
                is_current,
                ids.iter()
                    .filter(|&&id| Some(id) == member.cluster_id())
                    .count(),
                member.stored_list().len(),
            )
        };
        let ours = members
            .iter()
            .max_by_key(weight)
            .and_then(MemberState::cluster_id);
        for member in &mut members {
            member.is_foreign = member.cluster_id().is_some_and(|id| Some(id) != ours);
        }
        let listing = members.iter().filter_map(|member| {
            Some((
                member,
                member
                    .answer()
                    .filter(|answer| !answer.members.is_empty())?,
            ))
        });
        let best = listing.max_by_key(|(member, _)| {
            (!member.is_foreign, member.is_healthy(), member.is_leader())
        });
        Self {
            list: best.map_or(Vec::new(), |(_, answer)| answer.members.clone()),
            members,
        }
    }

    /// Returns the members that answered, by cluster ID. [`Self::inconsistency`] tells whether
    /// those of one ID are one cluster.
    pub fn clusters(&self) -> BTreeMap<u64, Vec<&MemberState>> {
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for (id, member) in self
            .members
            .iter()
            .filter_map(|member| Some((member.cluster_id()?, member)))
        {
            clusters.entry(id).or_default().push(member);
        }
        clusters
    }

    /// Returns the cluster's list, or without an answer on any client port, the one that a peer
    /// port tells.
    pub fn stored_list(&self) -> &[Member] {
        let lists = self
            .members
            .iter()
            .filter(|member| !member.is_foreign)
            .map(MemberState::stored_list);
        std::iter::once(self.list.as_slice())
            .chain(lists)
            .find(|list| !list.is_empty())
            .unwrap_or(&[])
    }

    /// Returns every member that is in any member's list.
    pub fn known_members(&self) -> Vec<Member> {
        let mut seen = HashSet::new();
        self.members
            .iter()
            .flat_map(MemberState::stored_list)
            .filter(|member| seen.insert(member.id))
            .cloned()
            .collect()
    }

    pub fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.members
            .iter()
            .filter_map(|member| member.client.as_ref())
    }

    pub fn member(&self, name: &str) -> Option<&MemberState> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn is_healthy(&self, name: &str) -> bool {
        self.member(name).is_some_and(MemberState::is_healthy)
    }

    pub fn healthy(&self) -> impl Iterator<Item = &MemberState> {
        self.members.iter().filter(|member| member.is_healthy())
    }

    pub fn leader(&self) -> Option<&MemberState> {
        self.healthy().find(|member| member.is_leader())
    }

    /// Returns a member to send a change to. The leader may be a member that was not asked.
    pub fn healthy_member(&self) -> Option<&MemberState> {
        self.leader().or_else(|| self.healthy().next())
    }

    /// Returns the call that reached a listed member, or else the one that should have.
    pub fn call_to(&self, listed: &Member) -> Option<&MemberState> {
        let has_failed = |asked: &&MemberState| {
            let is_own = |url: Endpoint| Some(&url) == asked.endpoint() && leads_to(&url, listed);
            asked.sought == Some(listed.id)
                || (asked.id().is_none() && listed.client_endpoints().any(is_own))
        };
        let answered = self
            .members
            .iter()
            .find(|asked| asked.id() == Some(listed.id));
        answered.or_else(|| self.members.iter().find(has_failed))
    }

    /// Tells whether a listed member talks Raft with those that answered, whether or not this
    /// machine reaches it. Returns None if they show no metrics.
    pub fn is_connected(&self, listed: &Member) -> Option<bool> {
        if self
            .members
            .iter()
            .any(|member| member.unheard.contains(&listed.id))
        {
            return Some(false);
        }
        let has_quorum = self.healthy_member().is_some();
        let peer_reports = self
            .members
            .iter()
            .filter(|member| member.is_healthy() || !has_quorum);
        let shown = peer_reports
            .filter_map(MemberState::metrics)
            .filter(|metrics| metrics.member_id.is_some());
        shown
            .map(|metrics| {
                metrics.member_id == Some(listed.id) || metrics.peers.contains(&listed.id)
            })
            .max()
    }

    /// Returns the endpoints that failed, and that no member advertises. Each may be any member
    /// under another name.
    pub fn unmatched(&self) -> impl Iterator<Item = &MemberState> {
        let advertised: HashSet<_> = self
            .list
            .iter()
            .flat_map(Member::client_endpoints)
            .collect();
        self.members.iter().filter(move |asked| {
            asked.sought.is_none()
                && asked.id().is_none()
                && asked
                    .endpoint()
                    .is_some_and(|url| !advertised.contains(url))
        })
    }

    /// Returns each alarm once. Not every member can tell them.
    pub fn alarms(&self) -> Vec<MemberAlarm> {
        let answers = self
            .members
            .iter()
            .filter(|member| !member.is_foreign)
            .filter_map(MemberState::answer);
        Vec::from_iter(
            answers
                .flat_map(|answer| &answer.alarms)
                .copied()
                .collect::<BTreeSet<_>>(),
        )
    }

    pub fn versions(&self) -> impl Iterator<Item = Version> {
        self.members.iter().filter_map(MemberState::version)
    }

    pub fn releases(&self) -> impl Iterator<Item = EtcdRelease> {
        self.versions().map(EtcdRelease::of)
    }

    pub fn voters(&self) -> usize {
        self.list.iter().filter(|member| !member.is_learner).count()
    }
}

/// Tells whether a URL that a member advertises means that member on this machine too. Every host
/// has its own loopback.
pub fn leads_to(url: &Endpoint, member: &Member) -> bool {
    let is_local = || member.peer_endpoints().all(|peer| peer.host.is_loopback());
    !url.host.is_unspecified() && (!url.host.is_loopback() || is_local())
}

/// This is what a member shows once it has applied all that was committed before it was asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// This is None where etcd's auth hides it.
    pub revision: Option<i64>,
    pub standing: Standing,
}

/// This is the part of a view that writes do not change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub member_id: u64,
    pub members: Vec<Member>,
    /// The leader comes with its term.
    pub leader: Option<(u64, u64)>,
    /// This is set only for a member whose ID answers at several endpoints.
    pub process_start: Option<String>,
}
