//! A cluster's client URLs, from its members' files or from the cluster itself.

use std::collections::{HashMap, HashSet};

use etcd_client::Member;
use jiff::Timestamp;
use member_config::{MemberConfig, Peer, Settings, Side, shown};
use net::{Endpoint, UrlHost, best_url};
use observe::members::{MemberHost, Members};
use report::codes::{etcd, member};
use report::{Finding, Findings, Severity};

use super::{dropped_lines, running};

#[derive(Clone, Debug, serde::Serialize)]
pub struct ClientUrl {
    pub name: String,
    pub url: Endpoint,
}

pub fn joined(members: &[ClientUrl]) -> String {
    members
        .iter()
        .map(|member| member.url.to_string())
        .collect::<Vec<_>>()
        .join(",")
}

/// Returns what keeps the files from giving etcd the URLs that they seem to give.
pub fn obstacles(member: &MemberHost) -> Vec<Finding> {
    let config = &member.config;
    let flags = [
        "name",
        "initial-cluster",
        Side::Client.flags().listen,
        Side::Client.flags().advertise,
    ];
    let is_touched = flags
        .iter()
        .any(|flag| config.effective.text(flag) != config.intended.text(flag));
    let findings = dropped_lines::of_reading(member)
        .into_iter()
        .filter(|finding| finding.is_error() && (is_touched || !config.unread.is_empty()));
    let given = flags
        .iter()
        .filter_map(|flag| config.intended.get(flag))
        .filter(|setting| setting.is_known);
    findings
        .chain(given.filter_map(|setting| {
            crate::members::values::invalid(setting, &config.intended, false)
        }))
        .collect()
}

/// Derives one URL for each member. A member without a file is taken to be set up like one that
/// has, on the host of its peer URL.
pub fn derive(configs: &[MemberConfig]) -> Result<Vec<ClientUrl>, Finding> {
    let mut own = HashMap::new();
    let mut peers = Vec::new();
    let mut seen = HashSet::new();
    for settings in configs.iter().map(|config| &config.intended) {
        let unknown = |flag| {
            ambiguous(
                settings,
                flag,
                format!("{} is not known from the file", settings.spell(flag)),
            )
        };
        let listed = settings
            .initial_cluster()
            .ok_or_else(|| unknown("initial-cluster"))?;
        let is_linked = peers.is_empty()
            || listed.iter().flat_map(|peer| &peer.urls).any(|url| {
                peers
                    .iter()
                    .any(|(peer, _): &(Peer, _)| peer.urls.contains(url))
            });
        if !is_linked {
            return Err(ambiguous(
                settings,
                "initial-cluster",
                "the files describe separate clusters".to_owned(),
            ));
        }
        peers.extend(
            listed
                .into_iter()
                .filter(|peer| seen.insert(peer.name.clone()))
                .map(|peer| (peer, settings)),
        );
        own.extend(settings.name().zip(own_url(settings)));
    }
    let mut on_host = HashMap::<_, usize>::new();
    for host in peers.iter().flat_map(|(peer, _)| {
        peer.urls
            .iter()
            .map(|url| &url.host)
            .collect::<HashSet<_>>()
    }) {
        *on_host.entry(host).or_default() += 1;
    }
    let url_of = |(peer, model): &(Peer, &Settings)| {
        let url = match own.get(&peer.name) {
            Some(url) => url.clone(),
            None => by_analogy(peer, model, &on_host).map_err(|why| {
                ambiguous(
                    model,
                    "initial-cluster",
                    format!(
                        "the client URL of {} cannot be determined: {why}",
                        shown(&peer.name)
                    ),
                )
            })?,
        };
        Ok(ClientUrl {
            name: peer.name.clone(),
            url,
        })
    };
    peers.iter().map(url_of).collect()
}

fn best(urls: impl IntoIterator<Item = Endpoint>) -> Option<Endpoint> {
    best_url(urls).filter(|url| !url.host.is_unspecified())
}

/// Returns the advertised client URL, with the scheme that is really served there.
fn own_url(settings: &Settings) -> Option<Endpoint> {
    let listened = settings.listened(Side::Client);
    let peer_host = || best(settings.advertise(Side::Peer)?).map(|url| url.host);
    let advertised = if settings.has(Side::Client.flags().advertise)
        || !settings.has(Side::Client.flags().listen)
    {
        settings.advertise(Side::Client)
    } else {
        None
    };
    let is_peer_port = |url: &Endpoint| {
        settings
            .listened(Side::Peer)
            .iter()
            .any(|peer| peer.port == url.port)
    };
    let with_host = |url: Endpoint| {
        Some(if url.host.is_unspecified() {
            Endpoint {
                host: peer_host()?,
                ..url
            }
        } else {
            url
        })
    };
    let url = best(
        advertised
            .into_iter()
            .flatten()
            .filter(|url| !is_peer_port(url))
            .filter_map(with_host),
    )
    .or_else(|| best(listened.iter().cloned().filter_map(with_host)))?;
    let schemes: Vec<_> = listened
        .iter()
        .filter(|listener| listener.port == url.port)
        .map(|listener| listener.scheme)
        .collect();
    match schemes.first() {
        Some(scheme) if !schemes.contains(&url.scheme) => Some(url.with_scheme(*scheme)),
        _ => Some(url.clone()),
    }
}

