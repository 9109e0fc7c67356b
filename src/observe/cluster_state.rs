//! A running cluster: every member's answer, with one meaning of "healthy" and of "one cluster".

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use crate::etcd::{Answer, Credentials, Fault, Handshake, Member, Metrics, PeerView, Probe, Prober, Read, Status};
use crate::host::Context;
use crate::net::{Endpoint, Scheme, best_url};
use crate::site::{MemberFiles, Site};

/// Reading it proves a quorum, and costs nothing since no key has it.
pub const HEALTH_PREFIX: &str = "/kubeadm-etcd/health/";

/// Where to ask one member. Of a port's URLs, each is tried until one answers or shows a certificate.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// What the user knows it by: a name, or a URL.
    pub name: String,
    pub client: Vec<Endpoint>,
    pub credentials: Rc<Credentials>,
    pub peer: Vec<Endpoint>,
    pub peer_credentials: Rc<Credentials>,
}

impl Target {
    pub fn at(url: &Endpoint, credentials: &Rc<Credentials>) -> Self {
        Self { name: url.to_string(), client: vec![url.clone()], credentials: credentials.clone(), ..Self::default() }
    }
}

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
    /// None where that port was not asked.
    pub client: Option<Probe>,
    pub peer: Option<PeerCall>,
    pub metrics: Option<Metrics>,
    /// It belongs to another cluster than most members do.
    pub is_foreign: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    /// In the order of their targets.
    pub members: Vec<MemberState>,
    /// The cluster's own list, from the leader if it answered. Empty if nobody did.
    pub list: Vec<Member>,
}

/// How members are asked.
#[derive(Clone, Copy)]
pub struct Survey<'a> {
    /// The keys to read.
    pub prefix: &'a str,
    pub timeout: Duration,
    pub peer_timeout: Duration,
    pub now: Timestamp,
}

impl Survey<'_> {
    pub fn of(context: &Context) -> Self {
        Self { prefix: HEALTH_PREFIX, timeout: context.timeout, peer_timeout: context.timeout, now: context.now }
    }

    /// Asks all at once, so that dead members cost one timeout together.
    pub async fn observe(&self, targets: impl IntoIterator<Item = Target>) -> ClusterState {
        ClusterState::new(join_all(targets.into_iter().map(|target| self.ask(target))).await)
    }

    /// Asks the endpoints, then the members that none of them led to, and reads the metrics of all.
    pub async fn discover(&self, endpoints: &[Endpoint], credentials: &Rc<Credentials>) -> ClusterState {
        let first = self.observe(endpoints.iter().map(|url| Target::at(url, credentials))).await;
        let reached: HashSet<_> = first.members.iter().filter_map(MemberState::id).collect();
        let is_tried = |member: &Member| {
            reached.contains(&member.id) || member.client_endpoints().any(|url| endpoints.contains(&url))
        };
        // A password that was given for TLS does not go out in the clear.
        let needs_tls = credentials.login.is_some() && endpoints.iter().all(|url| url.scheme == Scheme::Https);
        let is_usable = |url: &Endpoint| !url.host.is_unspecified() && (!needs_tls || url.scheme == Scheme::Https);
        let rest = first.known_members().into_iter().filter(|member| !is_tried(member));
        let rest = rest.filter_map(|member| {
            Some(Target::at(&best_url(member.client_endpoints().filter(is_usable))?, credentials))
        });
        let members = [first.members, self.observe(rest).await.members].concat();
        let with_metrics = async |member: MemberState| MemberState { metrics: self.metrics(&member).await, ..member };
        ClusterState::new(join_all(members.into_iter().map(with_metrics)).await)
    }

    /// None if the member does not answer, or its client port serves none.
    pub async fn metrics(&self, member: &MemberState) -> Option<Metrics> {
        let probe = member.client.as_ref().filter(|probe| probe.outcome.is_ok())?;
        self.prober(&member.credentials).get(&probe.endpoint, "/metrics").await.1.ok().map(Metrics::from)
    }

    pub fn prober<'p>(&'p self, credentials: &'p Credentials) -> Prober<'p> {
        Prober { credentials, prefix: self.prefix, timeout: self.timeout, now: self.now }
    }

    async fn ask(&self, target: Target) -> MemberState {
        let client = first_answer(&target.client, async |url| {
            let probe = self.prober(&target.credentials).probe(url).await;
            (probe.outcome.is_ok() || !probe.handshake.served.is_empty(), probe)
        });
        let peer = first_answer(&target.peer, async |url| {
            let (handshake, outcome) =
                Prober { timeout: self.peer_timeout, ..self.prober(&target.peer_credentials) }.peer_view(url).await;
            (outcome.is_ok() || !handshake.served.is_empty(), PeerCall { url: url.clone(), handshake, outcome })
        });
        let (client, peer) = tokio::join!(client, peer);
        MemberState {
            name: target.name,
            credentials: target.credentials,
            client,
            peer,
            metrics: None,
            is_foreign: false,
        }
    }
}

