//! Why a member that runs serves nobody, by the calls that its host made to its peers.

use std::collections::BTreeMap;

use etcd_client::{Fault, OtherPort, Stage};
use observe::members::{MemberGroup, RunningMember};
use observe::{MemberState, PeerCall};
use report::codes::etcd;
use report::{Command, Finding, Findings, Fix};

use super::peers;
use crate::clocks::clock_finding;
use crate::endpoint::{CONNECTION_LIMIT, opening};
use crate::endpoint_faults::LOST_PACKETS;

/// This is ten times etcd's default. An election starts after one to two of them.
const LONG_ELECTION_TIMEOUT_MS: i128 = 10_000;

struct Cause {
    evidence: String,
    /// This is None where the finding's own says it.
    fix: Option<Fix>,
}

/// Puts the cause into the finding that the member has no quorum, or does not answer.
pub fn explain(mut found: Findings, member: &RunningMember, group: &MemberGroup) -> Findings {
    let is_caller = group
        .caller()
        .is_some_and(|caller| std::ptr::eq(caller, member.host));
    let calls: Vec<_> = peers_of(member, group)
        .filter_map(|peer| Some((peer, peer.peer.as_ref()?)))
        .collect();
    let is_silent = |call: &PeerCall| {
        matches!(
            call.outcome,
            Err(Fault::TimedOut(Stage::Tls | Stage::Answer))
        )
    };
    let own = member.peer.as_ref().map(|call| (&**member, call));
    // Without its own name, a member may not be known as this host's.
    let is_nameless = (is_caller || group.members.len() == 1)
        && own.is_some_and(|(_, call)| Obstacle::of(call) == Some(Obstacle::Name));
    for finding in &mut found.list {
        let cause = if !finding.is(&etcd::NO_QUORUM) && !finding.is(&etcd::TIMEOUT) {
            None
        } else if finding.is(&etcd::TIMEOUT) && is_nameless {
            Some(stuck(
                &own.into_iter().chain(calls.clone()).collect::<Vec<_>>(),
            ))
        } else if !is_caller {
            None
        } else if is_self_signed(member, &calls) {
            Some(Cause {
                evidence: "its peers require a certificate from their CA, and with peer-auto-tls \
                           it signs its own"
                    .to_owned(),
                fix: Some(
                    "set its peer-cert-file, peer-key-file and peer-trusted-ca-file as the others have them".into(),
                ),
            })
        } else if finding.is(&etcd::NO_QUORUM) {
            cut_off(member, &calls)
        } else if member.peer.as_ref().is_some_and(is_silent) {
            Some(stuck(&calls))
        } else {
            None
        };
        if let Some(Cause { evidence, fix }) = cause {
            finding.message += &format!("; {evidence}");
            if let Some(fix) = fix {
                finding.fix = fix;
            }
        }
    }
    found
}

/// Checks the clocks of the peers that have no file here. The others' clocks are read from their
/// client ports.
pub fn clocks(group: &MemberGroup) -> Vec<Finding> {
    let Some(caller) = group.caller() else {
        return Vec::new();
    };
    let skewed = group
        .others()
        .filter_map(|it| clock_finding(&it.peer.as_ref()?.url, it.peer_view()?.clock_lead?));
    skewed
        .map(|finding| finding.at(caller.settings().place("initial-cluster")))
        .collect()
}

fn peers_of<'a>(
    member: &RunningMember,
    group: &'a MemberGroup,
) -> impl Iterator<Item = &'a MemberState> {
    let all = group.state.iter().flat_map(|state| &state.members);
    all.filter(move |other| !std::ptr::eq(*other, &**member))
}

fn is_self_signed(member: &RunningMember, calls: &[(&MemberState, &PeerCall)]) -> bool {
    let settings = member.host.settings();
    settings.is_on("peer-auto-tls") == Some(true)
        && settings.lacks("peer-cert-file")
        && calls
            .iter()
            .any(|(_, call)| call.handshake.asked_for.is_some())
}

fn cut_off(member: &RunningMember, calls: &[(&MemberState, &PeerCall)]) -> Option<Cause> {
    let voters = || {
        member
            .stored_list()
            .iter()
            .filter(|listed| !listed.is_learner)
    };
    let is_voter = |call: &PeerCall| {
        voters()
            .flat_map(|it| &it.peer_urls)
            .any(|url| call.url.is_address_of(url))
    };
    let reached = calls
        .iter()
        .filter(|(_, call)| call.outcome.is_ok() && is_voter(call))
        .count();
    if reached < voters().count() / 2 {
        return unreached(calls);
    }
    let host = member.host;
    let settings = member.host.settings();
    if let Some(proxied) = peers::proxied(host, calls.iter().map(|(_, call)| call.url.clone())) {
        return Some(Cause {
            evidence: proxied.message,
            fix: Some(proxied.fix),
        });
    }
    if let Some(timeout) = settings
        .number("election-timeout")
        .filter(|it| *it >= LONG_ELECTION_TIMEOUT_MS)
    {
        let name = settings.spell("election-timeout");
        return Some(Cause {
            evidence: format!(
                "with {name} at {timeout}, each election waits up to {} seconds",
                timeout / 500
            ),
            fix: Some(
                "wait, or set heartbeat-interval to 500 and election-timeout to 5000 at most, on \
                 every member"
                    .into(),
            ),
        });
    }
    if member.answer().is_some() {
        // The one that it misses may be the leader.
        return unreached(calls);
    }
    Some(Cause {
        evidence: "yet enough of its peers answer calls from this host".to_owned(),
        fix: Some(format!(
            "if they have just started, try again. Otherwise run this check on their hosts; look \
             for a proxy in /proc/PID/environ of etcd, and compare their TLS versions and cipher \
             suites. If its log shows it serving, {CONNECTION_LIMIT}" ).into()), })
}

