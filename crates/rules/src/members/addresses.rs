//! What a member tells others to call, against what it serves.

use member_config::{Settings, Side};
use net::{Endpoint, UrlHost};
use observe::members::MemberHost;
use report::codes::member;
use report::{Finding, Severity};

use super::client_urls;

pub fn check(settings: &Settings, member: &MemberHost) -> Vec<Finding> {
    let mut findings = Vec::new();
    let peer = Side::Peer.flags();
    // A member that joins, or has data, gets its peer URL from the cluster, so the default is never
    // used.
    let is_taken_from_cluster = !settings.has(peer.advertise)
        && settings.has(peer.listen)
        && (settings.joins() || member.has_data == Ok(true));
    for side in Side::BOTH {
        let (Some(listened), Some(advertised)) = (settings.listen(side), settings.advertise(side))
        else {
            continue;
        };
        let port = Port {
            settings,
            side,
            listened,
            is_mapped: !member.config.execution.is_on_host_network(),
        };
        let has_outer_url = advertised
            .iter()
            .any(|url| !url.host.is_loopback() && port.mismatch(url).is_none());
        let mismatch = |url: &Endpoint| {
            let is_spare = side == Side::Client && url.host.is_loopback() && has_outer_url;
            let is_spare = is_spare || (side == Side::Peer && is_taken_from_cluster);
            port.mismatch(url).map(|finding| {
                if is_spare {
                    finding.with_severity(Severity::Warning)
                } else {
                    finding
                }
            })
        };
        if !port.listened.is_empty() {
            findings.extend(
                advertised
                    .iter()
                    .filter_map(mismatch)
                    .min_by_key(|finding| finding.severity),
            );
        }
    }
    findings.extend(etcdctl_endpoints(settings, member));
    findings
}

/// Tells whether a listener takes calls to this host.
pub fn takes(listener: &Endpoint, host: &UrlHost) -> bool {
    listener.host.is_unspecified()
        || listener.host == *host
        || (is_localhost(&listener.host) && is_localhost(host))
}

fn is_localhost(host: &UrlHost) -> bool {
    ["localhost", "127.0.0.1", "::1"].contains(&host.to_string().as_str())
}

struct Port<'a> {
    settings: &'a Settings,
    side: Side,
    listened: Vec<Endpoint>,
    /// A container's ports and addresses may be other ones outside.
    is_mapped: bool,
}

impl Port<'_> {
    fn mismatch(&self, url: &Endpoint) -> Option<Finding> {
        let settings = self.settings;
        let flags = self.side.flags();
        let is_name = matches!(url.host, UrlHost::Name(_)) && !url.host.is_loopback();
        let on_port: Vec<_> = self
            .listened
            .iter()
            .filter(|listener| listener.port == url.port)
            .collect();
        let candidates = if on_port.is_empty() {
            self.listened.iter().collect()
        } else {
            on_port.clone()
        };
        let reached: Vec<_> = candidates
            .iter()
            .copied()
            .filter(|listener| {
                if is_name {
                    !listener.host.is_loopback()
                } else {
                    takes(listener, &url.host)
                }
            })
            .collect();
        let best = reached.iter().chain(&candidates).next()?;
        let other_side = settings.listened(if self.side == Side::Client {
            Side::Peer
        } else {
            Side::Client
        });
        let others_are_remote = || {
            settings
                .listed_peer_urls()
                .any(|url| matches!(url.host, UrlHost::Ip(ip) if !ip.is_loopback()))
        };
        let served = text::list(&self.listened);
        let right = Endpoint {
            host: url.host.clone(),
            ..(*best).clone()
        };
        let use_right = format!(
            "advertise {right}, or change {}",
            settings.spell(flags.listen)
        );
        let use_address = format!(
            "advertise an address that other machines reach, and have it in {}",
            settings.spell(flags.listen)
        );
        let (is_certain, predicate, fix) =
            if url.host.is_loopback() && reached.is_empty() && !self.is_mapped {
                let fix = format!(
                    "advertise {best}, or add {url} to {}",
                    settings.spell(flags.listen)
                );
                (
                    true,
                    format!("but the member listens only on {served}"),
                    fix,
                )
            } else if on_port.is_empty()
                && other_side.iter().any(|listener| listener.port == url.port)
            {
                (
                    true,
                    format!(
                        "but that is not the {} port: the member listens on {served}",
                        self.side
                    ),
                    use_right,
                )
            } else if (if reached.is_empty() {
                &candidates
            } else {
                &reached
            })
            .iter()
            .all(|listener| listener.scheme != url.scheme)
            {
                (
                    true,
                    format!(
                        "but the member serves {} there: it listens on {served}",
                        best.scheme
                    ),
                    use_right,
                )
            } else if on_port.is_empty() && !self.is_mapped {
                (
                    !is_name,
                    format!("but the member listens on another port: {served}"),
                    use_right,
                )
            } else if url.host.is_unspecified() {
                (
                    self.side == Side::Peer,
                    "which is not an address that another machine can call".to_owned(),
                    use_address,
                )
            } else if self.side == Side::Peer && url.host.is_loopback() && others_are_remote() {
                (
                    true,
                    "which members on other machines cannot reach".to_owned(),
                    use_address,
                )
            } else if reached.is_empty() {
                // NAT can lead to another address, and a name to loopback.
                let only_loopback = candidates
                    .iter()
                    .all(|listener| listener.host.is_loopback());
                let fix = format!(
                    "add {} to {}",
                    if is_name {
                        "the host's address".to_owned()
                    } else {
                        url.to_string()
                    },
                    settings.spell(flags.listen)
                );
                (
                    (only_loopback && !is_name) || url.host.is_loopback(),
                    format!("but the member listens only on {served}"),
                    fix,
                )
            } else {
                return None;
            };
        let is_needed = self.side == Side::Client
            || settings
                .initial_cluster()
                .is_some_and(|peers| peers.len() > 1);
        let by_default = if settings.has(flags.advertise) {
            "is"
        } else {
            "is not set, which means"
        };
        let message = format!(
            "{} {by_default} {url}, {predicate}",
            settings.spell(flags.advertise)
        );
        let place = settings
            .place(if settings.has(flags.advertise) {
                flags.advertise
            } else {
                flags.listen
            })
            .narrow(&url.to_string());
        let severity = if is_certain
            && is_needed
            && (settings.has(flags.advertise) || self.side == Side::Peer)
        {
            Severity::Error
        } else {
            Severity::Warning
        };
        Some(
            member::ADVERTISE
                .finding(message, fix)
                .at(&place)
                .with_severity(severity),
        )
    }
}

