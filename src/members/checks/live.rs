//! Asks the running members what they are. Nothing is judged here.

use std::collections::HashSet;

use futures_util::future::{OptionFuture, join_all};

use super::Subject;
use super::network::Locality;
use super::pem_files::Loaded;
use crate::context::Context;
use crate::etcd::{
    Answer, CLIENT_PORT, Credentials, Endpoint, Fault, Handshake, Host, Member, PeerView, Probe, Prober, Scheme,
};
use crate::members::settings::{DEFAULT_CLIENT_URL, Peer, Settings, Side};
use crate::pki::Usage;

/// Only read to see that a majority answers.
pub const PREFIX: &str = "health";

pub struct Sighting<'a> {
    pub members: Vec<Running<'a>>,
    /// The member on this machine whose peer certificate the other members were called with.
    pub caller: Option<&'a Subject<'a>>,
    /// The peers that have no file among those given.
    pub others: Vec<(String, PeerCall)>,
}

pub struct Running<'a> {
    pub subject: &'a Subject<'a>,
    pub credentials: Credentials,
    /// None if there is no URL that this machine could reach.
    pub client: Option<Probe>,
    pub peer: Option<PeerCall>,
    /// What answers where etcd listens if it does not get the member's settings.
    pub stray: Option<Probe>,
}

pub struct PeerCall {
    pub url: Endpoint,
    pub handshake: Handshake,
    pub outcome: Result<PeerView, Fault>,
}

impl Running<'_> {
    pub fn answer(&self) -> Option<&Answer> {
        self.client.as_ref()?.outcome.as_ref().ok()
    }

    /// The cluster as this member has stored it. The peer port tells even while the client port waits for a quorum.
    pub fn stored(&self) -> &[Member] {
        let from_client = self.answer().map(|answer| answer.members.as_slice()).filter(|members| !members.is_empty());
        from_client.or_else(|| Some(&self.view()?.members)).unwrap_or_default()
    }

    pub fn cluster_id(&self) -> Option<u64> {
        self.answer()
            .and_then(|answer| Some(answer.status.as_ref()?.header.cluster_id))
            .or_else(|| self.view()?.cluster_id)
    }

    /// The member's own entry in the stored list.
    pub fn entry(&self) -> Option<&Member> {
        let id = self.answer().and_then(|answer| Some(answer.status.as_ref()?.header.member_id));
        let (name, stored) = (self.subject.settings.name(), self.stored());
        let by_name = || stored.iter().find(|member| Some(&member.name) == name.as_ref());
        stored.iter().find(|member| Some(member.id) == id || stored.len() == 1).or_else(by_name)
    }

    fn view(&self) -> Option<&PeerView> {
        self.peer.as_ref()?.outcome.as_ref().ok()
    }
}

impl Sighting<'_> {
    pub fn shows_one_cluster(&self) -> bool {
        let ids: HashSet<_> = self.members.iter().filter_map(Running::cluster_id).collect();
        ids.len() == 1 && self.members.iter().filter(|member| member.cluster_id().is_some()).count() > 1
    }
}

pub async fn observe<'a>(cluster: &[&'a Subject<'a>], context: &Context) -> Sighting<'a> {
    let has_files = |subject: &&Subject| subject.pki.peer.caller().or(subject.pki.client.caller()).is_some();
    let caller = cluster.iter().copied().find(|subject| subject.locality == Locality::Here);
    let lender = caller.filter(has_files).or_else(|| cluster.iter().copied().find(has_files));
    let visit = |&subject: &&'a Subject<'a>| {
        let holder = Some(subject).filter(has_files).or(lender).unwrap_or(subject);
        // A peer port takes a certificate only from the host that it names.
        let peer_holder = if subject.locality == Locality::Here { holder } else { caller.unwrap_or(holder) };
        visit(
            subject,
            credentials(holder, subject, Side::Client),
            credentials(peer_holder, subject, Side::Peer),
            context,
        )
    };
    let members = join_all(cluster.iter().map(visit)).await;
    let others = match caller {
        Some(caller) => {
            let credentials = &credentials(caller, caller, Side::Peer);
            let call = |(name, url)| async move { (name, call_peer(url, credentials, context).await) };
            join_all(unvisited(caller, &members).into_iter().map(call)).await
        }
        None => Vec::new(),
    };
    Sighting { members, caller, others }
}

