//! Whether the members accept each other's calls: by CA, by name, and by the address that a call
//! comes from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use jiff::Timestamp;
use member_config::{Settings, Side};
use net::{Endpoint, UrlHost};
use observe::members::{Loaded, Locality, MemberHost, Names, dns_names};
use pki::San;
use report::codes::{etcd, member};
use report::{Finding, Findings};

use crate::certificates::describe_sans;

const SKIP_FLAGS: [&str; 2] = [
    "experimental-peer-skip-client-san-verification",
    "peer-skip-client-san-verification",
];

pub fn check(cluster: &[&MemberHost], names: &Names, now: Timestamp) -> Findings {
    let mut found = Findings::default();
    // Members mostly trust the same CAs, so each distinct file is tried once.
    let mut verifiers: Vec<(&MemberHost, &Loaded)> = Vec::new();
    let mut seen = HashSet::new();
    for (member, ca) in cluster
        .iter()
        .filter_map(|member| Some((*member, member.pki.peer.ca.as_ref()?)))
    {
        if seen.insert(
            ca.certificates
                .iter()
                .map(|certificate| &certificate.der)
                .collect::<Vec<_>>(),
        ) {
            verifiers.push((member, ca));
        }
    }
    let filters: HashMap<_, _> = cluster
        .iter()
        .filter_map(|member| Some((filter_of(member.settings())?, *member)))
        .collect();
    let mut filters: Vec<_> = filters.into_iter().collect();
    filters.sort_by(|(one, _), (other, _)| one.cmp(other));
    found.add(no_common_version(cluster));
    for member in cluster
        .iter()
        .filter(|member| !member.settings().is_alone())
    {
        found.list.extend(loopback_names(member, names));
        found.add(proxied(member, other_peers(member)));
        let files = &member.pki.peer;
        if member.settings().serves_tls(Side::Peer) != Some(true) {
            continue;
        }
        let Some(caller) = files.caller() else {
            continue;
        };
        for pair in files.serving.iter().chain(&files.calling) {
            found.list.extend(
                verifiers
                    .iter()
                    .filter_map(|(verifier, ca)| distrust(member, pair, verifier, ca, now)),
            );
        }
        let is_other = |verifier: &MemberHost| {
            cluster.len() == 1 || !std::ptr::eq(verifier, *member) || filters.len() == 1
        };
        found.list.extend(
            filters
                .iter()
                .filter(|(_, verifier)| is_other(verifier))
                .filter_map(|(filter, verifier)| filtered(caller, filter, verifier)),
        );
        let mut others = cluster
            .iter()
            .filter(|other| cluster.len() == 1 || !std::ptr::eq(**other, *member));
        if others.any(|other| checks_source(other.settings())) {
            found.add(source_address(member, caller, names));
        }
    }
    found
}

/// etcd's peer transport heeds the proxy variables, as any of Go's HTTP clients does.
pub fn proxied(member: &MemberHost, peers: impl IntoIterator<Item = Endpoint>) -> Option<Finding> {
    let set = || {
        member
            .config
            .proxy_variables
            .iter()
            .filter(|(_, word)| !word.text.is_empty())
    };
    let variable = |name: &str| {
        set()
            .find(|(own, _)| own == name)
            .or_else(|| set().find(|(own, _)| *own == name.to_lowercase()))
    };
    let exempt = variable("NO_PROXY");
    if set().any(|(_, word)| !word.is_known) {
        return None;
    }
    let no_proxy = exempt.map_or("", |(_, word)| &word.text);
    let with_variable = |url: Endpoint| Some((variable(url.proxy_variable(no_proxy)?)?, url.host));
    let proxied: Vec<_> = peers.into_iter().filter_map(with_variable).collect();
    let ((name, word), _) = proxied.first()?;
    let hosts = text::list(
        proxied
            .iter()
            .map(|(_, host)| host)
            .collect::<BTreeSet<_>>(),
    );
    let message = format!(
        "{name} is set, so {} calls its peers {hosts} through the proxy",
        member.label
    );
    let fix = format!(
        "add them to {}, or remove the proxy from etcd's environment, and restart it",
        exempt.map_or("NO_PROXY", |(name, _)| name)
    );
    Some(etcd::PROXIED.finding(message, fix).at(&word.location))
}