fn etcdctl_endpoints(settings: &Settings, member: &MemberHost) -> Option<Finding> {
    let written = member
        .config
        .etcdctl_endpoints
        .as_ref()
        .filter(|word| word.is_known)?;
    let listened = settings.listen(Side::Client)?;
    let own_peer = settings.listen(Side::Peer)?;
    let peers = settings.listed_peer_urls();
    let peers: std::collections::HashSet<_> = peers.map(|url| url.authority()).collect();
    let on = |listeners: &[Endpoint], url: &Endpoint| -> Vec<Endpoint> {
        listeners
            .iter()
            .filter(|listener| listener.port == url.port && takes(listener, &url.host))
            .cloned()
            .collect()
    };
    // Without a scheme, etcdctl goes by whether it has certificates.
    let parse = |text: &str| {
        text.parse()
            .map(|url| (url, true))
            .or_else(|_| format!("http://{text}").parse().map(|url| (url, false)))
    };
    let urls: Vec<(Endpoint, bool)> = written
        .text
        .split(',')
        .flat_map(|text| parse(text.trim()))
        .collect();
    let is_peer =
        |url: &Endpoint| peers.contains(&url.authority()) || !on(&own_peer, url).is_empty();
    let on_peer_port: Vec<_> = urls
        .iter()
        .map(|(url, _)| url)
        .filter(|url| is_peer(url))
        .collect();
    let message = if on_peer_port.is_empty() {
        let is_wrong = |(url, has_scheme): &&(Endpoint, bool)| {
            let listeners = on(&listened, url);
            *has_scheme
                && !listeners.is_empty()
                && listeners
                    .iter()
                    .all(|listener| listener.scheme != url.scheme)
        };
        let (url, _) = urls.iter().find(is_wrong)?;
        format!(
            "ETCDCTL_ENDPOINTS has {url}, and the member does not serve {} on that port",
            url.scheme
        )
    } else {
        let ports = text::list(on_peer_port.iter().map(|url| url.authority()));
        format!("ETCDCTL_ENDPOINTS names peer ports, which serve no clients: {ports}")
    };
    let fix = match client_urls::derive(std::slice::from_ref(&member.config)) {
        Ok(members) => format!("write {}", client_urls::joined(&members)),
        Err(_) => {
            "write the client URLs, which kubeadm-etcd members endpoints --live prints".to_owned()
        }
    };
    Some(
        member::ETCDCTL_ENDPOINTS
            .finding(message, fix)
            .at(&written.location),
    )
}
