//! The steps that begin and end the record of a migration.

use jiff::Timestamp;
use report::Finding;

use super::unstack;
use crate::cluster_dir::{ClusterDirectory, Journal, StepKind};
use crate::engine::{ApiServer, Description, Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;

pub struct NoteMigration(pub Vec<ApiServer>);

impl Step for NoteMigration {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::NoteMigration,
            "record the API servers' endpoints and the kubeadm-config ConfigMap, for --undo",
        )
        .done_if(
            situation
                .cluster_dir
                .known
                .migration
                .as_ref()
                .is_some_and(|record| record.config.is_some()),
        )
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.all_is_well(None, true)
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let config = unstack::stacked_config(run)?;
        if let Some(record) = &mut run.cluster_dir.known.migration {
            let called = |node: &ApiServer| {
                (
                    node.host.clone(),
                    node.settings
                        .endpoints
                        .iter()
                        .map(ToString::to_string)
                        .collect(),
                )
            };
            record.endpoints = self.0.iter().map(called).collect();
            record.config = Some(config);
        }
        Ok(Vec::new())
    }
}

pub struct EndMigration {
    pub is_undone: bool,
}

impl Step for EndMigration {
    fn describe(&self, _situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::EndMigration,
            "record that the migration is finished",
        )
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        if let Some(record) = cluster_dir.known.migration.take()
            && self.is_undone
        {
            cluster_dir.control_planes = record.control_planes;
        }
        cluster_dir.publish();
        Ok(())
    }
}
