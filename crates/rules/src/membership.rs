//! The cluster's own list against the endpoints, and against who runs.

use etcd_client::{Fault, Member, Stage};
use net::Endpoint;
use observe::{ClusterState, MemberState};
use report::codes::{etcd, member};
use report::{Finding, Fix, Severity};

use super::advice::Advice;

/// A voter that was added and has not started counts against the quorum. A learner costs nothing.
pub fn unstarted(advice: Advice) -> Vec<Finding> {
    let finding = |listed: &Member| {
        let message = format!(
            "member {:x} at {} was added, and has never started",
            listed.id,
            text::list(&listed.peer_urls)
        );
        let start = "start it with that peer URL and initial-cluster-state=existing";
        let fix = match advice.healthy_member() {
            // An update would promote a learner in most releases.
            Some(to) if !listed.is_learner && meant_peer_url(listed, advice.state).is_some() => {
                let url = text::list(meant_peer_url(listed, advice.state));
                let command = advice.command(
                    to,
                    &format!(
                        "etcdctl member update {:x} --peer-urls={}",
                        listed.id,
                        text::shell(&url)
                    ),
                );
                Fix::by(
                    format!(
                        "the other members use that port for clients, so the URL should probably \
 be {url}; store that, and start it"
                    ),
                    command,
                )
            }
            Some(to) => {
                let command = advice.command(to, &format!("etcdctl member remove {:x}", listed.id));
                Fix::by(format!("{start}; if the URL is wrong, remove it"), command)
            }
            None if listed.is_learner => format!("{start}, once there is a quorum").into(),
            None => advice.lost_quorum(),
        };
        if listed.is_learner {
            return member::UNSTARTED.finding(message, fix);
        }
        let effect = if advice.healthy_member().is_some() {
            " that is down"
        } else {
            ", and the quorum is lost"
        };
        member::UNSTARTED
            .finding(format!("{message}; it counts as a voter{effect}"), fix)
            .with_severity(Severity::Error)
    };
    advice
        .state
        .list
        .iter()
        .filter(|listed| listed.name.is_empty())
        .map(finding)
        .collect()
}

/// Returns the URL that was meant, for a member that was added with the port that all the others
/// have for clients.
fn meant_peer_url(added: &Member, state: &ClusterState) -> Option<Endpoint> {
    let url = added.peer_endpoints().next()?;
    let started = || state.list.iter().filter(|it| !it.name.is_empty());
    let has_port = |own: Endpoint| own.port == url.port;
    let usual = started().flat_map(Member::peer_endpoints).next()?;
    started()
        .all(|it| it.client_endpoints().any(has_port) && !it.peer_endpoints().any(has_port))
        .then(|| Endpoint {
            host: url.host.clone(),
            ..usual
        })
}

/// Tells whether a member that no endpoint led to is shown to be down. One that only this machine
/// cannot reach is not.
pub fn is_down(listed: &Member, state: &ClusterState) -> bool {
    let Some(asked) = state.call_to(listed).filter(|asked| asked.sought.is_some()) else {
        return false;
    };
    let is_up = (asked.is_healthy() && asked.id() == Some(listed.id))
        || (listed.is_learner && asked.is_learner());
    !is_up
        && state
            .is_connected(listed)
            .map_or(matches!(asked.fault(), Some(Fault::Refused)), |is| !is)
}

/// Reports the members that no endpoint led to. Without a quorum, the finding about that names
/// them.
pub fn down(advice: Advice) -> Vec<Finding> {
    advice
        .state
        .list
        .iter()
        .filter(|listed| is_down(listed, advice.state))
        .filter_map(|it| as_down(it, advice))
        .collect()
}

