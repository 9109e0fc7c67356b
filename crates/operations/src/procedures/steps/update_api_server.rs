//! The step that gives one API server new etcd settings, and its rollback.

use std::path::{Component, Path, PathBuf};

use host::clock::wait_until;
use jiff::Timestamp;
use net::Endpoint;
use observe::ClusterState;
use report::codes::change;
use report::{Finding, Findings, Verb, progress};

use super::ApiServerUpdate;
use super::api_server_update::names_a_member;
use super::control_plane_access::{POLL_INTERVAL, api_server_lost, look};
use super::update_config_map::{UpdateConfigMap, left_as_it_is};
use crate::cluster_dir::{ClusterCa, ClusterDirectory, FileSet, Journal, StepKind, StepTarget};
use crate::engine::{
    ApiServer, ClientSettings, Description, Gate, Proof, Rollback, Run, Runbook, Situation, Step,
    Turn, first_of,
};
use crate::runtime::Task;

pub fn update_api_servers_and_config_map(
    update: &ApiServerUpdate,
    situation: &Situation,
) -> Runbook {
    update_api_servers(update, situation).then(update_config_map(update, situation))
}

pub fn update_config_map(update: &ApiServerUpdate, situation: &Situation) -> Runbook {
    let running = changed_nodes(situation)
        .iter()
        .filter(|node| node.pod.is_some());
    let through = running.max_by_key(|node| node.is_ready);
    Runbook::new().steps(through.map(|node| UpdateConfigMap {
        update: update.clone(),
        host: node.host.clone(),
    }))
}

/// Those that are not ready go first, so that the last working one is not risked for nothing.
pub fn update_api_servers(update: &ApiServerUpdate, situation: &Situation) -> Runbook {
    let mut nodes = changed_nodes(situation).to_vec();
    nodes.sort_by_key(|node| node.is_ready);
    let running: Vec<_> = nodes.iter().filter(|node| node.pod.is_some()).collect();

    let mut runbook = Runbook::new();
    if running.len() == 1 {
        runbook = runbook.caution("The Kubernetes API pauses while its only server restarts.");
    }
    for node in running {
        if update.moves_endpoints()
            && !node
                .settings
                .lists()
                .any(|list| update.lists_members(list, Some(node), situation.cluster_dir))
        {
            runbook = runbook.findings([left_as_it_is(
                &format!("the API server on {}", node.host),
                &node.settings.endpoints,
            )]);
        }
    }
    runbook.steps(nodes.into_iter().map(|node| UpdateApiServer {
        update: update.clone(),
        planned_for: node,
    }))
}

fn changed_nodes<'a>(situation: &Situation<'a>) -> &'a [ApiServer] {
    if situation.changes_api_servers {
        situation.api_servers
    } else {
        &[]
    }
}

/// Returns the API servers that a cluster with only https and only this CA would cut off.
pub fn lagging_api_servers(
    Situation {
        cluster_dir,
        journal,
        api_servers,
        ..
    }: &Situation,
    ca: Option<&ClusterCa>,
) -> Vec<Finding> {
    let Some(ca) = ca else { return Vec::new() };
    let running = api_servers.iter().filter(|node| node.pod.is_some());
    // On a member's host, the change's own steps rewrite a file of CAs that the API server may
    // share.
    let nodes = running.map(|node| ApiServer {
        is_current: node.is_current || journal.has_begun(),
        ..node.clone()
    });
    nodes
        .filter_map(|node| node.lacks_for(ca, &cluster_dir.client_endpoints()))
        .collect()
}

struct UpdateApiServer {
    update: ApiServerUpdate,
    /// This is the node as the plan found it. The step looks at it again.
    planned_for: ApiServer,
}

