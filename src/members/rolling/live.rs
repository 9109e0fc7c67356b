//! Observes the running members of a cluster folder.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use crate::checks::endpoint::Caller;
use crate::etcd::{Answer, CallError, Client, Credentials, Endpoint, Member, Probe, Prober, Read, Scheme, Status};
use crate::members::folder::{Contents, MemberFiles, MemberName};
use crate::members::settings::{Release, Side};
use crate::report::Finding;

/// Reading it proves a quorum, and costs nothing since no key has it.
const HEALTH_PREFIX: &str = "/kubeadm-etcd/health/";
/// A firewall often keeps this machine from the peer ports.
const PEER_PORT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Observer {
    pub credentials: Credentials,
    pub timeout: Duration,
    /// Whether to ask the peer ports which scheme they speak.
    pub asks_peer_ports: bool,
}

/// One member of the folder, as it answered.
#[derive(Clone, Debug)]
pub struct Seen {
    pub name: MemberName,
    pub probe: Probe,
    /// None if the peer port was not asked, or did not answer.
    pub peer_scheme: Option<Scheme>,
    /// It belongs to another cluster than most members do.
    is_foreign: bool,
}

#[derive(Clone, Debug)]
pub struct Live {
    pub members: Vec<Seen>,
    /// The cluster's own list, from the leader if it answered. Empty if nobody did.
    pub list: Vec<Member>,
}

impl Observer {
    pub async fn observe(&self, contents: &Contents) -> Live {
        let mut members = join_all(contents.members.iter().map(|member| self.see(member))).await;
        let ids: Vec<_> = members.iter().map(Seen::cluster_id).collect();
        let weight = |seen: &&Seen| {
            (
                ids.iter().flatten().filter(|&&id| Some(id) == seen.cluster_id()).count(),
                seen.answer().map(|answer| answer.members.len()),
            )
        };
        let ours = members.iter().max_by_key(weight).and_then(Seen::cluster_id);
        members.iter_mut().for_each(|seen| seen.is_foreign = seen.cluster_id().is_some_and(|id| Some(id) != ours));
        let with_list = members.iter().filter(|seen| seen.answer().is_some_and(|answer| !answer.members.is_empty()));
        let best =
            with_list.max_by_key(|seen| (!seen.is_foreign, seen.is_healthy(), seen.is_leader())).and_then(Seen::answer);
        Live { list: best.map(|answer| answer.members.clone()).unwrap_or_default(), members }
    }

    async fn see(&self, member: &MemberFiles) -> Seen {
        // During enable-tls the files may be ahead of the member, or behind it.
        let url = &member.address.client;
        let has_tls = member.has_tls(Side::Client) && member.schemes(Side::Client).contains(&Scheme::Https);
        let prober = self.prober(self.timeout);
        let mut probe = prober.probe(&url.with_scheme(if has_tls { Scheme::Https } else { Scheme::Http })).await;
        if has_tls && probe.outcome.is_err() && member.schemes(Side::Client).contains(&Scheme::Http) {
            let plain = prober.probe(&url.with_scheme(Scheme::Http)).await;
            probe = if plain.outcome.is_ok() { plain } else { probe };
        }
        let peer_scheme = if self.asks_peer_ports { self.peer_scheme(&member.address.peer).await } else { None };
        Seen { name: member.name().clone(), probe, peer_scheme, is_foreign: false }
    }

    async fn peer_scheme(&self, url: &Endpoint) -> Option<Scheme> {
        let prober = self.prober(PEER_PORT_PATIENCE);
        let (secure, plain) = (url.with_scheme(Scheme::Https), url.with_scheme(Scheme::Http));
        if !prober.get(&secure, "/version").await.0.served.is_empty() {
            return Some(Scheme::Https);
        }
        prober.peer_view(&plain).await.1.ok().map(|_| Scheme::Http)
    }

