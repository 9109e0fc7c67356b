//! Takes the steps of a plan, or rolls back the one that is half done.

use super::repair_guards::refuse_later_cluster;
use observe::ClusterState;
use report::codes::change;
use report::{Finding, Findings, progress};

use super::planning::host_operations;
use super::procedure::Scope;
use super::{Engine, Plan, PlannedStep, Rollback, Run, Summary, Turn, staleness};
use crate::cluster_dir::{FileSet, StepTarget, differences};
use crate::runtime::{HostOperation, Task};

pub enum Ending {
    Done,
    /// These tasks are the operator's. The same command then continues.
    Handed(Vec<Task>),
    Stopped(Vec<Finding>),
}

impl Engine<'_> {
    pub fn execute(mut self, plan: &Plan) -> (Ending, Summary) {
        // A command with nothing to do must not erase the journal of a change that is half done.
        if plan.steps.is_empty() && (self.displaces_a_change || !self.has_anything_to_record()) {
            self.run.unlock_hosts(&self.hosts);
            return (Ending::Done, self.run.summary);
        }
        let before = self.run.on_disk.clone();
        if let Some(signatures) = &self.run.cluster_dir.signatures {
            signatures.seal();
        }

        self.run.unasked = self
            .hosts
            .iter()
            .filter(|host| !host.is_reached())
            .map(|host| host.member.clone())
            .collect();
        let ending = self
            .take_all(plan)
            .unwrap_or_else(|failure| Ending::Stopped(vec![failure.fatal()]));
        self.run.unlock();
        self.run.unlock_hosts(&self.hosts);
        self.run
            .summary
            .actions
            .extend(differences(&before, &self.run.on_disk));
        if self.lacks_snapshot() && !plan.steps.is_empty() && !matches!(ending, Ending::Stopped(_))
        {
            self.run.summary.found.add(Findings::skipped(
                "snapshot",
                "no member was healthy enough to provide one",
            ));
        }
        (ending, self.run.summary)
    }

    /// A command with nothing to do still ends the change that it continues, and stores its options.
    fn has_anything_to_record(&self) -> bool {
        let Run {
            cluster_dir,
            on_disk,
            ..
        } = &self.run;
        self.is_resumed || cluster_dir.differs_from(on_disk).unwrap_or(true)
    }

    fn take_all(&mut self, plan: &Plan) -> Result<Ending, Finding> {
        let stops_etcd = matches!(self.procedure.scope(), Scope::AllData { .. })
            || self.run.journal.replaces_expired_ca();
        if stops_etcd && !plan.steps.is_empty() {
            self.run.lock_hosts(&self.hosts)?;
        }
        for (index, planned) in plan.steps.iter().enumerate() {
            if planned.description.is_replacing_cluster {
                self.look_at_hosts();
            }
            // Evidence ages, so the cluster is looked at again before each step.
            let state = self.wait_until_clear(|state| self.obstacles(planned, state));
            if planned.description.is_replacing_cluster {
                self.run
                    .require_old_cluster_in_hand(&self.situation(&state))?;
            }
            let is_comparable = !self.run.journal.is_replacing_identity();
            if is_comparable {
                self.run.lock(&state)?;
            }
            self.refuse_stale_directory(&state)?;
            let obstacles = self.obstacles(planned, &state);
            if self.run.env.policy.refuses(&obstacles) {
                return Ok(Ending::Stopped(obstacles));
            }
            if is_comparable {
                self.note(&state);
            }
            if self.lacks_snapshot() {
                self.run.save_snapshot(&state, plan.suspect.as_deref())?;
            }

            progress::step(format!(
                "[{}/{}] {}",
                index + 1,
                plan.steps.len(),
                planned.description.summary
            ));
            let later = plan.steps[index + 1..]
                .iter()
                .flat_map(|later| later.description.members());
            let turn = Turn {
                state: &state,
                is_resumed: self.run.journal.is_pending(&planned.description.id),
                later_members: later.cloned().collect(),
            };
            match self.take(planned, &turn)? {
                Ending::Done => self.run.complete_step(planned.description.id.clone())?,
                other => return Ok(other),
            }
        }
        let proof = if self.procedure.is_repair() && !plan.steps.is_empty() {
            self.run.prove_repair(&self.api_servers)
        } else {
            Ok(())
        };
        self.note(&self.run.observe());
        self.run.journal.finished = true;
        self.run.journal.pending = None;
        self.run.write(FileSet::new())?;
        proof.map_err(|failure| {
            failure.followed_by("all steps of the repair are done, so do not run it again")
        })?;
        Ok(Ending::Done)
    }

    /// What a quorum without this cluster's data shows must not become the directory's idea of the
    /// cluster.
    fn note(&mut self, state: &ClusterState) {
        let is_ours = state
            .healthy_member()
            .is_some_and(|member| self.run.is_healthy_and_same(&member.name, state));
        if is_ours || !self.procedure.scope().moves_data() {
            staleness::note(&mut self.run.cluster_dir, state);
        }
    }

    fn take(&mut self, planned: &PlannedStep, turn: &Turn) -> Result<Ending, Finding> {
        let PlannedStep {
            description, step, ..
        } = planned;
        if turn.is_resumed && description.is_verified_on_resume {
            let proof = step.verify(&self.run, turn.state);
            if proof.holds() {
                self.run.skip(proof.skipped);
                let proven = self.prove_writes(planned, turn.state);
                return proven
                    .map(|()| Ending::Done)
                    .map_err(|failure| self.rolled_back(failure, planned));
            }
        }
        let edited = self.edited(&self.run.cluster_dir, planned)?;
        let mut errors = self.check_files(&edited, description, turn.state)?;
        let operations = host_operations(description, &self.run.cluster_dir, &edited);
        errors.extend(
            self.run
                .env
                .transport
                .inspect(&operations)
                .into_iter()
                .map(Finding::from),
        );
        if self.run.env.policy.refuses(&errors) {
            return Ok(Ending::Stopped(errors));
        }

        // A member that is being removed stays in the cluster directory until it is stopped, so
        // that a rerun finds it.
        let is_removal = description.operation == Some(HostOperation::Remove);
        self.run
            .begin_step(&description.id, (!is_removal).then_some(edited), turn.state)?;
        match self.apply_and_verify(planned, turn) {
            Ok(tasks) if tasks.is_empty() => Ok(Ending::Done),
            Ok(tasks) => Ok(Ending::Handed(tasks)),
            Err(failure) => Err(self.rolled_back(failure, planned)),
        }
    }

    fn apply_and_verify(
        &mut self,
        planned: &PlannedStep,
        turn: &Turn,
    ) -> Result<Vec<Task>, Finding> {
        let tasks = planned.step.apply(&mut self.run, turn)?;
        if tasks.is_empty() && planned.description.id.target != StepTarget::Cluster {
            let state = self
                .run
                .wait_for(|state| planned.step.verify(&self.run, state).waiting_for)?;
            self.run
                .skip(planned.step.verify(&self.run, &state).skipped);
            self.prove_writes(planned, &state)?;
        }
        Ok(tasks)
    }

    /// Each member that a step has given files to, and that serves, must take a write.
    fn prove_writes(&mut self, planned: &PlannedStep, state: &ClusterState) -> Result<(), Finding> {
        if planned
            .description
            .operation
            .is_some_and(HostOperation::installs_files)
        {
            for name in planned
                .description
                .members()
                .iter()
                .filter(|name| state.is_healthy(name))
            {
                self.run.prove_write(name)?;
            }
        }
        Ok(())
    }

    /// The first failure is what the operator must hear of, whatever else goes wrong.
    fn rolled_back(&mut self, failure: Finding, planned: &PlannedStep) -> Finding {
        match self.roll_back_after_failure(planned) {
            Some(aftermath) => failure.followed_by(&aftermath),
            None => failure,
        }
    }

    /// Returns how things then stand, if there is anything to say.
    fn roll_back_after_failure(&mut self, planned: &PlannedStep) -> Option<String> {
        Some(match planned.step.roll_back(&mut self.run) {
            Ok(Rollback::Done(aftermath)) => match self.run.end_step() {
                Ok(()) => aftermath,
                Err(failure) => format!("{aftermath}; {}", failure.message),
            },
            Ok(Rollback::Partial(aftermath)) => aftermath,
            Ok(Rollback::Impossible(aftermath)) => aftermath?.to_owned(),
            Err(failure) => format!(
                "the rollback failed too: {}",
                self.naming_members_down(failure, planned).message
            ),
        })
    }

    /// Rolls back the step that is half done, and says how things stand.
    pub fn undo(mut self) -> Result<String, Finding> {
        self.run.refuse_locked_hosts(&self.hosts)?;
        let state = self.run.observe();
        self.refuse_stale_directory(&state)?;
        if self.run.journal.rebuild_phase().is_some() && !self.run.journal.is_replacing_data() {
            refuse_later_cluster(&self.situation(&state))?;
        }

        if let Some(outcome) = self.procedure.abandon(&mut self.run) {
            self.run.unlock_hosts(&self.hosts);
            return Ok(format!("Rolled back the change: {}.", outcome?));
        }
        let refusal =
            |message: &str| change::OUT_OF_ORDER.finding(message, "run the command without --undo");
        let nothing_pending = || refusal("no step of this command is half done");
        self.run
            .journal
            .pending
            .as_ref()
            .ok_or_else(nothing_pending)?;
        let mut steps = self.plan_for(&state)?.steps.into_iter();
        let planned = steps
            .find(|planned| self.run.journal.is_pending(&planned.description.id))
            .ok_or_else(nothing_pending)?;
        self.prepare_rollback(&planned, &state)?;

        let summary = &planned.description.summary;
        let outcome = match planned.step.roll_back(&mut self.run) {
            Ok(Rollback::Done(aftermath)) => self
                .run
                .end_step()
                .map(|()| format!("Rolled back the step ({summary}): {aftermath}.")),
            Ok(Rollback::Partial(aftermath)) => Err(change::MEMBER_LOST.finding(
                format!("the step ({summary}) is not fully rolled back: {aftermath}"),
                "start it, then run this command again",
            )),
            Ok(Rollback::Impossible(_)) => {
                Err(refusal("the step that is half done cannot be rolled back"))
            }
            Err(failure) => Err(self.naming_members_down(failure, &planned)),
        };
        self.run.unlock();
        self.run.unlock_hosts(&self.hosts);
        outcome
    }

    /// The rollback of an update installs files too, so it must not overwrite an edit that was made
    /// on the host.
    fn prepare_rollback(
        &mut self,
        planned: &PlannedStep,
        state: &ClusterState,
    ) -> Result<(), Finding> {
        let env = self.run.env;
        if planned.description.operation == Some(HostOperation::Update) {
            let operations = host_operations(
                &planned.description,
                &self.run.cluster_dir,
                &self.run.cluster_dir,
            );
            let mut obstacles = env
                .transport
                .inspect(&operations)
                .into_iter()
                .map(Finding::from);
            if let Some(obstacle) = obstacles.find(|obstacle| env.policy.fails(obstacle)) {
                return Err(obstacle);
            }
        }
        if self.run.journal.is_replacing_identity() {
            Ok(())
        } else {
            self.run.lock(state)
        }
    }

    fn naming_members_down(&self, failure: Finding, planned: &PlannedStep) -> Finding {
        let state = self.run.observe();
        let is_down = |name: &&String| {
            state
                .member(name)
                .is_some_and(|member| !member.is_healthy())
        };
        let down = planned.description.members().iter().filter(is_down);
        down.fold(failure, |failure, name| {
            failure.followed_by(&format!("{name} IS STILL DOWN"))
        })
    }
}
