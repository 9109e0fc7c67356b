//! etcd members: their settings, and what this machine shows of them.

mod access;

mod names;
mod remote;
mod running;
mod start;
mod tls_files;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use futures_util::future::join_all;
use pki::Certificate;

use etcd_client::Probe;
use host::{Context, Depth};
use member_config::{MemberConfig, Settings, Side};
use net::UrlHost;

use super::ClusterState;
use pki::San;

pub use access::{Access, Account, Need, Opened};

pub use names::{Locality, Names};
pub use remote::{HostMembers, Remote, RemoteCluster};
pub use running::{RunningMember, credentials};
pub use start::{Activity, Circumstances, Listener, Missing, SavedLog, Start, Witness};
pub use tls_files::{Loaded, Pki};

const SIGNS_OF_KUBEADM: [&str; 4] =
    ["/etc/kubernetes", "/var/lib/kubelet", "/usr/bin/kubeadm", "/usr/local/bin/kubeadm"];

pub struct MemberHost {
    pub config: MemberConfig,
    pub label: String,
    pub locality: Locality,
    /// Whether its host was read over SSH, so that "here" is not the machine that calls it.
    pub is_remote: bool,
    /// With a log in place, etcd ignores the `initial-` settings. The disk shows it, or the running member.
    pub has_data: bool,
    pub has_kubeadm: bool,
    pub pki: Pki,
    pub access: Access,
    /// For each peer's address, the one that a member on this machine calls it from.
    pub sources: HashMap<IpAddr, IpAddr>,
    /// What answers where etcd listens if it does not get the member's settings.
    pub stray: Option<Probe>,
    /// Empty until [`Members::examine`].
    pub start: Start,
}

/// The members that belong together.
pub struct MemberGroup {
    pub members: Vec<MemberHost>,
    /// Those members in order, then their peers that have no file. None if nobody was asked.
    pub state: Option<ClusterState>,
}

pub struct Members {
    pub groups: Vec<MemberGroup>,
    pub names: Names,
}

impl Members {
    /// As deep as the context allows.
    pub async fn observe(configs: &[MemberConfig], context: &Context) -> Self {
        let mut names = Names::read(context);
        names.look_up(configs.iter().flat_map(|config| names::hosts_of(&config.intended)), context).await;
        Self::read(configs, names, context).ask(context).await
    }

    async fn ask(self, context: &Context) -> Self {
        let Self { mut groups, mut names } = self;
        if context.depth == Depth::Live {
            names.look_up(groups.iter().flat_map(|group| &group.members).flat_map(names_in_certificate), context).await;
            join_all(groups.iter_mut().map(|group| group.ask(context))).await;
        }
        Self { groups, names }
    }

    /// Uses no network.
    pub fn read(configs: &[MemberConfig], names: Names, context: &Context) -> Self {
        Self::of(Self::on_host(configs, &names, context), names)
    }

    fn on_host(configs: &[MemberConfig], names: &Names, context: &Context) -> Vec<MemberHost> {
        let mut members: Vec<_> = configs.iter().map(|config| MemberHost::new(config, names, context)).collect();
        if context.depth >= Depth::Offline {
            tls_files::attach(&mut members, names, &*context.host);
            for member in &mut members {
                member.access = Access::read(&member.config, &*context.host);
            }
        }
        members
    }

    fn of(members: Vec<MemberHost>, names: Names) -> Self {
        Self {
            groups: clusters(members).into_iter().map(|members| MemberGroup { members, state: None }).collect(),
            names,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &MemberHost> {
        self.groups.iter().flat_map(|group| &group.members)
    }
}

impl MemberHost {
    fn new(config: &MemberConfig, names: &Names, context: &Context) -> Self {
        let (host, locality) = (&*context.host, Locality::of(config, names, context));
        let may_look = context.depth > Depth::ConfigOnly && locality != Locality::Elsewhere;
        let peers = config
            .intended
            .listed_peer_urls()
            .filter(|_| locality == Locality::Here)
            .flat_map(|url| names.addresses(&url.host));
        Self {
            config: config.clone(),
            label: config.label(),
            locality,
            is_remote: false,
            has_data: may_look
                && start::data_paths(config, host).is_some_and(|paths| paths.has_log(host).unwrap_or(false)),
            has_kubeadm: may_look && SIGNS_OF_KUBEADM.iter().any(|sign| host.exists(&host.resolve(Path::new(sign)))),
            pki: Pki::default(),
            access: Access::default(),
            sources: peers.filter_map(|peer| Some((peer, host.source_for(peer)?))).collect(),
            stray: None,
            start: Start::default(),
        }
    }

    /// As seen from the machine that calls it.
    pub fn locality_to_us(&self) -> Locality {
        if self.is_remote { Locality::Elsewhere } else { self.locality }
    }

    /// With the typing fixed, so that one run names every fault.
    pub fn settings(&self) -> &Settings {
        &self.config.intended
    }
}

/// Groups the members that have a peer address in common, so that the files of several clusters can be given at once.
fn clusters(members: Vec<MemberHost>) -> Vec<Vec<MemberHost>> {
    let mut parents: Vec<_> = (0..members.len()).collect();
    let root = |parents: &[usize], mut index: usize| {
        while parents[index] != index {
            index = parents[index];
        }
        index
    };
    let mut first_to_name = HashMap::new();
    for (index, member) in members.iter().enumerate() {
        let settings = member.settings();
        let listed = settings.listed_peer_urls().filter(|_| settings.has("initial-cluster"));
        let own = settings.advertised(Side::Peer).into_iter().filter(|_| settings.has(Side::Peer.flags().advertise));
        for url in listed.chain(own) {
            let other = *first_to_name.entry(url.authority()).or_insert(index);
            let (one, other) = (root(&parents, index), root(&parents, other));
            parents[one.max(other)] = one.min(other);
        }
    }
    let mut groups = Vec::from_iter(members.iter().map(|_| Vec::new()));
    for (index, member) in members.into_iter().enumerate() {
        groups[root(&parents, index)].push(member);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// The names that etcd would look up to judge this member's calls.
fn names_in_certificate(member: &MemberHost) -> Vec<UrlHost> {
    let caller = member.pki.peer.caller().filter(|_| !member.settings().is_alone());
    let Some(leaf) = caller.map(Loaded::leaf) else { return Vec::new() };
    let advertised = member.settings().advertised(Side::Peer);
    let has_address = advertised.iter().all(|url| matches!(url.host, UrlHost::Ip(_)) && leaf.covers(&url.host.san()));
    if has_address { Vec::new() } else { dns_names(leaf).map(UrlHost::Name).collect() }
}

pub fn dns_names(leaf: &Certificate) -> impl Iterator<Item = String> {
    leaf.sans.iter().filter_map(|san| if let San::Dns(name) = san { Some(name.to_ascii_lowercase()) } else { None })
}
