//! The cluster's own list against the endpoints, and against who runs.

use super::advice::Advice;
use crate::codes::{etcd, member};
use crate::etcd::{Fault, Member};
use crate::net::{Endpoint, best_url};
use crate::observe::{ClusterState, MemberState, leads_to};
use crate::report::{Finding, Severity};
use crate::text;

/// A member that was added and has not started yet is no error, unless the quorum went with it.
pub fn unstarted(advice: Advice) -> Vec<Finding> {
    let finding = |listed: &Member| {
        let message =
            format!("member {:x} at {} was added, and has never started", listed.id, text::list(&listed.peer_urls));
        let start = "start it with that peer URL and initial-cluster-state=existing";
        match advice.contact() {
            Some(to) => {
                let command = advice.command(to, &format!("etcdctl member remove {:x}", listed.id));
                member::UNSTARTED.finding(message, format!("{start}; if the URL is wrong, remove it: {command}"))
            }
            None if listed.is_learner => member::UNSTARTED.finding(message, format!("{start}, once there is a quorum")),
            None => member::UNSTARTED
                .finding(format!("{message}; it counts as a voter, and the quorum is lost"), advice.lost_quorum())
                .with_severity(Severity::Error),
        }
    };
    advice.state.list.iter().filter(|listed| listed.name.is_empty()).map(finding).collect()
}

/// Whether a member that no endpoint led to is shown to be down. One that only this machine cannot reach is not.
pub fn is_down(listed: &Member, state: &ClusterState) -> bool {
    let Some(asked) = state.call_to(listed).filter(|asked| asked.sought.is_some()) else { return false };
    let is_healthy = asked.is_healthy() && asked.id() == Some(listed.id);
    !is_healthy && state.is_connected(listed).map_or(matches!(asked.fault(), Some(Fault::Refused)), |is| !is)
}

/// Those that no endpoint led to. Without a quorum, the finding about that names them.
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
    let (state, peers) = (advice.state, text::list(&listed.peer_urls));
    let evidence = match state.call_to(listed).and_then(|asked| Some((asked.endpoint()?, asked.fault()?))) {
        Some((url, fault)) => format!("{url}: {fault}"),
        None if state.is_connected(listed).is_some() => {
            format!("the members that answer have no connection with {peers}")
        }
        None => format!("it is at {peers}, and none of its client URLs leads to it from here"),
    };
    let fix = format!("start it, or mend its network; if it is gone for good, {}", advice.removal(listed)?);
    Some(etcd::MEMBER_DOWN.finding(format!("member {} is down ({evidence})", listed.label()), fix))
}

/// Adds what the cluster's list tells to a finding about an endpoint that does not serve.
pub fn explain(finding: Finding, asked: &MemberState, advice: Advice) -> Finding {
    let state = advice.state;
    let is_silent =
        [&etcd::REFUSED, &etcd::UNREACHABLE, &etcd::TIMEOUT, &etcd::NO_SUCH_HOST].iter().any(|it| finding.is(it));
    if !(is_silent || finding.is(&etcd::NO_QUORUM)) || state.contact().is_none() {
        return finding;
    }
    let is_on_list = |id| state.healthy().flat_map(MemberState::stored_list).any(|listed| listed.id == id);
    if let Some(id) = asked.id().filter(|id| !is_on_list(*id)) {
        let message = format!("{} answers as member {id:x}, which the cluster has removed", advice.title(asked));
        return etcd::NOT_A_MEMBER.finding(message, format!("stop it, and {}", drop_endpoint(state)));
    }
    let is_asked = |listed: &&Member| state.call_to(listed).is_some_and(|call| std::ptr::eq(call, asked));
    let has_answered =
        |listed: &Member| state.call_to(listed).is_some_and(|call| call.sought.is_none() || call.is_healthy());
    let is_accounted = |listed: &Member| has_answered(listed) || state.is_connected(listed) == Some(true);
    let shares_address = |listed: &Member| {
        listed.client_urls.iter().any(|url| asked.endpoint().is_some_and(|own| own.is_address_of(url)))
    };
    match state.list.iter().find(is_asked) {
        _ if !is_silent => finding,
        Some(listed) if state.is_connected(listed) == Some(true) => {
            let message = format!("{}; the other members do reach {}", finding.message, listed.label());
            let fix = "see that its listen-client-urls has this address and port, and that no firewall is in the way";
            Finding { message, fix: fix.to_owned(), ..finding }
        }
        Some(listed) => match advice.removal(listed) {
            Some(removal) => {
                let fix = format!("{}; if member {} is gone for good, {removal}", finding.fix, listed.label());
                Finding { fix, ..finding }
            }
            None => finding,
        },
        None if state.list.iter().all(|listed| is_accounted(listed) && !shares_address(listed)) => {
            let message = format!("{}; it is not a member of the cluster, or no longer", finding.message);
            Finding { message, fix: drop_endpoint(state), ..finding }
        }
        None => finding,
    }
}

fn drop_endpoint(state: &ClusterState) -> String {
    let voters = state.list.iter().filter(|listed| !listed.is_learner && !is_down(listed, state));
    format!(
        "take it out of the endpoints; the voters are at {}",
        text::list(voters.filter_map(|it| client_url(it, state)))
    )
}

/// The URL at which the member answered, or else the best that it advertises.
pub fn client_url(listed: &Member, state: &ClusterState) -> Option<Endpoint> {
    let answered = state.call_to(listed).filter(|asked| asked.id() == Some(listed.id));
    let advertised = || best_url(listed.client_endpoints().filter(|url| leads_to(url, listed)));
    answered.and_then(MemberState::endpoint).cloned().or_else(advertised)
}
