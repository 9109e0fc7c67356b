//! The step that lets clients in. It is the point of no return.

use etcd_client::Id;
use observe::ClusterState;
use report::codes::change;
use report::{Finding, progress};

use super::abandon::abandon;
use super::recheck::require_no_later_write;
use super::seed::{seed_of, serves};
use super::stop_cluster::is_stopped;
use crate::cluster_dir::{Change, FileSet, RebuildPhase, Seed, StepKind};
use crate::engine::{Description, Rollback, Run, Situation, Step, Turn, staleness};
use crate::runtime::{Activation, HostOperation, Task};

pub(super) struct OpenCluster {
    pub seed: String,
    /// These are the IDs of the data that the members had, and of the snapshot.
    pub old_cluster_ids: Vec<Id>,
}

impl Step for OpenCluster {
    fn describe(&self, situation: &Situation) -> Description {
        let is_done = matches!(
            situation.journal.rebuild_phase(),
            Some(RebuildPhase::Rejoining { .. })
        );
        Description::of_member(
            StepKind::OpenCluster,
            &self.seed,
            "open it to clients; after this step, a rollback is not possible",
        )
        .done_if(is_done)
        .on_hosts(HostOperation::Start)
        .replacing_cluster()
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let seed = seed_of(run)?;
        let mut activation = Activation::Restart;
        if !run.journal.has_opened_new_cluster() {
            self.require_others_off(run, turn.state)?;
            self.pass_point_of_no_return(run, &seed)?;
        } else if !run.required_data(&self.seed)?.is_in_use()? {
            activation = Activation::Start;
        }
        if !serves(&seed, &run.observe()) {
            run.install(&self.seed, activation)?;
            if let Err(failure) = run.wait_for_member(&self.seed, |state| serves(&seed, state)) {
                // Its host has all that this step can give it. What is left is a cluster that is
                // down.
                run.journal.pending = None;
                run.checkpoint(Change::Rebuild(RebuildPhase::Rejoining { seed }))?;
                return Err(
                    failure.followed_by("if it stays down, run kubeadm-etcd members recover")
                );
            }
        }
        progress::step("  the cluster accepts writes again");
        // A repair that release 0.1.0 began has not done these two yet.
        let state = run.disarm_stale_alarms()?;
        run.break_lock(&state)?;
        staleness::note(&mut run.cluster_dir, &state);
        // The next phase compares stamps again, so ours goes in first.
        run.save(FileSet::new())?;
        run.journal.change = Change::Rebuild(RebuildPhase::Rejoining { seed });
        Ok(Vec::new())
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        abandon(run)
    }
}

impl OpenCluster {
    fn require_others_off(&self, run: &Run, state: &ClusterState) -> Result<(), Finding> {
        let mut others = run
            .members_in_hand()
            .into_iter()
            .filter(|name| *name != self.seed);
        if let Some(name) = others.find(|name| !is_stopped(run, name, state)) {
            let message = format!(
                "member {name} runs again with the old data, or its host no longer \
                         shows that it is stopped"
            );
            return Err(change::HOST_OCCUPIED.finding(
                message,
                "make sure that nothing starts it, and run the same command again",
            ));
        }
        require_no_later_write(run)
    }

    /// One write of the directory makes the new cluster the only one, and gives the seed member its
    /// port back.
    fn pass_point_of_no_return(&self, run: &mut Run, seed: &Seed) -> Result<(), Finding> {
        run.cluster_dir.open_to_clients(run.env.host)?;
        let known = &mut run.cluster_dir.known;
        known.note_cluster(seed.cluster_id);
        for id in &self.old_cluster_ids {
            known.note_former(Some(*id));
        }
        known.member_ids.clear();
        known.is_stamp_in_cluster = false;
        known.revision = known.revision.max(seed.revision);
        run.checkpoint(Change::Rebuild(RebuildPhase::Serving {
            seed: seed.clone(),
        }))
    }
}
