//! Several members' files against each other.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use member_config::{Settings, Side, shown};
use net::{Endpoint, UrlHost};
use observe::members::{Locality, MemberHost};
use report::codes::member;
use report::{Command, Finding, Findings, Fix, Severity};

use crate::members::listeners::ListenPorts;

/// With different values, the cluster behaves differently after each election.
const SHARED_SETTINGS: [&str; 5] = [
    "quota-backend-bytes",
    "auto-compaction-mode",
    "auto-compaction-retention",
    "max-request-bytes",
    "max-txn-ops",
];

/// Compares the settings on a member's host with those that the cluster directory has for it.
pub fn with_chosen(on_host: &Settings, chosen: &Settings) -> Option<Finding> {
    let (own, wanted) = (on_host.values(), chosen.values());
    // The directory keeps the list of members up to date in files that it need not install.
    let flags = own
        .keys()
        .chain(wanted.keys())
        .filter(|flag| !flag.starts_with("initial-cluster"));
    let differing: BTreeSet<_> = flags
        .filter(|flag| own.get(*flag) != wanted.get(*flag))
        .collect();
    let message = format!(
        "member {} has other settings on its host than in the cluster directory: {}",
        shown(&on_host.name().unwrap_or_default()),
        text::list(&differing)
    );
    let fix = Fix::from("to keep the host's, run ")
        + Command::Refresh
        + "; to install the directory's, run "
        + Command::change("restart");
    let finding = member::DISAGREE.finding(message, fix);
    Some(
        finding
            .at(on_host.place(differing.first()?))
            .with_severity(Severity::Warning),
    )
}

pub fn separate(clusters: &[Vec<&MemberHost>]) -> Option<Finding> {
    let known: Vec<_> = clusters
        .iter()
        .filter(|cluster| {
            cluster
                .iter()
                .all(|member| member.settings().initial_cluster().is_some())
        })
        .collect();
    let lone = known
        .iter()
        .filter_map(|cluster| cluster.first())
        .find(|member| member.settings().is_alone());
    if known.len() <= 1 {
        return None;
    }
    let member = lone.or(known.get(1)?.first())?;
    let groups = known.iter().map(|cluster| {
        format!(
            "[{}]",
            text::list(cluster.iter().map(|member| &member.label))
        )
    });
    let message = format!(
        "these members form {} separate clusters: {}",
        known.len(),
        text::list(groups)
    );
    let fix = format!(
        "if they should be one, list them all in each {}",
        member.settings().spell("initial-cluster")
    );
    // One file that starts several, none of which lists another, means them to be apart.
    let is_meant = known
        .iter()
        .copied()
        .flatten()
        .all(|it| it.settings().is_alone() && it.config.path == member.config.path);
    let severity = if lone.is_some() && !is_meant {
        Severity::Warning
    } else {
        Severity::Note
    };
    Some(
        member::SEPARATE
            .finding(message, fix)
            .at(member.settings().place("initial-cluster"))
            .with_severity(severity),
    )
}

pub fn check(cluster: &[&MemberHost]) -> Findings {
    // Containers that stand alone may all advertise the same 0.0.0.0 or localhost.
    let is_island = |member: &&MemberHost| {
        let is_own = |url: &Endpoint| url.host.is_loopback() || url.host.is_unspecified();
        !member.config.execution.is_on_host_network()
            && member.settings().listed_peer_urls().all(|url| is_own(&url))
    };
    if cluster.len() < 2
        || cluster
            .iter()
            .all(|member| is_island(member) && member.settings().is_alone())
    {
        return Findings::default();
    }
    let is_formed = cluster.iter().any(|member| member.may_have_data());
    let initial_members: Vec<_> = cluster
        .iter()
        .copied()
        .filter(|member| !member.settings().joins())
        .collect();
    let entries = |member: &MemberHost| -> Option<BTreeSet<String>> {
        let peers = member.settings().initial_cluster()?;
        Some(
            peers
                .iter()
                .flat_map(|peer| {
                    peer.urls
                        .iter()
                        .map(|url| format!("{}={url}", shown(&peer.name)))
                })
                .collect(),
        )
    };
    let mut findings = duplicates(cluster);
    let (effect, severity) = if is_formed {
        (
            "which would split the cluster if it were created again",
            Severity::Warning,
        )
    } else {
        (
            "so the two get different cluster IDs and refuse each other",
            Severity::Error,
        )
    };
    for (member, own, model, usual) in odd_ones(&initial_members, entries) {
        let only = |label: &str, extra: Vec<&String>| {
            (!extra.is_empty()).then(|| format!("only {label} has {}", text::list(extra)))
        };
        let parts = [
            only(&member.label, own.difference(&usual).collect()),
            only(&model.label, usual.difference(&own).collect()),
        ];
        let detail = parts
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" and ");
        findings.push(
            differs(
                member,
                model,
                "initial-cluster",
                &format!("{effect}: {detail}"),
            )
            .with_severity(severity),
        );
    }
    let token = |member: &MemberHost| {
        Some(
            member
                .settings()
                .text("initial-cluster-token")?
                .into_owned(),
        )
    };
    for (member, _, model, _) in odd_ones(&initial_members, token) {
        findings
            .push(differs(member, model, "initial-cluster-token", effect).with_severity(severity));
    }
    for flag in ["heartbeat-interval", "election-timeout"] {
        for (member, own, model, usual) in
            odd_ones(cluster, |member| member.settings().number(flag))
        {
            let detail = format!("{own} ms against {usual} ms, which causes needless elections");
            findings.push(differs(member, model, flag, &detail).with_severity(Severity::Warning));
        }
    }
    for flag in SHARED_SETTINGS {
        for (member, own, model, usual) in odd_ones(cluster, |member| {
            Some(member.settings().text(flag)?.into_owned())
        }) {
            let detail = format!("{} against {}", shown(&own), shown(&usual));
            findings.push(differs(member, model, flag, &detail).with_severity(Severity::Warning));
        }
    }
    let agreed = || {
        Findings::passed(format!(
            "{} agree with each other",
            text::list(cluster.iter().map(|member| &member.label))
        ))
    };
    if findings.is_empty() {
        agreed()
    } else {
        findings.into()
    }
}

