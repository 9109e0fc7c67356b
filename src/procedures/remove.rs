//! One member less, also one that has failed.

use std::fmt;

use jiff::Timestamp;

use super::steps;
use crate::codes::change;
use crate::engine::{Gate, Procedure, Run, Runbook, Situation, Step, Turn, first_of};
use crate::etcd::MemberChange;
use crate::observe::ClusterState;
use crate::report::{Finding, Severity};
use crate::runtime::Task;
use crate::site::{FileSet, Journal, MemberFiles, MemberName, Pending, Site};
use crate::text::{self, shell};

/// A name, or the hexadecimal ID of a member that has none.
#[derive(Clone)]
pub struct Remove(pub String);

impl Procedure for Remove {
    fn command(&self) -> String {
        format!("remove {}", shell(&self.0))
    }

    fn runbook(&self, situation @ Situation { site, .. }: &Situation) -> Result<Runbook, Finding> {
        let (name, left) = (&self.0, site.members.iter().filter(|member| **member.name() != *self.0).count());
        if left == 0 {
            let message = format!("{name} is the last member, and the cluster would end with it");
            return Err(change::QUORUM.finding(message, "add another member first"));
        }
        if self.is_done(situation) && !situation.is_repeat {
            let names = text::list(site.members.iter().map(MemberFiles::name));
            return Err(
                change::NO_SUCH_MEMBER.finding(format!("there is no member {name}"), format!("name one of {names}"))
            );
        }
        let message = format!("with {} the cluster survives no failure", text::count(left, "member"));
        let fragile = change::QUORUM.finding(message, "grow it to three soon").with_severity(Severity::Warning);
        Ok(Runbook::stage([self.clone()]).warning((left < 3 && left < site.members.len()).then_some(fragile)))
    }

    fn afterwards(&self, dir: &str) -> Vec<String> {
        vec![steps::ON_EACH_CONTROL_PLANE.to_owned(), steps::sync_endpoints(dir)]
    }

    /// A member that is stuck half way can always be removed.
    fn supersedes(&self, pending: &Pending) -> bool {
        pending.members.contains(&self.0)
    }
}

impl fmt::Display for Remove {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: remove it from the cluster, stop it", self.0)
    }
}

impl Step for Remove {
    fn kind(&self) -> &'static str {
        "remove"
    }

    fn members(&self) -> Vec<String> {
        vec![self.0.clone()]
    }

    fn is_done(&self, Situation { site, state, .. }: &Situation) -> bool {
        site.member(&self.0).is_none() && state.find(&self.0, site).is_none()
    }

    /// Alarms and a folder that disagrees with the cluster are no obstacle: removing a member is the cure for both.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let has_failed = gate.state.member(&self.0).is_some_and(|member| !member.is_healthy());
        // Such a member takes no vote away when it leaves, so long as the rest have a quorum.
        let has_no_vote = has_failed
            || gate.state.find(&self.0, gate.site).is_some_and(|listed| listed.is_learner || listed.name.is_empty());
        let voters = if has_no_vote && gate.state.contact().is_some() { Vec::new() } else { gate.voters_are_healthy() };
        first_of([gate.is_shown(), gate.is_one_cluster(has_failed.then_some(&self.0)), voters])
    }

    fn edit(&self, site: &Site, _journal: &Journal, _now: Timestamp) -> Result<Site, Finding> {
        let mut site = site.clone();
        site.remove_member(&self.0);
        Ok(site)
    }

    /// The member stays in the folder until it is stopped, so that a killed run can still find it.
    fn edits_first(&self) -> bool {
        false
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let member = run.site.member(&self.0).cloned();
        match remove_member(run, &self.0)? {
            Stop::Done => {}
            Stop::ByHand(Task { member, instructions }) => {
                run.summary.lines.push(format!("On {}, run: {}", member.host, instructions.join("; ")))
            }
            Stop::Failed(failure) => {
                let message = format!("{}; it has left the cluster all the same", failure.message);
                run.summary.found.add(
                    failure.code.finding(message, "stop and disable etcd on its host").with_severity(Severity::Warning),
                );
            }
        }
        if let Some(member) = member
            && let Some(data) = member
                .env
                .get("data-dir")
                .filter(|data| run.site.local_data(member.name()).is_none_or(|moved| moved.as_os_str() != *data))
        {
            let host = &member.address.peer.host;
            run.summary.lines.push(format!(
                "{data} on {host} still holds the cluster's data. Delete it before that host joins again."
            ));
        }
        Ok(Vec::new())
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        let has_files = |name: MemberName| {
            std::iter::once(run.site.member_folder(&name))
                .chain(run.site.local_data(&name))
                .any(|path| run.with.host.exists(&path))
        };
        let is_left = run.site.member(&self.0).is_some() || self.0.parse().is_ok_and(has_files);
        if is_left || state.find(&self.0, &run.site).is_some() { self.members() } else { Vec::new() }
    }
}

pub(super) enum Stop {
    Done,
    ByHand(Task),
    Failed(Finding),
}

/// Removes a member from the cluster, stops it, and moves its files aside.
pub(super) fn remove_member(run: &mut Run, name: &str) -> Result<Stop, Finding> {
    run.move_leadership_off(name, &[])?;
    let id = |state: &ClusterState| Some(state.find(name, &run.site)?.id);
    run.ask_leader(
        &format!("remove {name}"),
        |state| id(state).is_none(),
        |state| id(state).map(MemberChange::Remove),
    )?;
    let stopped = run.site.member(name).map_or(Ok(None), |member| run.with.runtime.stop(&run.site.deployment(member)));
    run.site.remove_member(name);
    run.save(FileSet::new())?;
    // A name that only the cluster knew may be no name for a folder.
    if let Ok(name) = name.parse::<MemberName>() {
        let (backup, host) = (run.backup_of(&name), run.with.host);
        host.rename(&run.site.member_folder(&name), &backup)?;
        if let Some(data) = run.site.local_data(&name) {
            host.rename(&data, &backup.join("data"))?;
        }
    }
    Ok(stopped.map_or_else(Stop::Failed, |task| task.map_or(Stop::Done, Stop::ByHand)))
}
