//! Gives back the members' free pages, one member at a time, and ends a NOSPACE alarm.
//!
//! It changes no host, so it needs no directory and no journal: each run goes on from what the
//! members show.

use std::rc::Rc;
use std::time::Duration;

use etcd_client::{
    Alarm, CallError, Client, Credentials, Fault, MemberAlarm, MemberChange, Refusal,
};
use host::clock::{Clock, POLL_INTERVAL, SystemClock, poll, wait_until};
use jiff::Timestamp;
use net::{Endpoint, Executor};
use observe::{ClusterState, MemberState, Survey};
use report::codes::change;
use report::{Finding, progress};
use rules::defrag::{self, Candidate};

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
    pub executor: &'a Executor,
    pub endpoints: &'a [Endpoint],
    pub credentials: Rc<Credentials>,
    pub survey: Survey<'a>,
    pub compacts: bool,
    /// This is the least gain that is worth a member's turn, in percent of its file.
    pub least_gain: u8,
    /// This says how long each call may take.
    pub wait: Duration,
}

impl Defrag<'_> {
    pub fn observe(&self) -> ClusterState {
        self.executor.wait(
            Survey {
                now: Timestamp::now(),
                ..self.survey
            }
            .discover(self.endpoints, &self.credentials),
        )
    }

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
            // Leadership may have moved by itself, so the order is taken anew.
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
            self.call(state.healthy_member(), "disarm the alarm", async |client| {
                client
                    .change(&MemberChange::Disarm(MemberAlarm {
                        member_id: id,
                        alarm: Alarm::NoSpace,
                    }))
                    .await
            })?;
        }
        Ok(sizes)
    }

    fn compact(&self, state: &ClusterState) -> Result<(), Finding> {
        self.call(state.healthy_member(), "compact", async |client| {
            let revision = client.status().await?.header.revision;
            progress::step(format!("compacting up to revision {revision}"));
            client.compact(revision).await.or_else(|error| {
                if error.is(Refusal::Compacted) {
                    Ok(())
                } else {
                    Err(error)
                }
            })
        })?;

        // That call waits only for the member that it went to. The others are done when they free
        // no more pages.
        let sizes_in_use = || -> Result<Vec<_>, Finding> {
            let size = |member| {
                self.call(Some(member), "finish the compaction", async |client| {
                    Ok(client.status().await?.db_size_in_use)
                })
            };
            state.healthy().map(size).collect()
        };
        let clock = SystemClock::default();
        let mut earlier = sizes_in_use()?;
        clock.sleep(QUIET);
        wait_until(&clock, self.wait, QUIET, || {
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
            let hand_over = async |client: &Client| {
                client
                    .change(&MemberChange::MoveLeader(id))
                    .await
                    .or_else(|error| {
                        if error.is(Refusal::NotLeader) {
                            Ok(())
                        } else {
                            Err(error)
                        }
                    })
            };
            self.call(
                Some(member),
                &format!("move leadership off {name}"),
                hand_over,
            )?;
        }
        progress::step(format!("defragmenting {name}"));
        let _waiting = progress::waiting("  waiting");
        let defragment = async |client: &Client| {
            client.defragment().await?;
            Ok(client.status().await?.db_size.unsigned_abs())
        };
        self.call(Some(member), &format!("defragment {name}"), defragment)
    }

    /// A member that has just had its turn needs a moment to catch up.
    fn wait_until_clear(
        &self,
        obstacle: impl Fn(&ClusterState) -> Option<Finding>,
    ) -> Result<ClusterState, Finding> {
        poll(
            &SystemClock::default(),
            self.wait.min(self.survey.timeout * 12),
            POLL_INTERVAL,
            || {
                let state = self.observe();
                obstacle(&state).map_or(Ok(state), Err)
            },
        )
    }

    /// `purpose` continues "etcd did not".
    fn call<T>(
        &self,
        member: Option<&MemberState>,
        purpose: &str,
        call: impl AsyncFn(&Client) -> Result<T, CallError>,
    ) -> Result<T, Finding> {
        let called = async {
            let url = member
                .and_then(MemberState::endpoint)
                .ok_or(Fault::Refused)?;
            call(&Client::connect(url, &self.credentials, self.wait).await?).await
        };
        self.executor.wait(called).map_err(|error| {
            change::CALL_FAILED.finding(format!("etcd did not {purpose}: {error}"), fix_for(&error))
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
