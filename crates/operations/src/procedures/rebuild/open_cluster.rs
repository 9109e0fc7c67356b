//! The step that clears what came with the snapshot and belongs to the old cluster: its alarms and
//! our own lock.

use report::codes::change;
use report::{Finding, progress};
use text::shell;

use super::start_seed::seed_of;
use super::work_directory;
use crate::cluster_dir::{Change, FileSet, RebuildPhase, StepKind};
use crate::engine::{Description, Gate, Run, Situation, Step, Turn, staleness};
use crate::runtime::Task;

pub(super) struct OpenCluster {
    pub seed: String,
}

impl Step for OpenCluster {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::OpenCluster,
            format!("{}: disarm the alarms that came with the data", self.seed),
        )
        .done_if(matches!(
            situation.journal.rebuild_phase(),
            Some(RebuildPhase::Rejoining { .. })
        ))
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        if gate.state.is_healthy(&self.seed) {
            return Vec::new();
        }
        let message = format!(
            "member {}, which has the new data, does not serve",
            self.seed
        );
        let fix = format!(
            "start it; if its host is lost, restore again with --without {}",
            shell(&self.seed)
        );
        vec![change::MEMBER_DOWN.finding(message, fix).fatal()]
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let state = run.disarm_stale_alarms()?;
        run.break_lock(&state)?;
        staleness::note(&mut run.cluster_dir, &state);
        work_directory::discard(&run.cluster_dir)?;
        progress::step("  the cluster takes writes again");
        // The restored data has an old stamp, and the next phase compares stamps again. So ours
        // goes in first.
        run.save(FileSet::new())?;
        run.journal.change = Change::Rebuild(RebuildPhase::Rejoining {
            seed: seed_of(run)?,
        });
        Ok(Vec::new())
    }
}
