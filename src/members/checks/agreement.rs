//! Several members' files against each other.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use super::Subject;
use super::network::Locality;
use super::values::Ports;
use crate::codes::member;
use crate::etcd::Endpoint;
use crate::members::settings::{Side, shown};
use crate::report::{Finding, Report, Severity};
use crate::words;

/// Groups the members that have a peer address in common, so that the files of several clusters can be given at once.
pub fn clusters<'a, 'b>(subjects: &'a [Subject<'b>]) -> Vec<Vec<&'a Subject<'b>>> {
    let mut parents: Vec<_> = (0..subjects.len()).collect();
    let root = |parents: &[usize], mut index: usize| {
        while parents[index] != index {
            index = parents[index];
        }
        index
    };
    let mut first_to_name = HashMap::new();
    for (index, subject) in subjects.iter().enumerate() {
        let settings = subject.settings;
        let listed = settings.initial_cluster().filter(|_| settings.has("initial-cluster")).unwrap_or_default();
        let own =
            settings.advertise(Side::Peer).filter(|_| settings.has(Side::Peer.flags().advertise)).unwrap_or_default();
        for url in listed.into_iter().flat_map(|peer| peer.urls).chain(own) {
            let other = *first_to_name.entry(url.authority()).or_insert(index);
            let (one, other) = (root(&parents, index), root(&parents, other));
            parents[one.max(other)] = one.min(other);
        }
    }
    let mut groups = vec![Vec::new(); subjects.len()];
    subjects.iter().enumerate().for_each(|(index, subject)| groups[root(&parents, index)].push(subject));
    groups.retain(|group| !group.is_empty());
    groups
}

pub fn separate(clusters: &[Vec<&Subject>]) -> Option<Finding> {
    let known: Vec<_> = clusters
        .iter()
        .filter(|cluster| cluster.iter().all(|subject| subject.settings.initial_cluster().is_some()))
        .collect();
    let lone = known.iter().filter_map(|cluster| cluster.first()).find(|subject| subject.settings.is_alone());
    let subject = lone.or(known.get(1)?.first()).filter(|_| known.len() > 1)?;
    let groups = known.iter().map(|cluster| format!("[{}]", words::list(cluster.iter().map(|subject| &subject.label))));
    let message = format!("these members form {} separate clusters: {}", known.len(), words::list(groups));
    let fix = format!("if they should be one, list them all in each {}", subject.settings.spell("initial-cluster"));
    let severity = if lone.is_some() { Severity::Warning } else { Severity::Note };
    Some(member::SEPARATE.finding(message, fix).at(subject.settings.place("initial-cluster")).with_severity(severity))
}

/// `is_formed` says that the members were seen running as one cluster.
pub fn judge(cluster: &[&Subject], is_formed: bool, report: &mut Report) {
    if cluster.len() < 2 {
        return;
    }
    let is_formed = is_formed || cluster.iter().any(|subject| subject.has_data.get());
    let founders: Vec<_> = cluster.iter().copied().filter(|subject| !subject.settings.joins()).collect();
    let entries = |subject: &Subject| -> Option<BTreeSet<String>> {
        let peers = subject.settings.initial_cluster()?;
        Some(peers.iter().flat_map(|peer| peer.urls.iter().map(|url| format!("{}={url}", shown(&peer.name)))).collect())
    };
    let mut findings = duplicates(cluster);
    let (effect, severity) = match is_formed {
        true => ("which would split the cluster if it were founded again", Severity::Warning),
        false => ("so the two get different cluster IDs and refuse each other", Severity::Error),
    };
    for (subject, own, model, usual) in odd_ones(&founders, entries) {
        let only = |label: &str, extra: Vec<&String>| {
            (!extra.is_empty()).then(|| format!("only {label} has {}", words::list(extra)))
        };
        let parts = [
            only(&subject.label, own.difference(&usual).collect()),
            only(&model.label, usual.difference(&own).collect()),
        ];
        let detail = parts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        findings
            .push(differs(subject, model, "initial-cluster", &format!("{effect}: {detail}")).with_severity(severity));
    }
    let token = |subject: &Subject| Some(subject.settings.text("initial-cluster-token")?.into_owned());
    for (subject, _, model, _) in odd_ones(&founders, token) {
        findings.push(differs(subject, model, "initial-cluster-token", effect).with_severity(severity));
    }
    for flag in ["heartbeat-interval", "election-timeout"] {
        for (subject, own, model, usual) in odd_ones(cluster, |subject| subject.settings.number(flag)) {
            let detail = format!("{own} ms against {usual} ms, which brings needless elections");
            findings.push(differs(subject, model, flag, &detail).with_severity(Severity::Warning));
        }
    }
    if findings.is_empty() {
        report.pass(format!("{} agree with each other", words::list(cluster.iter().map(|subject| &subject.label))));
    }
    report.add_all(findings);
}

