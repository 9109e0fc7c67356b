//! The step that verifies the survivors' data, and makes a snapshot of the copy that a recovery
//! goes on from.

use report::{Finding, progress};
use text::Version;

use super::abandon::abandon;
use super::choose_survivor::{Candidate, Choice, choose, no_survivor, take_named};
use super::recheck::furthest_log;
use super::work_directory;
use crate::cluster_dir::{Change, RebuildPhase, StepKind, Survivor};
use crate::engine::{Description, Rollback, Run, Situation, Step, Turn};
use crate::runtime::Task;

pub(super) struct SaveSurvivor {
    pub among: Vec<String>,
    /// The operator has named the only member in `among`.
    pub is_chosen: bool,
    /// This is the seed member's, for data that records no release.
    pub version: Result<Version, Finding>,
}

impl Step for SaveSurvivor {
    fn describe(&self, situation: &Situation) -> Description {
        let action = if self.among.len() > 1 {
            "verify and compare the data, and save a snapshot of the newest"
        } else {
            "verify the data, and save a snapshot of it with its whole log"
        };
        Description::of_members(StepKind::SaveSurvivor, &self.among, action).done_if(
            situation
                .journal
                .rebuild_phase()
                .and_then(RebuildPhase::survivor)
                .is_some(),
        )
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        work_directory::discard(run)?;
        let log = furthest_log(run)?.map(|(position, _)| position);
        let mut candidates = Vec::new();
        for name in &self.among {
            progress::step(format!("  replaying the log of {name} on a copy"));
            let copy = run
                .required_data(name)?
                .replay(self.version.clone()?, &work_directory::survivor(run, name))?;
            candidates.push(Candidate {
                name: name.clone(),
                copy,
            });
        }
        let Choice {
            name,
            revision,
            flaws,
        } = match candidates.as_slice() {
            [named] if self.is_chosen => take_named(named)?,
            all => choose(all, &|name, revision| {
                Ok(run
                    .required_data(name)?
                    .digest(&work_directory::survivor(run, name), revision)?)
            })?,
        };
        if !self.is_chosen {
            refuse_if_behind(run, name, revision)?;
        }

        let (data, copy) = (
            run.required_data(name)?,
            work_directory::survivor(run, name),
        );
        let snapshot = run.keep_snapshot(&self.among, |target, recipients| {
            Ok(data.save_snapshot(&copy, target, recipients)?)
        })?;
        run.summary.lines.extend(
            flaws
                .iter()
                .map(|flaw| format!("There is a fault in the data of {flaw}.")),
        );
        run.summary.lines.push(format!(
            "The data is that of {name}, up to revision {revision}."
        ));
        run.journal.change = Change::Rebuild(RebuildPhase::SurvivorSaved {
            survivor: Survivor { snapshot, log },
        });
        Ok(Vec::new())
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        abandon(run)
    }
}

/// A survivor below a revision that the cluster is known to have reached would lose acknowledged
/// writes.
fn refuse_if_behind(run: &mut Run, name: &str, revision: i64) -> Result<(), Finding> {
    let reached = run.cluster_dir.known.revision;
    if revision >= reached {
        return Ok(());
    }
    let mut behind = no_survivor(&format!(
        "the best survivor, {name}, is at revision {revision}, and the cluster had reached \
         {reached}"
    ));
    behind.fix = behind.fix
        + format!(
            "; or, to discard those writes, add --from {}",
            text::shell(name)
        );
    if run.env.policy.fails(&behind) {
        return Err(behind);
    }
    run.summary.found.add(behind);
    Ok(())
}
