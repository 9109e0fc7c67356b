//! Asks a cluster's members, and looks for those that no target leads to.

use std::rc::Rc;
use std::time::Duration;

use etcd_client::{Credentials, Fetched, Member, Metrics, Prober};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use host::{Comparison, Context};
use jiff::Timestamp;
use net::{Endpoint, Scheme, best_url};
use tokio::time::Instant;

use super::{ClusterState, MemberState, PeerCall, leads_to};

/// Reading it proves a quorum, and costs nothing since no key has it.
pub const HEALTH_PREFIX: &str = "/kubeadm-etcd/health/";

/// This says where to ask one member. Of a port's URLs, each is tried until one answers or shows a
/// certificate.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// This is what the user knows it by: a name, or a URL.
    pub name: String,
    pub client: Vec<Endpoint>,
    pub credentials: Rc<Credentials>,
    pub peer: Vec<Endpoint>,
    pub peer_credentials: Rc<Credentials>,
}

impl Target {
    pub fn at(url: &Endpoint, credentials: &Rc<Credentials>) -> Self {
        Self {
            name: url.to_string(),
            client: vec![url.clone()],
            credentials: credentials.clone(),
            ..Self::default()
        }
    }
}

/// This says who is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only the targets are asked, and not for their metrics.
    Targets,
    /// The other members are asked too, unless the targets' metrics show them connected.
    Doubtful,
    All,
}

/// This says how members are asked.
#[derive(Clone, Copy)]
pub struct Survey<'a> {
    /// These are the keys to read.
    pub prefix: &'a str,
    pub timeout: Duration,
    pub peer_timeout: Duration,
    pub reach: Reach,
    pub comparison: Comparison,
    pub now: Timestamp,
}

