//! Members as their own hosts show them, over SSH. One host leads to the others.

use net::Endpoint;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use etcd_client::CLIENT_PORT;
use host::{Comparison, Context, Depth, Ssh, SshHosts};
use jiff::Timestamp;
use member_config::{Installed, MemberConfig, ReadOptions, Reading, Side, read_all};
use report::Finding;
use report::codes::change;

use super::{MemberHost, Members, Names, names};
use crate::ClusterState;

/// Unlike a [`Context`], it can cross threads.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub hosts: &'a SshHosts,
    /// These are read on each host. Without any, its unit or static Pod is looked for.
    pub files: &'a [PathBuf],
    pub options: ReadOptions,
    /// This tells whether paths are shown with their host.
    pub labels_paths: bool,
    pub depth: Depth,
    pub timeout: Duration,
    pub now: Timestamp,
}

/// This is a member's name, and the host that it runs on.
#[derive(Clone)]
pub struct MemberAtHost {
    pub name: String,
    pub host: String,
}

pub struct HostMembers {
    pub ssh: Ssh,
    pub configs: Vec<MemberConfig>,
}

#[derive(Default)]
pub struct RemoteCluster {
    pub hosts: Vec<HostMembers>,
    /// This says why a host or a file gave no member.
    pub refused: Vec<Finding>,
    /// This is None if nobody was asked.
    pub state: Option<ClusterState>,
}

