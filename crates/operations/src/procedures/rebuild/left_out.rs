//! The members that a rebuild goes on without. Their hosts may come back with the old data, so no
//! API server may call them any more.

use host::clock::wait_until;
use jiff::Timestamp;
use report::codes::change;
use report::{Command, Finding, Fix, Severity, Verb, progress};
use rules::advice::replacement;
use text::shell;

use super::abandon::abandon;
use crate::cluster_dir::{ClusterDirectory, FileSet, Journal, StepKind, StepTarget};
use crate::engine::{ApiServer, Description, Rollback, Run, Runbook, Situation, Step, Turn};
use crate::procedures::steps::control_plane_access::{POLL_INTERVAL, api_server_lost, look};
use crate::procedures::steps::{ApiServerUpdate, Leaving, update_config_map};
use crate::runtime::Task;

pub(super) struct LeftOut {
    leaving: Leaving,
    /// These are the names that no earlier repair has left out already.
    newly: Vec<String>,
}

impl LeftOut {
    /// Returns None if the rebuild has all members.
    pub fn of(
        situation @ Situation {
            cluster_dir,
            without,
            ..
        }: &Situation,
    ) -> Option<Self> {
        let newly = without
            .iter()
            .filter(|name| !cluster_dir.known.is_left_out(name))
            .cloned()
            .collect();
        (!without.is_empty()).then(|| Self {
            leaving: Leaving::of_several(without, situation),
            newly,
        })
    }

    /// Returns the steps that must be taken before the new cluster takes a write.
    pub fn before_opening(&self, situation: &Situation) -> Runbook {
        let nodes = situation
            .api_servers
            .iter()
            .filter(|node| situation.changes_api_servers && node.pod.is_some());
        let steps = nodes.map(|node| DetachApiServer {
            leaving: self.leaving.clone(),
            planned_for: node.clone(),
        });
        let mut runbook = Runbook::new()
            .steps(steps)
            .findings(self.lists_out_of_reach(situation));
        for name in situation.without {
            runbook = runbook.then(must_stay_off(name, situation));
        }
        runbook
    }

    pub fn after_opening(&self, situation: &Situation) -> Runbook {
        let listed = situation
            .without
            .iter()
            .filter(|name| situation.cluster_dir.member(name).is_some());
        Runbook::new().steps(listed.cloned().map(DropLeftOut))
    }

    pub fn at_the_end(&self, situation: &Situation) -> Runbook {
        if self.newly.is_empty() && !situation.journal.has_completed(StepKind::DropLeftOut) {
            return Runbook::new();
        }
        update_config_map(&ApiServerUpdate::Without(self.leaving.clone()), situation)
    }

    /// Requires the operator's word for each list of endpoints that this run cannot change.
    fn lists_out_of_reach(
        &self,
        situation @ Situation {
            cluster_dir,
            api_servers,
            ..
        }: &Situation,
    ) -> Option<Finding> {
        let mut obstacles = Vec::new();
        for host in &cluster_dir.control_planes {
            match api_servers
                .iter()
                .find(|node| situation.changes_api_servers && node.host == *host)
            {
                None => obstacles.push(format!("the control plane {host} was not reached")),
                Some(node)
                    if node.pod.is_some() && !self.leaving.can_be_told_in(node, cluster_dir) =>
                {
                    obstacles.push(format!(
                        "the API server on {host} calls no member by its own address"
                    ))
                }
                Some(_) => {}
            }
        }
        if cluster_dir.control_planes.is_empty() {
            obstacles.push("the directory lists no control plane".to_owned());
        }
        if obstacles.is_empty() || self.newly.is_empty() {
            return None;
        }
        let message = format!(
            "an API server may keep calling {}, and would write to the old cluster if that \
             came back: {}",
            text::list(&self.newly),
            text::list(obstacles)
        );
        let fix = format!(
            "name the control planes with --control-plane; or first remove {} from each \
             --etcd-servers and each load balancer yourself, then add --allow {}",
            self.leaving.addresses(),
            change::CONTROL_PLANE_UNSEEN.name
        );
        Some(change::CONTROL_PLANE_UNSEEN.finding(message, fix))
    }
}

