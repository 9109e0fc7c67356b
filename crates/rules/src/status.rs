//! Every member of a running cluster, and how many more failures the cluster survives.

use etcd_client::{Alarm, Answer, Member, Read};
use jiff::Timestamp;
use net::Endpoint;
use observe::{ClusterState, Inconsistency, MemberState};
use report::codes::{etcd, member};
use report::{Finding, Findings, Severity};
use serde::Serialize;

use super::advice::Advice;
use super::endpoint::EndpointRules;
use super::space::{self, Space};
use super::{membership, one_cluster, strain};
use crate::clocks::clock_skew;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberRole {
    Leader,
    Follower,
    Learner,
    /// This is a voter that runs, and knows no leader.
    Leaderless,
    /// This is a healthy voter whose status etcd's auth hides.
    Voter,
    Unstarted,
    Unreachable,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub id: String,
    pub client_urls: Vec<String>,
    pub peer_urls: Vec<String>,
    pub version: Option<String>,
    pub role: MemberRole,
    pub is_learner: bool,
    pub size_bytes: Option<u64>,
    pub quota_bytes: Option<u64>,
    pub alarms: Vec<Alarm>,
    /// This counts the days until the first certificate of the served chain expires.
    pub certificate_days_left: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Quorum {
    pub voters: usize,
    pub healthy: usize,
    pub needed: usize,
    /// This is None if there is no quorum.
    pub failures_tolerated: Option<usize>,
}

/// Returns every member that any of them lists. A learner gives no list, so one that was asked
/// alone stands for itself.
pub fn members(state: &ClusterState) -> Vec<Member> {
    let mut members = state.known_members();
    for (asked, id) in state
        .members
        .iter()
        .filter_map(|asked| Some((asked, asked.id()?)))
    {
        if members.iter().all(|member| member.id != id) {
            members.push(Member {
                id,
                client_urls: vec![asked.name.clone()],
                is_learner: asked.is_learner(),
                ..Member::default()
            });
        }
    }
    if matches!(state.inconsistency(None), Some(Inconsistency::Twins(_))) {
        for own in state.members.iter().filter_map(MemberState::own_entry) {
            members.extend((!members.contains(own)).then(|| own.clone()));
        }
    }
    members.sort_by_key(|member| (member.name.is_empty(), member.label()));
    members
}

pub fn rows(state: &ClusterState, members: &[Member], now: Timestamp) -> Vec<Row> {
    let alarms = state.alarms();
    // An alarm from a periodic check or a restored snapshot names no member, and stops them all the
    // same.
    let is_of =
        |id: u64, member: &Member| id == member.id || members.iter().all(|other| other.id != id);
    let row = |member: &Member| {
        let itself = state
            .members
            .iter()
            .find(|asked| asked.own_entry() == Some(member));
        let asked = itself
            .or_else(|| state.call_to(member))
            .filter(|asked| asked.id().is_none_or(|id| id == member.id));
        let space = asked.and_then(Space::of);
        let status = asked.and_then(MemberState::status);
        let verdict = asked.and_then(|asked| asked.client.as_ref()?.handshake.verdict.as_ref());
        let end = verdict.and_then(|verdict| {
            verdict
                .chain
                .iter()
                .map(|certificate| certificate.not_after)
                .min()
        });
        Row {
            name: member.name.clone(),
            id: format!("{:x}", member.id),
            client_urls: member.client_urls.clone(),
            peer_urls: member.peer_urls.clone(),
            version: status.map(|status| status.version.clone()),
            role: match status {
                None if asked.is_some_and(MemberState::is_healthy) => MemberRole::Voter,
                None if member.name.is_empty() => MemberRole::Unstarted,
                None => MemberRole::Unreachable,
                Some(status) if status.is_learner => MemberRole::Learner,
                Some(status) if status.leader == member.id => MemberRole::Leader,
                Some(status) if status.leader == 0 => MemberRole::Leaderless,
                Some(_) => MemberRole::Follower,
            },
            is_learner: member.is_learner,
            size_bytes: space.map(|space| space.size),
            quota_bytes: space.and_then(|space| space.quota),
            alarms: [Alarm::NoSpace, Alarm::Corrupt]
                .into_iter()
                .filter(|kind| {
                    alarms
                        .iter()
                        .any(|raised| raised.alarm == *kind && is_of(raised.member_id, member))
                })
                .collect(),
            certificate_days_left: end.map(|end| {
                end.duration_since(now)
                    .as_secs()
                    .div_euclid(text::DAY.as_secs())
            }),
        }
    };
    members.iter().map(row).collect()
}

/// Returns None unless the members are known, and are one cluster with the same data.
pub fn quorum(state: &ClusterState, members: &[Member]) -> Option<Quorum> {
    // A member that was removed may still list itself.
    let members = if state.list.is_empty() {
        members
    } else {
        &state.list
    };
    let voters = members.iter().filter(|member| !member.is_learner).count();
    let healthy = members
        .iter()
        .filter(|member| state.healthy().any(|asked| asked.id() == Some(member.id)))
        .count();
    let needed = voters / 2 + 1;
    (voters > 0 && !state.clusters().is_empty() && state.inconsistency(None).is_none()).then(|| {
        Quorum {
            voters,
            healthy,
            needed,
            failures_tolerated: healthy.checked_sub(needed),
        }
    })
}

pub fn check(state: &ClusterState, rows: &[Row], rules: &EndpointRules) -> Findings {
    let mut found = Findings::from(one_cluster::check(rules.advice, None));
    found.add(membership::unstarted(rules.advice));
    // This command reads no keys of the user's, and a learner is no fault here.
    let matters =
        |finding: &Finding| !finding.is(&etcd::AUTH_DENIED) && !finding.is(&etcd::LEARNER);
    let mut of_endpoints: Vec<_> = state
        .members
        .iter()
        .flat_map(|member| rules.check_member(member))
        .filter(matters)
        .collect();
    of_endpoints.sort_by_key(|finding| finding.is(&etcd::NO_QUORUM));
    found.add(of_endpoints);
    for (probe, answer) in state
        .probes()
        .filter_map(|probe| Some((probe, probe.outcome.as_ref().ok()?)))
    {
        found.list.extend(
            rules
                .alarms(answer)
                .into_iter()
                .chain(withheld(&probe.endpoint, answer)),
        );
        found.add(clock_skew(&probe.endpoint, answer));
    }
    found.list.extend(
        state
            .list
            .iter()
            .filter_map(|listed| out_of_reach(listed, rules.advice)),
    );
    found.add(space::check(rules.advice));
    found.add(strain::check(rules.advice));
    found.add(one_cluster::coverage(rules.advice));
    if !rows.is_empty() && rows.iter().all(|row| row.is_learner) {
        found.add(Findings::skipped(
            "the other members",
            "a learner gives no member list; name a voter among the endpoints",
        ));
    }
    found
}

fn withheld(endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
    let Read::Denied(detail) = &answer.read else {
        return None;
    };
    let message = format!("etcd's auth is on, and {endpoint} withholds its status: {detail}");
    answer.status.is_none().then(|| {
        etcd::AUTH_DENIED.finding(
            message,
            "pass --user NAME:PASSWORD, or a certificate whose common name is an etcd user with \
             the root role",
        )
    })
}

/// Handles a member that has no URL that leads to it from here. Only the others can tell whether it
/// runs.
fn out_of_reach(listed: &Member, advice: Advice) -> Option<Finding> {
    let is_missed = |asked: &&MemberState| {
        asked.client.is_none() || asked.id().is_some_and(|id| id != listed.id)
    };
    advice.state.call_to(listed).filter(is_missed)?;
    if advice.state.is_connected(listed) != Some(true) {
        return membership::as_down(listed, advice);
    }
    let message = format!(
        "member {} runs, and was not asked: none of its client URLs ({}) leads to it from here",
        listed.label(),
        text::list(&listed.client_urls)
    );
    let fix = "add an address that other hosts reach to its listen-client-urls and \
               advertise-client-urls, and restart it";
    Some(
        member::ADVERTISE
            .finding(message, fix)
            .with_severity(Severity::Warning),
    )
}

impl Row {
    pub fn percent_of_quota(&self) -> Option<u64> {
        self.size_bytes?
            .saturating_mul(100)
            .checked_div(self.quota_bytes?)
    }
}
