//! More members, each a learner until it has caught up.

use jiff::Timestamp;
use member_config::Side;
use observe::ClusterState;
use report::codes::change;
use report::{Command, Finding, Fix, progress};
use text::shell;

use super::new_ca::check_dates;
use super::next_steps;
use super::next_steps::ControlPlaneTask;
use super::remove::{Removal, remove_member};
use super::steps::join::{is_voter, join};
use super::steps::{ApiServerUpdate, ClientFilesUpdate, update_api_servers_and_config_map};
use crate::cluster_dir::{ClusterDirectory, Journal, MemberFiles, MemberSpec, StepKind};
use crate::engine::{
    Description, Gate, Procedure, Proof, Rollback, Run, Runbook, Scope, Situation, Step, Turn,
};
use crate::runtime::{Decommissioned, HostOperation, Task};

pub struct Add(pub Vec<MemberSpec>);

impl Procedure for Add {
    fn command(&self) -> String {
        format!(
            "add {}",
            self.0.iter().map(shell).collect::<Vec<_>>().join(" ")
        )
    }

    fn scope(&self) -> Scope<'_> {
        Scope::AddsMembers
    }

    fn newcomers(&self) -> &[MemberSpec] {
        &self.0
    }

    fn prepare(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        Ok(check_dates(cluster_dir.ca.as_ref(), now))
    }

    fn runbook(
        &self,
        situation @ Situation { cluster_dir, .. }: &Situation,
    ) -> Result<Runbook, Finding> {
        MemberSpec::check_distinct(&self.0)?;
        if cluster_dir.known.upgrade.is_some() || cluster_dir.known.migration.is_some() {
            let command = if cluster_dir.known.upgrade.is_some() {
                "upgrade --finish"
            } else {
                "migrate"
            };
            return Err(next_steps::first_run(
                command,
                "another change is in progress, and a new member would miss it",
            ));
        }
        let shape = |member: &MemberFiles| {
            (
                Side::BOTH.map(|side| (member.schemes(side), member.has_tls(side))),
                member.trusted.len(),
            )
        };
        if cluster_dir
            .members
            .array_windows()
            .any(|[one, other]| shape(one) != shape(other))
        {
            let command = if cluster_dir.next_ca.is_some() {
                "rotate-ca"
            } else {
                "enable-tls"
            };
            let message = "the members differ in their schemes or their CAs, so a new one could \
                           not connect to all of them";
            return Err(change::OUT_OF_ORDER.finding(
                message,
                Fix::from("first let ")
                    + Command::change(command)
                    + ", or its --finish, run to its end",
            ));
        }
        if let Some(other) = self.0.iter().find_map(|spec| {
            cluster_dir
                .member(&spec.name)
                .filter(|member| !spec.describes(&member.address))
        }) {
            let message = format!(
                "there is already a member {}, at {}",
                other.name(),
                other.address.client
            );
            return Err(change::DIRECTORY_CONFLICT
                .finding(message, "choose another name, or remove that member first"));
        }
        Ok(Runbook::new()
            .steps(self.0.iter().cloned().map(AddMember))
            .step(ClientFilesUpdate::Endpoints)
            .then(update_api_servers_and_config_map(
                &ApiServerUpdate::Endpoints,
                situation,
            )))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        next_steps::on_each_control_plane(
            dir,
            has_updated_api_servers,
            &[ControlPlaneTask::SyncEndpoints],
        )
    }
}

pub(super) struct AddMember(pub MemberSpec);

impl Step for AddMember {
    fn describe(
        &self,
        Situation {
            cluster_dir, state, ..
        }: &Situation,
    ) -> Description {
        let name = &self.0.name;
        Description::of_member(
            StepKind::Add,
            name,
            &format!(
                "add it as a learner on {}, start it, promote it",
                self.0.host
            ),
        )
        // A voter that has lost its data is still listed. The precondition then says what to do.
        .done_if(is_voter(name, cluster_dir, state) && state.is_healthy(name))
        .verified_on_resume()
        .on_hosts(HostOperation::Install)
    }

    /// The directory's list of members is then the cluster's, so `initial-cluster` is the live
    /// list.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.all_is_well(Some(&self.0.name), true)
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        now: Timestamp,
    ) -> Result<(), Finding> {
        match cluster_dir.member(&self.0.name) {
            // It was removed without us, and its settings may still start a cluster of its own.
            Some(_) => Ok(cluster_dir.note_new_membership()?),
            None => cluster_dir.add_member(&self.0, now),
        }
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        join(run, &self.0.name, turn).map(Vec::from_iter)
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        Proof::of(
            &self.0.name,
            is_voter(&self.0.name, &run.cluster_dir, state)
                && run.is_healthy_and_same(&self.0.name, state),
        )
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        let name = &self.0.name;
        if let Some(obstacle) = run
            .gate_as_resumed(&run.observe())
            .keeps_quorum_without(name)
            .first()
        {
            return Ok(Rollback::Partial(format!(
                "it was left in the cluster: {}",
                obstacle.message
            )));
        }
        progress::step(format!("  taking {name} out again"));
        let data = run
            .cluster_dir
            .member(name)
            .and_then(|member| run.cluster_dir.remote_data(member));
        let was_started = run.may_have_installed();
        let taken_out = format!("{name} was removed from the cluster again");
        Ok(match (remove_member(run, name, was_started), data) {
            (Ok(Removal::Left(Decommissioned::DataMoved(aside))), _) => Rollback::Done(format!(
                "{taken_out}, and its data is now in {} on its host",
                aside.display()
            )),
            (Ok(_), Some(data)) if was_started => Rollback::Done(format!(
                "{taken_out}; make sure that it is stopped, and move away {} on its host before \
                 the next try",
                data.display()
            )),
            (Ok(_), _) => Rollback::Done(taken_out),
            (Err(failure), _) => {
                Rollback::Partial(format!("removing it again failed too: {}", failure.message))
            }
        })
    }
}