/// The first call that counts as answered, or else the first of all.
async fn first_answer<Call>(urls: &[Endpoint], call: impl AsyncFn(&Endpoint) -> (bool, Call)) -> Option<Call> {
    let mut first = None;
    for url in urls {
        match call(url).await {
            (true, answered) => return Some(answered),
            (false, failed) => first = first.or(Some(failed)),
        }
    }
    first
}

impl MemberState {
    pub fn answer(&self) -> Option<&Answer> {
        self.client.as_ref()?.outcome.as_ref().ok()
    }

    pub fn status(&self) -> Option<&Status> {
        self.answer()?.status.as_ref()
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

    /// The cluster as this member has stored it. The peer port tells even while the client port waits for a quorum.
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

    /// A linearizable read returns only once the member has applied all that a quorum has committed.
    pub fn is_healthy(&self) -> bool {
        let Some(answer) = self.answer() else { return false };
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

    /// Whether it answers, and etcd's auth hides the cluster from us.
    pub fn is_withheld(&self) -> bool {
        let is_hidden = |answer: &Answer| answer.status.is_none() || answer.members.is_empty();
        self.answer().is_some_and(|answer| matches!(answer.read, Read::Denied(_)) && is_hidden(answer))
    }

    pub fn is_learner(&self) -> bool {
        self.answer().is_some_and(|answer| answer.read == Read::Learner)
    }

    pub fn is_leader(&self) -> bool {
        self.status().is_some_and(|status| status.leader == status.header.member_id)
    }
}

impl ClusterState {
    pub fn new(mut members: Vec<MemberState>) -> Self {
        let ids: Vec<_> = members.iter().filter_map(MemberState::cluster_id).collect();
        let weight = |member: &&MemberState| {
            (ids.iter().filter(|&&id| Some(id) == member.cluster_id()).count(), member.stored_list().len())
        };
        let ours = members.iter().max_by_key(weight).and_then(MemberState::cluster_id);
        for member in &mut members {
            member.is_foreign = member.cluster_id().is_some_and(|id| Some(id) != ours);
        }
        let listing = members
            .iter()
            .filter_map(|member| Some((member, member.answer().filter(|answer| !answer.members.is_empty())?)));
        let best = listing.max_by_key(|(member, _)| (!member.is_foreign, member.is_healthy(), member.is_leader()));
        Self { list: best.map_or(Vec::new(), |(_, answer)| answer.members.clone()), members }
    }

    /// The members that answered, by cluster ID. They are one cluster if there is one entry.
    pub fn clusters(&self) -> BTreeMap<u64, Vec<&MemberState>> {
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for (id, member) in self.members.iter().filter_map(|member| Some((member.cluster_id()?, member))) {
            clusters.entry(id).or_default().push(member);
        }
        clusters
    }

    /// Every member that is in any member's list.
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
        self.members.iter().filter_map(|member| member.client.as_ref())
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

    /// Whom to send a change to. The leader may be a member that was not asked.
    pub fn contact(&self) -> Option<&MemberState> {
        self.leader().or_else(|| self.healthy().next())
    }

    /// The cluster's entry for a member of a folder. One that has never started has no name there.
    pub fn listed(&self, member: &MemberFiles) -> Option<&Member> {
        let has_address = |listed: &Member| listed.peer_urls.iter().any(|url| member.address.peer.is_address_of(url));
        self.list
            .iter()
            .find(|listed| listed.name == **member.name() || (listed.name.is_empty() && has_address(listed)))
    }

    /// By the name that the folder or the cluster knows it under, or by its ID.
    pub fn find(&self, name: &str, site: &Site) -> Option<&Member> {
        site.member(name)
            .map_or_else(|| self.list.iter().find(|listed| listed.label() == name), |member| self.listed(member))
    }

    pub fn voters(&self) -> usize {
        self.list.iter().filter(|member| !member.is_learner).count()
    }
}
