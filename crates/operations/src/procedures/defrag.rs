//! Gives back the members' free pages, one member at a time, and ends a NOSPACE alarm.
//!
//! It changes no host, so it needs no folder and no journal: each run goes on from what the members show.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use etcd_client::{Alarm, CallError, Client, Credentials, Fault, MemberChange};
use net::Endpoint;
use observe::{ClusterState, MemberState, Survey};
use report::codes::change;
use report::{Finding, progress};
use rules::defrag::{self, Candidate};

use crate::engine::fix_for;

const POLL: Duration = Duration::from_millis(200);
/// A member that is compacting frees pages many times in a second.
const QUIET: Duration = Duration::from_secs(1);

pub struct Defrag<'a> {
    pub endpoints: &'a [Endpoint],
    pub credentials: Rc<Credentials>,
    pub survey: Survey<'a>,
    pub compacts: bool,
    /// In percent of a member's file.
    pub least_gain: u8,
    /// For each call.
    pub wait: Duration,
}

impl Defrag<'_> {
    pub async fn observe(&self) -> ClusterState {
        Survey { now: Timestamp::now(), ..self.survey }.discover(self.endpoints, &self.credentials).await
    }

    /// What a compaction frees shows only after later writes, so then every member has its turn.
    pub fn due<'s>(&self, state: &'s ClusterState) -> Vec<Candidate<'s>> {
        defrag::candidates(state)
            .into_iter()
            .filter(|member| self.compacts || member.is_worth_it(self.least_gain))
            .collect()
    }

    pub fn plan(&self, state: &ClusterState) -> Vec<String> {
        let compact = self.compacts.then(|| "drop the history before the present revision".to_owned());
        let defragment = self.due(state).into_iter().map(|Candidate { listed, member, space }| {
            let first =
                if member.is_leader() && state.healthy().count() > 1 { "move leadership off it, then " } else { "" };
            let used = space.used.map_or(String::new(), |used| format!(", of which {} are in use", text::size(used)));
            format!("{}: {first}defragment {}{used}", listed.label(), text::size(space.size))
        });
        let disarm =
            no_space(state).next().map(|_| "disarm NOSPACE, if every member is then under its quota".to_owned());
        compact.into_iter().chain(defragment).chain(disarm).collect()
    }

    /// `obstacle` is asked before each member's turn. Returns each member's sizes before and after.
    pub async fn run(
        &self,
        first: &ClusterState,
        obstacle: impl Fn(&ClusterState) -> Option<Finding>,
    ) -> Result<Vec<(String, u64, u64)>, Finding> {
        if self.compacts {
            self.compact(first).await?;
        }
        let mut left: Vec<_> = self.due(first).iter().map(|candidate| candidate.listed.id).collect();
        let mut sizes = Vec::new();
        while !left.is_empty() {
            let state = self.settle(&obstacle).await?;
            // Leadership may have moved by itself.
            let Some(next) =
                defrag::candidates(&state).into_iter().find(|candidate| left.contains(&candidate.listed.id))
            else {
                break;
            };
            left.retain(|id| *id != next.listed.id);
            sizes.push((next.listed.label(), next.space.size, self.defragment(&next, &state).await?));
        }
        let state = self.settle(&obstacle).await?;
        defrag::still_full(&state, self.compacts).map_or(Ok(()), Err)?;
        for id in no_space(&state) {
            progress::step("disarming NOSPACE");
            self.call(state.contact(), "disarm the alarm", async |client| {
                client.change(&MemberChange::Disarm(id, Alarm::NoSpace)).await
            })
            .await?;
        }
        Ok(sizes)
    }

    async fn compact(&self, state: &ClusterState) -> Result<(), Finding> {
        let compact = async |client: &Client| {
            let revision = client.status().await?.header.revision;
            progress::step(format!("compacting up to revision {revision}"));
            client
                .compact(revision)
                .await
                .or_else(|error| if error.says("has been compacted") { Ok(()) } else { Err(error) })
        };
        self.call(state.contact(), "compact", compact).await?;
        // That call waits only for the member that it went to.
        let wait_for_quiet = async |client: &Client| {
            let (deadline, mut used) = (Instant::now() + self.wait, client.status().await?.db_size_in_use);
            while Instant::now() < deadline {
                sleep(QUIET).await;
                if std::mem::replace(&mut used, client.status().await?.db_size_in_use) <= used {
                    break;
                }
            }
            Ok(())
        };
        let waits = state.healthy().map(|member| self.call(Some(member), "finish the compaction", &wait_for_quiet));
        futures_util::future::try_join_all(waits).await.map(drop)
    }

    /// Gives the new size.
    async fn defragment(
        &self,
        Candidate { listed, member, .. }: &Candidate<'_>,
        state: &ClusterState,
    ) -> Result<u64, Finding> {
        let name = listed.label();
        let successor = state.healthy().filter_map(MemberState::id).find(|id| *id != listed.id);
        if let Some(id) = successor.filter(|_| member.is_leader()) {
            progress::step(format!("moving leadership off {name}"));
            let hand_over = async |client: &Client| {
                client
                    .change(&MemberChange::MoveLeader(id))
                    .await
                    .or_else(|error| if error.says("not leader") { Ok(()) } else { Err(error) })
            };
            self.call(Some(member), &format!("move leadership off {name}"), hand_over).await?;
        }
        progress::step(format!("defragmenting {name}"));
        let _waiting = progress::waiting("  waiting");
        let defragment = async |client: &Client| {
            client.defragment().await?;
            Ok(client.status().await?.db_size.unsigned_abs())
        };
        self.call(Some(member), &format!("defragment {name}"), defragment).await
    }

    /// A member that has just had its turn needs a moment to catch up.
    async fn settle(&self, obstacle: impl Fn(&ClusterState) -> Option<Finding>) -> Result<ClusterState, Finding> {
        let deadline = Instant::now() + self.wait.min(self.survey.timeout * 12);
        loop {
            let state = self.observe().await;
            match obstacle(&state) {
                None => return Ok(state),
                Some(finding) if Instant::now() > deadline => return Err(finding),
                Some(_) => sleep(POLL).await,
            }
        }
    }

    /// `purpose` continues "etcd did not".
    async fn call<T>(
        &self,
        member: Option<&MemberState>,
        purpose: &str,
        call: impl AsyncFn(&Client) -> Result<T, CallError>,
    ) -> Result<T, Finding> {
        let called = async {
            let url = member.and_then(MemberState::endpoint).ok_or(Fault::Refused)?;
            call(&Client::connect(url, &self.credentials, self.wait).await?).await
        };
        called
            .await
            .map_err(|error| change::CALL_FAILED.finding(format!("etcd did not {purpose}: {error}"), fix_for(&error)))
    }
}

/// Each member raises its own.
fn no_space(state: &ClusterState) -> impl Iterator<Item = u64> {
    state.alarms().into_iter().filter(|(_, alarm)| *alarm == Alarm::NoSpace).map(|(id, _)| id)
}
