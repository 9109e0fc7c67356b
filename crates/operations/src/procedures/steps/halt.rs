//! The step that stops every member that can be reached, and leaves their data where it is.

use std::fmt;

use etcd_client::Fault;
use observe::ClusterState;
use report::Finding;
use report::codes::change;
use text::shell;

use crate::engine::{Gate, Run, Situation, Step, Turn, Undo, first_of};
use crate::runtime::{Activation, DataPaths, Deployment, Task, Visit};

#[derive(Clone)]
pub struct Halt {
    pub members: Vec<String>,
    /// Those whose hosts are out of reach.
    pub absent: Vec<String>,
}

impl Halt {
    pub const KIND: &str = "halt";

    pub fn of(Situation { hosts, .. }: &Situation) -> Self {
        let names = |is_absent: bool| {
            hosts.iter().filter(|host| host.absence.is_some() == is_absent).map(|host| host.name.clone()).collect()
        };
        Self { members: names(false), absent: names(true) }
    }

    /// What the user runs to stop a member and to move its data aside.
    pub(super) fn by_hand(run: &Run, member: &Deployment) -> Result<Vec<String>, Finding> {
        let stop = run.with.runtime.halt(std::slice::from_ref(member))?.into_iter().flat_map(|task| task.instructions);
        Ok(stop.chain(DataPaths::of(member).iter().flat_map(|data| data.commands_to_set_aside(&ending(run)))).collect())
    }
}

/// Of the name that this change moves data to.
pub(super) fn ending(run: &Run) -> String {
    format!(
        "before-{}",
        text::stamp(jiff::Timestamp::from_second(run.journal.started).unwrap_or(jiff::Timestamp::UNIX_EPOCH))
    )
}

pub(super) fn stop(run: &Run, names: &[String]) -> Result<Vec<Task>, Finding> {
    run.with.runtime.halt(&Vec::from_iter(names.iter().filter_map(|name| run.deployment(name))))
}

pub(super) fn stop_and_set_aside(run: &mut Run, name: &str) -> Result<(), Finding> {
    stop(run, &[name.to_owned()])?;
    let moved = run.data(name)?.map(|data| data.set_aside(&ending(run))).transpose()?;
    run.tell_moved(name, moved.into_iter().flatten());
    Ok(())
}

/// Starts those that have data: two that have none could found an empty cluster. Says how things then stand.
pub(super) fn start_again(run: &Run, names: &[String]) -> Result<Undo, Finding> {
    if !run.with.runtime.is_automatic() {
        return Ok(Undo::Done(
            "start the members that you have stopped, each with the data that it had before".to_owned(),
        ));
    }
    for name in names {
        if run.data(name)?.map_or(Ok(false), |data| data.exists())? {
            run.install(name, Activation::Start)?;
        }
    }
    Ok(Undo::Done("the members were started again, with the data that they had before".to_owned()))
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: stop etcd", text::list(&self.members))
    }
}

impl Step for Halt {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    /// A host may be lost between two runs, and the step stays the same.
    fn is_pending(&self, pending: &crate::site::Pending) -> bool {
        pending.step == Self::KIND
    }

    fn members(&self) -> Vec<String> {
        self.members.clone()
    }

    fn is_done(&self, Situation { journal, state, .. }: &Situation) -> bool {
        let is_over = journal.is_in_flux || journal.has_taken(super::found::Found::KIND);
        is_over || (journal.has_taken(Self::KIND) && running(&self.members, state).is_empty())
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Repair)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let strangers = self.members.iter().filter_map(|name| gate.other_server_at(name)).collect();
        let unstoppable =
            self.absent.iter().filter(|name| gate.state.member(name).is_some_and(|member| member.answer().is_some()));
        let refusal = |name: &String| {
            let message =
                format!("member {name} runs and cannot be stopped from here, so it would go on serving the old data");
            change::HOST_OCCUPIED.finding(
                message,
                format!("stop it on its host, or have --ssh reach it, and do not pass --without {}", shell(name)),
            )
        };
        [first_of([strangers, unstoppable.map(refusal).collect()]), gate.is_shown()].concat()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        stop(run, &self.members)
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        let running = running(&self.members, state);
        // A unit that fails and is started again looks stopped for seconds at a time.
        if running.is_empty() && run.with.runtime.is_automatic() && !run.has_acted { self.members() } else { running }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        start_again(run, &self.members)
    }
}

/// One that waits for a quorum has its port open, and is silent.
pub fn running(names: &[String], state: &ClusterState) -> Vec<String> {
    let is_off = |fault: &Fault| {
        use etcd_client::Stage::{Name, Tcp};
        matches!(fault, Fault::Refused | Fault::Unreachable(_) | Fault::NoSuchHost(_) | Fault::TimedOut(Name | Tcp))
    };
    names
        .iter()
        .filter(|name| state.member(name).is_some_and(|member| !member.fault().is_some_and(is_off)))
        .cloned()
        .collect()
}