fn by_analogy(
    peer: &Peer,
    model: &Settings,
    on_host: &HashMap<&UrlHost, usize>,
) -> Result<Endpoint, String> {
    let own_peers = model.advertised(Side::Peer);
    let pattern = own_url(model).or_else(|| {
        model
            .listen(Side::Client)?
            .into_iter()
            .max_by_key(|url| url.scheme)
    });
    let pattern = pattern.ok_or("the file has no client URL to derive it from")?;
    let hosts: HashSet<_> = peer.urls.iter().map(|url| &url.host).collect();
    // With several networks, the member's own URLs show which of them the clients use.
    let position = if own_peers.len() == peer.urls.len() {
        own_peers.iter().position(|url| url.host == pattern.host)
    } else {
        None
    };
    let url = peer
        .urls
        .get(position.unwrap_or(0))
        .ok_or("it has no peer URL with a host")?;
    let is_apart = !own_peers.is_empty()
        && !pattern.host.is_unspecified()
        && own_peers.iter().all(|url| url.host != pattern.host);
    let are_addresses = own_peers
        .iter()
        .chain([&pattern])
        .all(|url| matches!(url.host, UrlHost::Ip(_)));
    Err(if on_host.get(&url.host).is_some_and(|count| *count > 1) {
        format!("it shares the host {} with another member", url.host)
    } else if !own_peers.is_empty() && own_peers.iter().all(|own| own.port != url.port) {
        "its peer port is not this member's, so its client port may differ too".to_owned()
    } else if hosts.len() > 1 && position.is_none() {
        format!(
            "it has several hosts: {}",
            text::list(peer.urls.iter().map(|url| &url.host))
        )
    } else if is_apart && (are_addresses || pattern.host.is_loopback()) {
        format!(
            "this member serves clients on {}, which is not its peer address",
            pattern.host
        )
    } else {
        return Ok(Endpoint {
            host: url.host.clone(),
            ..pattern
        });
    })
}

fn ambiguous(settings: &Settings, flag: &str, message: String) -> Finding {
    let fix = "pass the files of all members of one cluster, or ask the cluster with --live";
    member::ENDPOINTS_AMBIGUOUS
        .finding(message, fix)
        .at(settings.place(flag))
}

/// Takes the URLs from the list that the running members have stored. There are none if the
/// findings say why not.
pub fn of_cluster(members: &Members, now: Timestamp) -> (Findings, Option<Vec<ClientUrl>>) {
    let states = || members.groups.iter().flat_map(|group| &group.state);
    let ids: HashSet<_> = states()
        .flat_map(|state| state.clusters().into_keys())
        .collect();
    let stored = states()
        .flat_map(|state| &state.members)
        .map(|member| member.stored_list())
        .find(|stored| !stored.is_empty());
    let mut found = Findings::default();
    let stored = if ids.len() <= 1 { stored } else { None };
    let Some(stored) = stored else {
        found
            .list
            .extend(members.all().flat_map(|member| member.pki.faults.clone()));
        for group in &members.groups {
            found.add(running::check(group, found.has_error(), now));
        }
        let fix = "ask with kubeadm-etcd members status and a client certificate";
        let silent = member::ENDPOINTS_AMBIGUOUS
            .finding("no member of these files gave its list", fix)
            .fatal();
        found.add((!found.has_error()).then_some(silent));
        return (found, None);
    };
    let mut urls = Vec::new();
    for member in stored {
        match best(member.client_endpoints()) {
            Some(url) if !member.is_learner => urls.push(ClientUrl {
                name: member.label(),
                url,
            }),
            _ => found.add(left_out(member)),
        }
    }
    urls.sort_by(|one, other| one.name.cmp(&other.name));
    (found, Some(urls))
}

fn left_out(member: &Member) -> Finding {
    let (code, why) = if member.name.is_empty() {
        (&member::UNSTARTED, "has never started")
    } else if member.is_learner {
        (&etcd::LEARNER, "is a learner, which serves no API server")
    } else {
        (
            &member::ADVERTISE,
            "advertises no client URL that can be called",
        )
    };
    code.finding(
        format!("member {} is left out: it {why}", member.label()),
        code.remedy,
    )
    .with_severity(Severity::Warning)
}
