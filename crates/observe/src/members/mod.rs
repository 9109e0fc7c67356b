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
use host::HostError;
use report::Findings;
use start::data_paths;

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
    pub has_data: Result<bool, HostError>,
    pub has_kubeadm: bool,
    pub pki: Pki,
    /// None unless the files were looked at.
pub access: Option<Access>,
    /// For each peer's address, the one that a member on this machine calls it from.
    pub sources: HashMap<IpAddr, IpAddr>,
    /// What answers where etcd listens if it does not get the member's settings.
    pub stray: Option<Probe>,
    /// Empty until [`Members::examine`].
    pub start: Start,
/// The checks that a failed look at its host has prevented.
pub unchecked: Findings,
}

pub struct PlannedMember {
    pub config: MemberConfig,
    /// Its host holds the member's files, in memory.
    pub context: Context,
    pub has_data: bool,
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

    /// Reads members whose files are not installed yet, each from a host of its own. It uses no network.
    pub fn planned(planned: &[PlannedMember]) -> Self {
        let names = Names::default();
        let read = |PlannedMember { config, context, has_data }: &PlannedMember| {
            let members = Self::on_host(std::slice::from_ref(config), &names, context);
            // The files get their owners when they are installed.
            members.into_iter().map(|member| MemberHost { has_data: Ok(*has_data), access: None, ..member }).collect::<Vec<_>>()
        };
        Self::of(planned.iter().flat_map(read).collect(), names)
    }

    fn on_host(configs: &[MemberConfig], names: &Names, context: &Context) -> Vec<MemberHost> {
        let mut members: Vec<_> = configs.iter().map(|config| MemberHost::new(config, names, context)).collect();
        if context.depth >= Depth::Offline {
            tls_files::attach(&mut members, names, &*context.host);
            for member in &mut members {
                match Access::read(&member.config, &*context.host) {
Ok(access) => member.access = Some(access),
Err(error) => member.note_unchecked("the owners of the files", &error),
}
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
        let mut member = Self {
            config: config.clone(),
            label: config.label(),
            locality: Locality::Unsure,
            is_remote: false,
            has_data: Ok(false),
            has_kubeadm: false,
            pki: Pki::default(),
            access: None,
            sources: HashMap::new(),
            stray: None,
            start: Start::default(),
            unchecked: Findings::default(),
        };
        if let Err(error) = member.look_at_host(names, context) {
            member.note_unchecked("the host", &error);
        }
        if let Err(error) = member.has_data.clone() {
            member.note_unchecked("the data", &error);
        }
        member
    }

    fn look_at_host(&mut self, names: &Names, context: &Context) -> Result<(), HostError> {
        let host = &*context.host;
        self.locality = Locality::of(&self.config, names, context)?;
        if context.depth == Depth::ConfigOnly || self.locality == Locality::Elsewhere {
            return Ok(());
        }
        if let Some(paths) = data_paths(&self.config, host) {
            self.has_data = paths.has_log(host);
        }
        for sign in SIGNS_OF_KUBEADM {
            self.has_kubeadm = self.has_kubeadm || host.exists(&host.resolve(Path::new(sign)))?;
        }
        if self.locality == Locality::Here {
            for peer in self.config.intended.listed_peer_urls().flat_map(|url| names.addresses(&url.host)) {
                self.sources.extend(host.source_for(peer)?.map(|source| (peer, source)));
            }
        }
        Ok(())
    }

    /// `part` continues with "of NAME".
    pub(super) fn note_unchecked(&mut self, part: &str, error: &HostError) {
        self.unchecked.add(error.prevents(format!("{part} of {}", self.label)));
    }

    /// Data that could not be looked at raises no error that only a new member would meet.
    pub fn may_have_data(&self) -> bool {
        self.has_data != Ok(false)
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
