//! Day one: starts a new cluster on its hosts, and gives the control planes what `kubeadm init`
//! needs.

use std::path::Path;

use kubeadm_config::kubeadm::USUAL_CONFIG_PATH;
use observe::ClusterState;
use report::codes::change;
use report::{Finding, Verb};
use text::shell;

use super::steps::{ApiServerUpdate, update_api_servers_and_config_map};
use crate::cluster_dir::{FileSet, StepKind, batch_of};
use crate::engine::{
    Description, Gate, Procedure, Proof, Rollback, Run, Runbook, Scope, Situation, Step, Turn,
};
use crate::runtime::{Activation, HostOperation, Task};

pub struct Install {
    pub first_control_plane: Option<String>,
}

impl Procedure for Install {
    fn command(&self) -> String {
        "bootstrap --ssh".to_owned()
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        let new_nodes: Vec<_> = situation
            .api_servers
            .iter()
            .filter(|node| node.pod.is_none())
            .cloned()
            .collect();
        let first = self.first_control_plane.clone().filter(|first| {
            new_nodes
                .iter()
                .any(|node| node.host == *first && node.needs_config)
        });
        Ok(Runbook::new()
            .step(StartMembers(situation.cluster_dir.member_names()))
            .then(update_api_servers_and_config_map(
                &ApiServerUpdate::Files,
                &Situation {
                    api_servers: &new_nodes,
                    ..*situation
                },
            ))
            .steps(first.map(PlaceConfig)))
    }

    fn afterwards(&self, dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        let next = match &self.first_control_plane {
            Some(host) => format!(
                "Next: kubeadm-etcd prepare --ssh {} --config {USUAL_CONFIG_PATH}",
                shell(host)
            ),
            None => "Next, run this again with --control-plane HOST, which gives that node its \
                     etcd files and a kubeadm config."
                .to_owned(),
        };
        vec![
            next,
            format!(
                "Keep {dir} safe and off those hosts: anyone who has its keys can read and \
                 change the whole cluster."
            ),
        ]
    }

    fn scope(&self) -> Scope<'_> {
        Scope::NewCluster
    }
}

/// Starts all at once, since none is ready before a majority runs.
struct StartMembers(Vec<String>);

impl Step for StartMembers {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_members(StepKind::Start, &self.0, "install the files, start etcd")
            .done_if(self.0.iter().all(|name| situation.state.is_healthy(name)))
            .verified_on_resume()
            .on_hosts(HostOperation::Install)
    }

    /// On hosts that have lost their data, this would start an empty cluster in the place of the
    /// old one.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let has_run = gate.cluster_dir.known.cluster_id.is_some()
            || gate.cluster_dir.known.since.is_none()
            || gate.state.healthy_member().is_some();
        let fix = "run kubeadm-etcd members check --ssh to find the cause; for a new cluster, \
                   name an empty directory";
        let refusal = change::OUT_OF_ORDER.finding(
            "this directory's cluster may have run before, and not all its members are healthy",
            fix,
        );
        Vec::from_iter((has_run && !gate.is_resumed).then(|| refusal.fatal()))
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let down: Vec<_> = self
            .0
            .iter()
            .filter(|name| !turn.state.is_healthy(name))
            .cloned()
            .collect();
        Ok(run.install_each(&down, Activation::Start)?)
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        Proof::of_each(&self.0, |name| run.is_healthy_and_same(name, state))
    }

    fn roll_back(&self, _run: &mut Run) -> Result<Rollback, Finding> {
        Ok(Rollback::Impossible(Some(
            "the members that were started keep running",
        )))
    }
}

/// A config that is there is the user's, and stays.
struct PlaceConfig(String);

impl Step for PlaceConfig {
    fn describe(&self, _situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::PlaceConfig,
            format!(
                "control plane {}: write {USUAL_CONFIG_PATH}, unless it exists",
                self.0
            ),
        )
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let host = run.env.control_planes.host(&self.0)?;
        let path = Path::new(USUAL_CONFIG_PATH);
        let verb = match &run.cluster_dir.control_plane.config {
            Some(text) if !host.exists(path)? => {
                let batch = batch_of(FileSet::from([(path.to_owned(), text.clone())]));
                host.write(&host.compare(&batch, run.env.clock.now())?, path)?;
                Verb::Created
            }
            _ => Verb::Reused,
        };
        run.summary
            .actions
            .push(verb.of(format!("{}:{USUAL_CONFIG_PATH}", self.0)));
        Ok(Vec::new())
    }
}
