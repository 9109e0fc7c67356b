//! A member's way into the cluster: it is added as a learner, started empty, and then promoted.

use etcd_client::MemberChange;
use jiff::Timestamp;
use member_config::Side;
use observe::ClusterState;
use report::Finding;

use super::aside::{aside_extension, set_aside_by_hand};
use super::last_old_member;
use super::member_update::MemberUpdate;
use super::rollout::Rollout;
use super::update_member::edit_members;
use crate::cluster_dir::{ClusterDirectory, FileSet, Journal, MemberSpec, Membership, StepKind};
use crate::engine::{Description, Gate, Proof, Rollback, Run, Situation, Step, Turn, first_of};
use crate::runtime::{Activation, HostOperation, Task};

pub fn is_voter(name: &str, cluster_dir: &ClusterDirectory, state: &ClusterState) -> bool {
    cluster_dir
        .member(name)
        .and_then(|member| state.listed(member))
        .is_some_and(|listed| !listed.is_learner)
}

/// Continues from wherever it was cut short. Returns what the operator has to do first, if
/// anything.
pub fn join(run: &mut Run, name: &str, turn: &Turn) -> Result<Option<Task>, Finding> {
    let Some(member) = run.cluster_dir.member(name).cloned() else {
        return Ok(None);
    };
    let add = MemberChange::AddLearner(member.advertised(Side::Peer));
    let state = run.ask_leader(
        &format!("add {name} as a learner"),
        |state| state.listed(&member).is_some(),
        |_| Some(add.clone()),
    )?;

    // During a repair the cluster directory has members that are not in the cluster yet.
    let absent: Vec<_> = run
        .cluster_dir
        .members
        .iter()
        .filter(|other| state.listed(other).is_none())
        .map(|other| other.name().clone())
        .collect();
    if !absent.is_empty() {
        run.cluster_dir.shorten_cluster_list(name, &absent)?;
        run.save(FileSet::new())?;
    }

    let has_started = |state: &ClusterState| {
        let (Some(asked), Some(listed)) = (state.member(name), state.listed(&member)) else {
            return false;
        };
        // With etcd's auth on, a learner cannot be logged in to. The promotion then does the
        // waiting.
        asked.status().map_or(asked.is_learner(), |status| {
            status.header.member_id == listed.id && status.leader != 0
        })
    };
    if run.wait_until(turn.grace(run), has_started).is_err() {
        if let Some(task) = run.install(name, Activation::Start)? {
            return Ok(Some(task));
        }
        run.wait_for_member(name, has_started)?;
    }

    let promote = |state: &ClusterState| Some(MemberChange::Promote(state.listed(&member)?.id));
    run.ask_leader(
        &format!("promote {name}"),
        |state| is_voter(name, &run.cluster_dir, state),
        promote,
    )?;
    Ok(None)
}

/// Brings back a member that the cluster does not list. It stays in the cluster directory if this
/// fails.
pub struct Rejoin {
    pub name: String,
    /// This is set if the member comes back on another host.
    pub place: Option<MemberSpec>,
    /// This is set if the cluster no longer takes the release that the member ran.
    pub upgrade: Option<Rollout>,
}

impl Rejoin {
    /// `leaving` is the members that the cluster is without for a while.
    pub fn on_own_host(
        name: &str,
        situation: &Situation,
        leaving: &[String],
    ) -> Result<Self, Finding> {
        Ok(Self {
            name: name.to_owned(),
            place: None,
            upgrade: last_old_member::upgrade_for(name, situation, leaving)?,
        })
    }
}

impl Step for Rejoin {
    fn describe(
        &self,
        Situation {
            cluster_dir, state, ..
        }: &Situation,
    ) -> Description {
        let (action, operation) = match &self.place {
            Some(spec) => (
                format!("add it as a learner on {}, start it, promote it", spec.host),
                HostOperation::Install,
            ),
            None => (
                "move its data aside, add it as a learner, start it empty, promote it".to_owned(),
                HostOperation::Rejoin,
            ),
        };
        let upgrade = self
            .upgrade
            .as_ref()
            .map(|upgrade| upgrade.describe(&self.name));
        let action = upgrade.as_ref().map_or(action.clone(), |_| {
            format!("give it the new release, {action}")
        });
        Description::of_member(StepKind::Rejoin, &self.name, &action)
            .for_release(upgrade.and_then(|upgrade| upgrade.release))
            .done_if(is_voter(&self.name, cluster_dir, state) && state.is_healthy(&self.name))
            .following_up()
            .verified_on_resume()
            .on_hosts(operation)
    }

    /// Members that are still to come back are no obstacle, whatever they answer.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let is_catching_up = gate.is_resumed && gate.state.healthy_member().is_some();
        let voters = if is_catching_up {
            Vec::new()
        } else {
            gate.voters_are_healthy()
        };
        first_of([
            gate.is_shown(),
            voters,
            Vec::from_iter(gate.other_server_at(&self.name)),
        ])
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        journal: &Journal,
        now: Timestamp,
    ) -> Result<(), Finding> {
        if let Some(upgrade) = &self.upgrade {
            edit_members(
                upgrade,
                std::slice::from_ref(&self.name),
                cluster_dir,
                journal,
                now,
            )?;
        }
        match &self.place {
            Some(spec) if cluster_dir.member(&self.name).is_none() => {
                cluster_dir.add_member(spec, now)
            }
            _ => Ok(cluster_dir.note_new_membership()?),
        }
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let name = &self.name;
        let has_old_data = self.place.is_none();
        // Once the member is listed, the data on its host is the new cluster's.
        if has_old_data
            && turn.state.find(name, &run.cluster_dir).is_none()
            && let Some(data) = run.data(name)?
        {
            run.stop(std::slice::from_ref(name))?;
            let moved = data.set_aside(&aside_extension(run))?;
            run.tell_moved(name, moved);
        }
        let Some(mut task) = join(run, name, turn)? else {
            return Ok(Vec::new());
        };
        if has_old_data {
            task.instructions
                .splice(0..0, set_aside_by_hand(run, &task.member)?);
        }
        Ok(vec![task])
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        Proof::of(
            &self.name,
            is_voter(&self.name, &run.cluster_dir, state)
                && run.is_healthy_and_same(&self.name, state),
        )
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        let name = &self.name;
        if is_voter(name, &run.cluster_dir, &run.observe()) {
            return Ok(Rollback::Impossible(Some("it is a voter already")));
        }
        run.take_out(name)?;
        let is_stopped = run
            .stop(std::slice::from_ref(name))
            .is_ok_and(|tasks| tasks.is_empty());
        let standing = if is_stopped {
            "is stopped"
        } else {
            "must be stopped"
        };
        Ok(Rollback::Done(format!(
            "{name} is out of the cluster again, and {standing}; it stays in the directory"
        )))
    }
}
