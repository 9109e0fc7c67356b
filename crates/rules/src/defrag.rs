//! Which members are worth defragmenting, and whether that is safe now.

use std::time::Duration;

use etcd_client::{Alarm, Member};
use observe::{ClusterState, MemberState};
use report::Finding;
use report::codes::{change, etcd};

use super::endpoint::EndpointRules;
use super::space::Space;
use super::{advice, one_cluster};

/// The leader keeps as many entries for a slow follower. One that is further behind is sent a Raft
/// snapshot, and defragmenting while it applies that could corrupt it before etcd 3.4.38, 3.5.23
/// and 3.6.5.
const MOST_LAG: u64 = 5000;
/// This was measured on a slow disk.
const BYTES_A_SECOND: u64 = 80 << 20;

pub struct Candidate<'a> {
    pub listed: &'a Member,
    pub member: &'a MemberState,
    pub space: Space,
}

impl Candidate<'_> {
    /// `least_gain` is in percent of the file.
    pub fn is_worth_it(&self, least_gain: u8) -> bool {
        let free = self.space.size.saturating_sub(self.space.used.unwrap_or(0));
        self.space.is_full()
            || free.saturating_mul(100) >= self.space.size.saturating_mul(least_gain.into())
    }

    /// The member serves nothing for this long, and so stalls the writes of every API server that
    /// calls it.
    pub fn stall(&self) -> Duration {
        Duration::from_secs(
            self.space
                .used
                .unwrap_or(self.space.size)
                .div_ceil(BYTES_A_SECOND)
                .max(1),
        )
    }
}

/// Returns the healthy voters, the leader last.
pub fn candidates(state: &ClusterState) -> Vec<Candidate<'_>> {
    let candidate = |listed| {
        let member = state.call_to(listed).filter(|member| member.is_healthy())?;
        Some(Candidate {
            listed,
            member,
            space: Space::of(member)?,
        })
    };
    let mut found: Vec<_> = state.list.iter().filter_map(candidate).collect();
    found.sort_by_key(|candidate| candidate.member.is_leader());
    found
}

pub fn obstacles(rules: &EndpointRules) -> Vec<Finding> {
    let advice = rules.advice;
    let state = rules.advice.state;
    let Some(healthy_member) = state.healthy_member() else {
        let faults = state
            .members
            .iter()
            .flat_map(|member| rules.check_member(member))
            .filter(Finding::is_error);
        let leaderless = etcd::NO_QUORUM.finding("no member serves", advice::recovery());
        return Vec::from_iter(Some(
            faults.into_iter().next().unwrap_or(leaderless).fatal(),
        ));
    };
    let Some(lead) = healthy_member.status() else {
        let fix = "pass --user root, with its password in ETCDCTL_PASSWORD";
        return vec![
            etcd::AUTH_DENIED
                .finding(
                    "etcd's auth is on, and the members refuse to show their state",
                    fix,
                )
                .fatal(),
        ];
    };
    let is_corrupt = state
        .alarms()
        .iter()
        .any(|raised| raised.alarm == Alarm::Corrupt);
    let alarms = healthy_member
        .answer()
        .into_iter()
        .flat_map(|answer| rules.alarms(answer))
        .filter(|alarm| is_corrupt && alarm.is(&etcd::CORRUPT));
    let unfit = |listed: &Member| {
        let name = listed.label();
        let asked = state
            .call_to(listed)
            .filter(|asked| asked.is_healthy() || asked.is_learner());
        match asked.and_then(MemberState::status).map(|status| {
            lead.raft_applied_index
                .saturating_sub(status.raft_applied_index)
        }) {
            Some(lag) if lag <= MOST_LAG => None,
            Some(lag) => {
                let message = format!(
                    "member {name} is {} behind",
                    text::count(lag as usize, "write")
                );
                Some(
                    change::MEMBER_DOWN
                        .finding(message, "wait until it has caught up")
                        .fatal(),
                )
            }
            None => Some(change::MEMBER_DOWN.finding(
                format!(
                    "member {name} does not serve this machine, so pausing another could lose \
                     the quorum"
                ),
                "bring it back, or wait if it is being defragmented; to continue without it, pass \
                 --allow change-member-down",
            )),
        }
    };
    one_cluster::check(advice, None)
        .into_iter()
        .chain(alarms)
        .map(Finding::fatal)
        .chain(state.list.iter().filter_map(unfit))
        .collect()
}

/// Reports a member that would raise the alarm again at once.
pub fn still_full(state: &ClusterState, has_compacted: bool) -> Option<Finding> {
    let Candidate { listed, space, .. } = candidates(state)
        .into_iter()
        .find(|candidate| candidate.space.is_full())?;
    let message = format!(
        "the database of {} still uses {}, of a quota of {}",
        listed.label(),
        text::size(space.size),
        text::size(space.quota?)
    );
    let fix = if has_compacted {
        "the keys themselves fill it: delete some, which works under the alarm and which \
         kubeadm-etcd snapshot inspect helps to choose, or raise quota-backend-bytes with members \
         restart --set; then run this again"
    } else {
        "run this again with --compact, which drops the history"
    };
    Some(etcd::NO_SPACE.finding(message, fix))
}
