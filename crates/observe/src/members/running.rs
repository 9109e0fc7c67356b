//! Asks the running members what they are.

use std::collections::HashSet;
use std::ops::Deref;
use std::path::PathBuf;
use std::rc::Rc;

use etcd_client::{CLIENT_PORT, Credentials, Member};
use futures_util::future::{OptionFuture, join_all};
use host::{Comparison, Context};
use member_config::{DEFAULT_CLIENT_URL, Peer, Settings, Side};
use net::{Endpoint, UrlHost, best_url};
use pki::Usage;

use super::{Loaded, Locality, MemberGroup, MemberHost};
use crate::{ClusterState, MemberState, Reach, Survey, Target};

/// These are a member's files, and its answers.
#[derive(Clone, Copy)]
pub struct RunningMember<'a> {
    pub host: &'a MemberHost,
    state: &'a MemberState,
}

impl Deref for RunningMember<'_> {
    type Target = MemberState;

    fn deref(&self) -> &MemberState {
        self.state
    }
}

impl RunningMember<'_> {
    /// Returns the member's own entry in its stored list.
    pub fn entry(&self) -> Option<&Member> {
        let name = self.host.settings().name();
        let stored = self.stored_list();
        let by_name = || {
            stored
                .iter()
                .find(|member| Some(&member.name) == name.as_ref())
        };
        stored
            .iter()
            .find(|member| Some(member.id) == self.id() || stored.len() == 1)
            .or_else(by_name)
    }
}

impl MemberGroup {
    /// Returns nothing if nobody was asked.
    pub fn running(&self) -> Vec<RunningMember<'_>> {
        let states = self.state.iter().flat_map(|state| &state.members);
        self.members
            .iter()
            .zip(states)
            .map(|(host, state)| RunningMember { host, state })
            .collect()
    }

    /// Returns the peers that have no file among those given.
    pub fn others(&self) -> impl Iterator<Item = &MemberState> {
        self.state
            .iter()
            .flat_map(|state| &state.members)
            .skip(self.members.len())
            .filter(|member| member.sought.is_none())
    }

    /// Returns the member on this machine, whose peer certificate the others are called with.
    pub fn caller(&self) -> Option<&MemberHost> {
        self.members
            .iter()
            .find(|member| member.locality_to_us() == Locality::Here)
    }

    /// Returns a CA, a certificate and a key with which etcdctl can call the members from here.
    pub fn client_paths(&self) -> [Option<PathBuf>; 3] {
        let mut holders = self.caller().into_iter().chain(&self.members);
        let paths = holders.find_map(|holder| {
            let pair = calling_pairs(holder, Side::Client).next()?;
            let ca = holder
                .pki
                .client
                .ca
                .as_ref()
                .or(holder.pki.peer.ca.as_ref());
            Some([
                ca.map(|ca| ca.file.path.clone()),
                Some(pair.file.path.clone()),
                pair.key_path.clone(),
            ])
        });
        paths.unwrap_or([None, None, None])
    }

    pub(super) async fn ask(&mut self, context: &Context) {
        let survey = Survey::of(context);
        let state = survey
            .observe(self.members.iter().map(|member| self.target(member)))
            .await;
        for (member, answer) in self.members.iter_mut().zip(&state.members) {
            if let Some(release) = answer.release() {
                member.config.learn_release(release);
            }
        }
        self.state = Some(state.clone());
        let running = self.running();
        let survey = Survey {
            reach: Reach::Targets,
            comparison: Comparison::Quick,
            ..survey
        };
        let others = self
            .caller()
            .into_iter()
            .flat_map(|caller| unvisited(caller, &running));
        let stray = async |member: &RunningMember| {
            let tried = member.client.as_ref().map(|probe| &probe.endpoint);
            let url = stray_url(member.host)
                .filter(|url| member.answer().is_none() && Some(url) != tried);
            let prober = survey.prober(&member.credentials);
            (
                member.entry().is_some(),
                OptionFuture::from(url.as_ref().map(|url| prober.probe(url))).await,
            )
        };
        let (others, seen) =
            tokio::join!(survey.observe(others), join_all(running.iter().map(stray)));
        for (member, (is_listed, stray)) in self.members.iter_mut().zip(seen) {
            if is_listed {
                member.has_data = Ok(true);
            }
            member.stray = stray;
        }
        self.state = Some(ClusterState::new([state.members, others.members].concat()));
    }

    fn target(&self, member: &MemberHost) -> Target {
        let has_files = |member: &&MemberHost| {
            member
                .pki
                .peer
                .caller()
                .or(member.pki.client.caller())
                .is_some()
        };
        let holder = std::iter::once(member)
            .chain(self.caller())
            .chain(&self.members)
            .find(has_files)
            .unwrap_or(member);
        // A peer port takes a certificate only from the host that it names.
        let peer_holder = if member.locality_to_us() == Locality::Here {
            holder
        } else {
            self.caller().unwrap_or(holder)
        };
        let [client, peer] = Side::BOTH.map(|side| urls_to_call(member.settings(), side, member));
        Target {
            name: member.label.clone(),
            client,
            credentials: Rc::new(credentials(holder, member, Side::Client)),
            peer,
            peer_credentials: Rc::new(credentials(peer_holder, member, Side::Peer)),
        }
    }
}

