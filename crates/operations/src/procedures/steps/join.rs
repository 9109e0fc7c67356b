//! A member's way into the cluster: as a learner, started empty, then promoted.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use etcd_client::MemberChange;
use member_config::Side;
use observe::ClusterState;
use report::Finding;

use super::halt::{self, Halt};
use crate::engine::{Gate, Run, Situation, Step, Turn, Undo, first_of};
use crate::runtime::{Activation, Task, Visit};
use crate::site::{FileSet, Journal, MemberSpec, Membership, Site};

pub fn is_voter(name: &str, site: &Site, state: &ClusterState) -> bool {
    site.member(name).and_then(|member| state.listed(member)).is_some_and(|listed| !listed.is_learner)
}

/// Goes on from wherever it was cut short. Returns what is left for the user to do first, if anything.
pub fn join(run: &mut Run, name: &str, turn: &Turn) -> Result<Option<Task>, Finding> {
    let Some(member) = run.site.member(name).cloned() else { return Ok(None) };
    let add = MemberChange::AddLearner(member.advertised(Side::Peer));
    let state = run.ask_leader(
        &format!("add {name} as a learner"),
        |state| state.listed(&member).is_some(),
        |_| Some(add.clone()),
    )?;
    // etcd starts only with exactly the cluster's list, and during a repair the folder has members that are not in it yet.
    let absent: Vec<_> = run
        .site
        .members
        .iter()
        .filter(|other| state.listed(other).is_none())
        .map(|other| other.name().clone())
        .collect();
    if !absent.is_empty() {
        run.site.shorten_cluster_list(name, &absent);
        run.save(FileSet::new())?;
    }

    let has_started = |state: &ClusterState| {
        let (Some(asked), Some(listed)) = (state.member(name), state.listed(&member)) else { return false };
        // With etcd's auth on, a learner cannot be logged in to. The promotion then does the waiting.
        asked.status().map_or(asked.is_learner(), |status| status.header.member_id == listed.id && status.leader != 0)
    };
    // The user may have started it a moment ago.
    let grace = if turn.is_resumed && !run.with.runtime.is_automatic() { run.with.timeout } else { Duration::ZERO };
    if run.wait_until(grace, has_started).is_err() {
        if let Some(task) = run.install(name, Activation::Start)? {
            return Ok(Some(task));
        }
        run.wait_for_member(name, has_started)?;
    }

    let promote = |state: &ClusterState| Some(MemberChange::Promote(state.listed(&member)?.id));
    run.ask_leader(&format!("promote {name}"), |state| is_voter(name, &run.site, state), promote).map(|_| None)
}

/// For a member of the folder that the cluster does not list. It stays in the folder if this fails.
pub struct Rejoin {
    pub name: String,
    /// If it comes back on another host.
    pub place: Option<MemberSpec>,
    pub visit: Visit,
}

impl Rejoin {
    pub const KIND: &str = "rejoin";

    pub fn in_place(name: &str) -> Self {
        Self { name: name.to_owned(), place: None, visit: Visit::Repair }
    }
}

impl fmt::Display for Rejoin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(spec) => write!(f, "{}: add it as a learner on {}, start it, promote it", self.name, spec.host),
            None => write!(f, "{}: move its data aside, add it as a learner, start it empty, promote it", self.name),
        }
    }
}

impl Step for Rejoin {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    fn is_done(&self, situation: &Situation) -> bool {
        is_voter(&self.name, situation.site, situation.state) && situation.state.is_healthy(&self.name)
    }

    fn follows_up(&self) -> bool {
        true
    }

    fn visit(&self) -> Option<Visit> {
        Some(self.visit)
    }

    /// Members that are still to come back are no obstacle, whatever they answer.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let is_catching_up = gate.is_resumed && gate.state.contact().is_some();
        let voters = if is_catching_up { Vec::new() } else { gate.voters_are_healthy() };
        first_of([gate.is_shown(), voters, Vec::from_iter(gate.other_server_at(&self.name))])
    }

    fn edit(&self, site: &Site, _journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        let mut site = site.clone();
        match self.place.as_ref().filter(|_| site.member(&self.name).is_none()) {
            Some(spec) => site.add_member(spec, now)?,
            None => site.note_new_membership(),
        }
        Ok(site)
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        // Once it is listed, the data on its host is the new cluster's.
        let is_outside = turn.state.find(&self.name, &run.site).is_none();
        if is_outside && run.with.runtime.is_automatic() && self.visit == Visit::Repair {
            halt::stop_and_set_aside(run, &self.name)?;
        }
        let mut task = join(run, &self.name, turn)?;
        if let Some(task) = task.as_mut().filter(|_| self.place.is_none()) {
            task.instructions.splice(0..0, Halt::by_hand(run, &task.member)?);
        }
        Ok(Vec::from_iter(task))
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        if is_voter(&self.name, &run.site, state) && run.is_whole(&self.name, state) {
            Vec::new()
        } else {
            self.members()
        }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        let name = &self.name;
        if is_voter(name, &run.site, &run.observe()) {
            return Ok(Undo::Impossible(Some("it is a voter already")));
        }
        run.take_out(name)?;
        let stopped = halt::stop(run, &self.members());
        let running = if stopped.is_ok_and(|tasks| tasks.is_empty()) { "is stopped" } else { "must be stopped" };
        Ok(Undo::Done(format!("{name} is out of the cluster again, and {running}; it stays in the folder")))
    }
}
