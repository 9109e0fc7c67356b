//! Removes a member, also one that has failed.

use super::steps::last_old_member;
use jiff::Timestamp;
use observe::ClusterState;
use report::codes::change;
use report::{Finding, Severity};
use text::shell;

use super::next_steps::{self, ControlPlaneTask};
use super::steps::{ApiServerUpdate, Leaving, update_api_servers_and_config_map};
use crate::cluster_dir::{ClusterDirectory, FileSet, Journal, MemberName, Membership, StepKind};
use crate::engine::{
    Description, Gate, Procedure, Proof, Rollback, Run, Runbook, Situation, Step, Turn,
};
use crate::runtime::{Decommissioned, HostOperation, Task};

/// Holds a name, or the hexadecimal ID of a member that has none.
pub struct Remove(pub String);

impl Procedure for Remove {
    fn command(&self) -> String {
        format!("remove {}", shell(&self.0))
    }

    /// A member that is stuck half way can always be removed.
    fn supersedes(&self, last: &Journal) -> bool {
        !last.is_replacing_data() && last.is_pending_on(&self.0)
    }

    fn runbook(
        &self,
        situation @ Situation { cluster_dir, .. }: &Situation,
    ) -> Result<Runbook, Finding> {
        let name = &self.0;
        let remaining = cluster_dir
            .members
            .iter()
            .filter(|member| **member.name() != **name)
            .count();
        if remaining == 0 {
            let message =
                format!("{name} is the last member, and removing it would destroy the cluster");
            return Err(change::QUORUM.finding(message, "add another member first"));
        }
        if is_gone(name, situation) && !situation.is_repeat {
            let names = text::list(situation.cluster_dir.member_names());
            // A playbook runs this again, and a person may have mistyped the name.
            let absent = change::NO_SUCH_MEMBER.finding(
                format!("there is no member {name}"),
                format!("if you meant another, name one of {names}"),
            );
            return Ok(Runbook::new().findings([absent.with_severity(Severity::Note)]));
        }

        // The API servers move first, since one of them may call no other member.
        let away = ApiServerUpdate::AwayFrom(Leaving::of(name, situation));
        let mut runbook = update_api_servers_and_config_map(&away, situation)
            .step(RemoveMember(name.clone()))
            .findings(last_old_member::refusal(
                situation,
                std::slice::from_ref(name),
            )?);
        if remaining < 3 && remaining < cluster_dir.members.len() {
            let message = format!(
                "with {} the cluster survives no failure",
                text::count(remaining, "member")
            );
            runbook = runbook.findings([change::QUORUM
                .finding(message, "grow it to three soon")
                .with_severity(Severity::Warning)]);
        }
        Ok(runbook)
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        next_steps::on_each_control_plane(
            dir,
            has_updated_api_servers,
            &[ControlPlaneTask::SyncEndpoints],
        )
    }
}

fn is_gone(
    name: &str,
    Situation {
        cluster_dir, state, ..
    }: &Situation,
) -> bool {
    cluster_dir.member(name).is_none() && state.find(name, cluster_dir).is_none()
}

pub(super) struct RemoveMember(pub String);

impl Step for RemoveMember {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_member(
            StepKind::Remove,
            &self.0,
            "remove it from the cluster, stop it",
        )
        .done_if(is_gone(&self.0, situation))
        .on_hosts(HostOperation::Remove)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.can_remove(&self.0)
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        Ok(cluster_dir.remove_member(&self.0)?)
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let name = &self.0;
        let member = run.cluster_dir.member(name);
        let host = member.map(|member| member.address.peer.host.clone());
        let data = member.and_then(|member| run.cluster_dir.remote_data(member));
        let removal = remove_member(run, name, true)?;

        if let (Some(host), Some(data)) = (host, data) {
            run.summary.lines.push(match &removal {
                Removal::Left(Decommissioned::DataMoved(aside)) => format!(
                    "Its copy of the cluster's data is now in {} on {host}.",
                    aside.display()
                ),
                _ => format!(
                    "{} on {host} still holds the cluster's data. Delete it before that host \
                     joins again.",
                    data.display()
                ),
            });
        }
        match removal {
            Removal::Left(Decommissioned::ByHand(task)) => {
                run.summary.lines.push(format!(
                    "On {}, run: {}",
                    task.member.host,
                    task.instructions.join("; ")
                ));
            }
            Removal::Left(_) => {}
            Removal::NotStopped(cause) => {
                let fix = "if it still runs on its host, stop and disable it there";
                let warning = cause
                    .code
                    .finding(cause.message, fix)
                    .with_severity(Severity::Warning);
                run.summary.found.add(
                    warning
                        .followed_by(&format!("{name} has left the cluster, but was not stopped")),
                );
            }
        }
        Ok(Vec::new())
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        Proof::of(&self.0, state.find(&self.0, &run.cluster_dir).is_none())
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        Ok(match run.observe().find(&self.0, &run.cluster_dir) {
            Some(_) => Rollback::Done(format!(
                "{} is still a member, and nothing was changed",
                self.0
            )),
            None => Rollback::Impossible(None),
        })
    }
}

/// This is what became of a member that has left the cluster.
pub(super) enum Removal {
    Left(Decommissioned),
    /// Its host could not be reached, or runs something else.
    NotStopped(Finding),
}

/// Removes a member from the cluster and from the cluster directory, and moves its files aside.
pub(super) fn remove_member(run: &mut Run, name: &str, may_run: bool) -> Result<Removal, Finding> {
    let before = run.observe();
    let foreign_member = run.gate_as_resumed(&before).foreign_member_at(name);
    if before.list.is_empty() || before.find(name, &run.cluster_dir).is_some() {
        run.take_out(name)?;
    }
    let removal = match (run.deployment(name), foreign_member) {
        (Some(_), Some(foreign_member)) if may_run => Removal::NotStopped(foreign_member),
        (Some(member), None) if may_run => match run.env.transport.decommission(&member) {
            Ok(outcome) => Removal::Left(outcome),
            Err(error) => Removal::NotStopped(error.into()),
        },
        _ => Removal::Left(Decommissioned::Stopped),
    };
    run.cluster_dir.remove_member(name)?;
    run.save(FileSet::new())?;

    // A name that only the cluster knew may be no name for a directory.
    if let Ok(name) = name.parse::<MemberName>() {
        let backup = run.backup_of(&name);
        run.env
            .host
            .rename_if_present(&run.cluster_dir.member_directory(&name), &backup)?;
        if let Some(data) = run.cluster_dir.local_data(&name) {
            run.env
                .host
                .rename_if_present(&data, &backup.join("data"))?;
        }
    }
    Ok(removal)
}