fn differs(subject: &Subject, model: &Subject, flag: &str, detail: &str) -> Finding {
    let name = subject.settings.spell(flag);
    let message = format!("{name} of {} differs from that of {}, {detail}", subject.label, model.label);
    member::DISAGREE.finding(message, format!("give every member the same {name}")).at(subject.settings.place(flag))
}

/// Each member whose value is not the most common one, with a member that has that, and both values.
fn odd_ones<'a, 'b, T: Clone + Eq + Hash>(
    members: &[&'a Subject<'b>],
    value: impl Fn(&Subject) -> Option<T>,
) -> Vec<(&'a Subject<'b>, T, &'a Subject<'b>, T)> {
    let values: Vec<_> = members.iter().filter_map(|subject| Some((*subject, value(subject)?))).collect();
    let mut counts = HashMap::new();
    values.iter().for_each(|(_, value)| *counts.entry(value).or_insert(0) += 1);
    let Some((model, usual)) = values.iter().rev().max_by_key(|(_, value)| counts.get(value)) else {
        return Vec::new();
    };
    values
        .iter()
        .filter(|(_, own)| own != usual)
        .map(|(subject, own)| (*subject, own.clone(), *model, usual.clone()))
        .collect()
}

fn duplicates(cluster: &[&Subject]) -> Vec<Finding> {
    let (mut findings, mut owners, mut ports) = (Vec::new(), HashMap::new(), HashMap::<_, Ports<&Subject>>::new());
    for &subject in cluster {
        let settings = subject.settings;
        let advertised = |side| settings.advertise(side).unwrap_or_default();
        // Members share a host if they advertise the same one, or run on this machine.
        let host = match advertised(Side::Peer).first() {
            _ if !subject.config.runtime.is_on_host_network() => None,
            Some(url) if url.host.is_loopback() || subject.locality == Locality::Here => Some(String::new()),
            other => other.map(|url| url.host.to_string()),
        };
        let storage = settings.text("data-dir").map(|folder| subject.config.runtime.storage(&folder));
        let folder = storage.and_then(|storage| storage.on_disk(&Default::default()));
        // Clients may be sent to one load balancer by name, and each host has its own loopback.
        let is_own =
            |url: &Endpoint| matches!(url.host, crate::etcd::Host::Ip(ip) if !ip.is_loopback() && !ip.is_unspecified());
        let mut claims = vec![("name", None, settings.name())];
        claims.extend(
            advertised(Side::Peer).iter().map(|url| (Side::Peer.flags().advertise, None, Some(url.authority()))),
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
            folder.filter(|_| host.is_some()).map(|folder| folder.display().to_string()),
        ));
        let before = findings.len();
        for (flag, scope, value) in claims.into_iter().filter_map(|(flag, scope, value)| Some((flag, scope, value?))) {
            let owner: &Subject = owners.entry((flag, scope, value.clone())).or_insert(subject);
            if !std::ptr::eq(owner, subject) {
                let message =
                    format!("{} is {} here and in {}", settings.spell(flag), shown(&value), owner.config.home);
                findings.push(member::DUPLICATE.finding(message, "give each member its own").at(settings.place(flag)));
            }
        }
        let Some(host) = host.filter(|_| findings.len() == before) else { continue };
        for side in Side::BOTH {
            for url in settings.listen(side).unwrap_or_default() {
                let owner = ports.entry(host.clone()).or_default().claim(&url, subject);
                if let Some(owner) = owner.filter(|owner| !std::ptr::eq(*owner, subject)) {
                    let message = format!(
                        "{} listens on {}, and {} on the same host takes that port too",
                        subject.label,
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
