//! The step that gives a running member new files, and its rollback.

use std::collections::BTreeSet;

use etcd_client::MemberChange;
use jiff::Timestamp;
use member_config::Side;
use observe::ClusterState;
use report::{Finding, Findings, progress};

use super::member_update::is_peer_port_hidden;
use super::{MemberUpdate, Running, Update};
use crate::cluster_dir::{ClusterDirectory, FileSet, Journal, MemberFiles, Membership};
use crate::engine::{
    Description, Gate, Proof, Rollback, Run, Runbook, Situation, Step, Turn, first_of,
};
use crate::runtime::{Activation, HostOperation, Task};

pub fn update_each_member(update: &impl MemberUpdate, situation: &Situation) -> Runbook {
    update_members(
        update,
        situation.cluster_dir.member_names(),
        situation.state,
    )
}

/// Updates one member at a time. The leader is last, so that leadership moves least.
pub fn update_members(
    update: &impl MemberUpdate,
    mut names: Vec<String>,
    state: &ClusterState,
) -> Runbook {
    names.sort_by_key(|name| state.leader().is_some_and(|leader| leader.name == *name));
    Runbook::new().steps(names.into_iter().map(|name| UpdateMember {
        what: update.describe(&name),
        update: update.clone(),
        name,
    }))
}

/// Tells whether both the files and the running member show the update.
pub fn is_applied(
    update: &impl MemberUpdate,
    name: &str,
    cluster_dir: &ClusterDirectory,
    journal: &Journal,
    state: &ClusterState,
) -> bool {
    cluster_dir.member(name).is_some_and(|member| {
        update.is_in_files(member, cluster_dir, journal)
            && Running::of(member, state).is_some_and(|running| update.is_running(member, &running))
    })
}

/// What is already in a member's files is left as it is.
pub fn edit_members(
    update: &impl MemberUpdate,
    names: &[String],
    cluster_dir: &mut ClusterDirectory,
    journal: &Journal,
    now: Timestamp,
) -> Result<(), Finding> {
    let before = cluster_dir.clone();
    for member in cluster_dir
        .members
        .iter_mut()
        .filter(|member| names.iter().any(|name| *name == **member.name()))
    {
        if !update.is_in_files(member, &before, journal) {
            update.edit(member, &before, now)?;
        }
    }
    Ok(cluster_dir.follow_peer_urls(&before)?)
}

struct UpdateMember<Kind> {
    update: Kind,
    what: Update,
    name: String,
}

