//! The step that puts the new data in place on one member, and starts that member alone.

use jiff::Timestamp;
use observe::ClusterState;
use report::codes::change;
use report::{Finding, progress};

use super::work_directory;
use crate::cluster_dir::{Change, ClusterDirectory, Journal, RebuildPhase, Seed, StepKind};
use crate::engine::{Description, Gate, Rollback, Run, Situation, Step, Turn};
use crate::procedures::steps::stop_members::{
    aside_extension, may_run, set_aside_by_hand, start_again,
};
use crate::runtime::{Activation, CopiedDir, HostOperation, Task};

pub(super) struct StartSeed {
    pub seed: String,
    /// This is every member that the rebuild has stopped, the seed member included.
    pub stopped: Vec<String>,
}

impl Step for StartSeed {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_member(
            StepKind::StartSeed,
            &self.seed,
            "move its data aside, start it alone with the new data",
        )
        .done_if(
            situation
                .journal
                .rebuild_phase()
                .is_some_and(RebuildPhase::has_served),
        )
        .on_hosts(HostOperation::Start)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let others: Vec<_> = self
            .stopped
            .iter()
            .filter(|name| **name != self.seed)
            .cloned()
            .collect();
        let refusal = |name: String| {
            let message = format!("member {name} runs again, with the old data");
            change::HOST_OCCUPIED
                .finding(message, "stop it, and run the same command again")
                .fatal()
        };
        may_run(&others, gate.state)
            .into_iter()
            .map(refusal)
            .collect()
    }

    /// All members will have new IDs, and one that loses its data must not start a cluster of its
    /// own.
    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        cluster_dir.known.forget_cluster();
        Ok(cluster_dir.note_new_membership()?)
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let seed = seed_of(run)?;
        let is_starting = turn.is_resumed
            && run
                .wait_until(run.env.timeout, |state| serves(&seed, state))
                .is_ok();
        if !is_starting {
            if let Some(task) = self.swap_and_start(run, &seed, turn)? {
                return Ok(vec![task]);
            }
            run.wait_for_member(&self.seed, |state| serves(&seed, state))?;
        }
        run.checkpoint(Change::Rebuild(RebuildPhase::Serving { seed }))?;
        Ok(Vec::new())
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        let seed = seed_of(run)?;
        if has_served(run) || serves(&seed, &run.observe()) {
            return Ok(Rollback::Impossible(Some(
                "it serves the new data, and may have taken writes",
            )));
        }
        progress::step(format!("  putting back the previous data of {}", self.seed));
        run.stop(std::slice::from_ref(&self.seed))?;
        let mut new_data = Vec::new();
        if let Some(data) = run.data(&self.seed)? {
            new_data = data.swap_back(seed.evidence(), &aside_extension(run))?;
            data.discard_staged()?;
        }
        // The lines so far say where the previous data went, and it has come back since.
        run.summary.lines.clear();
        let mut standing = start_again(run, &self.stopped)?;
        if !new_data.is_empty() {
            let places = text::list(new_data.iter().map(|directory| directory.display()));
            standing += &format!(
                "; the new data is now in {places} on the host of {}",
                self.seed
            );
        }
        run.journal = Journal::new(run.journal.command.clone(), run.env.clock.now());
        Ok(Rollback::Done(standing))
    }
}

impl StartSeed {
    /// Returns what the operator has to do, if the data cannot be moved from here.
    fn swap_and_start(
        &self,
        run: &mut Run,
        seed: &Seed,
        turn: &Turn,
    ) -> Result<Option<Task>, Finding> {
        let name = &self.seed;
        if has_served(run) {
            return Ok(run.install(name, Activation::Start)?);
        }
        run.checkpoint(Change::Rebuild(RebuildPhase::Swapping {
            seed: seed.clone(),
        }))?;
        if let Some(data) = run.data(name)? {
            // Someone may have started it since, with the old data.
            if turn.is_resumed {
                run.stop(std::slice::from_ref(name))?;
            }
            let moved = data.swap(seed.evidence(), &aside_extension(run))?;
            run.tell_moved(name, moved);
        }
        let Some(mut task) = run.install(name, Activation::Start)? else {
            return Ok(None);
        };

        let mut first = set_aside_by_hand(run, &task.member)?;
        let owner = task
            .member
            .user
            .as_deref()
            .unwrap_or("the user that etcd runs as");
        for CopiedDir { on_host, in_copy } in task
            .member
            .data_layout()?
            .copied_to(&work_directory::built(&run.cluster_dir))
        {
            first.push(format!(
                "copy {}/ to {}/, owned by {owner}",
                in_copy.display(),
                on_host.display()
            ));
        }
        task.instructions.splice(0..0, first);
        Ok(Some(task))
    }
}

pub(super) fn seed_of(run: &Run) -> Result<Seed, Finding> {
    let seed = run
        .journal
        .rebuild_phase()
        .and_then(RebuildPhase::seed)
        .cloned();
    seed.ok_or_else(|| {
        change::OUT_OF_ORDER.finding(
            "the journal has no record of the new data",
            "run the same command again",
        )
    })
}

fn has_served(run: &Run) -> bool {
    run.journal
        .rebuild_phase()
        .is_some_and(RebuildPhase::has_served)
}

/// Only the new cluster has reached the seed's revision.
pub(super) fn serves(seed: &Seed, state: &ClusterState) -> bool {
    let member = state
        .member(&seed.member)
        .filter(|member| member.is_healthy());
    let revision = member.and_then(|member| {
        member
            .answer()?
            .revision
            .or(Some(member.status()?.header.revision))
    });
    revision.is_some_and(|revision| revision >= seed.revision)
}
