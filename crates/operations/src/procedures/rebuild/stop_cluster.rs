//! The step that stops every member whose host is reached, and leaves their data where it is.

use observe::ClusterState;
use report::Finding;

use super::abandon::abandon;
use crate::cluster_dir::StepKind;
use crate::engine::{
    Description, Gate, Proof, Rollback, Run, Situation, Step, Turn, first_of, has_open_port,
};
use crate::runtime::{HostOperation, Task};

#[derive(Clone)]
pub(super) struct StopCluster(pub Vec<String>);

impl Step for StopCluster {
    fn describe(&self, situation @ Situation { journal, .. }: &Situation) -> Description {
        let is_past = journal
            .rebuild_phase()
            .is_some_and(|phase| phase.is_closed() || phase.has_served());
        let is_still_stopped = journal.has_completed(StepKind::StopMembers)
            && !self.0.iter().any(|name| situation.runs(name));
        Description::of_members(StepKind::StopMembers, &self.0, "stop etcd")
            .done_if(is_past || is_still_stopped)
            .on_hosts(HostOperation::Prepare)
            .replacing_cluster()
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let foreign_members = self
            .0
            .iter()
            .filter_map(|name| gate.other_server_at(name))
            .collect();
        [first_of([foreign_members]), gate.is_shown()].concat()
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        Ok(run.stop(&self.0)?)
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        Proof::of_each(&self.0, |name| is_stopped(run, name, state))
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        abandon(run)
    }
}

/// A member counts as stopped only if its host shows that.
pub(super) fn is_stopped(run: &Run, name: &str, state: &ClusterState) -> bool {
    let is_unused = run
        .required_data(name)
        .is_ok_and(|data| data.is_in_use().is_ok_and(|is_in_use| !is_in_use));
    is_unused && !has_open_port(name, state)
}
