//! The step that puts the new data in place on one member, starts it where no client finds it, and
//! verifies it there.

use jiff::Timestamp;
use observe::{ClusterState, MemberState};
use report::Finding;
use report::codes::etcd;

use super::abandon::abandon;
use super::recheck::require_no_later_write;
use super::seed::{seed_of, serves};
use crate::cluster_dir::{
    Change, ClosedMember, ClusterDirectory, FileSet, Journal, RebuildPhase, Seed, StepKind,
};
use crate::engine::{Description, Rollback, Run, Situation, Step, Turn};
use crate::procedures::steps::aside::aside_extension;
use crate::runtime::{Activation, HostOperation, Task};

pub(super) struct StartSeed(pub String);

impl Step for StartSeed {
    fn describe(&self, situation: &Situation) -> Description {
        let phase = situation.journal.rebuild_phase();
        let is_done = phase.is_some_and(|phase| {
            phase.has_served() || matches!(phase, RebuildPhase::Verified { .. })
        });
        Description::of_member(
            StepKind::StartSeed,
            &self.0,
            "move its data aside, start it with the new data but closed to clients, and verify it",
        )
        .done_if(is_done)
        .on_hosts(HostOperation::Start)
    }

    /// All members will have new IDs, and one that loses its data must not start a cluster of its
    /// own.
    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        Ok(cluster_dir.note_new_membership()?)
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let seed = seed_of(run)?;
        if !serves(&seed, turn.state) {
            self.swap_and_start(run, &seed)?;
        }
        self.require_access(run, &seed)?;
        let state = run.disarm_stale_alarms()?;
        run.break_lock(&state)?;
        run.checkpoint(Change::Rebuild(RebuildPhase::Verified { seed }))?;
        Ok(Vec::new())
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        abandon(run)
    }
}

impl StartSeed {
    fn swap_and_start(&self, run: &mut Run, seed: &Seed) -> Result<(), Finding> {
        let name = &self.0;
        let data = run.required_data(name)?;
        // An earlier run may have started it with the new data, or someone else with the old.
        if run.cluster_dir.closed_port(name).is_some() || data.is_in_use()? {
            run.stop(std::slice::from_ref(name))?;
        }
        require_no_later_write(run)?;
        // A later run knows by this lock that no client has seen the new data.
        run.keep_lock(name)?;
        let mut open_files = FileSet::new();
        if run.cluster_dir.closed_port(name).is_none() {
            let closed = ClosedMember {
                name: name.clone(),
                port: data.unused_port()?,
                backup: run.unused_path("backups", "")?.join(name),
            };
            open_files = run.cluster_dir.close_to_clients(closed)?;
        }
        run.journal.change = Change::Rebuild(RebuildPhase::Swapping { seed: seed.clone() });
        run.save(open_files)?;
        let moved = data.swap(seed.evidence(), &aside_extension(run))?;
        run.tell_moved(name, moved);
        run.install(name, Activation::Start)?;
        Ok(())
    }

    /// The data brings its own users and passwords. Only root can add the other members, and only
    /// root gets a hash.
    fn require_access(&self, run: &Run, seed: &Seed) -> Result<(), Finding> {
        let is_withheld =
            |state: &ClusterState| state.member(&self.0).is_some_and(MemberState::is_withheld);
        run.wait_for_member(&self.0, |state| serves(seed, state) || is_withheld(state))?;
        let hashed = run.observe_data(|name| name == self.0);
        let hash = hashed
            .member(&self.0)
            .and_then(|member| member.hash.as_ref());
        if is_withheld(&hashed)
            || hash.is_some_and(|hash| hash.as_ref().is_err_and(|error| error.is_denied()))
        {
            let fix = "pass --user root, and set ETCDCTL_PASSWORD to root's password in this \
                     data; if the running cluster has another password, add --allow \
                     etcd-auth-denied";
            return Err(etcd::AUTH_DENIED.finding(
                "etcd's auth is on in the new data, and refuses the login as root",
                fix,
            ));
        }
        Ok(())
    }
}