/// The two settings hold for the peer ports too. etcd takes only `TLS1.2` and `TLS1.3` for them.
fn no_common_version(cluster: &[&MemberHost]) -> Option<Finding> {
    let with = |flag: &str, version: &str| {
        let mut secured = cluster
            .iter()
            .filter(|member| member.settings().serves_tls(Side::Peer) == Some(true));
        secured
            .find(|member| {
                member
                    .settings()
                    .text(flag)
                    .is_some_and(|text| text == version)
            })
            .copied()
    };
    let new = with("tls-min-version", "TLS1.3")?;
    let old = with("tls-max-version", "TLS1.2")?;
    let message = format!(
        "{} speaks only TLS 1.3, and {} only TLS 1.2, so neither can call the other",
        new.label, old.label
    );
    let finding = member::PEER_REJECTED.finding(
        message,
        "give all members the same tls-min-version and tls-max-version",
    );
    (!std::ptr::eq(new, old)).then(|| finding.at(new.settings().place("tls-min-version")))
}

fn distrust(
    member: &MemberHost,
    pair: &Loaded,
    verifier: &MemberHost,
    ca: &Loaded,
    now: Timestamp,
) -> Option<Finding> {
    let verdict = |ca: &Loaded| pki::verify(&pair.certificates, &ca.certificates, &[], now);
    let refusal = verdict(ca);
    let issuer = refusal.untrusted_issuer()?;
    // What the member's own CA file refuses has been reported already.
    if member
        .pki
        .peer
        .ca
        .as_ref()
        .is_some_and(|own| verdict(own).untrusted_issuer().is_some())
    {
        return None;
    }
    let has_namesake = ca.certificates.iter().any(|root| root.subject == *issuer);
    let lack = if has_namesake {
        "holds another CA of that name"
    } else {
        "lacks that CA"
    };
    let message = format!(
        "{} does not trust the peer certificate of {}, which is signed by {issuer}: its {} {lack}",
        verifier.label, member.label, ca.file.title
    );
    let fix = format!(
        "add that CA to the file and restart {}, or issue the certificate from a CA that is in it",
        verifier.label
    );
    Some(
        member::PEER_REJECTED
            .finding(message, fix)
            .at(&ca.file.location),
    )
}

fn filter_of(settings: &Settings) -> Option<(&'static str, String)> {
    let flag = ["peer-cert-allowed-cn", "peer-cert-allowed-hostname"]
        .into_iter()
        .find(|flag| settings.has(flag))?;
    if settings.demands_certificate(Side::Peer) != Some(true) {
        return None;
    }
    Some((flag, settings.text(flag)?.into_owned()))
}

fn filtered(
    caller: &Loaded,
    (flag, allowed): &(&str, String),
    verifier: &MemberHost,
) -> Option<Finding> {
    let leaf = caller.leaf();
    let by_name = flag.ends_with("-cn");
    let passes = |name: &str| {
        if by_name {
            leaf.subject.common_name.as_deref() == Some(name)
        } else {
            leaf.covers(&San::for_host(name))
        }
    };
    (!verifier
        .settings()
        .items(flag)?
        .iter()
        .any(|name| passes(name)))
    .then(|| {
        let has = if by_name {
            format!("its subject is {}", leaf.subject)
        } else {
            describe_sans(leaf)
        };
        let predicate = format!(
            "is refused by {} of {}, which allows only {allowed}: {has}",
            verifier.settings().spell(flag),
            verifier.label
        );
        caller.file.finding(
            &member::PEER_REJECTED,
            predicate,
            "issue it with an allowed name, or widen the filter",
        )
    })
}

fn checks_source(settings: &Settings) -> bool {
    let is_skipped = SKIP_FLAGS
        .iter()
        .any(|flag| settings.is_on(flag) == Some(true));
    settings.demands_certificate(Side::Peer) == Some(true) && !is_skipped
}

fn other_peers(member: &MemberHost) -> Vec<Endpoint> {
    let peers = member.settings().peers();
    let name = member.settings().name();
    peers
        .filter(|peer| Some(&peer.name) != name.as_ref())
        .flat_map(|peer| peer.urls)
        .collect()
}

