//! The ways in which a step reaches a member's host: through ssh, through a program, or through the
//! operator.

use std::path::PathBuf;

use etcd_data::StoredData;
use net::{Dialer, UrlHost};
use observe::members::MemberAtHost;
use serde::Serialize;
use text::Version;

use super::host_lock::HostLock;
use super::{Activation, Deployment, HostOperation, MemberData, RuntimeError};

/// Each action is either done, or handed to the operator as a task.
pub trait Transport {
    /// Returns false if the operator does each step.
    fn is_automatic(&self) -> bool;

    /// Tells whether [`Self::data`] gives anything.
    fn sees_data(&self) -> bool {
        false
    }

    /// Tells whether the member stops serving for a while.
    fn interrupts(&self, activation: Activation) -> bool;

    /// Logs in to these members' hosts, so that calls to etcd can go through them. A host that
    /// refuses is reported by whatever needs it.
    fn log_in(&self, _members: &[MemberAtHost]) {}

    /// Returns the way to call a member.
    fn dialer(&self, _member: &MemberAtHost) -> Dialer {
        Dialer::default()
    }

    fn install(
        &self,
        member: &Deployment,
        activation: Activation,
    ) -> Result<Option<Task>, RuntimeError>;

    /// Stops members and keeps them from starting. Their data stays where it is.
    fn stop(&self, members: &[Deployment]) -> Result<Vec<Task>, RuntimeError>;

    /// Stops a member that has left the cluster.
    fn decommission(&self, member: &Deployment) -> Result<Decommissioned, RuntimeError> {
        let task = self.stop(std::slice::from_ref(member))?.pop();
        Ok(task.map_or(Decommissioned::Stopped, |task| {
            Decommissioned::ByHand(Box::new(task))
        }))
    }

    /// Returns None if only the operator can get at the member's data.
    fn data(&self, _member: &Deployment) -> Result<Option<Box<dyn MemberData + '_>>, RuntimeError> {
        Ok(None)
    }

    /// Returns one answer for each member, in order. It is None where only the operator can look.
    fn look_at(&self, members: &[Deployment]) -> Vec<Result<Option<SeenHost>, RuntimeError>> {
        members
            .iter()
            .map(|member| SeenHost::of(self.data(member)?))
            .collect()
    }

    /// Returns when the member's settings were last written on its host, in Unix time. Returns None if
    /// they are not the directory's, or if this transport cannot look.
    fn settings_written(&self, _member: &Deployment) -> Result<Option<i64>, RuntimeError> {
        Ok(None)
    }

    /// Returns what a host calls itself, or None if this transport cannot ask.
    fn host_name(&self, _member: &MemberAtHost) -> Result<Option<String>, RuntimeError> {
        Ok(None)
    }

    /// Returns those of the member's certificate files that another etcd on its host uses too.
    fn shared_files(&self, _member: &Deployment) -> Result<Vec<SharedFile>, RuntimeError> {
        Ok(Vec::new())
    }

    /// Returns what the hosts hold against these operations. Nothing is changed.
    fn inspect(&self, _operations: &[(Deployment, HostOperation)]) -> Vec<RuntimeError> {
        Vec::new()
    }

    /// Returns the version of a program on a member's host, or None if this transport cannot run
    /// one.
    fn version_on(
        &self,
        _name: &str,
        _host: &UrlHost,
        _program: &str,
    ) -> Result<Option<Version>, RuntimeError> {
        Ok(None)
    }
}

/// This is what a member's host showed at one moment.
#[derive(Clone, Debug)]
pub struct SeenHost {
    /// A process has the member's database open.
    pub runs: bool,
    pub data: Option<StoredData>,
    pub lock: Option<HostLock>,
}

impl SeenHost {
    pub(super) fn of(data: Option<Box<dyn MemberData + '_>>) -> Result<Option<Self>, RuntimeError> {
        let Some(data) = data else {
            return Ok(None);
        };
        Ok(Some(Self {
            runs: data.is_in_use()?,
            data: data.stored()?,
            lock: data.lock()?,
        }))
    }
}

pub struct SharedFile {
    pub path: PathBuf,
    /// This is the unit or the manifest of the other etcd.
    pub other_etcd: PathBuf,
}

pub enum Decommissioned {
    Stopped,
    /// The member is stopped, and its data is now at this path.
    DataMoved(PathBuf),
    ByHand(Box<Task>),
}

/// This is what the operator has to do.
#[derive(Clone, Debug)]
pub struct Task {
    pub member: Deployment,
    pub kind: TaskKind,
    pub instructions: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskKind {
    /// This also starts a member that is stopped.
    Restart,
    Stop,
}
