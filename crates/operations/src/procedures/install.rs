//! Day one: starts a new cluster on its hosts, and gives the control planes what `kubeadm init` needs.

use std::fmt;
use std::path::Path;

use observe::ClusterState;
use report::codes::change;
use report::{Finding, Verb};
use text::shell;

use super::steps::Carry;
use crate::engine::{Gate, Procedure, Run, Runbook, Situation, Step, Turn, Undo};
use crate::runtime::{Activation, Task, Visit};
use crate::site::{FileSet, batch_of};

const CONFIG_PATH: &str = "/etc/kubernetes/kubeadm.yaml";

pub struct Install {
    pub first_control_plane: Option<String>,
}

impl Procedure for Install {
    fn command(&self) -> String {
        "bootstrap --ssh".to_owned()
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        let members = situation.site.members.iter().map(|member| member.name().to_string()).collect();
        let new_nodes: Vec<_> = situation.api_servers.iter().filter(|node| node.pod.is_none()).cloned().collect();
        let first = self.first_control_plane.clone().filter(|first| new_nodes.iter().any(|node| node.host == *first));
        Ok(Runbook::stage([StartMembers(members)])
            .then(Carry::Files.to_api_servers(&Situation { api_servers: &new_nodes, ..*situation }))
            .then(Runbook::stage(first.map(PlaceConfig))))
    }

    fn afterwards(&self, dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        let next = match &self.first_control_plane {
            Some(host) => format!("Next: kubeadm-etcd prepare --ssh {} --config {CONFIG_PATH}", shell(host)),
            None => "Next, run this again with --control-plane HOST, which gives that node its etcd files and a kubeadm config.".to_owned(),
        };
        vec![
            next,
            format!("Keep {dir} safe and off those hosts: whoever has its keys can read and change the whole cluster."),
        ]
    }

    fn needs_snapshot(&self) -> bool {
        false
    }
}

/// All at once, since none is ready before a majority runs.
struct StartMembers(Vec<String>);

impl fmt::Display for StartMembers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: install the files, start etcd", text::list(&self.0))
    }
}

impl Step for StartMembers {
    fn kind(&self) -> &'static str {
        "start"
    }

    fn members(&self) -> Vec<String> {
        self.0.clone()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        self.0.iter().all(|name| situation.state.is_healthy(name))
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Install)
    }

    /// On hosts that have lost their data, this would found an empty cluster in the place of the old one.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let has_run =
            gate.site.known.cluster_id.is_some() || gate.site.known.since.is_none() || gate.state.contact().is_some();
        let fix =
            "see what its members lack with kubeadm-etcd members check --ssh; for a new cluster, name an empty folder";
        let refusal = change::OUT_OF_ORDER
            .finding("this folder's cluster may have run before, and not all its members are healthy", fix);
        Vec::from_iter((has_run && !gate.is_resumed).then(|| refusal.fatal()))
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let down = self.0.iter().filter(|name| !turn.state.is_healthy(name));
        down.filter_map(|name| run.install(name, Activation::Start).transpose()).collect()
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        self.0.iter().filter(|name| !run.is_whole(name, state)).cloned().collect()
    }

    fn undo(&self, _run: &mut Run) -> Result<Undo, Finding> {
        Ok(Undo::Impossible(Some("the members that were started keep running")))
    }
}

/// A config that is there is the user's, and stays.
struct PlaceConfig(String);

impl fmt::Display for PlaceConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "control plane {}: write {CONFIG_PATH}, unless it exists", self.0)
    }
}

impl Step for PlaceConfig {
    fn kind(&self) -> &'static str {
        "kubeadm-file"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, _situation: &Situation) -> bool {
        false
    }

    fn precondition(&self, _gate: &Gate) -> Vec<Finding> {
        Vec::new()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (host, path) = (run.with.control_planes.host(&self.0)?, Path::new(CONFIG_PATH));
        let shown = format!("{}:{CONFIG_PATH}", self.0);
        match run.site.control_plane.config.clone().filter(|_| !host.exists(path)) {
            Some(text) => {
                host.write(
                    &host.compare(&batch_of(FileSet::from([(path.to_owned(), text)])), run.with.clock.now())?,
                    path,
                )?;
                run.summary.actions.push(Verb::Created.of(shown));
            }
            None => run.summary.actions.push(Verb::Reused.of(shown)),
        }
        Ok(Vec::new())
    }
}
