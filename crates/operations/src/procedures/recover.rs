//! A lost quorum: start what is stopped if that is enough, and otherwise rebuild from the survivor
//! with the longest log.

use etcd_data::Tool;
use jiff::Timestamp;
use observe::ClusterState;
use report::codes::{change, etcd};
use report::{Finding, Severity, progress};
use text::shell;

use super::rebuild::{self, DataSource};
use super::steps::stop_members::may_run;
use crate::cluster_dir::{Change, ClusterDirectory, Journal, RebuildPhase, StepKind};
use crate::engine::{
    Description, Gate, HostSurvey, Procedure, Proof, Rollback, Run, Runbook, Scope, Situation,
    Step, Turn, first_of,
};
use crate::runtime::{Activation, HostOperation, Task};

pub struct Recover {
    /// This asks for a rebuild even if starting members might be enough.
    pub rebuilds: bool,
    pub without: Vec<String>,
    /// A missing program is an error only if the cluster has to be rebuilt.
    pub etcdutl: Result<Tool, Finding>,
    pub etcd: Result<Tool, Finding>,
}

impl Procedure for Recover {
    fn command(&self) -> String {
        format!(
            "recover{}{}",
            if self.rebuilds { " --rebuild" } else { "" },
            rebuild::without_flag(&self.without)
        )
    }

    fn scope(&self) -> Scope<'_> {
        Scope::AllData {
            without: &self.without,
        }
    }

    /// Once a seed member has new data, starting the others with their old data would make two
    /// clusters.
    fn supersedes(&self, last: &Journal) -> bool {
        !last.is_replacing_data()
    }

    fn prepare(
        &self,
        _cluster_dir: &mut ClusterDirectory,
        journal: &mut Journal,
        _now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        if journal.rebuild_phase().is_none() {
            journal.change = Change::Rebuild(RebuildPhase::Begun);
        }
        Ok(Vec::new())
    }

    fn recheck(&self, run: &mut Run, hosts: &[HostSurvey]) -> Result<(), Finding> {
        rebuild::recheck(run, hosts)
    }

    fn runbook(
        &self,
        situation @ Situation {
            journal,
            state,
            hosts,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        if let Some(step) = journal
            .pending_step()
            .filter(|step| step.kind == StepKind::StartStopped)
        {
            return Ok(Runbook::new().step(StartStopped(step.target.members().to_vec())));
        }
        let phase = journal.rebuild_phase().unwrap_or(&RebuildPhase::Begun);
        let has_new_data = phase.is_replacing_data() || phase.has_served();
        if state.healthy_member().is_some() && !has_new_data {
            return Ok(Runbook::new().findings(still_down(situation)));
        }

        let voters = voters(situation);
        let with_data = hosts
            .iter()
            .filter(|host| host.may_have_data())
            .map(|host| host.member.clone());
        let survivors: Vec<_> = with_data.filter(|name| voters.contains(name)).collect();
        let running = may_run(&voters, state);
        let stopped: Vec<_> = survivors
            .iter()
            .filter(|name| !running.contains(name))
            .cloned()
            .collect();

        // Starting members changes no data, so that is tried first.
        let is_rebuilding = self.rebuilds
            || has_new_data
            || journal.pending.is_some()
            || journal.has_completed(StepKind::StopMembers);
        if running.len() + stopped.len() > voters.len() / 2 && !is_rebuilding {
            return if stopped.is_empty() {
                Err(enough_run(&running))
            } else {
                Ok(Runbook::new().step(StartStopped(stopped)))
            };
        }

        if survivors.is_empty() && phase.survivor().is_none() {
            return Err(rebuild::no_survivor(
                "no host that can be reached has a voter's data",
            ));
        }
        let source = DataSource::Survivors {
            among: survivors,
            etcd: self.etcd.clone()?,
        };
        let tools = [&self.etcd, &self.etcdutl].into_iter().flatten();
        let wrong_releases = tools.filter_map(|tool| tool.fits(situation.oldest_etcd()?).err());
        Ok(Runbook::new()
            .caution(
                "Writes that only the lost members held are gone. The present data is moved aside \
                 on each host.",
            )
            .then(rebuild::runbook(situation, source, &self.etcdutl)?)
            .findings(wrong_releases))
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["The cluster has a quorum. The API servers need no restart.".to_owned()]
    }
}

