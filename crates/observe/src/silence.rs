//! Members that are gone without a word. etcd counts a connection as working until TCP gives it up,
//! which takes many minutes for a host that lost its power or its network.

use std::time::Duration;

use etcd_client::Member;
use tokio::time::{Instant, sleep};

use super::{ClusterState, Survey};

const POLL: Duration = Duration::from_millis(50);

impl Survey<'_> {
    /// Returns the members that did not answer us and seem connected, and from which the leader has
    /// had no byte by the deadline. A live one answers each of its heartbeats.
    pub(super) async fn unheard(&self, state: &ClusterState, deadline: Instant) -> Vec<u64> {
        let Some((leader, first)) = state
            .leader()
            .and_then(|leader| Some((leader, leader.metrics()?)))
        else {
            return Vec::new();
        };
        let has_answered = |listed: &Member| {
            state
                .members
                .iter()
                .any(|asked| asked.id() == Some(listed.id))
        };
        let doubtful = state
            .list
            .iter()
            .filter(|listed| !has_answered(listed) && first.peers.contains(&listed.id));
        let mut unheard: Vec<_> = doubtful.map(|listed| listed.id).collect();
        while !unheard.is_empty() && first.member_id == leader.id() {
            // Behind a load balancer another member may answer, and a follower hears from the
            // leader alone.
            let later = self.metrics(leader).await;
            let Some(later) = later.filter(|it| {
                (it.member_id, it.leader_changes) == (first.member_id, first.leader_changes)
            }) else {
                break;
            };
            unheard.retain(|id| later.received_bytes.get(id) == first.received_bytes.get(id));
            if !unheard.iter().any(|id| later.peers.contains(id)) || Instant::now() >= deadline {
                return unheard;
            }
            sleep(POLL).await;
        }
        Vec::new()
    }
}
