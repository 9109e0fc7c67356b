//! Whether the members run, as one cluster, and reach each other.

use etcd_client::{Credentials, Fault, Member, Probe, Read};
use jiff::Timestamp;
use member_config::{DEFAULT_PEER_URL, Side};
use net::Endpoint;
use observe::members::{MemberGroup, MemberHost, RunningMember, credentials};
use observe::{ClusterState, HEALTH_PREFIX, PeerCall};
use report::codes::{etcd, member};
use report::{Finding, Findings, Fix, Severity};

use super::{isolation, stale};
use crate::advice::{Advice, recovery, replacement, snapshot};
use crate::endpoint::EndpointRules;
use crate::{membership, one_cluster, space, strain};

/// `is_explained` says that the files hold a fault from which a member that is down or cut off
/// would follow.
pub fn check(group: &MemberGroup, is_explained: bool, now: Timestamp) -> Findings {
    check_beside(group, is_explained, &|_| false, now)
}

/// Also leaves out that a member is down, where `has_own_cause` says that the reason has been
/// given.
pub fn check_beside(
    group: &MemberGroup,
    is_explained: bool,
    has_own_cause: &dyn Fn(&MemberHost) -> bool,
    now: Timestamp,
) -> Findings {
    let (Some(state), Some(first)) = (&group.state, group.members.first()) else {
        return Findings::default();
    };
    let mut running = group.running();
    let files = &group.client_paths();
    running.retain(|member| member.host.start.squatter.is_none() || !has_own_cause(member.host));
    let advice = Advice { state, files };
    let list = first.settings().place("initial-cluster");
    let alone: Vec<_> = running
        .iter()
        .map(|member| running_alone(member, advice))
        .collect();
    let mut found: Findings = alone.iter().cloned().collect();
    if !found.has_error() {
        found.add(one_cluster::check(advice, None).map(|finding| finding.at(list)));
    }
    let present = running
        .iter()
        .zip(&alone)
        .filter(|(_, alone)| !alone.as_ref().is_some_and(Finding::is_error));
    let mut present: Vec<_> = present.map(|(member, _)| member).collect();
    found.list.extend(
        present
            .iter()
            .flat_map(|member| stale::check(member, advice, now)),
    );
    if let Some(caller) = group.caller()
        && !is_explained
        && !found.has_error()
    {
        let is_up = running
            .iter()
            .any(|member| std::ptr::eq(member.host, caller) && !member.stored_list().is_empty());
        let is_down = |name: &str| {
            state.healthy_member().is_some()
                && state
                    .list
                    .iter()
                    .any(|it| it.label() == name && membership::is_down(it, state))
        };
        let others = group.others().filter_map(|other| {
            let finding = peer_fault(caller, &other.name, other.peer.as_ref()?, advice, now)?;
            (finding.is_error() || !is_down(&other.name)).then_some(finding)
        });
        found
            .list
            .extend(others.filter(|finding| is_up || finding.is_error()));
        // A peer port that hangs up is also why that member serves no client.
        let hangs_up = |member: &RunningMember| {
            let is_closed = matches!(
                member.peer,
                Some(PeerCall {
                    outcome: Err(Fault::Closed),
                    ..
                })
            );
            is_closed && member.answer().is_none() && !std::ptr::eq(member.host, caller)
        };
        let remote = present.iter().filter(|member| {
            (member.host.locality != caller.locality && member.answer().is_some())
                || hangs_up(member)
        });
        found.list.extend(remote.filter_map(|member| {
            peer_fault(caller, &member.name, member.peer.as_ref()?, advice, now)
        }));
    }
    let is_explained = is_explained || found.has_error();
    if !is_explained && !group.members.iter().any(has_own_cause) {
        let absent = membership::unstarted(advice)
            .into_iter()
            .chain(membership::down(advice));
        found.list.extend(absent.map(|finding| finding.at(list)));
    }
    // A member that is down is why the others have no quorum.
    present.sort_by_key(|member| {
        !matches!(
            member.client,
            Some(Probe {
                outcome: Err(Fault::Refused),
                ..
            })
        )
    });
    found.add(
        present
            .into_iter()
            .map(|member| {
                isolation::explain(
                    check_client_port(
                        member,
                        is_explained || has_own_cause(member.host),
                        advice,
                        now,
                    ),
                    member,
                    group,
                )
            })
            .collect::<Findings>(),
    );
    let Findings {
        list: of_space,
        skipped,
        ..
    } = space::check(advice);
    let list = of_space
        .into_iter()
        .chain(strain::check(advice))
        .map(|finding| finding.at(&first.config.home))
        .collect();
    found.add(Findings {
        list,
        skipped,
        ..Findings::default()
    });
    found.add(isolation::clocks(group));
    found.add(one_cluster::coverage(advice));
    found
}

