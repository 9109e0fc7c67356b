//! A member that a repair had left out has joined again, so the API servers may call it again.

use jiff::Timestamp;
use report::Finding;

use super::api_server_update::ApiServerUpdate;
use super::client_files::ClientFilesUpdate;
use super::update_api_server::update_api_servers_and_config_map;
use crate::cluster_dir::{ClusterDirectory, Journal, StepKind};
use crate::engine::{Description, Run, Runbook, Situation, Step, Turn};
use crate::runtime::Task;

/// Returns no step unless one of these members was left out.
pub fn readmit(names: &[String], situation: &Situation) -> Runbook {
    let returning: Vec<_> = names
        .iter()
        .filter(|name| situation.cluster_dir.known.left_out.contains(*name))
        .cloned()
        .collect();
    if returning.is_empty() {
        return Runbook::new();
    }
    Runbook::new()
        .step(ClientFilesUpdate::Endpoints)
        .then(update_api_servers_and_config_map(
            &ApiServerUpdate::Endpoints,
            situation,
        ))
        .step(Readmit(returning))
}

struct Readmit(Vec<String>);

impl Step for Readmit {
    fn describe(&self, _situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::Readmit,
            format!("record that {} can be called again", text::list(&self.0)),
        )
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        cluster_dir
            .known
            .left_out
            .retain(|name| !self.0.contains(name));
        Ok(())
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        run.summary.lines.push(format!(
            "If you took {} off a list of endpoints yourself, put it back now. kubeadm-etcd \
             sync-endpoints does that on a control plane.",
            text::list(&self.0)
        ));
        Ok(Vec::new())
    }
}
