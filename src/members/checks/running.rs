//! Whether the members run, as one cluster, and reach each other.

use std::collections::BTreeMap;

use super::live::{PREFIX, PeerCall, Running, Sighting};
use super::{Subject, stale};
use crate::checks::endpoint::Caller;
use crate::codes::{etcd, member};
use crate::context::Context;
use crate::etcd::{Credentials, Fault, Member, Probe, Read};
use crate::members::settings::{DEFAULT_PEER_URL, Side};
use crate::report::{Finding, Report, Severity};
use crate::words;

/// `is_explained` says that the files hold a fault from which a member that is down or cut off would follow.
pub fn judge(sighting: &Sighting, is_explained: bool, context: &Context, report: &mut Report) {
    let alone: Vec<_> = sighting.members.iter().map(running_alone).collect();
    let is_any_lost = alone.iter().flatten().any(Finding::is_error);
    let mut causes: Vec<_> = alone.iter().flatten().cloned().collect();
    causes.extend(mismatch(sighting).filter(|_| !is_any_lost));
    let present = || {
        sighting
            .members
            .iter()
            .zip(&alone)
            .filter(|(_, alone)| !alone.as_ref().is_some_and(Finding::is_error))
            .map(|(member, _)| member)
    };
    causes.extend(present().flat_map(stale::judge));
    let mut calls = Vec::new();
    if let Some(caller) = sighting.caller {
        let is_up =
            sighting.members.iter().any(|member| std::ptr::eq(member.subject, caller) && !member.stored().is_empty());
        calls.extend(
            sighting
                .others
                .iter()
                .filter_map(|(name, call)| peer_fault(caller, name, call, context))
                .filter(|finding| is_up || finding.is_error()),
        );
        let remote = present().filter(|member| member.subject.locality != caller.locality && member.answer().is_some());
        calls.extend(
            remote.filter_map(|member| peer_fault(caller, &member.subject.label, member.peer.as_ref()?, context)),
        );
    }
    let is_explained = is_explained || causes.iter().any(Finding::is_error);
    let is_cut_off = !is_explained && calls.iter().any(Finding::is_error);
    report.add_all(causes);
    report.add_all(calls.into_iter().filter(|_| !is_explained));
    let mut members: Vec<_> = present().collect();
    // A member that is down is why the others have no quorum.
    members.sort_by_key(|member| !matches!(member.client, Some(Probe { outcome: Err(Fault::Refused), .. })));
    members.into_iter().for_each(|member| judge_client_port(member, is_explained || is_cut_off, context, report));
}

fn judge_client_port(member: &Running, is_explained: bool, context: &Context, report: &mut Report) {
    let (subject, check) = (member.subject, format!("the running member {}", member.subject.label));
    let Some(probe) = &member.client else {
        return report.skip(check, "it has no client URL that is known to reach it from this machine");
    };
    let caller = caller(&member.credentials, member.stored(), context);
    let has_pair = subject.pki.client.serving.is_some();
    let place = subject.settings.place(Side::Client.flags().advertise);
    let findings = match &probe.outcome {
        Ok(answer) => {
            report.add_all(caller.alarms(answer).into_iter().map(|finding| finding.at(&subject.config.home)));
            if matches!(answer.read, Read::Keys(_) | Read::WriteDenied | Read::Denied(_) | Read::Learner) {
                return report.pass(format!(
                    "{} runs at {}, one of {}",
                    subject.label,
                    probe.endpoint,
                    words::count(member.stored().len().max(1), "member")
                ));
            }
            caller.judge(probe).into_iter().filter(|finding| !finding.is(&etcd::SERVER_EXPIRING)).collect()
        }
        Err(fault @ Fault::ServerUntrusted) if !has_pair => {
            return report.skip(check, format!("{fault} by any file at hand"));
        }
        Err(Fault::ClientRefused(_) | Fault::Closed) if probe.handshake.asked_for.is_some() => {
            return report.skip(
                check,
                "it takes none of the certificates at hand; use members status with a client certificate",
            );
        }
        Err(Fault::TimedOut(_)) if member.stored().len() > 1 => vec![etcd::NO_QUORUM.finding(
            format!(
                "{} runs, and serves no client: it has not yet reached a majority of its {} members",
                subject.label,
                member.stored().len()
            ),
            "start the other members, and run this check on their hosts",
        )],
        Err(Fault::Refused) => vec![etcd::REFUSED.finding(
            format!("{} does not run with these settings: {} refuses connections", subject.label, probe.endpoint),
            "start it, or read its log for why it ended; members check --offline looks only at the files",
        )],
        Err(_) => caller.judge(probe),
    };
    match findings.first() {
        Some(first) if is_explained => report.skip(check, format!("mend the errors above first ({})", first.code.name)),
        _ => report.add_all(findings.into_iter().map(|finding| finding.at(place))),
    }
}