/// Returns the best URL, then the others that are advertised off loopback, since that one may lead
/// to another member.
fn urls_to_call(settings: &Settings, side: Side, member: &MemberHost) -> Vec<Endpoint> {
    let Some(best) = url_to_call(settings, side, member) else {
        return Vec::new();
    };
    let is_other = |url: &Endpoint| {
        (url.scheme, url.port) == (best.scheme, best.port)
            && url.host != best.host
            && !url.host.is_loopback()
            && !url.host.is_unspecified()
    };
    std::iter::once(best.clone())
        .chain(settings.advertised(side).into_iter().filter(is_other))
        .collect()
}

/// Returns the advertised URL, with the scheme and port that the member listens with.
fn url_to_call(settings: &Settings, side: Side, member: &MemberHost) -> Option<Endpoint> {
    let is_on_host = member.config.execution.is_on_host_network();
    let listened = settings.listen(side)?;
    let advertised = if settings.has(side.flags().advertise) {
        settings.advertise(side)
    } else {
        None
    };
    let is_served = |url: &&Endpoint| {
        listened
            .iter()
            .any(|listener| (listener.scheme, listener.port) == (url.scheme, url.port))
    };
    let advertised: Vec<_> = advertised
        .into_iter()
        .flatten()
        .filter(|url| !url.host.is_unspecified())
        .collect();
    let from_listener = || {
        let listener = listened.iter().max_by_key(|url| url.scheme)?;
        let outer = advertised
            .first()
            .map_or(UrlHost::Ip([127, 0, 0, 1].into()), |url| url.host.clone());
        Some(if listener.host.is_unspecified() {
            Endpoint {
                host: outer,
                ..listener.clone()
            }
        } else {
            listener.clone()
        })
    };
    let url = best_url(advertised.iter().filter(is_served).cloned()).or_else(from_listener)?;
    let is_anothers_loopback = url.host.is_loopback() && member.locality == Locality::Elsewhere;
    (is_on_host && !is_anothers_loopback).then_some(url)
}

/// Returns where the member answers if its lines were dropped, now or at an earlier start.
fn stray_url(member: &MemberHost) -> Option<Endpoint> {
    if member.locality_to_us() == Locality::Elsewhere {
        return None;
    }
    let real = member.config.effective.listen(Side::Client)?;
    if Some(&real) != member.settings().listen(Side::Client).as_ref() {
        return url_to_call(&member.config.effective, Side::Client, member);
    }
    let owns_default_port = member.locality_to_us() == Locality::Here
        && real.iter().any(|url| url.port == Some(CLIENT_PORT));
    if owns_default_port {
        DEFAULT_CLIENT_URL.parse().ok()
    } else {
        None
    }
}

/// Returns `holder`'s pair, and trust in whatever the two members' files vouch for.
pub fn credentials(holder: &MemberHost, target: &MemberHost, side: Side) -> Credentials {
    let own = holder.pki.of(side);
    let other = &holder.pki.peer;
    let vouched = [
        &own.ca,
        &other.ca,
        &target.pki.of(side).ca,
        &target.pki.of(side).serving,
    ];
    let roots: Vec<_> = vouched
        .into_iter()
        .flatten()
        .flat_map(|file| file.certificates.clone())
        .collect();
    Credentials {
        roots: Some(roots).filter(|roots| !roots.is_empty()),
        identity: calling_pairs(holder, side).find_map(Loaded::identity),
        pinned: None,
        login: None,
        dialer: target.dialer.clone(),
    }
}

fn calling_pairs(holder: &MemberHost, side: Side) -> impl Iterator<Item = &Loaded> {
    let pairs = [holder.pki.of(side).caller(), holder.pki.peer.caller()];
    pairs
        .into_iter()
        .flatten()
        .filter(|pair| pair.leaf().allows(Usage::Client))
}

/// Returns the caller's peers by its stored list, which outdates the file's, less those that have a
/// file here.
fn unvisited(caller: &MemberHost, members: &[RunningMember]) -> Vec<Target> {
    let stored = members
        .iter()
        .find(|member| std::ptr::eq(member.host, caller))
        .map_or(&[][..], |own| own.stored_list());
    let from_store = |member: &Member| Peer {
        name: member.label(),
        urls: member.peer_endpoints().collect(),
    };
    let peers: Vec<_> = if stored.len() > 1 {
        stored.iter().map(from_store).collect()
    } else {
        caller.settings().peers().collect()
    };
    let names: HashSet<_> = members
        .iter()
        .filter_map(|member| member.host.settings().name())
        .collect();
    let advertised = members
        .iter()
        .flat_map(|member| member.host.settings().advertised(Side::Peer));
    let addresses: HashSet<_> = advertised.map(|url| url.authority()).collect();
    let firsts = peers
        .into_iter()
        .filter_map(|peer| Some((peer.name, peer.urls.into_iter().next()?)));
    let peer_credentials = Rc::new(credentials(caller, caller, Side::Peer));
    let target = |(name, url)| Target {
        name,
        peer: vec![url],
        peer_credentials: peer_credentials.clone(),
        ..Target::default()
    };
    firsts
        .filter(|(name, url)| !names.contains(name) && !addresses.contains(&url.authority()))
        .map(target)
        .collect()
}
