//! How etcd is run on a member's host.

mod apply_program;
mod by_hand;
mod data;
mod over_ssh;
pub mod static_pod;
pub mod systemd;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use etcd_client::Metrics;
use net::UrlHost;
use report::Finding;
use text::Version;

pub use apply_program::ApplyProgram;
pub use by_hand::ByHand;
pub use data::{Data, DataPaths};
pub use over_ssh::OverSsh;

/// Where a member's files are, and where they go.
#[derive(Clone, Debug)]
pub struct Deployment {
    pub name: String,
    pub host: UrlHost,
    /// Its part of the cluster folder.
    pub folder: PathBuf,
    /// The same as `folder` where members run from the cluster folder itself.
    pub install_dir: PathBuf,
    /// Without `.service`.
    pub unit: String,
    /// None for a member in the folder's own layout, which that unit runs.
    pub own_service: Option<Service>,
    pub files: Vec<HostFile>,
    /// The program that the folder's own unit starts.
    pub program: PathBuf,
    /// Owns new files. None for root.
    pub user: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub wal_dir: Option<PathBuf>,
}

impl Deployment {
    pub fn service(&self) -> Service {
        self.own_service.clone().unwrap_or_else(|| Service::Unit(format!("{}.service", self.unit)))
    }
}

/// What starts a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    Unit(String),
    /// With the manifest's path.
    StaticPod(PathBuf),
}

#[derive(Clone, Debug)]
pub struct HostFile {
    /// On the host.
    pub path: PathBuf,
    pub content: String,
    pub role: FileRole,
    /// The [`fingerprint`] of each content that the folder has had for this path.
    pub known: Vec<String>,
}

impl HostFile {
    /// Whether replacing this content would undo nothing that the folder does not know of.
    pub fn may_replace(&self, present: &str) -> bool {
        self.known.contains(&fingerprint(present))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRole {
    Settings,
    TrustedCas,
    /// Read at each handshake.
    CertificateOrKey,
}

/// Leaves out the list of members, which the folder keeps up to date in files that it need not install.
pub fn fingerprint(content: &str) -> String {
    let is_list = |line: &&str| {
        ["ETCD_INITIAL_CLUSTER=", "ETCD_INITIAL_CLUSTER_STATE="].iter().any(|start| line.starts_with(start))
    };
    let kept: String =
        static_pod::without_restart_mark(content).split_inclusive('\n').filter(|line| !is_list(line)).collect();
    pki::sha256_hex(kept.as_bytes()).chars().take(16).collect()
}

/// Why a step comes to a member's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    Update,
    /// The host must be free.
    Install,
    /// The host may be gone.
    Remove,
    /// The member may run or not, and have its files and its data or not.
    Repair,
}

/// What a repair finds on a member's host.
#[derive(Clone, Debug)]
pub struct HostLook {
    pub name: String,
    /// Why it is left out, if it is.
    pub absence: Option<String>,
    /// None where that cannot be seen.
    pub has_data: Option<bool>,
}

impl HostLook {
    fn of(member: &Deployment, data: Result<Option<Data>, Finding>) -> Self {
        let has_data = data.and_then(|data| Ok(data.map(|data| data.exists()).transpose()?));
        let absence = has_data.as_ref().err().map(|failure| failure.message.clone());
        Self { name: member.name.clone(), absence, has_data: has_data.ok().flatten() }
    }
}

pub enum Stopped {
    Done,
    ByHand(Box<Task>),
    /// Its data directory is now at this path.
    DataMoved(PathBuf),
}

/// How a member comes to use its new files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Start,
    Restart,
    /// etcd reads its certificate and key at each handshake, and everything else only at start.
    Reload,
}

/// What is the user's to do.
#[derive(Clone, Debug)]
pub struct Task {
    pub member: Deployment,
    pub kind: TaskKind,
    pub instructions: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskKind {
    /// Which also starts.
    Restart,
    Stop,
    CopyData,
}

/// Each action is either done, or handed to the user as a task.
pub trait Runtime {
    /// Whether it acts by itself.
    fn is_automatic(&self) -> bool;

    /// Whether the member stops serving for a while.
    fn interrupts(&self, activation: Activation) -> bool;

    fn install(&self, member: &Deployment, activation: Activation) -> Result<Option<Task>, Finding>;

    fn stop(&self, member: &Deployment) -> Result<Stopped, Finding>;

    /// Stops members and keeps them from starting. Their data stays where it is.
    fn halt(&self, members: &[Deployment]) -> Result<Vec<Task>, Finding> {
        let task = |stopped| if let Stopped::ByHand(task) = stopped { Some(*task) } else { None };
        members.iter().filter_map(|member| self.stop(member).map(task).transpose()).collect()
    }

    /// None if only the user can get at it.
    fn data(&self, _member: &Deployment) -> Result<Option<Data>, Finding> {
        Ok(None)
    }

    fn look(&self, members: &[Deployment]) -> Vec<HostLook> {
        members.iter().map(|member| HostLook::of(member, self.data(member))).collect()
    }

    /// What the hosts themselves hold against these visits. Nothing is changed.
    fn inspect(&self, _visits: &[(Deployment, Visit)]) -> Vec<Finding> {
        Vec::new()
    }

    /// That of a program on a member's host. None if it cannot be told.
    fn version_on(&self, _name: &str, _host: &UrlHost, _program: &str) -> Result<Option<Version>, Finding> {
        Ok(None)
    }

    /// Names the member's process, and so proves a restart by changing. None if it cannot be told.
    fn process(&self, _member: &Deployment, metrics: Option<Metrics>) -> Option<String> {
        metrics?.process_start
    }
}
