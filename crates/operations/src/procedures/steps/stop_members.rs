//! The step that stops every member that can be reached, and leaves their data where it is.

use etcd_client::{Fault, Stage};
use jiff::Timestamp;
use observe::ClusterState;
use report::Finding;
use report::codes::change;
use text::shell;

use crate::cluster_dir::StepKind;
use crate::engine::{Description, Gate, Proof, Rollback, Run, Situation, Step, Turn, first_of};
use crate::runtime::{Activation, Deployment, HostOperation, Task};

#[derive(Clone)]
pub struct StopMembers {
    pub members: Vec<String>,
    /// These are the members whose hosts are left out.
    pub absent: Vec<String>,
}

impl StopMembers {
    pub fn of(Situation { hosts, .. }: &Situation) -> Self {
        let names = |is_reached: bool| {
            hosts
                .iter()
                .filter(|host| host.is_reached() == is_reached)
                .map(|host| host.member.clone())
                .collect()
        };
        Self {
            members: names(true),
            absent: names(false),
        }
    }
}

impl Step for StopMembers {
    fn describe(&self, situation @ Situation { journal, state, .. }: &Situation) -> Description {
        let is_past = journal
            .rebuild_phase()
            .is_some_and(|phase| phase.is_replacing_data() || phase.has_served());

        let is_still_stopped = journal.has_completed(StepKind::StopMembers)
            && may_run(&self.members, state).is_empty();
        Description::of_members(StepKind::StopMembers, &self.members, "stop etcd")
            .done_if(is_past || is_still_stopped)
            // A unit that fails and is started again looks stopped for seconds at a time, so we
            // stop it again if we can.
            .verified_on_resume_if(!situation.is_automatic)
            .on_hosts(HostOperation::Prepare)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let foreign_members = self
            .members
            .iter()
            .filter_map(|name| gate.other_server_at(name))
            .collect();
        let unstoppable = |name: String| {
            let message = format!(
                "member {name} runs and cannot be stopped from here, so it would go on serving \
                 the old data"
            );
            let fix = format!(
                "stop it on its host, or have --ssh reach it, and do not pass --without {}",
                shell(&name)
            );
            change::HOST_OCCUPIED.finding(message, fix)
        };
        [
            first_of([
                foreign_members,
                may_run(&self.absent, gate.state)
                    .into_iter()
                    .map(unstoppable)
                    .collect(),
            ]),
            gate.is_shown(),
        ]
        .concat()
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        Ok(run.stop(&self.members)?)
    }

    fn verify(&self, _run: &Run, state: &ClusterState) -> Proof {
        Proof {
            waiting_for: may_run(&self.members, state),
            ..Proof::default()
        }
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        start_again(run, &self.members).map(Rollback::Done)
    }
}

/// Returns the members whose client port is open. One that waits for a quorum has it open, and is
/// silent.
pub fn may_run(names: &[String], state: &ClusterState) -> Vec<String> {
    let is_closed = |fault: &Fault| {
        matches!(
            fault,
            Fault::Refused
                | Fault::Unreachable(_)
                | Fault::NoSuchHost(_)
                | Fault::TimedOut(Stage::Name | Stage::Tcp)
        )
    };
    names
        .iter()
        .filter(|name| {
            state
                .member(name)
                .is_some_and(|member| !member.fault().is_some_and(is_closed))
        })
        .cloned()
        .collect()
}

/// Returns the extension of the name that this change moves data to.
pub fn aside_extension(run: &Run) -> String {
    format!(
        "before-{}",
        text::stamp(Timestamp::from_second(run.journal.started).unwrap_or(Timestamp::UNIX_EPOCH))
    )
}

/// Returns what the operator runs to stop a member and to move its data aside.
pub fn set_aside_by_hand(run: &Run, member: &Deployment) -> Result<Vec<String>, Finding> {
    let stop = run
        .env
        .transport
        .stop(std::slice::from_ref(member))?
        .into_iter()
        .flat_map(|task| task.instructions);
    Ok(stop
        .chain(
            member
                .data_layout()?
                .commands_to_set_aside(&aside_extension(run)),
        )
        .collect())
}

/// Starts only the members that have data, since two that have none could form an empty cluster.
/// Says how things stand.
pub fn start_again(run: &Run, names: &[String]) -> Result<String, Finding> {
    if !run.env.transport.is_automatic() {
        return Ok(
            "start the members that you have stopped, each with the data that it had before"
                .to_owned(),
        );
    }
    for name in names {
        if let Some(data) = run.data(name)?
            && data.exists()?
        {
            run.install(name, Activation::Start)?;
        }
    }
    Ok("the members were started again, with the data that they had before".to_owned())
}