impl Step for UpdateApiServer {
    fn describe(
        &self,
        Situation {
            cluster_dir, now, ..
        }: &Situation,
    ) -> Description {
        let what = match &self.update {
            ApiServerUpdate::Endpoints => "the members' endpoints".to_owned(),
            ApiServerUpdate::AwayFrom(leaving) | ApiServerUpdate::Without(leaving) => {
                format!("the members' endpoints without {}", leaving.name)
            }
            ApiServerUpdate::Files => "the CA and a new client certificate".to_owned(),
            ApiServerUpdate::EndpointsAndFiles => {
                "the CA, a client certificate and the https endpoints".to_owned()
            }
            ApiServerUpdate::OnlyOurCa => "only the members' CA".to_owned(),
            ApiServerUpdate::OffStacked => "the external members' endpoints".to_owned(),
            ApiServerUpdate::OntoStacked => "the endpoints that it had".to_owned(),
        };
        let target = StepTarget::ControlPlane(self.host().to_owned());
        let step = Description::new(
            StepKind::UpdateApiServer,
            target,
            format!("control plane {}: give it {what}", self.host()),
        )
        .done_if(
            self.update
                .has_reached(&self.planned_for, cluster_dir, *now),
        )
        .verified_on_resume();
        match self.update {
            ApiServerUpdate::OffStacked | ApiServerUpdate::OntoStacked => step,
            _ => step.following_up(),
        }
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        match &self.update {
            // No API server is moved away from a member that then cannot leave.
            ApiServerUpdate::AwayFrom(leaving) => gate.can_remove(&leaving.name),
            // An API server cannot start without a quorum.
            _ if gate.state.healthy_member().is_none() => first_of([gate.voters_are_healthy()]),
            _ => Vec::new(),
        }
    }

    /// The cluster directory stays as it is. A file that cannot be had or replaced shows here,
    /// before any step is taken.
    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        now: Timestamp,
    ) -> Result<(), Finding> {
        self.planned_for.refuse_shared_files(&self.update.wanted(
            &self.planned_for,
            cluster_dir,
            now,
        )?)
    }

    fn control_plane_files(
        &self,
        run: &Run,
        cluster_dir: &ClusterDirectory,
    ) -> Option<(&ApiServer, Result<FileSet, Finding>)> {
        let node = &self.planned_for;
        Some((node, self.update.files(node, run, cluster_dir)))
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let host = self.host();
        let node = look(run, host)?;
        let now = run.env.clock.now();
        if self.update.has_reached(&node, &run.cluster_dir, now) {
            return Ok(Vec::new());
        }
        let wanted = self.update.wanted(&node, &run.cluster_dir, now)?;
        let files = node.files_for(&wanted, &*run.env.control_planes.host(host)?)?;
        try_out(run, &node, &wanted, &files, turn.state)?;
        if !run.env.host.exists(&backup_of(run, Path::new("/")))? {
            run.save(
                node.files
                    .iter()
                    .map(|(path, text)| (backup_of(run, path), text.clone()))
                    .collect(),
            )?;
        }

        progress::step(format!("  installing the etcd settings on {host}"));
        run.install_on_control_plane(&node, &files)?;
        for path in files.keys() {
            let verb = if node.files.contains_key(path) {
                Verb::Replaced
            } else {
                Verb::Created
            };
            run.summary
                .actions
                .push(verb.of(format!("{host}:{}", path.display())));
        }
        if node.pod.is_some() && !self.wait_until_ready(run)? {
            return Err(api_server_lost(
                host,
                "did not get ready with its new etcd settings within --wait",
            ));
        }
        Ok(Vec::new())
    }

    fn verify(&self, run: &Run, _state: &ClusterState) -> Proof {
        let looked = look(run, self.host());
        Proof::of(
            self.host(),
            looked.is_ok_and(|node| {
                self.update
                    .has_reached(&node, &run.cluster_dir, run.env.clock.now())
            }),
        )
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        let host = self.host();
        let untouched = Rollback::Done(format!("nothing on {host} was changed"));
        if !run.may_have_installed() {
            return Ok(untouched);
        }
        let node = look(run, host)?;
        let mut previous = FileSet::new();
        for path in node.files.keys() {
            previous.extend(
                run.env
                    .host
                    .text_if_present(&backup_of(run, path))?
                    .map(|copy| (path.clone(), copy.text().to_owned())),
            );
        }
        if previous
            .iter()
            .all(|(path, text)| node.files.get(path) == Some(text))
        {
            return Ok(untouched);
        }
        progress::step(format!("  putting back the previous files on {host}"));
        run.install_on_control_plane(&node, &previous)?;
        Ok(if node.pod.is_none() || self.wait_until_ready(run)? {
            Rollback::Done("it has its previous files again, and is ready".to_owned())
        } else {
            Rollback::Partial("it has its previous files again, and IS STILL DOWN".to_owned())
        })
    }
}

