//! One step of a runbook: its precondition, its action, its proof and its undoing.

use std::fmt::Display;

use jiff::Timestamp;

use member_config::EtcdRelease;
use observe::ClusterState;
use report::{Finding, Findings};

use super::{Gate, Run, Situation};
use crate::runtime::{Activation, Task, Visit};
use crate::site::{Journal, Pending, Site};

/// Each can be taken again from any point at which it was cut short. `Display` gives its line in the plan.
pub trait Step: Display {
    /// Tells it from the procedure's other steps for the same members. The journal stores it, so it never changes.
    fn kind(&self) -> &'static str;

    /// What the journal notes once it has ended.
    fn mark(&self) -> String {
        self.kind().to_owned()
    }

    /// The release that its members' files are for, if that is not the one that runs.
    fn release(&self) -> Option<EtcdRelease> {
        None
    }

    /// Empty for a step that only writes to the folder, which is done whole or not at all.
    fn members(&self) -> Vec<String>;

    /// Whether it is the step that an earlier run began.
    fn is_pending(&self, pending: &Pending) -> bool {
        pending.step == self.kind() && pending.members == self.members()
    }

    /// Whether a plan may leave it out.
    fn is_done(&self, situation: &Situation) -> bool;

    /// Whether the steps before it make it due, whatever it shows now.
    fn follows_up(&self) -> bool {
        false
    }

    /// Why it comes to its members' hosts, which are looked at first.
    fn visit(&self) -> Option<Visit> {
        None
    }

    /// See [`Journal::is_in_flux`]. It lasts until the next step begins.
    fn is_in_flux(&self) -> bool {
        false
    }

    /// A member that no snapshot is taken from.
    fn distrusts(&self) -> Option<&str> {
        None
    }

    /// What stands in its way.
    fn precondition(&self, gate: &Gate) -> Vec<Finding>;

    /// What it does to the folder. What is already in the files is left as it is.
    fn edit(&self, site: &Site, _journal: &Journal, _now: Timestamp) -> Result<Site, Finding> {
        Ok(site.clone())
    }

    /// Whether the engine writes that before the action, and keeps the members' previous files. If not, the action does.
    fn edits_first(&self) -> bool {
        true
    }

    /// How it brings new files into use on members that serve.
    fn activation(&self) -> Option<Activation> {
        None
    }

    /// Returns what is left for the user to do first, if anything.
    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding>;

    /// The members that do not yet show the step's effect.
    fn unproven(&self, _run: &Run, _state: &ClusterState) -> Vec<String> {
        self.members()
    }

    /// The part of its proof that cannot be had from here.
    fn unprovable(&self, _site: &Site, _state: &ClusterState) -> Findings {
        Findings::default()
    }

    fn undo(&self, _run: &mut Run) -> Result<Undo, Finding> {
        Ok(Undo::Impossible(None))
    }
}

/// What a step finds when its turn comes.
pub struct Turn<'a> {
    /// As the gate saw it.
    pub state: &'a ClusterState,
    /// Whether an earlier run began it.
    pub is_resumed: bool,
    pub later: &'a [Box<dyn Step>],
}

/// Each text says how things now stand.
pub enum Undo {
    Done(String),
    /// The step stays pending.
    Partial(String),
    Impossible(Option<&'static str>),
}
