//! Two keys in etcd keep copies of a folder apart: a lock for the time of a run, and the stamp of the latest change.

use std::time::Duration;

use etcd_client::{CallError, KeyCall};
use observe::ClusterState;
use report::codes::change;
use report::{Finding, Findings};

use super::Run;
use super::calls::fix_for;
use crate::site::Stamp;

const LOCK: &str = "/kubeadm-etcd/lock";
const STAMP: &str = "/kubeadm-etcd/last-change";
/// A step has no more waits than this, its undoing included.
const WAITS_IN_A_STEP: u32 = 8;

impl Run<'_> {
    /// The stamp that the cluster holds, unless another operator is at work.
    pub(super) fn read_stamp(&self, state: &ClusterState) -> Result<Option<Stamp>, Finding> {
        self.refuse_other_holder(self.key(state, LOCK, KeyCall::Get)?.flatten())?;
        self.key(state, STAMP, KeyCall::Get)?.flatten().map(|json| Stamp::parse(STAMP, &json)).transpose()
    }

    /// For the time of one step. The same folder can take it again at once after a kill.
    pub(super) fn lock(&mut self, state: &ClusterState) -> Result<(), Finding> {
        let time = self.with.wait.max(Duration::from_secs(15)) * WAITS_IN_A_STEP;
        let Some(holder) = self.key(state, LOCK, KeyCall::Claim(self.with.operator.as_bytes(), time))? else {
            if state.contact().is_some() {
                self.skip(Findings::skipped("the lock in etcd against other operators", "etcd takes no write from us"));
            }
            return Ok(());
        };
        self.refuse_other_holder(holder)?;
        self.holds_lock = true;
        Ok(())
    }

    /// For data from a snapshot, which was saved while someone held the lock.
    pub fn break_lock(&self, state: &ClusterState) -> Result<(), Finding> {
        let holder = self.key(state, LOCK, KeyCall::Get)?.flatten();
        holder.map(|holder| self.key(state, LOCK, KeyCall::Release(&holder))).transpose().map(drop)
    }

    /// A lock that cannot be given back ends by itself.
    pub(super) fn unlock(&self) {
        if self.holds_lock {
            let _ = self.key(&self.observe(), LOCK, KeyCall::Release(self.with.operator.as_bytes()));
        }
    }

    /// If this fails, the next write of the folder makes up for it.
    pub(super) fn publish_stamp(&self) {
        if let Some(stamp) = &self.site.known.stamp {
            let _ = self.key(&self.observe(), STAMP, KeyCall::Put(serde_json::json!(stamp).to_string().as_bytes()));
        }
    }

    fn refuse_other_holder(&self, holder: Option<Vec<u8>>) -> Result<(), Finding> {
        holder.filter(|holder| holder != self.with.operator.as_bytes()).map_or(Ok(()), |holder| {
            let fix =
                format!("wait for that run, then use its folder; if it is dead for certain, run etcdctl del {LOCK}");
            Err(change::IN_PROGRESS
                .finding(format!("the cluster is being changed from {}", String::from_utf8_lossy(&holder)), fix)
                .fatal())
        })
    }

    /// None if etcd will not serve the call: it has no quorum, an alarm, or auth that keeps us out. A repair must get past those.
    fn key(&self, state: &ClusterState, key: &str, call: KeyCall) -> Result<Option<Option<Vec<u8>>>, Finding> {
        let is_lasting = |error: &CallError| error.is_denied() || error.says("space exceeded") || error.says("corrupt");
        let mut failure = None;
        for member in state.healthy() {
            match self.with.cluster.key(member, key, call) {
                Ok(value) => return Ok(Some(value)),
                Err(error) if is_lasting(&error) => return Ok(None),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(None), |error| {
            Err(change::CALL_FAILED.finding(format!("etcd did not serve the key {key}: {error}"), fix_for(&error)))
        })
    }
}