impl UpdateApiServer {
    fn host(&self) -> &str {
        &self.planned_for.host
    }

    fn wait_until_ready(&self, run: &Run) -> Result<bool, Finding> {
        progress::step(format!(
            "  waiting for the API server on {} to restart and get ready",
            self.host()
        ));
        let _waiting = progress::waiting("  waiting");
        // The old process's start time is known only to the second, so at first it may look like
        // the new one.
        run.env.clock.sleep(POLL_INTERVAL);
        wait_until(run.env.clock, run.env.wait, POLL_INTERVAL, || {
            look(run, self.host()).map(|node| node.is_current && node.is_ready)
        })
    }
}

/// Checks the whole new Pod as `sync-endpoints` does, and that its endpoints lead to this very
/// cluster.
fn try_out(
    run: &mut Run,
    node: &ApiServer,
    wanted: &ClientSettings,
    files: &FileSet,
    state: &ClusterState,
) -> Result<(), Finding> {
    let Some(present) = node.pod.as_ref().and_then(|pod| pod.etcd.as_ref()) else {
        return Ok(());
    };
    let is_down = |url: &Endpoint| {
        run.cluster_dir.members.iter().any(|member| {
            member.address.client.authority() == url.authority() && !state.is_healthy(member.name())
        })
    };
    let own_list = wanted
        .lists()
        .find(|list| names_a_member(list, &run.cluster_dir))
        .unwrap_or(&wanted.endpoints);
    // A member that is known to be down is no fault of the new settings.
    let endpoints: Vec<_> = own_list
        .iter()
        .filter(|url| !is_down(url))
        .cloned()
        .collect();
    if endpoints.is_empty() {
        let check = format!("the new etcd settings of {}, before its restart", node.host);
        run.skip(Findings::skipped(check, "all of its endpoints are down"));
        return Ok(());
    }
    let section = node.section_for(
        present,
        &ClientSettings {
            endpoints,
            ..wanted.clone()
        },
    );
    let Some(trial) = run.env.control_planes.try_out(node, files, &section)? else {
        return Ok(());
    };

    if let Some(no_way) = trial
        .found
        .list
        .iter()
        .find(|finding| finding.is(&change::NO_FORWARDING))
    {
        let check = format!("the new etcd settings of {}, before its restart", node.host);
        run.skip(Findings::skipped(check, &no_way.message));
        return Ok(());
    }
    let would_fail = |cause: &str| {
        api_server_lost(
            &node.host,
            &format!("would not reach this cluster with its new settings ({cause})"),
        )
    };
    if let Some(fault) = trial
        .found
        .errors()
        .into_iter()
        .find(|fault| run.env.policy.fails(fault))
    {
        return Err(would_fail(&fault.message)
            .with_fix(fault.fix.clone() + format!("; or pass --allow {}", fault.code.name)));
    }
    let ours = state.cluster_ids();
    match trial.cluster {
        Some(reached) if !reached.cluster_ids().is_subset(&ours) => {
            Err(would_fail("its endpoints are another cluster"))
        }
        _ => Ok(()),
    }
}

fn backup_of(run: &Run, on_host: &Path) -> PathBuf {
    let inside = on_host
        .components()
        .filter(|part| matches!(part, Component::Normal(_)));
    run.backup_of("api-server")
        .components()
        .chain(inside)
        .collect()
}