fn check_client_port(
    member: &RunningMember,
    is_explained: bool,
    advice: Advice,
    now: Timestamp,
) -> Findings {
    let host = member.host;
    let skip =
        |reason: &str| Findings::skipped(format!("the running member {}", host.label), reason);
    let Some(probe) = &member.client else {
        return skip("it has no client URL that is known to reach it from this machine");
    };
    let caller = caller(&member.credentials, member.stored_list(), advice, now);
    let alarms = member
        .answer()
        .into_iter()
        .flat_map(|answer| caller.alarms(answer));
    let mut found: Findings = alarms
        .map(|finding| finding.at(&host.config.home))
        .collect();
    let findings = match &probe.outcome {
        Ok(answer)
            if matches!(
                answer.read,
                Read::Keys(_) | Read::WriteDenied | Read::Denied(_) | Read::Learner
            ) =>
        {
            let members = text::count(member.stored_list().len().max(1), "member");
            found.add(Findings::passed(format!(
                "{} runs at {}, one of {members}",
                host.label, probe.endpoint
            )));
            return found;
        }
        Ok(_) => caller
            .check_member(member)
            .into_iter()
            .filter(|finding| !finding.is(&etcd::SERVER_EXPIRING))
            .collect(),
        Err(fault @ Fault::ServerUntrusted) if host.pki.client.serving.is_none() => {
            return skip(&format!("{fault} by any file that was read"));
        }
        Err(Fault::ClientRefused(_) | Fault::Closed) if probe.handshake.asked_for.is_some() => {
            return skip(
                "it accepts none of the certificates that were read; use members status with a \
                 client certificate",
            );
        }
        Err(Fault::TimedOut(_)) if member.stored_list().len() > 1 => vec![etcd::NO_QUORUM.finding(
            format!(
                "{} runs, and serves no client: it has not yet reached a majority of its {} \
                 members",
                host.label,
                member.stored_list().len()
            ),
            Fix::from("start the other members, and run this check on their hosts. ") + recovery(),
        )],
        Err(Fault::Refused) if is_unlisted(host, advice.state) => vec![etcd::NOT_A_MEMBER.finding(
            format!(
                "{} does not run, and the other members do not list it: it was removed, or never \
                 added",
                host.label
            ),
            Fix::from("if that is intended, turn its service off and remove it from the endpoints. Otherwise run ") + replacement(&host.label) + ", which saves a snapshot, moves its data aside and adds it empty",
        )],
        Err(Fault::Refused) => vec![
            etcd::REFUSED.finding(
                format!(
                    "{} does not run with these settings: {} refuses connections",
                    host.label, probe.endpoint
                ),
                match host.start.directory() {
                    Some(_) => "start it: no cause was found in its settings, its data or its \
                                host. If it exits again, give its log to --log".into(),
                    None => Fix::from("start it, or run this check on its host to see why it stopped; if its data is lost, run ") + replacement(&host.label) + ". members check --offline looks only at the files",
                },
            ),
        ],
        Err(_) => caller.check(probe),
    };
    match findings.first() {
        Some(first) if is_explained => found.add(skip(&format!(
            "fix the errors above first ({})",
            first.code.name
        ))),
        _ => found.list.extend(
            findings
                .into_iter()
                .map(|finding| finding.at(host.settings().place(Side::Client.flags().advertise))),
        ),
    }
    found
}

/// Goes only by a cluster that has another of the peers in the member's file, and so is the one
/// that it means.
fn is_unlisted(host: &MemberHost, state: &ClusterState) -> bool {
    let settings = host.settings();
    let known = state.known_members();
    let is_listed = |url: Endpoint| {
        known
            .iter()
            .flat_map(|it| &it.peer_urls)
            .any(|own| url.is_address_of(own))
    };
    state.inconsistency(None).is_none()
        && settings.listed_peer_urls().any(is_listed)
        && !settings.advertised(Side::Peer).into_iter().any(is_listed)
        && known
            .iter()
            .all(|listed| Some(&listed.name) != settings.name().as_ref())
}

fn caller<'a>(
    credentials: &'a Credentials,
    members: &'a [Member],
    advice: Advice<'a>,
    now: Timestamp,
) -> EndpointRules<'a> {
    let ca_setting = "the member's trusted CA file";
    let pair_settings = "the member's certificate and key";
    EndpointRules {
        credentials,
        ca_setting,
        pair_settings,
        prefix: HEALTH_PREFIX,
        members,
        advice,
        now,
    }
}

