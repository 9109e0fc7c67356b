//! A lost quorum: start what is stopped if that is enough, and otherwise rebuild from the survivor
//! with the longest log.

use jiff::Timestamp;
use observe::ClusterState;
use report::codes::{change, etcd, snapshot};
use report::{Finding, Fix, Severity, progress};
use rules::advice::replacement;
use text::shell;

use super::rebuild::{self, DataSource, DataToRestore};
use crate::cluster_dir::{Change, ClusterDirectory, Journal, RebuildPhase, StepKind};
use crate::engine::{
    Description, Gate, HostSurvey, Procedure, Proof, Rollback, Run, Runbook, Scope, Situation,
    Step, Turn, doubt_about_quorum, first_of, refuse_later_cluster,
};
use crate::runtime::{Activation, HostOperation, Task};

pub struct Recover {
    /// This asks for a rebuild even if starting members might be enough.
    pub rebuilds: bool,
    pub without: Vec<String>,
    /// The operator has chosen this member's data.
    pub from: Option<String>,
}

impl Procedure for Recover {
    fn command(&self) -> String {
        let rebuild = if self.rebuilds { " --rebuild" } else { "" };
        let from = self
            .from
            .as_ref()
            .map_or(String::new(), |name| format!(" --from {}", shell(name)));
        format!(
            "recover{rebuild}{from}{}",
            rebuild::without_flag(&self.without)
        )
    }

    fn scope(&self) -> Scope<'_> {
        Scope::AllData {
            without: &self.without,
        }
    }

    fn continues(&self, last: &Journal) -> bool {
        rebuild::is_same_repair(&last.command, &self.command())
            || (last.command.starts_with("recover") && last.has_opened_new_cluster())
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
        rebuild::recheck(run, hosts)?;
        let Some(RebuildPhase::Rejoining { seed }) = run.journal.rebuild_phase() else {
            return Ok(());
        };
        // Members that were left out may have come back, and have a quorum of the old cluster.
        let new_cluster = seed.cluster_id;
        let serves = |state: &ClusterState| {
            state
                .healthy()
                .any(|member| new_cluster.is_none_or(|new| member.cluster_id() == Some(new.0)))
        };
        if run.wait_until(run.env.timeout, serves).is_err() {
            rebuild::begin_anew(run, "the new cluster has lost its quorum too");
        }
        Ok(())
    }

    fn runbook(
        &self,
        situation @ Situation { journal, .. }: &Situation,
    ) -> Result<Runbook, Finding> {
        let has_new_data = journal
            .rebuild_phase()
            .is_some_and(|phase| phase.is_closed() || phase.has_served());
        if !has_new_data && let Some(runbook) = self.without_rebuilding(situation)? {
            return Ok(runbook);
        }
        let survivors = self.survivors(situation)?;
        let loss = match &self.from {
            Some(name) => format!("Every write that {name} does not hold is lost."),
            None => "Writes that only the lost members held cannot be recovered.".to_owned(),
        };
        let mut runbook = Runbook::new();
        if !journal.has_opened_new_cluster() {
            runbook = runbook.caution(format!(
                "{loss} The present data is moved aside on each host."
            ));
        }
        let source = self
            .from
            .clone()
            .map_or(DataSource::Survivors(survivors), DataSource::Member);
        Ok(runbook.then(rebuild::runbook(situation, source)?))
    }

    fn examine(&self, run: &Run, situation: &Situation) -> Vec<Finding> {
        let check = || {
            if self
                .without_rebuilding(situation)
                .is_ok_and(|runbook| runbook.is_some())
            {
                return Ok(Vec::new());
            }
            let survivors = self.survivors(situation)?;
            let copies = || {
                survivors
                    .iter()
                    .filter_map(|name| situation.host(name)?.data())
            };
            let data = DataToRestore {
                bytes: copies().map(|data| data.database_bytes).max().unwrap_or(0),
                has_auth: copies()
                    .filter_map(|data| data.database.as_ref())
                    .any(|database| database.has_auth),
                version: None,
                survivors: &survivors,
            };
            rebuild::check_readiness(run, situation, &data)
        };
        check().unwrap_or_else(|failure: Finding| vec![failure.fatal()])
    }

    fn abandon(&self, run: &mut Run) -> Option<Result<String, Finding>> {
        rebuild::abandon_if_possible(run)
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["The cluster has a quorum. The API servers need no restart.".to_owned()]
    }
}

