//! Gathers what it takes to tell whether members that answer are one cluster with the same data.
//!
//! Answers that are given at different moments differ in a healthy cluster too. So the first ones
//! only raise a doubt, and a second look settles it: rounds of linearizable reads, each begun after
//! the last has ended.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use etcd_client::{CallError, Client, Member, Refusal};
use futures_util::future::join_all;
use host::Comparison;
use tokio::time::timeout;

use super::{ClusterState, HEALTH_PREFIX, MemberState, Survey};
use crate::cluster_state::{Standing, View};

/// What a member shows in the first and the last round held throughout the one between them.
pub(super) const ROUNDS: usize = 3;
const HASH_ATTEMPTS: usize = 4;
/// A member hashes some hundred MiB a second, and may hold several GiB.
const HASH_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns what all members of one cluster agree on. Names and client URLs follow a moment later.
pub(super) fn membership(list: &[Member]) -> BTreeSet<(u64, BTreeSet<&String>)> {
    list.iter()
        .map(|member| (member.id, member.peer_urls.iter().collect()))
        .collect()
}

impl Survey<'_> {
    pub(super) async fn compare(&self, state: &mut ClusterState) {
        if gives_doubt(&state.healthy().collect::<Vec<_>>()) {
            // Views that come too late are left out, and prove nothing.
            let _ = timeout(self.timeout, self.look_again(state)).await;
        }
        if self.comparison == Comparison::Deep {
            self.hash(state).await;
        }
    }

    async fn look_again(&self, state: &mut ClusterState) {
        let ids: Vec<_> = state.healthy().map(MemberState::id).collect();
        let is_shared =
            |member: &MemberState| ids.iter().filter(|id| **id == member.id()).count() > 1;
        let mut open = connect(state, self.timeout).await;
        for _ in 0..ROUNDS {
            let look = async |(member, client): &(&mut MemberState, Client)| {
                let metrics = if is_shared(member) {
                    self.metrics(member).await
                } else {
                    None
                };
                let mut view = view(client, self.prefix).await?;
                // A load balancer may have taken this call to another member.
                let own =
                    metrics.filter(|metrics| metrics.member_id == Some(view.standing.member_id));
                view.standing.process_start = own.and_then(|metrics| metrics.process_start);
                Some(view)
            };
            let mut views = join_all(open.iter().map(look)).await.into_iter();
            open.retain_mut(|(member, _)| {
                let Some(view) = views.next().flatten() else {
                    return false;
                };
                member.views.push(view);
                true
            });
        }
    }

    /// Tries again after a compaction has come between the members, and to confirm a difference.
    pub async fn hash(&self, state: &mut ClusterState) {
        let mut open = connect(state, self.timeout.max(HASH_TIMEOUT)).await;
        let mut differed = false;
        let mut takes_current = false;
        for _ in 0..HASH_ATTEMPTS {
            let views = join_all(
                open.iter()
                    .map(|(_, client)| timeout(self.timeout, view(client, self.prefix))),
            )
            .await;
            let least = if !takes_current {
                views
                    .into_iter()
                    .filter_map(|view| view.ok()??.revision)
                    .min()
            } else {
                None
            };
            let hashes = join_all(open.iter().map(|(_, client)| client.hash(least))).await;
            let is_hopeless = hashes
                .iter()
                .any(|hash| hash.as_ref().is_err_and(|error| !is_about_revision(error)));
            let (histories, values): (HashSet<_>, HashSet<_>) = hashes
                .iter()
                .flatten()
                .map(|hash| (hash.history, hash.value))
                .unzip();
            let are_comparable = histories.len() == 1 && hashes.iter().all(Result::is_ok);
            for ((member, _), hash) in open.iter_mut().zip(hashes) {
                member.hash = Some(hash);
            }
            if is_hopeless || (are_comparable && (values.len() == 1 || differed)) {
                return;
            }
            // An idle cluster may stand at the very revision of its last compaction. Asked for that
            // one by number, a member refuses, or answers from a cache that a restart empties.
            differed = differed || are_comparable;
            takes_current = takes_current == are_comparable;
        }
    }
}

fn is_about_revision(error: &CallError) -> bool {
    error.is(Refusal::Compacted) || error.is(Refusal::FutureRevision)
}

/// Connects to each healthy member that still answers.
async fn connect(state: &mut ClusterState, timeout: Duration) -> Vec<(&mut MemberState, Client)> {
    let calls = state
        .members
        .iter_mut()
        .filter(|member| member.is_healthy())
        .map(|member| async move {
            let client = Client::connect(member.endpoint()?, &member.credentials, timeout)
                .await
                .ok()?;
            Some((member, client))
        });
    join_all(calls).await.into_iter().flatten().collect()
}

/// etcd's auth may let the caller read no other keys than those under `prefix`.
async fn view(client: &Client, prefix: &str) -> Option<View> {
    let revision = match client
        .count_keys(&format!(
            "{prefix}{}",
            HEALTH_PREFIX.trim_start_matches('/')
        ))
        .await
    {
        Ok(counted) => Some(counted.header.revision),
        // etcd gives these refusals only after it has waited for the quorum.
        Err(error) if error.is_denied() || error.is(Refusal::Corrupt) => None,
        Err(_) => return None,
    };
    let (status, list) = tokio::join!(client.status(), client.members());
    let status = status.ok();
    let list = list.ok()?;
    let leader = status
        .as_ref()
        .filter(|status| status.leader != 0)
        .map(|status| (status.leader, status.raft_term));
    Some(View {
        revision: revision.or(status.map(|status| status.header.revision)),
        standing: Standing {
            member_id: list.header.member_id,
            members: list.members,
            leader,
            process_start: None,
        },
    })
}

/// Tells whether the answers call for a second look. That is seldom true of a healthy cluster,
/// however busy.
pub(super) fn gives_doubt(healthy: &[&MemberState]) -> bool {
    let lists: HashSet<_> = healthy
        .iter()
        .map(|member| membership(member.stored_list()))
        .collect();
    let leaders: HashSet<_> = healthy
        .iter()
        .filter_map(|member| Some(member.status()?.leader))
        .collect();
    let ids: HashSet<_> = healthy.iter().map(|member| member.id()).collect();
    let urls: HashSet<_> = healthy.iter().map(|member| member.endpoint()).collect();
    let is_ahead = |one: &MemberState, other: &MemberState| match one.status().zip(other.status()) {
        // An entry of the log raises the revision by one at most.
        Some((one, other)) => {
            let entries = one
                .raft_applied_index
                .saturating_sub(other.raft_applied_index);
            one.header.revision > other.header.revision.saturating_add_unsigned(entries)
        }
        None => {
            one.answer().and_then(|answer| answer.revision)
                > other.answer().and_then(|answer| answer.revision)
        }
    };
    lists.len() > 1
        || leaders.len() > 1
        || ids.len() < urls.len()
        || healthy
            .iter()
            .any(|one| healthy.iter().any(|other| is_ahead(one, other)))
}