fn unreached(calls: &[(&MemberState, &PeerCall)]) -> Option<Cause> {
    let mut by_obstacle = BTreeMap::<_, Vec<_>>::new();
    for (peer, call) in calls {
        if let Some(obstacle) = Obstacle::of(call) {
            by_obstacle.entry(obstacle).or_default().push((
                format!("{} at {}", peer.name, call.url),
                call.url.dial_port(),
            ));
        }
    }
    let (first, places) = by_obstacle.first_key_value()?;
    let fix = first.fix(places.first()?.1);
    let evidence = by_obstacle
        .iter()
        .map(|(it, places)| it.describe(&text::list(places.iter().map(|(place, _)| place))));
    Some(Cause {
        evidence: evidence.collect::<Vec<_>>().join("; "),
        fix,
    })
}

/// etcd opens its ports first, and serves on neither until it has read its data and resolved its
/// peers.
fn stuck(calls: &[(&MemberState, &PeerCall)]) -> Cause {
    let unresolved = calls
        .iter()
        .filter(|(_, call)| Obstacle::of(call) == Some(Obstacle::Name));
    let names: Vec<_> = unresolved.map(|(_, call)| &call.url.host).collect();
    if names.is_empty() {
        let fix = "read the last line of its log: it may be loading a large database, wait for a \
                   lock that another etcd holds on its data, or have a disk that hangs";
        let evidence = "its peer port is silent too, so it is still starting, or frozen";
        return Cause {
            evidence: evidence.to_owned(),
            fix: Some(fix.into()),
        };
    }
    let evidence = format!(
        "{}, which delays etcd's start",
        Obstacle::Name.describe(&text::list(names))
    );
    Cause {
        evidence,
        fix: Obstacle::Name.fix(0),
    }
}

/// This is what stopped a call to a peer port, the most telling first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Name,
    Firewall,
    LostPackets,
    Stall,
    NoWay,
    NotListening,
    Stopped,
}

impl Obstacle {
    fn of(call: &PeerCall) -> Option<Self> {
        Some(
            match (call.outcome.as_ref().err()?, call.handshake.other_port) {
                (Fault::NoSuchHost(_) | Fault::TimedOut(Stage::Name), _) => Self::Name,
                (Fault::TimedOut(Stage::Tcp) | Fault::Unreachable(_), Some(_)) => Self::Firewall,
                (Fault::TimedOut(Stage::Tcp) | Fault::Unreachable(_), None) => Self::NoWay,
                (Fault::TimedOut(_), _) if call.handshake.takes_small_packets => Self::LostPackets,
                (Fault::TimedOut(_), _) => Self::Stall,
                (Fault::Refused, Some(OtherPort::Open(_))) => Self::NotListening,
                (Fault::Refused, _) => Self::Stopped,
                _ => return None,
            },
        )
    }

    fn describe(self, peers: &str) -> String {
        match self {
            Self::Name => format!("this host cannot resolve {peers}"),
            Self::Firewall => {
                format!("a firewall blocks the way to {peers}, where the client port answers")
            }
            Self::LostPackets | Self::Stall => format!("calls to {peers} connect, and then stall"),
            Self::NoWay => {
                format!(
                    "no call gets through to {peers}, so a firewall blocks etcd's ports, or the \
                     host is down"
                )
            }
            Self::NotListening => {
                format!("the peer port of {peers} is closed, and the client port open")
            }
            Self::Stopped => format!("no etcd listens for {peers}"),
        }
    }

    fn fix(self, port: u16) -> Option<Fix> {
        Some(match self {
            Self::Name => "add the peers' names to DNS, or to /etc/hosts on every member".into(),
            Self::Firewall => opening(port).into(),
            Self::LostPackets => LOST_PACKETS.into(),
            Self::Stall => {
                "etcd is frozen or still starting there: run this check on those hosts".into()
            }
            Self::NoWay => {
                Fix::from(format!(
                    "if those hosts are up, {}. If they are lost, run ",
                    opening(port)
                )) + Command::change("recover")
            }
            Self::NotListening => "add that address to listen-peer-urls there, and make sure \
                       that no firewall rejects the port"
                .into(),
            Self::Stopped => return None,
        })
    }
}
