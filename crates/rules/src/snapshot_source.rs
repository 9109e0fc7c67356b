//! Which member a snapshot is taken from.

use observe::{ClusterState, MemberState};
use report::codes::{change, etcd, snapshot};
use report::{Finding, Findings, Fix, Severity};

use super::advice::Advice;
use super::one_cluster;

/// `named` is the user's choice, by name or ID. Returns None if no member could give one.
pub fn choose<'a>(state: &'a ClusterState, named: Option<&str>) -> Option<&'a MemberState> {
    let is_meant = |member: &&MemberState| {
        let id = member.id().map(|id| format!("{id:x}"));
        named.is_none_or(|name| {
            id.as_deref() == Some(name) || member.own_entry().is_some_and(|own| own.name == name)
        })
    };
    let odd = state.outvoted().and_then(MemberState::id);
    let has_quorum = state.healthy_member().is_some();
    let rank = |member: &&MemberState| {
        // A snapshot holds what was applied. With a quorum, the read that showed a member healthy
        // has seen to that.
        let applied = if has_quorum {
            None
        } else {
            member.status().map(|status| status.raft_applied_index)
        };
        (
            member.is_healthy(),
            !member.is_foreign,
            member.id() != odd,
            applied,
            !member.is_leader(),
        )
    };
    let voters = state
        .members
        .iter()
        .filter(|member| member.id().is_some() && !member.is_learner());
    voters.rev().filter(is_meant).max_by_key(rank)
}

/// Returns what speaks against the snapshot of this member. A fault that it is free of is only a
/// warning.
pub fn check(source: &MemberState, advice: Advice) -> Findings {
    let state = advice.state;
    let title = advice.title(source);
    let mut found = one_cluster::coverage(advice);
    if let Some(inconsistency) = one_cluster::check(advice, None) {
        found.add(
            if state.outvoted().is_some_and(|odd| odd.id() != source.id()) {
                inconsistency.with_severity(Severity::Warning)
            } else {
                let code = inconsistency.code.name;
                let fix = Fix::from(format!(
                    "to save one side anyway, pass --member NAME --allow {code}. Then "
                )) + inconsistency.fix.clone();
                inconsistency.with_fix(fix)
            },
        );
    }
    if !source.is_healthy() {
        let message = format!(
            "{title} has no quorum, so its snapshot may lack the last writes, and is compared \
             with no other"
        );
        found.add(
            etcd::NO_QUORUM
                .finding(message, super::advice::recovery())
                .with_severity(Severity::Warning),
        );
    }
    found
}

/// Returns the finding for a run in which [`choose`] finds nobody, and the endpoints have no fault
/// that says why.
pub fn nobody(state: &ClusterState, named: Option<&str>) -> Finding {
    match named.filter(|name| {
        !state
            .list
            .iter()
            .any(|listed| listed.label() == *name || format!("{:x}", listed.id) == *name)
    }) {
        Some(name) if !state.list.is_empty() => {
            let names = text::list(state.list.iter().map(|listed| listed.label()));
            change::NO_SUCH_MEMBER.finding(
                format!("there is no member {name}"),
                format!("name one of {names}"),
            )
        }
        _ => snapshot::NOT_SAVED.finding(
            format!(
                "{} does not answer as a voter",
                named.unwrap_or("the endpoint")
            ),
            "run kubeadm-etcd members status to see the members that do",
        ),
    }
}