impl<Kind: MemberUpdate> Step for UpdateMember<Kind> {
    fn describe(
        &self,
        Situation {
            cluster_dir,
            journal,
            state,
            ..
        }: &Situation,
    ) -> Description {
        let step = Description::of_member(self.what.kind, &self.name, &self.what.purpose);
        let is_done = if self.what.shows_from_outside {
            is_applied(&self.update, &self.name, cluster_dir, journal, state)
        } else {
            journal.completed.contains(&step.id)
        };
        step.done_if(is_done)
            .verified_on_resume_if(self.leaves_evidence(journal))
            .on_hosts(HostOperation::Update)
            .activating(Some(self.what.activation))
            .for_release(self.what.release)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        // A member that this step has already taken down need not be healthy.
        if gate.is_resumed && !gate.state.is_healthy(&self.name) {
            return first_of([
                Vec::from_iter(gate.foreign_member_at(&self.name)),
                gate.can_spare(&self.name),
            ]);
        }
        let mut obstacles = gate.is_healthy_and_same(None, !self.what.moves_to_tls);
        if gate
            .state
            .alarms()
            .iter()
            .any(|raised| Some(raised.alarm) != self.what.cures)
        {
            obstacles.extend(gate.has_no_alarm());
        }
        obstacles
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        journal: &Journal,
        now: Timestamp,
    ) -> Result<(), Finding> {
        edit_members(
            &self.update,
            std::slice::from_ref(&self.name),
            cluster_dir,
            journal,
            now,
        )
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let name = &self.name;
        if turn.state.is_healthy(name) {
            if run.env.transport.interrupts(self.what.activation) {
                run.move_leadership_off(name, &turn.later_members)?;
            }
            self.store_peer_urls(run)?;
        }
        if (run.env.transport.is_automatic() || self.is_due_by_hand(run, turn))
            && let Some(task) = run.install(name, self.what.activation)?
        {
            return Ok(vec![task]);
        }
        run.wait_for_member(name, |state| run.is_healthy_and_same(name, state))?;
        self.store_peer_urls(run)?;
        Ok(Vec::new())
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        let name = &self.name;
        let has_restarted = match run
            .journal
            .pending
            .as_ref()
            .and_then(|pending| pending.process_start.as_ref())
        {
            Some(before) if self.what.activation != Activation::Reload => run
                .process_start(name, state)
                .is_some_and(|now| now != *before),
            _ => true,
        };
        let shows_effect = run.is_healthy_and_same(name, state)
            && is_applied(&self.update, name, &run.cluster_dir, &run.journal, state)
            && has_restarted;
        let mut proof = Proof::of(name, shows_effect);
        if self.hides_peer_port(&run.cluster_dir, state) {
            proof.skipped.add(Findings::skipped(
                format!("the proof on the peer port of {name}"),
                "this machine does not reach it",
            ));
        }
        if !self.leaves_evidence(&run.journal) {
            proof.skipped.add(Findings::skipped(
                format!("the proof that {name} has restarted"),
                "it serves no metrics to this machine",
            ));
        }
        proof
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        let name = &self.name;
        if self.update.is_irreversible(&run.observe()) {
            return Ok(Rollback::Impossible(Some(
                "it keeps its new files, since it would not start with the previous ones",
            )));
        }
        progress::step(format!("  putting back the previous files of {name}"));
        self.restore_files(run)?;
        // Without this member there may be no quorum to store its URL, until it is back.
        let state = run.observe();
        let is_url_stored = state.healthy_member().is_some() && self.store_peer_urls(run).is_ok();
        if is_url_stored && !run.may_have_installed() {
            return Ok(Rollback::Done("nothing on its host was changed".to_owned()));
        }
        if !run.env.transport.is_automatic() {
            let directory = run.cluster_dir.path.join("members").join(name);
            let task = format!(
                "its previous files are back in {}: put them on its host and restart it",
                directory.display()
            );
            return Ok(if is_url_stored {
                Rollback::Done(task)
            } else {
                Rollback::Partial(format!(
                    "{task}, then run this command with --undo to put back its peer URL"
                ))
            });
        }
        Ok(match self.obstacle_to_restart(run, &state) {
            Some(obstacle) => Rollback::Partial(format!("{BACK_IN_DIRECTORY}, and {obstacle}")),
            None => self.install_previous_files(run, is_url_stored),
        })
    }
}

const BACK_IN_DIRECTORY: &str = "its previous files are back in the directory";

impl<Kind: MemberUpdate> UpdateMember<Kind> {
    /// Returns false if nothing but our own action tells that the member has restarted.
    fn leaves_evidence(&self, journal: &Journal) -> bool {
        self.what.shows_from_outside
            || journal
                .pending
                .as_ref()
                .is_some_and(|pending| pending.process_start.is_some())
    }

    /// Where the effect cannot be seen, the operator is asked once. A member that is down has just
    /// been restarted.
    fn is_due_by_hand(&self, run: &Run, turn: &Turn) -> bool {
        let is_hidden = self.hides_peer_port(&run.cluster_dir, turn.state)
            || !self.leaves_evidence(&run.journal);
        (is_hidden && !turn.is_resumed)
            || (turn.state.is_healthy(&self.name) && !self.verify(run, &run.observe()).holds())
    }

