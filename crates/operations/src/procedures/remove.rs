//! One member less, also one that has failed.

use std::fmt;

use jiff::Timestamp;

use observe::ClusterState;
use report::codes::change;
use report::{Finding, Severity};
use text::shell;

use super::steps::{self, Carry};
use crate::engine::{Gate, Procedure, Run, Runbook, Situation, Step, Turn, Undo, first_of};
use crate::runtime::{Stopped, Task, Visit};
use crate::site::{FileSet, Journal, MemberFiles, MemberName, Membership, Site};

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
        Ok(Runbook::stage([self.clone()])
            .then(Carry::Endpoints.to_api_servers(situation))
            .finding((left < 3 && left < site.members.len()).then_some(fragile)))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        steps::on_each_control_plane(has_updated_api_servers, [steps::sync_endpoints(dir)])
    }

    /// A member that is stuck half way can always be removed.
    fn supersedes(&self, last: &Journal) -> bool {
        let is_rebuilding = last.is_in_flux && last.rebuild.is_some();
        !is_rebuilding && last.pending.as_ref().is_some_and(|pending| pending.members.contains(&self.0))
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

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Remove)
    }

    /// Alarms and a folder that disagrees with the cluster are no obstacle: removing a member is the cure for both.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let has_failed = gate.state.member(&self.0).is_none_or(|member| !member.is_healthy());
        let may_leave_a_gap = has_failed || gate.state.find(&self.0, gate.site).is_none_or(|listed| listed.is_learner);
        let voters =
            if may_leave_a_gap && gate.state.contact().is_some() { Vec::new() } else { gate.voters_are_healthy() };
        // It may be the very member that differs from the others.
        first_of([gate.is_shown(), gate.is_one_cluster(Some(&self.0)), voters, gate.keeps_quorum_without(&self.0)])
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
        let place = run
            .site
            .member(&self.0)
            .and_then(|member| Some((run.site.remote_data(member)?, member.address.peer.host.clone())));
        let stopped = remove_member(run, &self.0, true)?;
        if let Some((data, host)) = place {
            run.summary.lines.push(match &stopped {
                Ok(Stopped::DataMoved(aside)) => {
                    format!("Its copy of the cluster's data is now in {} on {host}.", aside.display())
                }
                _ => {
                    format!("{data} on {host} still holds the cluster's data. Delete it before that host joins again.")
                }
            });
        }
        match stopped {
            Ok(Stopped::ByHand(task)) => {
                run.summary.lines.push(format!("On {}, run: {}", task.member.host, task.instructions.join("; ")))
            }
            Ok(_) => {}
            Err(failure) => {
                let message =
                    format!("{}; {} has left the cluster all the same, and was not stopped", failure.message, self.0);
                let fix = "if it still runs on its host, stop and disable it there";
                run.summary.found.add(failure.code.finding(message, fix).with_severity(Severity::Warning));
            }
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

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        Ok(match run.observe().find(&self.0, &run.site) {
            Some(_) => Undo::Done(format!("{} is still a member, and nothing was changed", self.0)),
            None => Undo::Impossible(None),
        })
    }
}

/// Removes a member from the cluster and the folder, and moves its files aside. The inner result is that of stopping it.
pub(super) fn remove_member(run: &mut Run, name: &str, may_run: bool) -> Result<Result<Stopped, Finding>, Finding> {
    let before = run.observe();
    let stranger = run.gate_as_resumed(&before).stranger_at(name);
    if before.list.is_empty() || before.find(name, &run.site).is_some() {
        run.take_out(name)?;
    }
    let stop = |member| stranger.map_or_else(|| run.with.runtime.stop(&run.site.deployment(member)), Err);
    let stopped = run.site.member(name).filter(|_| may_run).map_or(Ok(Stopped::Done), stop);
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
    Ok(stopped)
}