fn running_alone(member: &RunningMember, advice: Advice) -> Option<Finding> {
    let host = member.host;
    let settings = member.host.settings();
    let stray = host.stray.as_ref().and_then(|probe| {
        Some((
            &probe.endpoint,
            probe.outcome.as_ref().ok()?.members.as_slice(),
        ))
    });
    let (url, [only]) =
        stray.or_else(|| Some((&member.client.as_ref()?.endpoint, member.stored_list())))?
    else {
        return None;
    };
    let listed = settings.initial_cluster()?.len();
    let advertised = settings.advertised(Side::Peer);
    let is_default = only.peer_urls == [DEFAULT_PEER_URL]
        && !advertised
            .iter()
            .any(|url| url.is_address_of(DEFAULT_PEER_URL));
    if listed < 2 && !(is_default && stray.is_some()) {
        return None;
    }
    let how = if is_default {
        " on etcd's defaults"
    } else {
        ""
    };
    let message = format!(
        "the etcd at {url} runs alone{how}, as {:?} with the peer URL {}, while the file of {} \
         lists {}",
        only.name,
        text::list(&only.peer_urls),
        host.label,
        text::count(listed, "member")
    );
    let fix = match stray {
        Some(_) => {
            "make sure that the service gets the file's settings, and restart it. First save a \
             snapshot, since what was written meanwhile stays only in this member's old data \
             directory"
        }
        None => {
            "if the others were removed on purpose, shorten the list. Otherwise keep the one \
             member whose data is right. Stop each other member, move its data directory aside, \
             and add it to that one, with initial-cluster-state=existing. That drops whatever \
             only they hold, so first save a snapshot of each"
        }
    };
    let fix = Fix::by(fix, advice.command(url, &snapshot(url)));
    let severity = if is_default || stray.is_some() {
        Severity::Error
    } else {
        Severity::Warning
    };
    Some(
        member::RUNNING_ALONE
            .finding(message, fix)
            .at(settings.place("initial-cluster"))
            .with_severity(severity),
    )
}

/// Returns what happened when this machine called another member as `from` does.
fn peer_fault(
    from: &MemberHost,
    name: &str,
    call: &PeerCall,
    advice: Advice,
    now: Timestamp,
) -> Option<Finding> {
    let fault = call.outcome.as_ref().err()?;
    let url = &call.url;
    let label = &from.label;
    let has_pair = from
        .pki
        .peer
        .caller()
        .is_some_and(|pair| pair.identity().is_some());
    let credentials = credentials(from, from, Side::Peer);
    let checked = || {
        let probe = Probe {
            endpoint: url.clone(),
            handshake: call.handshake.clone(),
            outcome: Err(fault.clone()),
        };
        caller(&credentials, &[], advice, now)
            .check(&probe)
            .into_iter()
            .next()
    };
    let finding = match fault {
        Fault::ServerUntrusted | Fault::ClientRefused(_) | Fault::Closed if !has_pair => {
            return None;
        }
        Fault::ClientRefused(_) => member::PEER_REJECTED.finding(
            format!(
                "{name} at {url} refuses the peer certificate of {label}; it trusts {}",
                text::list(call.handshake.asked_for.iter().flatten())
            ),
            format!(
                "run this check on the host of {name}: compare its peer CA file and its clock, \
                 and restart it if that file changed"
            ),
        ),
        Fault::Closed if call.handshake.asked_for.is_some() => member::SOURCE_ADDRESS.finding(
            format!(
                "{name} at {url} accepts the peer certificate of {label}, and then closes the \
                 connection: no SAN matches the address that the call comes from"
            ),
            format!(
                "add that address, which the log of {name} shows as remote-addr, to the \
                 certificate's SANs"
            ),
        ),
        Fault::ServesPlain => member::STORED_PEER_URL.finding(
            format!("{label} calls {name} at {url}, which speaks plain HTTP"),
            format!("restart {name} with https peer URLs"),
        ),
        Fault::ServerUntrusted => checked()?,
        _ => {
            let code = checked()
                .map(|finding| finding.code)
                .filter(|code| **code != etcd::PEER_PORT)
                .unwrap_or(&etcd::UNREACHABLE);
            let message = format!("{label} cannot reach its peer {name} at {url}: {fault}");
            code.finding(
                message,
                format!(
                    "run this check on the host of {name}, and make sure that no firewall blocks the port"
                ),
            )
            .with_severity(Severity::Warning)
        }
    };
    Some(
        finding.at(&from
            .settings()
            .place("initial-cluster")
            .narrow(&url.to_string())),
    )
}