    fn hides_peer_port(&self, cluster_dir: &ClusterDirectory, state: &ClusterState) -> bool {
        state.member(&self.name).is_some_and(is_peer_port_hidden)
            && cluster_dir
                .member(&self.name)
                .is_some_and(|member| member.has_tls(Side::Peer))
    }

    /// A restart does not change the peer URLs that the cluster has stored.
    fn store_peer_urls(&self, run: &Run) -> Result<(), Finding> {
        let Some(member) = run.cluster_dir.member(&self.name) else {
            return Ok(());
        };
        let urls = BTreeSet::from_iter(member.advertised(Side::Peer));
        run.ask_leader(
            &format!(
                "store {} as the peer URL of {}",
                text::list(&urls),
                self.name
            ),
            |state| {
                state
                    .listed(member)
                    .is_some_and(|listed| listed.peer_endpoints().collect::<BTreeSet<_>>() == urls)
            },
            |state| {
                Some(MemberChange::SetPeerUrls(
                    state.listed(member)?.id,
                    Vec::from_iter(urls.clone()),
                ))
            },
        )?;
        Ok(())
    }

    fn restore_files(&self, run: &mut Run) -> Result<(), Finding> {
        let host = run.env.host;
        let backup = run.backup_of(&self.name);
        let before = run.cluster_dir.clone();
        let Some(member) = run
            .cluster_dir
            .members
            .iter_mut()
            .find(|member| **member.name() == *self.name)
        else {
            return Ok(());
        };
        *member = MemberFiles::read(host, &backup, member.placement.clone())?;
        run.cluster_dir.follow_peer_urls(&before)?;
        run.save(FileSet::new())?;

        let kept = run.cluster_dir.files()?;
        for file in before
            .files()?
            .keys()
            .filter(|file| !kept.contains_key(*file))
        {
            host.remove(file)?;
        }
        Ok(())
    }

    /// A rollback must not cost the quorum, or restart a server that is not the member.
    fn obstacle_to_restart(&self, run: &Run, state: &ClusterState) -> Option<String> {
        let name = &self.name;
        let gate = run.gate_as_resumed(state);
        if gate.foreign_member_at(name).is_some() {
            let trouble = run
                .trouble(name, state)
                .unwrap_or_else(|| "another etcd answers there".to_owned());
            return Some(format!("it was not restarted: {trouble}"));
        }
        if !run.env.transport.interrupts(self.what.activation) {
            return None;
        }
        if state.is_healthy(name) {
            return (state.healthy().count() < state.voters())
                .then(|| "it was not restarted, as another member is down".to_owned());
        }
        let is_needed = !gate.can_spare(name).is_empty();
        is_needed.then(|| {
            format!(
                "{name} IS STILL DOWN, as seen from here; it was not restarted, as another member \
                 is down"
            )
        })
    }

    fn install_previous_files(&self, run: &Run, is_url_stored: bool) -> Rollback {
        let name = &self.name;
        let is_installed = run.install(name, self.what.activation).is_ok();
        let limit = if is_installed {
            run.env.wait
        } else {
            run.env.timeout
        };
        let waited = run.wait_until(limit, |state| run.is_healthy_and_same(name, state));
        let is_back = waited.is_ok() && (is_url_stored || self.store_peer_urls(run).is_ok());
        match waited {
            _ if is_back && is_installed => Rollback::Done(
                "it has its previous files and peer URL again, and is healthy".to_owned(),
            ),
            _ if is_back => Rollback::Done(format!(
                "it is healthy, and {BACK_IN_DIRECTORY}; they could not be put on its host"
            )),
            Err(state) if state.is_healthy(name) => Rollback::Partial(format!(
                "{BACK_IN_DIRECTORY}, and {name} DID NOT FULLY COME BACK"
            )),
            _ => Rollback::Partial(format!("{BACK_IN_DIRECTORY}, and {name} IS STILL DOWN")),
        }
    }
}