impl Survey<'_> {
    pub fn of(
        &Context {
            timeout,
            comparison,
            now,
            ..
        }: &Context,
    ) -> Self {
        Self {
            prefix: HEALTH_PREFIX,
            timeout,
            peer_timeout: timeout,
            reach: Reach::Doubtful,
            comparison,
            now,
        }
    }

    /// Asks all at once, so that dead members cost one timeout together.
    pub async fn observe(&self, targets: impl IntoIterator<Item = Target>) -> ClusterState {
        let deadline = Instant::now() + self.timeout;
        let mut first =
            ClusterState::new(join_all(targets.into_iter().map(|target| self.ask(target))).await);
        let unheard = self.unheard(&first, deadline).await;
        if let Some(leader) = first
            .members
            .iter_mut()
            .find(|member| member.is_leader() && !member.is_foreign)
        {
            leader.unheard = unheard;
        }
        let sought = join_all(
            self.missing(&first)
                .into_iter()
                .map(|listed| self.seek(listed, &first)),
        )
        .await;
        let mut members = first.members;
        members.extend(sought.into_iter().flatten());
        let mut state = ClusterState::new(members);
        self.compare(&mut state).await;
        state
    }

    /// Asks the endpoints, then the members that none of them led to.
    pub async fn discover(
        &self,
        endpoints: &[Endpoint],
        credentials: &Rc<Credentials>,
    ) -> ClusterState {
        Self {
            reach: Reach::All,
            ..*self
        }
        .observe(endpoints.iter().map(|url| Target::at(url, credentials)))
        .await
    }

    /// Returns None if the member does not answer, or its client port serves none.
    pub async fn metrics(&self, member: &MemberState) -> Option<Metrics> {
        let probe = member
            .client
            .as_ref()
            .filter(|probe| probe.outcome.is_ok())?;
        self.prober(&member.credentials)
            .metrics(&probe.endpoint)
            .await
    }

    pub fn prober<'p>(&'p self, credentials: &'p Credentials) -> Prober<'p> {
        let reads_metrics = self.reach != Reach::Targets;
        Prober {
            credentials,
            prefix: self.prefix,
            timeout: self.timeout,
            now: self.now,
            reads_metrics,
        }
    }

    /// Returns the members to look for.
    fn missing(&self, state: &ClusterState) -> Vec<Member> {
        let is_missing =
            |listed: &Member| !listed.name.is_empty() && state.call_to(listed).is_none();
        // Without a quorum, the advice depends on who has the longest log.
        let needs_all_voters =
            self.comparison == Comparison::Deep || state.healthy_member().is_none();
        let is_doubtful = |listed: &&Member| match state.is_connected(listed) {
            Some(false) => true,
            Some(true) => needs_all_voters && !listed.is_learner,
            None => !listed.is_learner,
        };
        match self.reach {
            Reach::Targets => Vec::new(),
            Reach::All => state
                .known_members()
                .into_iter()
                .filter(is_missing)
                .collect(),
            Reach::Doubtful => {
                let missing: Vec<_> = state
                    .list
                    .iter()
                    .filter(is_doubtful)
                    .filter(|listed| is_missing(listed))
                    .cloned()
                    .collect();
                let is_explained =
                    missing.len() <= state.unmatched().count() || state.clusters().len() > 1;
                if is_explained { Vec::new() } else { missing }
            }
        }
    }

    /// Calls all its URLs at once, as the first member that answered was called. It has no probe if
    /// none of them can be told to mean this member.
    async fn seek(&self, listed: Member, state: &ClusterState) -> Option<MemberState> {
        let credentials = &state
            .members
            .iter()
            .find(|member| !member.stored_list().is_empty())?
            .credentials;
        // A password that was given for TLS does not go out in the clear.
        let needs_tls = credentials.login.is_some()
            && state.probes().all(|it| it.endpoint.scheme == Scheme::Https);
        let urls = urls_to_try(&listed)
            .into_iter()
            .filter(|url| !needs_tls || url.scheme == Scheme::Https);
        let mut calls: FuturesUnordered<_> = urls
            .map(|url| self.ask(Target::at(&url, credentials)))
            .collect();
        let mut failed = Vec::new();
        while let Some(asked) = calls.next().await {
            if asked.id() == Some(listed.id) {
                return Some(MemberState {
                    sought: Some(listed.id),
                    ..asked
                });
            }
            failed.push(asked);
        }
        let own = |url: &Endpoint| {
            leads_to(url, &listed) && failed.iter().any(|asked| asked.endpoint() == Some(url))
        };
        let best = best_url(listed.client_endpoints().filter(own));
        let asked = failed
            .into_iter()
            .find(|asked| asked.endpoint() == best.as_ref());
        let asked = asked.unwrap_or_else(|| MemberState {
            name: listed.label(),
            ..MemberState::default()
        });
        Some(MemberState {
            sought: Some(listed.id),
            ..asked
        })
    }

    async fn ask(&self, target: Target) -> MemberState {
        let client = first_answer(&target.client, async |url| {
            let probe = self.prober(&target.credentials).probe(url).await;
            (
                probe.outcome.is_ok() || !probe.handshake.served.is_empty(),
                probe,
            )
        });
        let peer = first_answer(&target.peer, async |url| {
            let Fetched { handshake, outcome } = Prober {
                timeout: self.peer_timeout,
                ..self.prober(&target.peer_credentials)
            }
            .peer_view(url)
            .await;
            (
                outcome.is_ok() || !handshake.served.is_empty(),
                PeerCall {
                    url: url.clone(),
                    handshake,
                    outcome,
                },
            )
        });
        let (client, peer) = tokio::join!(client, peer);
        MemberState {
            name: target.name,
            credentials: target.credentials,
            client,
            peer,
            ..MemberState::default()
        }
    }
}

/// Returns the first call that counts as answered, or else the first of all.
async fn first_answer<Call>(
    urls: &[Endpoint],
    call: impl AsyncFn(&Endpoint) -> (bool, Call),
) -> Option<Call> {
    let mut first = None;
    for url in urls {
        match call(url).await {
            (true, answered) => return Some(answered),
            (false, failed) => first = first.or(Some(failed)),
        }
    }
    first
}

/// Returns the URLs that the member advertises. If none leads to it, it may still serve the same
/// ports at its peer address.
fn urls_to_try(listed: &Member) -> Vec<Endpoint> {
    let mut urls: Vec<_> = listed.client_endpoints().collect();
    if !urls.iter().any(|url| leads_to(url, listed)) {
        let at_peer = |url: Endpoint| {
            listed.peer_endpoints().map(move |peer| Endpoint {
                host: peer.host,
                ..url
            })
        };
        urls.extend(listed.client_endpoints().flat_map(at_peer));
    }
    urls.retain(|url| !url.host.is_unspecified());
    urls
}
