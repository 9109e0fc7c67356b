//! What the engine asks of a procedure.

use std::time::Duration;

use jiff::Timestamp;
use report::Finding;

use super::{HostSurvey, Run, Runbook, Situation};
use crate::cluster_dir::{ClusterDirectory, Journal, MemberSpec};

pub trait Procedure {
    /// Returns the words after `kubeadm-etcd members`, without `--dir`. The journal stores them.
    fn command(&self) -> String;

    fn scope(&self) -> Scope<'_> {
        Scope::Rolling
    }

    /// Tells whether it goes on with an unfinished change, and does not begin again.
    fn continues(&self, last: &Journal) -> bool {
        last.command == self.command()
    }

    /// A repair ends with a proof that the whole cluster works.
    fn is_repair(&self) -> bool {
        self.scope().moves_data()
    }

    /// Returns the members that it adds.
    fn newcomers(&self) -> &[MemberSpec] {
        &[]
    }

    /// Tells whether it may start while another change is half done.
    fn supersedes(&self, _last: &Journal) -> bool {
        false
    }

    /// Puts the operator's choices into the cluster directory and the journal in memory. The first
    /// step writes them.
    fn prepare(
        &self,
        _cluster_dir: &mut ClusterDirectory,
        _journal: &mut Journal,
        _now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        Ok(Vec::new())
    }

    /// Checks the evidence of an earlier run again, and sets the journal back to the last phase
    /// that still holds.
    fn recheck(&self, _run: &mut Run, _hosts: &[HostSurvey]) -> Result<(), Finding> {
        Ok(())
    }

    /// Returns all of its steps, including those that are done.
    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding>;

    /// Returns the obstacles that only a call to the cluster or its hosts shows. Nothing is
    /// changed.
    fn examine(&self, _run: &Run, _situation: &Situation) -> Vec<Finding> {
        Vec::new()
    }

    /// Takes back a change that is half done as a whole, and says how things stand. Returns None if
    /// only its last step can be rolled back.
    fn abandon(&self, _run: &mut Run) -> Option<Result<String, Finding>> {
        None
    }

    /// Returns the procedure that `--undo` continues with, if all steps can be rolled back and not
    /// only the last.
    fn reversal(&self) -> Option<&dyn Procedure> {
        None
    }

    /// Returns what is left for the operator at the end. `dir` is quoted for a shell.
    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String>;
}

/// This says how far a procedure reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    /// It starts a cluster that has no data yet.
    NewCluster,
    /// It changes the members while they serve, and moves no data.
    Rolling,
    /// It is rolling, and then refuses the clients that have not followed. The API servers are
    /// checked first.
    ClosesAccess,
    /// It adds members, each of which has to copy the data.
    AddsMembers,
    /// It moves one member's data aside, on a host that stays in use.
    OneMembersData(&'a str),
    /// It replaces the data of all members, except those that the operator leaves out.
    AllData { without: &'a [String] },
}

impl<'a> Scope<'a> {
    pub fn moves_data(self) -> bool {
        matches!(self, Self::OneMembersData(_) | Self::AllData { .. })
    }

    pub fn left_out(self) -> &'a [String] {
        if let Self::AllData { without } = self {
            without
        } else {
            &[]
        }
    }

    /// A rebuild moves the old data aside, and the cluster may be in no state to give a snapshot.
    pub fn needs_snapshot(self) -> bool {
        !matches!(self, Self::NewCluster | Self::AllData { .. })
    }

    /// A learner can take minutes to copy a large database.
    pub fn default_wait(self) -> Duration {
        Duration::from_mins(if self.moves_data() || self == Self::AddsMembers {
            10
        } else {
            2
        })
    }
}