impl Recover {
    /// Returns what is to be done if the cluster has a quorum, or gets one by starting members.
    /// That changes no data, so it comes first, whatever an earlier run had begun.
    fn without_rebuilding(
        &self,
        situation @ Situation { journal, state, .. }: &Situation,
    ) -> Result<Option<Runbook>, Finding> {
        // The operator has said which data counts, also against a quorum that holds other data.
        if self.from.is_some() {
            return Ok(None);
        }
        refuse_later_cluster(situation)?;
        let voters = voters(situation);
        let mut stopped = members_with_data(situation);
        stopped.retain(|name| voters.contains(name) && !situation.runs(name));
        if state.healthy_member().is_some() {
            return match doubt_about_quorum(situation) {
                Some(doubt) => Err(doubt.fatal()),
                // An earlier run has stopped these, or has not got to starting them.
                None if journal.has_begun() && !stopped.is_empty() => {
                    Ok(Some(Runbook::new().step(StartStopped(stopped))))
                }
                None => Ok(Some(Runbook::new().findings(remaining_trouble(situation)))),
            };
        }
        let has_other_data = |name: &str| {
            situation
                .host(name)
                .is_some_and(|host| host.data().is_some() && situation.own_data(host).is_none())
        };
        let running: Vec<_> = voters
            .iter()
            .filter(|name| situation.runs(name) && !has_other_data(name))
            .cloned()
            .collect();
        if self.rebuilds || running.len() + stopped.len() <= voters.len() / 2 {
            return Ok(None);
        }
        if stopped.is_empty() {
            Err(enough_run(&running))
        } else {
            Ok(Some(Runbook::new().step(StartStopped(stopped))))
        }
    }

    /// Returns the members whose data the new cluster may be built from.
    fn survivors(
        &self,
        situation @ Situation {
            cluster_dir,
            journal,
            hosts,
            ..
        }: &Situation,
    ) -> Result<Vec<String>, Finding> {
        let is_saved = journal
            .rebuild_phase()
            .is_some_and(|phase| phase.survivor().is_some() || phase.has_served());
        if let Some(name) = &self.from {
            if !is_saved && situation.host(name).and_then(HostSurvey::data).is_none() {
                let fix = format!(
                    "name one of {}",
                    text::list(
                        hosts
                            .iter()
                            .filter(|host| host.data().is_some())
                            .map(|host| &host.member)
                    )
                );
                return Err(change::NO_SUCH_MEMBER
                    .finding(format!("no data was found for a member {name}"), fix));
            }
            return Ok(vec![name.clone()]);
        }
        let survivors = members_with_data(situation);
        let current = hosts
            .iter()
            .filter_map(|host| host.data()?.cluster_id)
            .filter(|id| !cluster_dir.known.is_former(*id));
        match survivors.first() {
            _ if is_saved => {}
            None => {
                return Err(rebuild::no_survivor(
                    "no host that can be reached has this cluster's data",
                ));
            }
            Some(newest)
                if cluster_dir.known.cluster_id.is_none() && text::distinct(current).len() > 1 =>
            {
                let fix = format!(
                    "choose the data to continue from; --from {} has the highest revision",
                    shell(newest)
                );
                return Err(snapshot::CHOICE
                    .finding("the members hold the data of different clusters", fix));
            }
            Some(_) => {}
        }
        Ok(survivors)
    }
}

fn members_with_data(situation: &Situation) -> Vec<String> {
    situation
        .hosts
        .iter()
        .filter(|host| situation.own_data(host).is_some())
        .map(|host| host.member.clone())
        .collect()
}

/// Returns the voters as a member that answers lists them, or else as the cluster directory last
/// saw them.
fn voters(
    situation @ Situation {
        cluster_dir, state, ..
    }: &Situation,
) -> Vec<String> {
    let known = &cluster_dir.known;
    let is_former = state.clusters().keys().all(|id| known.is_former(*id));
    if !state.stored_list().is_empty() && !is_former {
        return state
            .stored_list()
            .iter()
            .filter(|listed| !listed.is_learner)
            .map(|listed| listed.label())
            .collect();
    }
    let mut names = cluster_dir.member_names();
    names.retain(|name| known.member_ids.is_empty() || known.member_ids.contains_key(name));
    names.extend(situation.strangers().iter().map(|listed| listed.label()));
    names
}

/// A quorum is not yet a cluster that works.
fn remaining_trouble(
    &Situation {
        cluster_dir,
        state,
        now,
        ..
    }: &Situation,
) -> Vec<Finding> {
    let alarms = Gate {
        cluster_dir,
        state,
        is_resumed: false,
        now,
    }
    .has_no_alarm();
    let warning = |name: &String| {
        let fix = Fix::from("start it; if its data or its host is lost, run ") + replacement(name);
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
        .chain(alarms)
        .collect()
}

fn enough_run(running: &[String]) -> Finding {
    etcd::NO_QUORUM.finding(
        format!(
            "enough members run ({}), but this machine sees no quorum among them",
            text::list(running)
        ),
        "run kubeadm-etcd members check --ssh to find the cause, or members renew for expired \
         certificates; if it cannot be fixed, add --rebuild",
    )
}

struct StartStopped(Vec<String>);

impl Step for StartStopped {
    fn describe(&self, _situation: &Situation) -> Description {
        Description::of_members(
            StepKind::StartStopped,
            &self.0,
            "start etcd, with the data that it has",
        )
        .on_hosts(HostOperation::Start)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([self
            .0
            .iter()
            .filter_map(|name| gate.other_server_at(name))
            .collect()])
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        run.install_each(&self.0, Activation::Start)?;

        progress::step(
            "  waiting for a quorum; if they cannot start, press Ctrl-C, and add --rebuild",
        );
        if run
            .wait_until(run.env.wait, |state| self.verify(run, state).holds())
            .is_err()
        {
            let message = format!(
                "starting {} did not restore the quorum within --wait",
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
