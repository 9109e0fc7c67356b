//! More members, each a learner until it has caught up.

use std::fmt;

use jiff::Timestamp;

use member_config::Side;
use observe::ClusterState;
use report::codes::change;
use report::{Finding, progress};
use text::shell;

use super::remove::remove_member;
use super::steps::join::{is_voter, join};
use super::steps::{self, Carry, ENDPOINTS};
use crate::engine::{Gate, Procedure, Run, Runbook, Situation, Step, Turn, Undo};
use crate::runtime::{Stopped, Task, Visit};
use crate::site::{Journal, MemberFiles, MemberSpec, Site};

pub struct Add(pub Vec<MemberSpec>);

impl Procedure for Add {
    fn command(&self) -> String {
        format!("add {}", self.0.iter().map(shell).collect::<Vec<_>>().join(" "))
    }

    fn prepare(&self, site: &mut Site, _journal: &mut Journal, now: Timestamp) -> Result<Vec<Finding>, Finding> {
        Ok(steps::judge_dates(site.ca.as_ref(), now))
    }

    fn runbook(&self, situation @ Situation { site, .. }: &Situation) -> Result<Runbook, Finding> {
        MemberSpec::check_distinct(&self.0)?;
        if site.known.upgrade.is_some() || site.known.migration.is_some() {
            let command = if site.known.upgrade.is_some() { "upgrade --finish" } else { "migrate" };
            return Err(steps::first_run(command, "another change is under way, and a new member would miss it"));
        }
        let shape = |member: &MemberFiles| {
            (Side::BOTH.map(|side| (member.schemes(side), member.has_tls(side))), member.trusted.len())
        };
        if site.members.array_windows().any(|[one, other]| shape(one) != shape(other)) {
            let command = if site.next_ca.is_some() { "rotate-ca" } else { "enable-tls" };
            let message = "the members differ in their schemes or their CAs, so a new one could not talk to them all";
            return Err(change::OUT_OF_ORDER.finding(
                message,
                format!("first let kubeadm-etcd members {command}, or its --finish, run to its end"),
            ));
        }
        if let Some(other) =
            self.0.iter().find_map(|spec| site.member(&spec.name).filter(|member| !spec.describes(&member.address)))
        {
            let message = format!("there is already a member {}, at {}", other.name(), other.address.client);
            return Err(change::FOLDER_CONFLICT.finding(message, "choose another name, or remove that member first"));
        }
        let is_new = self.0.iter().any(|spec| site.member(&spec.name).is_none());
        Ok(Runbook::stage(self.0.iter().cloned().map(AddMember))
            .then(if is_new { ENDPOINTS.after_others() } else { ENDPOINTS.once() })
            .then(Carry::Endpoints.to_api_servers(situation)))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        steps::on_each_control_plane(has_updated_api_servers, [steps::sync_endpoints(dir)])
    }
}

pub(super) struct AddMember(pub MemberSpec);

impl fmt::Display for AddMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: add it as a learner on {}, start it, promote it", self.0.name, self.0.host)
    }
}

impl Step for AddMember {
    fn kind(&self) -> &'static str {
        "add"
    }

    fn members(&self) -> Vec<String> {
        vec![self.0.name.to_string()]
    }

    /// A voter that has lost its data is still listed. The gate then says what to do.
    fn is_done(&self, situation: &Situation) -> bool {
        is_voter(&self.0.name, situation.site, situation.state) && situation.state.is_healthy(&self.0.name)
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Install)
    }

    /// The folder's list of members is then the cluster's, so `initial-cluster` is the live list.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.all_is_well(Some(&self.0.name), true)
    }

    fn edit(&self, site: &Site, _journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        let mut site = site.clone();
        match site.member(&self.0.name) {
            // It was removed without us, and its settings may still found a cluster.
            Some(_) => site.note_new_membership(),
            None => site.add_member(&self.0, now)?,
        }
        Ok(site)
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        join(run, &self.0.name, turn).map(Vec::from_iter)
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        if is_voter(&self.0.name, &run.site, state) && run.is_whole(&self.0.name, state) {
            Vec::new()
        } else {
            self.members()
        }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        let (name, state) = (&self.0.name, run.observe());
        if let Some(obstacle) = run.gate_as_resumed(&state).keeps_quorum_without(name).first() {
            return Ok(Undo::Partial(format!("it was left in the cluster: {}", obstacle.message)));
        }
        progress::step(format!("  taking {name} out again"));
        let (data, was_started) =
            (run.site.member(name).and_then(|member| run.site.remote_data(member)), run.may_have_installed.get());
        let taken_out = format!("{name} was taken out of the cluster again");
        Ok(match (remove_member(run, name, was_started), data) {
            (Ok(Ok(Stopped::DataMoved(aside))), _) => {
                Undo::Done(format!("{taken_out}, and its data is now in {} on its host", aside.display()))
            }
            (Ok(_), Some(data)) if was_started => Undo::Done(format!(
                "{taken_out}; see that it is stopped, and move away {data} on its host before the next try"
            )),
            (Ok(_), _) => Undo::Done(taken_out),
            (Err(failure), _) => Undo::Partial(format!("taking it out again failed too: {}", failure.message)),
        })
    }
}
