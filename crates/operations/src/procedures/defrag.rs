//! Gives back the members' free pages, one member at a time, and ends a NOSPACE alarm.
//!
//! It changes no host, so it needs no directory and no journal: each run goes on from what the
//! members show.

use std::time::Duration;

use etcd_client::{Alarm, CallError, Fault, MemberAlarm, MemberChange, Refusal};
use host::clock::{Clock, POLL_INTERVAL, poll, wait_until};
use observe::{ClusterState, MemberState};
use report::codes::change;
use report::{Finding, progress};
use rules::defrag::{self, Candidate};

use super::maintenance::Maintenance;
use crate::engine::fix_for;

/// A member that is compacting frees pages many times in a second.
const QUIET: Duration = Duration::from_secs(1);

/// This is a member's size before and after its turn, in bytes.
pub struct Shrinkage {
    pub member: String,
    pub before: u64,
    pub after: u64,
}

pub struct Defrag<'a> {
    pub cluster: &'a dyn Maintenance,
    pub clock: &'a dyn Clock,
    pub compacts: bool,
    /// This is the least gain that is worth a member's turn, in percent of its file.
    pub least_gain: u8,
    /// This says how long a compaction may take.
    pub wait: Duration,
    /// This says how long a member may take to catch up after its turn.
    pub catch_up: Duration,
}

impl Defrag<'_> {
    /// What a compaction frees shows only after later writes, so then every member has its turn.
    pub fn due<'s>(&self, state: &'s ClusterState) -> Vec<Candidate<'s>> {
        defrag::candidates(state)
            .into_iter()
            .filter(|member| self.compacts || member.is_worth_it(self.least_gain))
            .collect()
    }

    pub fn plan(&self, state: &ClusterState) -> Vec<String> {
        let compact = self
            .compacts
            .then(|| "drop the history before the present revision".to_owned());
        let defragment = self.due(state).into_iter().map(
            |Candidate {
                 listed,
                 member,
                 space,
             }| {
                let first = if member.is_leader() && state.healthy().count() > 1 {
                    "move leadership off it, then "
                } else {
                    ""
                };
                let used = space.used.map_or(String::new(), |used| {
                    format!(", of which {} are in use", text::size(used))
                });
                format!(
                    "{}: {first}defragment {}{used}",
                    listed.label(),
                    text::size(space.size)
                )
            },
        );
        let disarm = no_space(state)
            .next()
            .map(|_| "disarm NOSPACE, if every member is then under its quota".to_owned());
        compact
            .into_iter()
            .chain(defragment)
            .chain(disarm)
            .collect()
    }

    /// `obstacle` is asked before each member's turn.
    pub fn run(
        &self,
        first: &ClusterState,
        obstacle: impl Fn(&ClusterState) -> Option<Finding>,
    ) -> Result<Vec<Shrinkage>, Finding> {
        if self.compacts {
            self.compact(first)?;
        }
        let mut left: Vec<_> = self
            .due(first)
            .iter()
            .map(|candidate| candidate.listed.id)
            .collect();
        let mut sizes = Vec::new();
        while !left.is_empty() {
            let state = self.wait_until_clear(&obstacle)?;
            // Leadership may have moved by itself, so the order is taken again.
            let Some(next) = defrag::candidates(&state)
                .into_iter()
                .find(|candidate| left.contains(&candidate.listed.id))
            else {
                break;
            };
            left.retain(|id| *id != next.listed.id);
            sizes.push(Shrinkage {
                member: next.listed.label(),
                before: next.space.size,
                after: self.defragment(&next, &state)?,
            });
        }
        let state = self.wait_until_clear(&obstacle)?;
        if let Some(still_full) = defrag::still_full(&state, self.compacts) {
            return Err(still_full);
        }
        for id in no_space(&state) {
            progress::step("disarming NOSPACE");
            let disarm = MemberChange::Disarm(MemberAlarm {
                member_id: id,
                alarm: Alarm::NoSpace,
            });
            self.cluster
                .change(serving(&state)?, &disarm)
                .map_err(failed_to("disarm the alarm"))?;
        }
        Ok(sizes)
    }

    fn compact(&self, state: &ClusterState) -> Result<(), Finding> {
        let member = serving(state)?;
        let status = self.cluster.status(member).map_err(failed_to("compact"))?;
        let revision = status.header.revision;
        progress::step(format!("compacting up to revision {revision}"));
        match self.cluster.compact(member, revision) {
            Err(error) if error.is(Refusal::Compacted) => {}
            other => other.map_err(failed_to("compact"))?,
        }

        // That call waits only for the member that it went to. The others are done when they free
        // no more pages.
        let sizes_in_use = || -> Result<Vec<_>, Finding> {
            let size = |member| {
                let status = self
                    .cluster
                    .status(member)
                    .map_err(failed_to("finish the compaction"))?;
                Ok(status.db_size_in_use)
            };
            state.healthy().map(size).collect()
        };

        let mut earlier = sizes_in_use()?;
        self.clock.sleep(QUIET);
        wait_until(self.clock, self.wait, QUIET, || {
            let now = sizes_in_use()?;
            let is_quiet = earlier
                .iter()
                .zip(&now)
                .all(|(earlier, now)| earlier <= now);
            earlier = now;
            Ok::<_, Finding>(is_quiet)
        })?;
        Ok(())
    }

    /// Returns the new size.
    fn defragment(
        &self,
        Candidate { listed, member, .. }: &Candidate<'_>,
        state: &ClusterState,
    ) -> Result<u64, Finding> {
        let name = listed.label();
        let successor = state
            .healthy()
            .filter_map(MemberState::id)
            .find(|id| *id != listed.id);
        if member.is_leader()
            && let Some(id) = successor
        {
            progress::step(format!("moving leadership off {name}"));
            match self.cluster.change(member, &MemberChange::MoveLeader(id)) {
                Err(error) if error.is(Refusal::NotLeader) => {}
                other => other.map_err(failed_to(&format!("move leadership off {name}")))?,
            }
        }
        progress::step(format!("defragmenting {name}"));
        let _waiting = progress::waiting("  waiting");
        let status = self
            .cluster
            .defragment(member)
            .and_then(|()| self.cluster.status(member))
            .map_err(failed_to(&format!("defragment {name}")))?;
        Ok(status.db_size.unsigned_abs())
    }

    /// A member that has just had its turn needs a moment to catch up.
    fn wait_until_clear(
        &self,
        obstacle: impl Fn(&ClusterState) -> Option<Finding>,
    ) -> Result<ClusterState, Finding> {
        poll(self.clock, self.catch_up, POLL_INTERVAL, || {
            let state = self.cluster.observe();
            obstacle(&state).map_or(Ok(state), Err)
        })
    }
}

/// Returns the members that have raised NOSPACE.
fn no_space(state: &ClusterState) -> impl Iterator<Item = u64> {
    state
        .alarms()
        .into_iter()
        .filter(|raised| raised.alarm == Alarm::NoSpace)
        .map(|raised| raised.member_id)
}

fn serving(state: &ClusterState) -> Result<&MemberState, Finding> {
    state
        .healthy_member()
        .ok_or_else(|| failed_to("answer")(Fault::Refused.into()))
}

/// `purpose` continues "etcd did not".
fn failed_to(purpose: &str) -> impl Fn(CallError) -> Finding {
    move |error| {
        change::CALL_FAILED.finding(format!("etcd did not {purpose}: {error}"), fix_for(&error))
    }
}