async fn visit<'a>(
    subject: &'a Subject<'a>,
    credentials: Credentials,
    as_peer: Credentials,
    context: &Context,
) -> Running<'a> {
    let prober = Prober { credentials: &credentials, prefix: PREFIX, timeout: context.timeout, now: context.now };
    let [client_url, peer_url] = Side::BOTH.map(|side| url_to_call(subject.settings, side, subject));
    let client = OptionFuture::from(client_url.as_ref().map(|url| prober.probe(url)));
    let peer = OptionFuture::from(peer_url.map(|url| call_peer(url, &as_peer, context)));
    let (client, peer) = tokio::join!(client, peer);
    let is_silent = client.as_ref().is_none_or(|probe| probe.outcome.is_err());
    let stray_url = stray_url(subject).filter(|url| is_silent && Some(url) != client_url.as_ref());
    let stray = OptionFuture::from(stray_url.as_ref().map(|url| prober.probe(url))).await;
    Running { subject, credentials, client, peer, stray }
}

async fn call_peer(url: Endpoint, credentials: &Credentials, context: &Context) -> PeerCall {
    let prober = Prober { credentials, prefix: PREFIX, timeout: context.timeout, now: context.now };
    let (handshake, outcome) = prober.peer_view(&url).await;
    PeerCall { url, handshake, outcome }
}

/// The advertised URL, with the scheme and port that the member listens with.
fn url_to_call(settings: &Settings, side: Side, subject: &Subject) -> Option<Endpoint> {
    let is_on_host = subject.config.runtime.is_on_host_network();
    let (listened, advertised) =
        (settings.listen(side)?, settings.advertise(side).filter(|_| settings.has(side.flags().advertise)));
    let is_served =
        |url: &&Endpoint| listened.iter().any(|listener| (listener.scheme, listener.port) == (url.scheme, url.port));
    let advertised: Vec<_> = advertised.into_iter().flatten().filter(|url| !url.host.is_unspecified()).collect();
    let from_listener = || {
        let listener = listened.iter().max_by_key(|url| url.scheme)?;
        let outer = advertised.first().map_or(Host::Ip([127, 0, 0, 1].into()), |url| url.host.clone());
        Some(if listener.host.is_unspecified() {
            Endpoint { host: outer, ..listener.clone() }
        } else {
            listener.clone()
        })
    };
    let best =
        advertised.iter().filter(is_served).min_by_key(|url| (url.scheme == Scheme::Http, url.host.is_loopback()));
    let url = best.cloned().or_else(from_listener)?;
    (is_on_host && !(url.host.is_loopback() && subject.locality == Locality::Elsewhere)).then_some(url)
}

/// Where the member answers if its lines were dropped, now or at an earlier start.
fn stray_url(subject: &Subject) -> Option<Endpoint> {
    let real = subject.config.effective.listen(Side::Client).filter(|_| subject.locality != Locality::Elsewhere)?;
    if Some(&real) != subject.settings.listen(Side::Client).as_ref() {
        return url_to_call(&subject.config.effective, Side::Client, subject);
    }
    let owns_default_port = subject.locality == Locality::Here && real.iter().any(|url| url.port == Some(CLIENT_PORT));
    DEFAULT_CLIENT_URL.parse().ok().filter(|_| owns_default_port)
}

/// `holder`'s pair, and trust in whatever the two members' files vouch for.
pub fn credentials(holder: &Subject, target: &Subject, side: Side) -> Credentials {
    let (own, other) = (holder.pki.of(side), &holder.pki.peer);
    let vouched = [&own.ca, &other.ca, &target.pki.of(side).ca, &target.pki.of(side).serving];
    let roots: Vec<_> = vouched.into_iter().flatten().flat_map(|file| file.certificates.clone()).collect();
    let mut pairs =
        [own.caller(), other.caller()].into_iter().flatten().filter(|pair| pair.leaf().allows(Usage::Client));
    Credentials {
        roots: Some(roots).filter(|roots| !roots.is_empty()),
        identity: pairs.find_map(Loaded::identity),
        login: None,
    }
}

/// The caller's peers by its stored list, which outdates the file's, less those that have a file here.
fn unvisited(caller: &Subject, members: &[Running]) -> Vec<(String, Endpoint)> {
    let stored = members.iter().find(|member| std::ptr::eq(member.subject, caller)).map_or(&[][..], Running::stored);
    let from_store = |member: &Member| Peer { name: member.label(), urls: member.peer_endpoints().collect() };
    let peers = if stored.len() > 1 {
        stored.iter().map(from_store).collect()
    } else {
        caller.settings.initial_cluster().unwrap_or_default()
    };
    let names: HashSet<_> = members.iter().filter_map(|member| member.subject.settings.name()).collect();
    let advertised =
        members.iter().flat_map(|member| member.subject.settings.advertise(Side::Peer).unwrap_or_default());
    let addresses: HashSet<_> = advertised.map(|url| url.authority()).collect();
    let firsts = peers.into_iter().filter_map(|peer| Some((peer.name, peer.urls.into_iter().next()?)));
    firsts.filter(|(name, url)| !names.contains(name) && !addresses.contains(&url.authority())).collect()
}
