//! The steps that begin and end the record of an upgrade.

use std::collections::BTreeSet;

use jiff::Timestamp;
use member_config::EtcdRelease;
use observe::ClusterState;
use report::Finding;
use report::codes::change;

use crate::cluster_dir::{ClusterDirectory, Journal, StepKind, UpgradeRecord, UpgradeTarget};
use crate::engine::{Description, Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;

pub struct NoteUpgrade(pub UpgradeRecord);

impl Step for NoteUpgrade {
    fn describe(&self, situation: &Situation) -> Description {
        let versions: BTreeSet<_> = self
            .0
            .before
            .values()
            .map(|before| before.version)
            .collect();
        Description::of_cluster(
            StepKind::NoteUpgrade,
            format!(
                "record how the members run etcd {}, for --undo",
                text::list(versions)
            ),
        )
        .done_if(situation.cluster_dir.known.upgrade.as_ref() == Some(&self.0))
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.all_is_well(None, true)
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        cluster_dir.known.upgrade = Some(self.0.clone());
        Ok(())
    }
}

/// Holds None at the end of a rollback.
pub struct EndUpgrade(pub Option<UpgradeTarget>);

impl Step for EndUpgrade {
    fn describe(&self, _situation: &Situation) -> Description {
        let summary = match &self.0 {
            Some(target) => format!(
                "verify that the cluster's version is {}",
                EtcdRelease::of(target.version)
            ),
            None => "forget the upgrade".to_owned(),
        };
        Description::of_cluster(StepKind::EndUpgrade, summary)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if self.0.is_none() {
            restore_program(&mut run.cluster_dir);
        }
        if let Some(UpgradeTarget {
            version, program, ..
        }) = &self.0
        {
            let release = EtcdRelease::of(*version);
            let has_risen = |state: &ClusterState| {
                state
                    .members
                    .iter()
                    .all(|member| member.cluster_release() == Some(release))
            };
            run.wait_until(run.env.wait, has_risen).map_err(|_| {
                let message = format!(
                    "the members run etcd {version}, and the cluster's version did not rise to \
                     {release} within --wait"
                );
                change::CALL_FAILED.finding(
                    message,
                    "read etcd's log on the leader, then run the same command again",
                )
            })?;
            run.cluster_dir.options.etcd_binary = program
                .clone()
                .unwrap_or(run.cluster_dir.options.etcd_binary.clone());
        }
        let known = &mut run.cluster_dir.known;
        known.last_upgrade = known.upgrade.take().filter(|_| self.0.is_some());
        Ok(Vec::new())
    }
}

/// New members get the directory's program, which the end of an upgrade has changed.
fn restore_program(cluster_dir: &mut ClusterDirectory) {
    let Some(record) = &cluster_dir.known.upgrade else {
        return;
    };
    if record.target.program.as_ref() == Some(&cluster_dir.options.etcd_binary)
        && let Some(program) = record
            .before
            .values()
            .find_map(|before| before.program.parse().ok())
    {
        cluster_dir.options.etcd_binary = program;
    }
}
