//! A cluster's client URLs, from its members' files or from the cluster itself.

use std::collections::{HashMap, HashSet};

use super::network::Names;
use super::{Subject, live, outcome, pem_files, running, values};
use crate::codes::member;
use crate::context::Context;
use crate::etcd::{Endpoint, Host, Member, Scheme};
use crate::members::settings::{MemberConfig, Peer, Settings, Side, shown};
use crate::report::{Finding, Report, Severity};
use crate::words;

#[derive(Clone, Debug, serde::Serialize)]
pub struct ClientUrl {
    pub name: String,
    pub url: Endpoint,
}

pub fn joined(members: &[ClientUrl]) -> String {
    members.iter().map(|member| member.url.to_string()).collect::<Vec<_>>().join(",")
}

/// What keeps the files from giving etcd the URLs that they seem to give.
pub fn obstacles(configs: &[MemberConfig], context: &Context) -> Vec<Finding> {
    let flags = ["name", "initial-cluster", Side::Client.flags().listen, Side::Client.flags().advertise];
    let of_member = |config| {
        let subject = Subject::observe(config, &Names::default(), context);
        let is_touched = flags.iter().any(|flag| config.effective.text(flag) != config.intended.text(flag));
        let findings = outcome::of_reading(&subject)
            .into_iter()
            .filter(|finding| finding.is_error() && (is_touched || !config.unread.is_empty()));
        let given = flags.iter().filter_map(|flag| config.intended.get(flag)).filter(|setting| setting.is_known);
        findings.chain(given.filter_map(|setting| values::invalid(setting, &config.intended))).collect::<Vec<_>>()
    };
    configs.iter().flat_map(of_member).collect()
}

/// One URL a member. A member without a file is taken to be set up like one that has, on the host of its peer URL.
pub fn derive(configs: &[MemberConfig]) -> Result<Vec<ClientUrl>, Finding> {
    let mut own = HashMap::new();
    let (mut peers, mut seen) = (Vec::new(), HashSet::new());
    for settings in configs.iter().map(|config| &config.intended) {
        let unknown = |flag| ambiguous(settings, flag, format!("{} is not known from the file", settings.spell(flag)));
        let listed = settings.initial_cluster().ok_or_else(|| unknown("initial-cluster"))?;
        let is_linked = peers.is_empty()
            || listed
                .iter()
                .flat_map(|peer| &peer.urls)
                .any(|url| peers.iter().any(|(peer, _): &(Peer, _)| peer.urls.contains(url)));
        if !is_linked {
            return Err(ambiguous(settings, "initial-cluster", "the files describe separate clusters".to_owned()));
        }
        peers.extend(listed.into_iter().filter(|peer| seen.insert(peer.name.clone())).map(|peer| (peer, settings)));
        own.extend(settings.name().zip(own_url(settings)));
    }
    let mut on_host = HashMap::<_, usize>::new();
    peers
        .iter()
        .flat_map(|(peer, _)| peer.urls.iter().map(|url| &url.host).collect::<HashSet<_>>())
        .for_each(|host| *on_host.entry(host).or_default() += 1);
    let url_of = |(peer, model): &(Peer, &Settings)| {
        let url = match own.get(&peer.name) {
            Some(url) => url.clone(),
            None => by_analogy(peer, model, &on_host).map_err(|why| {
                ambiguous(
                    model,
                    "initial-cluster",
                    format!("the client URL of {} cannot be told: {why}", shown(&peer.name)),
                )
            })?,
        };
        Ok(ClientUrl { name: peer.name.clone(), url })
    };
    peers.iter().map(url_of).collect()
}

/// https before http, and loopback last.
pub fn best(urls: impl IntoIterator<Item = Endpoint>) -> Option<Endpoint> {
    urls.into_iter()
        .filter(|url| !url.host.is_unspecified())
        .min_by_key(|url| (url.host.is_loopback(), url.scheme == Scheme::Http))
}

/// The advertised client URL, with the scheme that is really served there.
fn own_url(settings: &Settings) -> Option<Endpoint> {
    let listened = settings.listen(Side::Client).unwrap_or_default();
    let peer_host = || best(settings.advertise(Side::Peer)?).map(|url| url.host);
    let advertised = settings
        .advertise(Side::Client)
        .filter(|_| settings.has(Side::Client.flags().advertise) || !settings.has(Side::Client.flags().listen));
    let is_peer_port =
        |url: &Endpoint| settings.listen(Side::Peer).unwrap_or_default().iter().any(|peer| peer.port == url.port);
    let with_host =
        |url: Endpoint| Some(if url.host.is_unspecified() { Endpoint { host: peer_host()?, ..url } } else { url });
    let url = best(advertised.into_iter().flatten().filter(|url| !is_peer_port(url)).filter_map(with_host))
        .or_else(|| best(listened.iter().cloned().filter_map(with_host)))?;
    let schemes: Vec<_> =
        listened.iter().filter(|listener| listener.port == url.port).map(|listener| listener.scheme).collect();
    Some(
        schemes
            .first()
            .filter(|_| !schemes.contains(&url.scheme))
            .map_or(url.clone(), |scheme| url.with_scheme(*scheme)),
    )
}