/// Says in the plan, and again at the end, what happens if the host comes back.
fn must_stay_off(name: &str, situation: &Situation) -> Runbook {
    let (place, fix) = match situation.cluster_dir.member(name) {
        Some(member) => (
            member.address.peer.host.to_string(),
            Fix::run(replacement(name))
                + format!(
                    " once its host is back, or members replace {}=HOST",
                    shell(name)
                ),
        ),
        None => {
            let strangers = situation.strangers();
            let urls = strangers
                .iter()
                .filter(|listed| listed.label() == name)
                .flat_map(|listed| listed.peer_endpoints());
            let place = urls
                .map(|url| url.host.to_string())
                .next()
                .unwrap_or_else(|| "its host".to_owned());
            (
                place,
                Fix::from("move its data aside, or use another host, and run ")
                    + Command::ChangeToComplete(format!("add {}=HOST", shell(name))),
            )
        }
    };
    let message = format!(
        "etcd on {place} MUST STAY OFF: member {name} has the old data, and \
             is left out"
    );
    let caution = format!(
        "{message}. If its host comes back, etcd starts there with that data. It cannot join the \
             new cluster. Together with enough other old members, it starts the old cluster \
             again, and writes to that one never reach the new one."
    );
    Runbook::new()
        .caution(caution)
        .findings([change::MEMBER_DOWN
            .finding(message, fix)
            .with_severity(Severity::Warning)])
}

/// The API server cannot get ready while etcd is closed, so this waits only until no process has
/// the old list.
struct DetachApiServer {
    leaving: Leaving,
    planned_for: ApiServer,
}

impl Step for DetachApiServer {
    fn describe(&self, _situation: &Situation) -> Description {
        let host = &self.planned_for.host;
        let summary = format!(
            "control plane {host}: take {} off its list of endpoints",
            self.leaving.name
        );
        Description::new(
            StepKind::DetachApiServer,
            StepTarget::ControlPlane(host.clone()),
            summary,
        )
        .done_if(self.is_detached(&self.planned_for))
    }

    fn control_plane_files(
        &self,
        run: &Run,
        cluster_dir: &ClusterDirectory,
    ) -> Option<(&ApiServer, Result<FileSet, Finding>)> {
        let node = &self.planned_for;
        Some((node, self.update().files(node, run, cluster_dir)))
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let host = &self.planned_for.host;
        let node = look(run, host)?;
        if self.is_detached(&node) {
            return Ok(Vec::new());
        }
        let files = self.update().files(&node, run, &run.cluster_dir)?;
        run.install_on_control_plane(&node, &files)?;
        run.summary.actions.extend(
            files
                .keys()
                .map(|path| Verb::Replaced.of(format!("{host}:{}", path.display()))),
        );
        progress::step(format!("  waiting for the API server on {host} to stop"));
        if !wait_until(run.env.clock, run.env.wait, POLL_INTERVAL, || {
            look(run, host).map(|node| self.is_detached(&node))
        })? {
            return Err(api_server_lost(
                host,
                "still runs with its old endpoints after --wait",
            ));
        }
        Ok(Vec::new())
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        abandon(run)
    }
}

impl DetachApiServer {
    fn update(&self) -> ApiServerUpdate {
        ApiServerUpdate::Without(self.leaving.clone())
    }

    fn is_detached(&self, node: &ApiServer) -> bool {
        node.is_current && !self.leaving.is_called_by(node)
    }
}

/// A host may be lost after its member has joined the new cluster, which must then remove it.
struct DropLeftOut(String);

impl Step for DropLeftOut {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::DropLeftOut,
            format!(
                "record that {} is not a member until it is replaced",
                self.0
            ),
        )
        .done_if(situation.cluster_dir.known.is_left_out(&self.0))
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        cluster_dir.known.left_out.insert(self.0.clone());
        Ok(())
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        run.take_out(&self.0)?;
        run.cluster_dir.known.member_ids.remove(&self.0);
        run.cluster_dir.publish();
        Ok(Vec::new())
    }
}