impl Remote<'_> {
    pub fn context(&self, ssh: &Ssh) -> Context {
        let Self {
            depth,
            timeout,
            now,
            ..
        } = *self;
        Context {
            host: Rc::new(ssh.clone()),
            depth,
            comparison: Comparison::Quick,
            timeout,
            now,
            proxy_variables: Vec::new(),
        }
    }

    /// Reads all hosts at once.
    pub fn read(&self, hosts: &[MemberAtHost]) -> RemoteCluster {
        let mut cluster = RemoteCluster::default();
        for read in SshHosts::each(hosts, |MemberAtHost { name, host }| {
            self.read_host(name, host)
        }) {
            match read {
                Ok((host, _))
                    if cluster
                        .hosts
                        .iter()
                        .any(|seen| seen.ssh.destination() == host.ssh.destination()) => {}
                Ok((host, refused)) => {
                    cluster.hosts.push(host);
                    cluster.refused.extend(refused);
                }
                Err(failure) => cluster.refused.push(failure),
            }
        }
        cluster
    }

    /// This host's member, and the others that the running cluster lists, or else its settings. Of
    /// several members on the host, one with a peer port of `known_peers` is taken.
    pub async fn discover(
        &self,
        destination: &str,
        known_peers: &[Endpoint],
        here: &Context,
    ) -> RemoteCluster {
        let mut cluster = self.read(&[MemberAtHost {
            name: destination.to_owned(),
            host: destination.to_owned(),
        }]);
        let all = || cluster.hosts.iter().flat_map(|host| &host.configs);
        // A host may also run a second cluster, for events.
        let has_usual_port = |config: &&MemberConfig| {
            config
                .effective
                .listened(Side::Client)
                .iter()
                .any(|url| url.port == Some(CLIENT_PORT))
        };
        let is_known = |config: &&MemberConfig| {
            config
                .effective
                .advertised(Side::Peer)
                .iter()
                .any(|url| known_peers.iter().any(|known| known.port == url.port))
        };
        let Some(first) = all()
            .find(is_known)
            .or(all().find(has_usual_port))
            .or(all().next())
            .cloned()
        else {
            return cluster;
        };
        let groups = self.observe(&cluster.hosts, here).await.groups.into_iter();
        cluster.state = groups
            .filter(|group| {
                group
                    .members
                    .iter()
                    .any(|member| peer_urls(&member.config) == peer_urls(&first))
            })
            .find_map(|group| group.state);
        let listed = cluster
            .state
            .iter()
            .flat_map(|state| &state.list)
            .filter(|listed| !listed.name.is_empty());
        let mut peers: Vec<_> = listed
            .filter_map(|listed| {
                Some(MemberAtHost {
                    name: listed.name.clone(),
                    host: listed.peer_endpoints().next()?.host.to_string(),
                })
            })
            .collect();
        if peers.is_empty() {
            peers.extend(first.effective.peers().filter_map(|peer| {
                Some(MemberAtHost {
                    host: peer.urls.first()?.host.to_string(),
                    name: peer.name,
                })
            }));
        }
        let mut peer_ports: Vec<_> = cluster
            .state
            .iter()
            .flat_map(|state| &state.list)
            .flat_map(|listed| listed.peer_endpoints())
            .map(|url| url.port)
            .collect();
        peer_ports.extend(
            first
                .effective
                .listed_peer_urls()
                .chain(peer_urls(&first))
                .map(|url| url.port),
        );

        let is_read = |name: &String, cluster: &RemoteCluster| {
            cluster
                .hosts
                .iter()
                .flat_map(|host| &host.configs)
                .any(|config| config.label() == *name)
        };
        let others = self.read(&Vec::from_iter(
            peers
                .iter()
                .filter(|peer| !is_read(&peer.name, &cluster))
                .cloned(),
        ));
        cluster.hosts.extend(others.hosts);
        cluster.refused.extend(others.refused);
        for host in &mut cluster.hosts {
            host.configs.retain(|config| {
                config.label() == first.label()
                    || peers.iter().any(|peer| peer.name == config.label())
            });
            // The members of two clusters on one host may have the same name.
            if host.configs.len() > 1 {
                host.configs.retain(|config| {
                    peer_urls(config)
                        .iter()
                        .any(|url| peer_ports.contains(&url.port))
                });
            }
        }
        let unread = if cluster.refused.is_empty() {
            peers.iter().find(|peer| !is_read(&peer.name, &cluster))
        } else {
            None
        };
        cluster
            .refused
            .extend(unread.map(|MemberAtHost { name, host }| {
                no_member(&format!(
                    "the etcd on {host} is not the cluster's member {name}"
                ))
            }));
        cluster
    }

    /// Returns each member's files, data and answers as its own host has them.
    pub async fn observe(&self, hosts: &[HostMembers], here: &Context) -> Members {
        // Names are resolved as the members resolve them.
        let there = &Context {
            host: hosts
                .first()
                .map_or(here.host.clone(), |first| self.context(&first.ssh).host),
            ..here.clone()
        };
        let mut known = Names::read(there);
        known
            .look_up(
                hosts
                    .iter()
                    .flat_map(|host| &host.configs)
                    .flat_map(|config| names::hosts_of(&config.intended)),
                there,
            )
            .await;
        let read =
            |host: &HostMembers| Members::on_host(&host.configs, &known, &self.context(&host.ssh));
        let members = SshHosts::each(hosts, read).into_iter().flatten();
        Members::of(
            members
                .map(|member| MemberHost {
                    is_remote: true,
                    ..member
                })
                .collect(),
            known,
        )
        .ask(there)
        .await
    }

    fn read_host(&self, name: &str, host: &str) -> Result<(HostMembers, Vec<Finding>), Finding> {
        let ssh = self.hosts.reach(name, host)?;
        let ssh = if self.labels_paths {
            ssh.labelled()
        } else {
            ssh
        };
        let context = self.context(&ssh);
        let files = if self.files.is_empty() {
            Installed::find(&context)?.files
        } else {
            self.files
                .iter()
                .map(|file| context.host.resolve(file))
                .collect()
        };
        if files.is_empty() {
            return Err(no_member(&format!(
                "neither a systemd unit nor a static Pod starts etcd on {}",
                ssh.destination()
            )));
        }
        let Reading {
            members: configs,
            refused,
        } = read_all(&files, self.options, &context);
        Ok((HostMembers { ssh, configs }, refused))
    }
}

fn peer_urls(config: &MemberConfig) -> Vec<Endpoint> {
    config.effective.advertised(Side::Peer)
}

fn no_member(message: &str) -> Finding {
    change::HOST_UNFIT.finding(
        message,
        "check the address, or name the member's file on the hosts as FILE",
    )
}