fn by_analogy(peer: &Peer, model: &Settings, on_host: &HashMap<&Host, usize>) -> Result<Endpoint, String> {
    let own_peers = model.advertise(Side::Peer).unwrap_or_default();
    let pattern = own_url(model).or_else(|| model.listen(Side::Client)?.into_iter().max_by_key(|url| url.scheme));
    let pattern = pattern.ok_or("the file gives no client URL to go by")?;
    let hosts: HashSet<_> = peer.urls.iter().map(|url| &url.host).collect();
    // With several networks, the member's own URLs show which of them the clients use.
    let position =
        own_peers.iter().position(|url| url.host == pattern.host).filter(|_| own_peers.len() == peer.urls.len());
    let url = peer.urls.get(position.unwrap_or(0)).ok_or("it has no peer URL with a host")?;
    let is_apart =
        !own_peers.is_empty() && !pattern.host.is_unspecified() && own_peers.iter().all(|url| url.host != pattern.host);
    let are_addresses = own_peers.iter().chain([&pattern]).all(|url| matches!(url.host, Host::Ip(_)));
    Err(match () {
        () if on_host.get(&url.host).is_some_and(|count| *count > 1) => {
            format!("it shares the host {} with another member", url.host)
        }
        () if !own_peers.is_empty() && own_peers.iter().all(|own| own.port != url.port) => {
            "its peer port is not this member's, so its client port may differ too".to_owned()
        }
        () if hosts.len() > 1 && position.is_none() => {
            format!("it has several hosts: {}", words::list(peer.urls.iter().map(|url| &url.host)))
        }
        () if is_apart && (are_addresses || pattern.host.is_loopback()) => {
            format!("this member serves clients on {}, which is not its peer address", pattern.host)
        }
        () => return Ok(Endpoint { host: url.host.clone(), ..pattern }),
    })
}

fn ambiguous(settings: &Settings, flag: &str, message: String) -> Finding {
    let fix = "pass the files of all members of one cluster, or ask the cluster with --live";
    member::ENDPOINTS_AMBIGUOUS.finding(message, fix).at(settings.place(flag))
}

/// Asks the members of the files, with their own certificates. None if the report says why not.
pub async fn ask(configs: &[MemberConfig], context: &Context, report: &mut Report) -> Option<Vec<ClientUrl>> {
    let mut names = Names::read(context);
    names.look_up(configs.iter().flat_map(|config| super::network::hosts_of(&config.intended)), context).await;
    let mut subjects: Vec<_> = configs.iter().map(|config| Subject::observe(config, &names, context)).collect();
    pem_files::attach(&mut subjects, &names, context, &mut report.fork());
    let sighting = live::observe(&subjects.iter().collect::<Vec<_>>(), context).await;
    let ids: HashSet<_> = sighting.members.iter().filter_map(live::Running::cluster_id).collect();
    let from_peers =
        sighting.others.iter().filter_map(|(_, call)| Some(call.outcome.as_ref().ok()?.members.as_slice()));
    let stored = sighting.members.iter().map(live::Running::stored).chain(from_peers).find(|stored| !stored.is_empty());
    let Some(stored) = stored.filter(|_| ids.len() <= 1) else {
        report.add_all(subjects.iter().flat_map(|subject| subject.pki.faults.clone()));
        running::judge(&sighting, report.failed(), context, report);
        let silent = member::ENDPOINTS_AMBIGUOUS.finding(
            "no member of these files gave its list",
            "ask with kubeadm-etcd members status and a client certificate",
        );
        if !report.failed() {
            report.stop(silent);
        }
        return None;
    };
    let mut urls = Vec::new();
    for member in stored {
        match best(member.client_endpoints()).filter(|_| !member.is_learner) {
            Some(url) => urls.push(ClientUrl { name: member.label(), url }),
            None => report.add(left_out(member)),
        }
    }
    urls.sort_by(|one, other| one.name.cmp(&other.name));
    Some(urls)
}

fn left_out(member: &Member) -> Finding {
    let (code, why) = match () {
        () if member.name.is_empty() => (&member::UNSTARTED, "has never started"),
        () if member.is_learner => (&crate::codes::etcd::LEARNER, "is a learner, which serves no API server"),
        () => (&member::ADVERTISE, "advertises no client URL that can be called"),
    };
    code.finding(format!("member {} is left out: it {why}", member.label()), code.remedy)
        .with_severity(Severity::Warning)
}
