//! What starts and stops etcd on a host: systemd, or the kubelet.

use std::path::Path;
use std::time::Duration;

use host::{HostError, Ssh};

use super::RuntimeError;

/// This says how a member comes to use its new files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Start,
    Restart,
    /// etcd reads its certificate and key at each handshake, so these need no restart.
    Reload,
}

pub trait ServiceManager {
    /// Returns what shows that some etcd is already run this way on the host.
    fn sign_of_use(&self, ssh: &Ssh) -> Result<Option<String>, HostError>;

    /// Returns the text to install for one of the member's files, or None if the file cannot be
    /// used.
    fn text_to_install(&self, _path: &Path, content: &str) -> Option<String> {
        Some(content.to_owned())
    }

    /// Calls `write_files`, and has etcd use them. It does not wait for the member to become
    /// healthy.
    fn activate(
        &self,
        ssh: &Ssh,
        activation: Activation,
        timeout: Duration,
        write_files: &dyn Fn() -> Result<(), RuntimeError>,
    ) -> Result<(), RuntimeError>;

    /// Stops etcd, and keeps it from starting at the next boot.
    fn stop(&self, ssh: &Ssh, timeout: Duration) -> Result<(), RuntimeError>;

    /// Returns what the operator runs to start or restart etcd, once its files are in place.
    fn start_by_hand(&self, activation: Activation) -> String;

    fn stop_by_hand(&self) -> String;
}
