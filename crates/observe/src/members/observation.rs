//! Reads members on their hosts, and groups them into clusters.

use super::process::running_settings;
use std::collections::HashMap;
use std::path::Path;

use futures_util::future::join_all;
use host::{Context, Depth, HostError};
use member_config::{MemberConfig, Side};
use net::UrlHost;
use report::Findings;

use super::access::Access;
use super::data_paths::data_paths;
use super::loaded::{Loaded, Pki};
use super::names::{Locality, Names};
use super::start::Start;
use super::{names, tls_files};
use crate::members::{MemberGroup, MemberHost, Members, PlannedMember, dns_names};

const SIGNS_OF_KUBEADM: [&str; 4] = [
    "/etc/kubernetes",
    "/var/lib/kubelet",
    "/usr/bin/kubeadm",
    "/usr/local/bin/kubeadm",
];

/// Groups the members that have a peer address in common, so that the files of several clusters can
/// be given at once.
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
        let mut urls = Vec::new();
        if settings.has("initial-cluster") {
            urls.extend(settings.listed_peer_urls());
        }
        if settings.has(Side::Peer.flags().advertise) {
            urls.extend(settings.advertised(Side::Peer));
        }
        for url in urls {
            let other = *first_to_name.entry(url.authority()).or_insert(index);
            let one = root(&parents, index);
            let other = root(&parents, other);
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

/// Returns the names that etcd would look up to check this member's calls.
fn names_in_certificate(member: &MemberHost) -> Vec<UrlHost> {
    let caller = if !member.settings().is_alone() {
        member.pki.peer.caller()
    } else {
        None
    };
    let Some(leaf) = caller.map(Loaded::leaf) else {
        return Vec::new();
    };
    let advertised = member.settings().advertised(Side::Peer);
    let has_address = advertised
        .iter()
        .all(|url| matches!(url.host, UrlHost::Ip(_)) && leaf.covers(&url.host.san()));
    if has_address {
        Vec::new()
    } else {
        dns_names(leaf).map(UrlHost::Name).collect()
    }
}

impl Members {
    /// Looks as deep as the context allows.
    pub async fn observe(configs: &[MemberConfig], context: &Context) -> Self {
        let mut names = Names::read(context);
        names
            .look_up(
                configs
                    .iter()
                    .flat_map(|config| names::hosts_of(&config.intended)),
                context,
            )
            .await;
        Self::read(configs, names, context).ask(context).await
    }

    pub(super) async fn ask(self, context: &Context) -> Self {
        let Self {
            mut groups,
            mut names,
        } = self;
        if context.depth == Depth::Live {
            names
                .look_up(
                    groups
                        .iter()
                        .flat_map(|group| &group.members)
                        .flat_map(names_in_certificate),
                    context,
                )
                .await;
            join_all(groups.iter_mut().map(|group| group.ask(context))).await;
        }
        Self { groups, names }
    }

    /// Uses no network.
    pub fn read(configs: &[MemberConfig], names: Names, context: &Context) -> Self {
        Self::of(Self::on_host(configs, &names, context), names)
    }

    /// Reads members whose files are not installed yet, each from a host of its own. It uses no
    /// network.
    pub fn planned(planned: &[PlannedMember]) -> Self {
        let names = Names::default();
        let read = |PlannedMember {
                        config,
                        context,
                        has_data,
                    }: &PlannedMember| {
            let members = Self::on_host(std::slice::from_ref(config), &names, context);
            // The files get their owners when they are installed.
            members
                .into_iter()
                .map(|member| MemberHost {
                    has_data: Ok(*has_data),
                    access: None,
                    ..member
                })
                .collect::<Vec<_>>()
        };
        Self::of(planned.iter().flat_map(read).collect(), names)
    }

    pub(super) fn on_host(
        configs: &[MemberConfig],
        names: &Names,
        context: &Context,
    ) -> Vec<MemberHost> {
        let mut members: Vec<_> = configs
            .iter()
            .map(|config| MemberHost::new(config, names, context))
            .collect();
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

    pub(super) fn of(members: Vec<MemberHost>, names: Names) -> Self {
        Self {
            groups: clusters(members)
                .into_iter()
                .map(|members| MemberGroup {
                    members,
                    state: None,
                })
                .collect(),
            names,
        }
    }
}

impl MemberHost {
    fn new(config: &MemberConfig, names: &Names, context: &Context) -> Self {
        let mut member = Self {
            config: config.clone(),
            label: config.label(),
            locality: Locality::Unsure,
            is_remote: false,
            dialer: context.host.dialer(),
            has_data: Ok(false),
            has_kubeadm: false,
            pki: Pki::default(),
            access: None,
            sources: HashMap::new(),
            stray: None,
            running_settings: None,
            start: Start::default(),
            unchecked: Findings::default(),
        };
        if let Err(error) = member.look_at_host(names, context) {
            member.note_unchecked("the host", &error);
        }
        if context.depth == Depth::Live
            && member.locality != Locality::Elsewhere
            && context.host.is_running()
        {
            match running_settings(config, context) {
                Ok(settings) => member.running_settings = settings,
                Err(error) => member.note_unchecked("the process", &error),
            }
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
            for peer in self
                .config
                .intended
                .listed_peer_urls()
                .flat_map(|url| names.addresses(&url.host))
            {
                self.sources
                    .extend(host.source_for(peer)?.map(|source| (peer, source)));
            }
        }
        Ok(())
    }
}
