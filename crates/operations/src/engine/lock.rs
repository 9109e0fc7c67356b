//! Two keys in etcd keep copies of a directory apart: a lock for the time of a run, and the stamp
//! of the latest change.

use std::time::Duration;

use etcd_client::{CallError, KeyCall, Refusal};
use observe::ClusterState;
use report::codes::change;
use report::{Finding, Findings};

use super::Run;
use super::calls::fix_for;
use crate::cluster_dir::Stamp;

const LOCK: &str = "/kubeadm-etcd/lock";
const STAMP: &str = "/kubeadm-etcd/last-change";
/// A step has no more waits than this, its undoing included.
const WAITS_IN_A_STEP: u32 = 8;

enum KeyAnswer {
    Value(Vec<u8>),
    Empty,
    /// etcd has no quorum, an alarm, auth that keeps us out, or a setting that refuses every write.
    /// A change that cures those must get past them.
    NotServed,
}

impl Run<'_> {
    /// Reads the stamp that the cluster holds, and fails if another operator is at work.
    pub(super) fn read_stamp(&mut self, state: &ClusterState) -> Result<(), Finding> {
        if let KeyAnswer::Value(holder) = self.key(state, LOCK, KeyCall::Get)? {
            self.refuse_other_holder(&holder)?;
        }
        let answer = self.key(state, STAMP, KeyCall::Get)?;
        self.has_lost_stamp =
            matches!(answer, KeyAnswer::Empty) && self.cluster_dir.known.is_stamp_in_cluster;
        self.stamp = match answer {
            KeyAnswer::Value(json) => Some(Stamp::parse(STAMP, &json)?),
            KeyAnswer::Empty | KeyAnswer::NotServed => None,
        };
        Ok(())
    }

    /// Takes the lock for the time of one step. The same cluster directory can take it again at
    /// once after a kill.
    pub(super) fn lock(&mut self, state: &ClusterState) -> Result<(), Finding> {
        let time = self.env.wait.max(Duration::from_secs(15)) * WAITS_IN_A_STEP;
        match self.key(
            state,
            LOCK,
            KeyCall::Claim(self.env.operator.as_bytes(), time),
        )? {
            KeyAnswer::Value(holder) => self.refuse_other_holder(&holder)?,
            KeyAnswer::Empty => {}
            KeyAnswer::NotServed => {
                if state.healthy_member().is_some() {
                    self.skip(Findings::skipped(
                        "the lock in etcd that keeps other operators out",
                        "etcd did not accept the write",
                    ));
                }
                return Ok(());
            }
        }
        self.holds_lock = true;
        Ok(())
    }

    /// A snapshot may have been saved while someone held the lock, so restored data can bring it
    /// back.
    pub fn break_lock(&self, state: &ClusterState) -> Result<(), Finding> {
        if let KeyAnswer::Value(holder) = self.key(state, LOCK, KeyCall::Get)? {
            self.key(state, LOCK, KeyCall::Release(&holder))?;
        }
        Ok(())
    }

    /// A lock that cannot be given back ends by itself.
    pub(super) fn unlock(&self) {
        if self.holds_lock {
            let _ = self.key(
                &self.observe(),
                LOCK,
                KeyCall::Release(self.env.operator.as_bytes()),
            );
        }
    }

    /// If this fails, the next write of the directory makes up for it.
    pub(super) fn publish_stamp(&mut self) {
        if let Some(stamp) = &self.cluster_dir.known.stamp {
            let json = serde_json::json!(stamp).to_string();
            let answer = self.key(&self.observe(), STAMP, KeyCall::Put(json.as_bytes()));
            self.cluster_dir.known.is_stamp_in_cluster |= matches!(answer, Ok(KeyAnswer::Empty));
        }
    }

    fn refuse_other_holder(&self, holder: &[u8]) -> Result<(), Finding> {
        if holder == self.env.operator.as_bytes() {
            return Ok(());
        }
        let message = format!(
            "the cluster is being changed from {}",
            String::from_utf8_lossy(holder)
        );
        let fix = format!(
            "wait for that run, then use its directory; if you are sure that it has stopped, run \
             etcdctl del {LOCK}"
        );
        Err(change::IN_PROGRESS.finding(message, fix).fatal())
    }

    fn key(&self, state: &ClusterState, key: &str, call: KeyCall) -> Result<KeyAnswer, Finding> {
        let is_lasting = |error: &CallError| error.bars_writes() || error.is(Refusal::TooLarge);
        let mut failure = None;
        for member in state.healthy() {
            match self.env.cluster.key(member, key, call) {
                Ok(value) => return Ok(value.map_or(KeyAnswer::Empty, KeyAnswer::Value)),
                Err(error) if is_lasting(&error) => return Ok(KeyAnswer::NotServed),
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            Some(error) => Err(change::CALL_FAILED.finding(
                format!("etcd did not serve the key {key}: {error}"),
                fix_for(&error),
            )),
            None => Ok(KeyAnswer::NotServed),
        }
    }
}
