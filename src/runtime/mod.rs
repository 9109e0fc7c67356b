//! How etcd is run on a member's host.

mod apply_program;
mod by_hand;
pub mod systemd;

use std::path::PathBuf;

use crate::etcd::Metrics;
use crate::net::UrlHost;
use crate::report::Finding;

pub use apply_program::ApplyProgram;
pub use by_hand::ByHand;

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
    pub instructions: Vec<String>,
}

/// Each action is either done, or handed to the user as a task.
pub trait Runtime {
    /// Whether it acts by itself.
    fn is_automatic(&self) -> bool;

    /// Whether the member stops serving for a while.
    fn interrupts(&self, activation: Activation) -> bool;

    fn install(&self, member: &Deployment, activation: Activation) -> Result<Option<Task>, Finding>;

    fn stop(&self, member: &Deployment) -> Result<Option<Task>, Finding>;

    /// Names the member's process, and so proves a restart by changing. None if it cannot be told.
    fn process(&self, _member: &Deployment, metrics: Option<Metrics>) -> Option<String> {
        metrics?.process_start
    }
}