fn differs(member: &MemberHost, model: &MemberHost, flag: &str, detail: &str) -> Finding {
    let name = member.settings().spell(flag);
    let message = format!(
        "{name} of {} differs from that of {}, {detail}",
        member.label, model.label
    );
    member::DISAGREE
        .finding(message, format!("give every member the same {name}"))
        .at(member.settings().place(flag))
}

/// Returns each member whose value is not the most common one, with a member that has that, and
/// both values.
fn odd_ones<'a, T: Clone + Eq + Hash>(
    members: &[&'a MemberHost],
    value: impl Fn(&MemberHost) -> Option<T>,
) -> Vec<(&'a MemberHost, T, &'a MemberHost, T)> {
    let values: Vec<_> = members
        .iter()
        .filter_map(|member| Some((*member, value(member)?)))
        .collect();
    let mut counts = HashMap::new();
    for (_, value) in &values {
        *counts.entry(value).or_insert(0) += 1;
    }
    let Some((model, usual)) = values
        .iter()
        .rev()
        .max_by_key(|(_, value)| counts.get(value))
    else {
        return Vec::new();
    };
    values
        .iter()
        .filter(|(_, own)| own != usual)
        .map(|(member, own)| (*member, own.clone(), *model, usual.clone()))
        .collect()
}

fn duplicates(cluster: &[&MemberHost]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut owners = HashMap::new();
    let mut ports = HashMap::<_, ListenPorts<&MemberHost>>::new();
    for &member in cluster {
        let settings = member.settings();
        let advertised = |side| settings.advertised(side);
        // Members share a host if they advertise the same one, or run on this machine.
        let host = match advertised(Side::Peer).first() {
            _ if !member.config.execution.is_on_host_network() => None,
            Some(url) if url.host.is_loopback() || member.locality_to_us() == Locality::Here => {
                Some(String::new())
            }
            other => other.map(|url| url.host.to_string()),
        };
        let storage = settings
            .text("data-dir")
            .map(|directory| member.config.execution.storage(&directory));
        let directory = storage.and_then(|storage| storage.path().map(ToOwned::to_owned));
        // Clients may be sent to one load balancer by name, and each host has its own loopback.
        let is_own = |url: &Endpoint| matches!(url.host, UrlHost::Ip(ip) if !ip.is_loopback() && !ip.is_unspecified());
        let mut claims = vec![("name", None, settings.name())];
        claims.extend(
            advertised(Side::Peer)
                .iter()
                .map(|url| (Side::Peer.flags().advertise, None, Some(url.authority()))),
        );
        claims.extend(
            advertised(Side::Client)
                .iter()
                .filter(|url| is_own(url))
                .map(|url| (Side::Client.flags().advertise, None, Some(url.authority()))),
        );
        claims.push((
            "data-dir",
            host.clone(),
            host.as_ref()
                .and(directory)
                .map(|directory| directory.display().to_string()),
        ));
        let before = findings.len();
        for (flag, scope, value) in claims
            .into_iter()
            .filter_map(|(flag, scope, value)| Some((flag, scope, value?)))
        {
            let owner: &MemberHost = owners.entry((flag, scope, value.clone())).or_insert(member);
            if !std::ptr::eq(owner, member) {
                let message = format!(
                    "{} is {} here and in {}",
                    settings.spell(flag),
                    shown(&value),
                    owner.config.home
                );
                // Clients may be sent to one virtual address.
                let severity = if flag == Side::Client.flags().advertise {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                let finding = member::DUPLICATE.finding(message, "give each member its own");
                findings.push(finding.at(settings.place(flag)).with_severity(severity));
            }
        }
        if findings.len() != before {
            continue;
        }
        let Some(host) = host else { continue };
        for side in Side::BOTH {
            for url in settings.listened(side) {
                let owner = ports.entry(host.clone()).or_default().claim(&url, member);
                if let Some(owner) = owner.filter(|owner| !std::ptr::eq(*owner, member)) {
                    let message = format!(
                        "{} listens on {}, and {} on the same host takes that port too",
                        member.label,
                        url.authority(),
                        owner.label
                    );
                    findings.push(
                        member::PORT_CONFLICT
                            .finding(message, "give each member its own ports")
                            .at(settings.place(side.flags().listen)),
                    );
                }
            }
        }
    }
    findings
}