    /// Differs once the member has restarted. None if its client port serves no metrics.
    pub async fn process_start(&self, seen: &Seen) -> Option<String> {
        let page = self.prober(self.timeout).get(&seen.probe.endpoint, "/metrics").await.1.ok()?;
        let text = String::from_utf8_lossy(&page.body);
        text.lines().find_map(|line| line.strip_prefix("process_start_time_seconds ")).map(str::to_owned)
    }

    pub async fn connect(&self, seen: &Seen) -> Result<Client, CallError> {
        Client::connect(&seen.probe.endpoint, &self.credentials, self.timeout).await
    }

    /// Why a member is not healthy, and then the cluster's alarms.
    pub fn diagnose(&self, seen: &Seen, live: &Live) -> Vec<Finding> {
        let caller = Caller {
            credentials: &self.credentials,
            ca_setting: "ca/ca.crt",
            pair_settings: "control-plane/pki/apiserver-etcd-client.crt and its key",
            prefix: HEALTH_PREFIX,
            members: &live.list,
            now: Timestamp::now(),
        };
        let faults = if seen.is_healthy() { Vec::new() } else { caller.judge(&seen.probe) };
        let alarms = seen.answer().into_iter().flat_map(|answer| caller.alarms(answer));
        faults.into_iter().chain(alarms).filter(Finding::is_error).collect()
    }

    fn prober(&self, timeout: Duration) -> Prober<'_> {
        Prober { credentials: &self.credentials, prefix: HEALTH_PREFIX, timeout, now: Timestamp::now() }
    }
}

impl Seen {
    fn answer(&self) -> Option<&Answer> {
        self.probe.outcome.as_ref().ok()
    }

    pub fn status(&self) -> Option<&Status> {
        self.answer()?.status.as_ref()
    }

    /// A linearizable read returns only once the member has applied all that the cluster has committed.
    pub fn is_healthy(&self) -> bool {
        let (Some(answer), Some(status)) = (self.answer(), self.status()) else { return false };
        let has_quorum = match answer.read {
            Read::Keys(_) | Read::WriteDenied | Read::Denied(_) => true,
            // An alarm is the whole cluster's trouble, and is reported as that.
            Read::Failed(_) => !status.alarms().is_empty(),
            Read::NoLeader | Read::Learner | Read::Stalled => false,
        };
        has_quorum && status.leader != 0 && !answer.members.is_empty() && !self.is_foreign
    }

    pub fn cluster_id(&self) -> Option<u64> {
        Some(self.status()?.header.cluster_id)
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

impl Live {
    pub fn seen(&self, name: &str) -> Option<&Seen> {
        self.members.iter().find(|seen| &*seen.name == name)
    }

    pub fn is_healthy(&self, name: &str) -> bool {
        self.seen(name).is_some_and(Seen::is_healthy)
    }

    pub fn healthy(&self) -> impl Iterator<Item = &Seen> {
        self.members.iter().filter(|seen| seen.is_healthy())
    }

    pub fn leader(&self) -> Option<&Seen> {
        self.healthy().find(|seen| seen.is_leader())
    }

    /// Whom to send a change to. The leader may be a member that the folder does not know.
    pub fn contact(&self) -> Option<&Seen> {
        self.leader().or_else(|| self.healthy().next())
    }

    /// The newest that any member runs.
    pub fn release(&self) -> Option<Release> {
        self.members.iter().filter_map(|seen| seen.status()?.version.parse().ok()).max()
    }

    /// The cluster's entry for a member. One that has never started has no name there.
    pub fn listed(&self, member: &MemberFiles) -> Option<&Member> {
        let has_address = |listed: &Member| listed.peer_urls.iter().any(|url| member.address.peer.is_address_of(url));
        self.list
            .iter()
            .find(|listed| listed.name == **member.name() || (listed.name.is_empty() && has_address(listed)))
    }

    /// By the name that the folder or the cluster knows it under, or by its ID.
    pub fn find(&self, name: &str, contents: &Contents) -> Option<&Member> {
        match contents.member(name) {
            Some(member) => self.listed(member),
            None => self.list.iter().find(|listed| listed.label() == name),
        }
    }

    pub fn voters(&self) -> usize {
        self.list.iter().filter(|member| !member.is_learner).count()
    }
}