fn caller<'a>(credentials: &'a Credentials, members: &'a [Member], context: &Context) -> Caller<'a> {
    let (ca_setting, pair_settings) = ("the member's trusted CA file", "the member's certificate and key");
    Caller { credentials, ca_setting, pair_settings, prefix: PREFIX, members, now: context.now }
}

fn running_alone(member: &Running) -> Option<Finding> {
    let (subject, settings) = (member.subject, member.subject.settings);
    let stray = member
        .stray
        .as_ref()
        .and_then(|probe| Some((&probe.endpoint, probe.outcome.as_ref().ok()?.members.as_slice())));
    let (url, [only]) = stray.or_else(|| Some((&member.client.as_ref()?.endpoint, member.stored())))? else {
        return None;
    };
    let listed = settings.initial_cluster()?.len();
    let advertised = settings.advertise(Side::Peer).unwrap_or_default();
    let is_default =
        only.peer_urls == [DEFAULT_PEER_URL] && !advertised.iter().any(|url| url.is_address_of(DEFAULT_PEER_URL));
    if listed < 2 && !(is_default && stray.is_some()) {
        return None;
    }
    let how = if is_default { " on etcd's defaults" } else { "" };
    let message = format!(
        "the etcd at {url} runs alone{how}, as {:?} with the peer URL {}, while the file of {} lists {}",
        only.name,
        words::list(&only.peer_urls),
        subject.label,
        words::count(listed, "member")
    );
    let fix = match stray {
        Some(_) => {
            "see that the service gets the file's settings, and restart it; what was written meanwhile stays in the lone member's data folder"
        }
        None => {
            "its data says that it is alone: stop it, save a snapshot, move the data folder away and start it again; if the others were removed on purpose, shorten the list"
        }
    };
    let severity = if is_default || stray.is_some() { Severity::Error } else { Severity::Warning };
    Some(member::RUNNING_ALONE.finding(message, fix).at(settings.place("initial-cluster")).with_severity(severity))
}

fn mismatch(sighting: &Sighting) -> Option<Finding> {
    let given = sighting.members.iter().filter_map(|member| Some((member.cluster_id()?, &member.subject.label)));
    let others =
        sighting.others.iter().filter_map(|(name, call)| Some((call.outcome.as_ref().ok()?.cluster_id?, name)));
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    given.chain(others).for_each(|(id, name)| clusters.entry(id).or_default().push(name));
    let first = sighting.members.first().filter(|_| clusters.len() > 1)?;
    let parts: Vec<_> = clusters.iter().map(|(id, names)| format!("{id:x} has {}", words::list(names))).collect();
    let message = format!("the members run as {} clusters with different IDs: {}", clusters.len(), parts.join("; "));
    let fix = "keep the cluster whose data you need; stop each other member, move its data folder away, and add it to that cluster";
    Some(etcd::CLUSTER_MISMATCH.finding(message, fix).at(first.subject.settings.place("initial-cluster")))
}

/// What happened when this machine called another member as `from` does.
fn peer_fault(from: &Subject, name: &str, call: &PeerCall, context: &Context) -> Option<Finding> {
    let (fault, url, label) = (call.outcome.as_ref().err()?, &call.url, &from.label);
    let has_pair = from.pki.peer.caller().is_some_and(|pair| pair.identity().is_some());
    let credentials = super::live::credentials(from, from, Side::Peer);
    let judged = || {
        let probe = Probe { endpoint: url.clone(), handshake: call.handshake.clone(), outcome: Err(fault.clone()) };
        caller(&credentials, &[], context).judge(&probe).into_iter().next()
    };
    let finding = match fault {
        Fault::ServerUntrusted | Fault::ClientRefused(_) | Fault::Closed if !has_pair => return None,
        Fault::ClientRefused(_) => member::PEER_REJECTED.finding(
            format!("{name} at {url} refuses the peer certificate of {label}; it trusts {}", words::list(call.handshake.asked_for.iter().flatten())),
            format!("run this check on the host of {name}: compare its peer CA file and its clock, and restart it if that file changed"),
        ),
        Fault::Closed if call.handshake.asked_for.is_some() => member::SOURCE_ADDRESS.finding(
            format!("{name} at {url} takes the peer certificate of {label} and hangs up: no SAN matches the address that the call comes from"),
            format!("add that address, which the log of {name} shows as remote-addr, to the certificate's SANs"),
        ),
        Fault::ServesPlain => member::STORED_PEER_URL.finding(
            format!("{label} calls {name} at {url}, which speaks plain HTTP"),
            format!("restart {name} with https peer URLs"),
        ),
        Fault::ServerUntrusted => judged()?,
        _ => {
            let code = judged().map(|finding| finding.code).filter(|code| **code != etcd::PEER_PORT).unwrap_or(&etcd::UNREACHABLE);
            let message = format!("{label} cannot reach its peer {name} at {url}: {fault}");
            code.finding(message, format!("run this check on the host of {name}, and see that no firewall is in the way")).with_severity(Severity::Warning)
        }
    };
    Some(finding.at(&from.settings.place("initial-cluster").narrow(&url.to_string())))
}