/// Applies etcd's rule. It wants no SAN at all, an IP SAN that is the source, or a DNS SAN that
/// leads to it or that it leads to.
fn source_address(member: &MemberHost, caller: &Loaded, names: &Names) -> Findings {
    let mut found = Findings::default();
    let leaf = caller.leaf();
    let check = format!(
        "whether the peers accept the address that {} calls from",
        member.label
    );
    let advertised = member.settings().advertised(Side::Peer);
    let dns: Vec<_> = dns_names(leaf).collect();
    let lacks_own_host = member.pki.peer.calling.is_none()
        && advertised.iter().any(|url| !leaf.covers(&url.host.san()));
    if lacks_own_host || (dns.is_empty() && !leaf.sans.iter().any(|san| matches!(san, San::Ip(_))))
    {
        return found;
    }
    let own: Vec<_> = advertised
        .iter()
        .flat_map(|url| names.addresses(&url.host))
        .filter(|address| !address.is_loopback())
        .collect();
    let source_of = |destination: IpAddr| match destination {
        IpAddr::V4(address) if address.is_loopback() => Some(IpAddr::from([127, 0, 0, 1])),
        _ if destination.is_loopback() => Some(destination),
        _ if member.locality == Locality::Here => member.sources.get(&destination).copied(),
        _ => own
            .iter()
            .copied()
            .find(|address| address.is_ipv4() == destination.is_ipv4()),
    };
    let first_address = |url: &Endpoint| {
        names
            .addresses(&url.host)
            .into_iter()
            .min_by_key(IpAddr::is_ipv6)
    };
    let mut sources: Vec<_> = other_peers(member)
        .iter()
        .filter_map(first_address)
        .filter_map(source_of)
        .collect();
    sources.sort_unstable();
    sources.dedup();
    if sources.is_empty() {
        sources.extend(own.first());
    }
    if sources.is_empty() || !member.config.execution.is_on_host_network() {
        return Findings::skipped(check, "that address is not known here");
    }
    let resolved = |name: &String| names.addresses(&UrlHost::Name(name.clone()));
    for source in sources {
        let points_back = |name: &String| {
            names
                .names(source)
                .iter()
                .any(|own| San::Dns(name.clone()).covers(&San::for_host(own)))
        };
        if leaf.covers(&San::Ip(source))
            || dns
                .iter()
                .any(|name| resolved(name).contains(&source) || points_back(name))
        {
            continue;
        }
        // The peers' resolver decides, and may know more than this one.
        // A wildcard fits only by a reverse lookup, in which no peer knows more than the host itself.
        let is_settled = |name: &str| {
            name.starts_with("*.")
                && member.locality == Locality::Here
                && names.knows_names_of(source)
        };
        let is_open = |name: &String| {
            name != "localhost"
                && !is_settled(name)
                && (resolved(name).is_empty()
                    || (!source.is_loopback() && names.is_loopback(&UrlHost::Name(name.clone()))))
        };
        if dns.iter().any(is_open) {
            found.add(Findings::skipped(
                &check,
                format!(
                    "it depends on what they resolve {} to",
                    text::list(dns.iter().filter(|name| is_open(name)))
                ),
            ));
            continue;
        }
        let predicate = format!(
            "does not match {source}, the address that {} calls its peers from, so they close \
             the connection: {}",
            member.label,
            describe_sans(leaf)
        );
        found.add(caller.file.finding(
            &member::SOURCE_ADDRESS,
            predicate,
            format!("issue it again with the SAN IP:{source}"),
        ));
    }
    found
}

fn loopback_names(member: &MemberHost, names: &Names) -> Vec<Finding> {
    let own = member.settings().advertised(Side::Peer);
    let others = other_peers(member);
    let is_spread = own
        .iter()
        .chain(&others)
        .any(|url| !names.is_loopback(&url.host));
    let is_trap =
        |url: &&Endpoint| is_spread && !url.host.is_loopback() && names.is_loopback(&url.host);
    let finding = |url: &Endpoint, flag: &str, effect: &str| {
        let message = format!(
            "{} resolves to {} on this machine, {effect}",
            url.host,
            text::list(names.addresses(&url.host))
        );
        let fix = format!("map {} to its host's real address in /etc/hosts", url.host);
        member::NAME_LOOPBACK
            .finding(message, fix)
            .at(&member.settings().place(flag).narrow(&url.host.to_string()))
    };
    let of_own = own.iter().filter(is_trap).map(|url| {
        finding(
            url,
            Side::Peer.flags().advertise,
            "which is not the address that other members reach it at or see it call from",
        )
    });
    let called_from_here = if member.locality == Locality::Here {
        &others[..]
    } else {
        &[]
    };
    let of_others = called_from_here.iter().filter(is_trap).map(|url| {
        finding(
            url,
            "initial-cluster",
            &format!(
                "so the calls of {} to that member stay on this machine",
                member.label
            ),
        )
    });
    of_own.chain(of_others).collect()
}