/// Returns the voters as a member that answers lists them, or else as the cluster directory last
/// saw them.
fn voters(
    Situation {
        cluster_dir, state, ..
    }: &Situation,
) -> Vec<String> {
    let is_former = state.clusters().keys().all(|id| {
        cluster_dir
            .known
            .former_cluster_ids
            .iter()
            .any(|former| former.0 == *id)
    });
    if !state.stored_list().is_empty() && !is_former {
        return state
            .stored_list()
            .iter()
            .filter(|listed| !listed.is_learner)
            .map(|listed| listed.label())
            .collect();
    }
    let names = cluster_dir
        .members
        .iter()
        .map(|member| member.name().to_string());
    names
        .filter(|name| {
            cluster_dir.known.member_ids.is_empty()
                || cluster_dir.known.member_ids.contains_key(name)
        })
        .collect()
}

fn still_down(Situation { state, .. }: &Situation) -> Vec<Finding> {
    let warning = |name: &String| {
        let fix = format!(
            "start it; if its data or its host is lost, run kubeadm-etcd members replace {}",
            shell(name)
        );
        let message = format!("the cluster has a quorum, and member {name} is not healthy");
        change::MEMBER_DOWN
            .finding(message, fix)
            .with_severity(Severity::Warning)
    };
    state
        .members
        .iter()
        .filter(|member| !member.is_healthy())
        .map(|member| warning(&member.name))
        .collect()
}

fn enough_run(running: &[String]) -> Finding {
    etcd::NO_QUORUM.finding(
        format!(
            "enough members run ({}), and they form no quorum, or show none to this machine",
            text::list(running)
        ),
        "kubeadm-etcd members check --ssh names the cause, and members renew fixes expired \
         certificates; if it cannot be fixed, add --rebuild",
    )
}

struct StartStopped(Vec<String>);

impl Step for StartStopped {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_members(
            StepKind::StartStopped,
            &self.0,
            "start etcd, with the data that it has",
        )
        // A killed run may have started enough members for a quorum, and not yet all of them.
        .verified_on_resume_if(!situation.is_automatic)
        .on_hosts(HostOperation::Start)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([self
            .0
            .iter()
            .filter_map(|name| gate.other_server_at(name))
            .collect()])
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let running = may_run(&self.0, turn.state);
        let stopped: Vec<_> = self
            .0
            .iter()
            .filter(|name| !running.contains(name))
            .cloned()
            .collect();
        let mut tasks = run.install_each(&stopped, Activation::Start)?;
        for task in &mut tasks {
            let name = shell(&task.member.name);
            task.instructions.insert(
                0,
                format!(
                    "if its data is lost, leave it stopped, and add --without {name} to this \
                     command"
                ),
            );
        }
        if !tasks.is_empty() {
            return Ok(tasks);
        }

        progress::step("  waiting for a quorum; if they cannot start, end this, and add --rebuild");
        if run
            .wait_until(run.env.wait, |state| self.verify(run, state).holds())
            .is_err()
        {
            let message = format!(
                "starting {} brought no quorum within --wait",
                text::list(&self.0)
            );
            return Err(etcd::NO_QUORUM.finding(
                message,
                "read etcd's log on their hosts; if they cannot start, add --rebuild to this \
                 command",
            ));
        }
        // A quorum is there before the last member is.
        let (Ok(state) | Err(state)) = run.wait_until(run.env.timeout * 3, |state| {
            self.0.iter().all(|name| state.is_healthy(name))
        });
        for name in self.0.iter().filter(|name| !state.is_healthy(name)) {
            run.summary.lines.push(format!(
                "Member {name} does not serve yet. If it never does: kubeadm-etcd members replace \
                 {}",
                shell(name)
            ));
        }
        Ok(Vec::new())
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        let has_quorum = state
            .healthy()
            .any(|member| run.is_healthy_and_same(&member.name, state));
        Proof::of_each(&self.0, |_| has_quorum)
    }

    fn roll_back(&self, _run: &mut Run) -> Result<Rollback, Finding> {
        Ok(Rollback::Done(
            "those that were started keep running".to_owned(),
        ))
    }
}