pub fn as_down(listed: &Member, advice: Advice) -> Option<Finding> {
    let state = advice.state;
    let peers = text::list(&listed.peer_urls);
    let evidence = match state
        .call_to(listed)
        .and_then(|asked| Some((asked.endpoint()?, asked.fault()?)))
    {
        Some((url, fault)) => format!("{url}: {fault}"),
        None if state.is_connected(listed).is_some() => {
            format!("the members that answer have no connection with {peers}")
        }
        None => format!("it is at {peers}, and none of its client URLs leads to it from here"),
    };
    let fix = Fix::from("start it, or fix its network; if it is permanently lost, ")
        + advice.removal(listed)?;
    Some(etcd::MEMBER_DOWN.finding(
        format!("member {} is down ({evidence})", listed.label()),
        fix,
    ))
}

/// Adds what the cluster's list tells to a finding about an endpoint that does not serve.
pub fn explain(finding: Finding, asked: &MemberState, advice: Advice) -> Finding {
    let state = advice.state;
    let is_silent = [
        &etcd::REFUSED,
        &etcd::UNREACHABLE,
        &etcd::TIMEOUT,
        &etcd::NO_SUCH_HOST,
    ]
    .iter()
    .any(|it| finding.is(it));
    if !(is_silent || finding.is(&etcd::NO_QUORUM)) || state.healthy_member().is_none() {
        return finding;
    }
    let is_on_list = |id| {
        state
            .healthy()
            .flat_map(MemberState::stored_list)
            .any(|listed| listed.id == id)
    };
    if let Some(id) = asked.id().filter(|id| !is_on_list(*id)) {
        let message = format!(
            "{} answers as member {id:x}, which the cluster has removed",
            advice.title(asked)
        );
        return etcd::NOT_A_MEMBER
            .finding(message, format!("stop it, and {}", drop_endpoint(advice)));
    }
    let is_asked = |listed: &&Member| {
        state
            .call_to(listed)
            .is_some_and(|call| std::ptr::eq(call, asked))
    };
    let has_answered = |listed: &Member| {
        state
            .call_to(listed)
            .is_some_and(|call| call.sought.is_none() || call.is_healthy())
    };
    let is_accounted =
        |listed: &Member| has_answered(listed) || state.is_connected(listed) == Some(true);
    let shares_address = |listed: &Member| {
        listed
            .client_urls
            .iter()
            .any(|url| asked.endpoint().is_some_and(|own| own.is_address_of(url)))
    };
    match state.list.iter().find(is_asked) {
        _ if !is_silent => finding,
        Some(listed) if state.is_connected(listed) == Some(true) => {
            let message = format!(
                "{}; the other members do reach {}",
                finding.message,
                listed.label()
            );
            let is_diagnosed = matches!(
                asked.fault(),
                Some(Fault::TimedOut(Stage::Tls | Stage::Answer))
            ) || asked
                .client
                .as_ref()
                .is_some_and(|probe| probe.handshake.other_port.is_some());
            let fix = "make sure that its listen-client-urls has this address and port, and that \
                       no firewall blocks it";
            Finding {
                message,
                fix: if is_diagnosed {
                    finding.fix
                } else {
                    fix.into()
                },
                ..finding
            }
        }
        Some(listed) => match advice.removal(listed) {
            Some(removal) => {
                let fix = finding.fix.clone()
                    + format!("; if member {} is permanently lost, ", listed.label())
                    + removal;
                finding.with_fix(fix)
            }
            None => finding,
        },
        None if state
            .list
            .iter()
            .all(|listed| is_accounted(listed) && !shares_address(listed)) =>
        {
            let message = format!(
                "{}; it is not a member of the cluster, or no longer",
                finding.message
            );
            Finding {
                message,
                fix: drop_endpoint(advice).into(),
                ..finding
            }
        }
        None => finding,
    }
}

fn drop_endpoint(advice: Advice) -> String {
    let urls = advice
        .state
        .list
        .iter()
        .filter_map(|listed| advice.serving_url(listed));
    format!(
        "remove it from the endpoints; the voters that serve are at {}",
        text::list(urls)
    )
}
