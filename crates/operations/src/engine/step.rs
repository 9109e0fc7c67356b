//! One step of a runbook.

use std::time::Duration;

use jiff::Timestamp;
use member_config::EtcdRelease;
use observe::ClusterState;
use report::{Finding, Findings};

use super::ApiServer;
use super::{Gate, Run, Situation};
use crate::cluster_dir::FileSet;
use crate::cluster_dir::{ClusterDirectory, Journal, StepId, StepKind, StepTarget};
use crate::runtime::{Activation, HostOperation, Task};

/// A step can be taken again from any point at which it was cut short.
pub trait Step {
    fn describe(&self, situation: &Situation) -> Description;

    /// Returns what stands in the step's way.
    fn precondition(&self, _gate: &Gate) -> Vec<Finding> {
        Vec::new()
    }

    /// Makes the step's change to a copy of the cluster directory. The plan does this for every
    /// step, so that all files are checked before the first is written.
    fn edit(
        &self,
        _cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        Ok(())
    }

    /// Returns the control-plane node that the step changes, as the plan found it, and the files that it
    /// is to get.
    fn control_plane_files(
        &self,
        _run: &Run,
        _cluster_dir: &ClusterDirectory,
    ) -> Option<(&ApiServer, Result<FileSet, Finding>)> {
        None
    }

    /// Acts on the cluster and its hosts. Returns what the operator has to do first, if anything.
    fn apply(&self, _run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        Ok(Vec::new())
    }

    /// The engine waits until this names nobody. A step that has none is proven by the success of
    /// `apply`.
    fn verify(&self, _run: &Run, _state: &ClusterState) -> Proof {
        Proof::default()
    }

    fn roll_back(&self, _run: &mut Run) -> Result<Rollback, Finding> {
        Ok(Rollback::Impossible(None))
    }
}

/// This is what the plan and the engine need to know of a step.
#[derive(Clone, Debug)]
pub struct Description {
    pub id: StepId,
    /// This is the step's line in the plan.
    pub summary: String,
    pub(super) is_done: bool,
    pub(super) follows_up: bool,
    pub(super) is_verified_on_resume: bool,
    pub(super) is_replacing_cluster: bool,
    pub(super) operation: Option<HostOperation>,
    pub(super) activation: Option<Activation>,
    pub(super) release: Option<EtcdRelease>,
}

impl Description {
    pub fn new(kind: StepKind, target: StepTarget, summary: impl Into<String>) -> Self {
        Self {
            id: StepId { kind, target },
            summary: summary.into(),
            is_done: false,
            follows_up: false,
            is_verified_on_resume: false,
            is_replacing_cluster: false,
            operation: None,
            activation: None,
            release: None,
        }
    }

    /// Describes a step that changes no host.
    pub fn of_cluster(kind: StepKind, summary: impl Into<String>) -> Self {
        Self::new(kind, StepTarget::Cluster, summary)
    }

    /// `action` follows the member's name in the plan.
    pub fn of_member(kind: StepKind, name: &str, action: &str) -> Self {
        Self::new(
            kind,
            StepTarget::Member(name.to_owned()),
            format!("{name}: {action}"),
        )
    }

    pub fn of_members(kind: StepKind, names: &[String], action: &str) -> Self {
        Self::new(
            kind,
            StepTarget::Members(names.to_vec()),
            format!("{}: {action}", text::list(names)),
        )
    }

    /// A plan leaves out a step that is done.
    pub fn done_if(self, is_done: bool) -> Self {
        Self { is_done, ..self }
    }

    /// Makes the step due whenever an earlier one is, whatever it shows now.
    pub fn following_up(self) -> Self {
        Self {
            follows_up: true,
            ..self
        }
    }

    /// A resumed run applies a step again, unless this is set and [`Step::verify`] shows its
    /// effect.
    pub fn verified_on_resume_if(self, is_verified_on_resume: bool) -> Self {
        Self {
            is_verified_on_resume,
            ..self
        }
    }

    pub fn verified_on_resume(self) -> Self {
        self.verified_on_resume_if(true)
    }

    /// Has the engine look at every host again first, and refuse the step unless no part of the old
    /// cluster can go on.
    pub fn replacing_cluster(self) -> Self {
        Self {
            is_replacing_cluster: true,
            ..self
        }
    }

    /// Has the hosts of the step's members checked for this operation first.
    pub fn on_hosts(self, operation: HostOperation) -> Self {
        Self {
            operation: Some(operation),
            ..self
        }
    }

    /// Says how the step brings new files into use on members that serve, so that the plan can warn
    /// of a pause.
    pub fn activating(self, activation: Option<Activation>) -> Self {
        Self { activation, ..self }
    }

    /// Names the release that the members' files are for, if that is not the one that runs.
    pub fn for_release(self, release: Option<EtcdRelease>) -> Self {
        Self { release, ..self }
    }

    pub fn members(&self) -> &[String] {
        self.id.target.members()
    }
}

/// This is what a step finds when its turn comes.
pub struct Turn<'a> {
    /// This is the cluster as the gate saw it.
    pub state: &'a ClusterState,
    /// This tells whether an earlier run began the step.
    pub is_resumed: bool,
    /// These are the members that later steps work on, in order.
    pub later_members: Vec<String>,
}

impl Turn<'_> {
    /// Returns how long to wait for a member that the operator may have started a moment ago.
    pub fn grace(&self, run: &Run) -> Duration {
        if self.is_resumed && !run.env.transport.is_automatic() {
            run.env.timeout
        } else {
            Duration::ZERO
        }
    }
}

#[derive(Default)]
pub struct Proof {
    /// These are the members or hosts that do not show the step's effect yet.
    pub waiting_for: Vec<String>,
    /// This is the part of the proof that cannot be had from this machine.
    pub skipped: Findings,
}

impl Proof {
    pub fn of(name: &str, shows_effect: bool) -> Self {
        Self::of_each(&[name.to_owned()], |_| shows_effect)
    }

    pub fn of_each(names: &[String], shows_effect: impl Fn(&str) -> bool) -> Self {
        Self {
            waiting_for: names
                .iter()
                .filter(|name| !shows_effect(name))
                .cloned()
                .collect(),
            ..Self::default()
        }
    }

    pub fn holds(&self) -> bool {
        self.waiting_for.is_empty()
    }
}

/// Each text says how things now stand.
pub enum Rollback {
    Done(String),
    /// The step stays pending.
    Partial(String),
    Impossible(Option<&'static str>),
}
