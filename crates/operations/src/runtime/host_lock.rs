//! The lock that a repair holds on each member's host, since etcd cannot hold one while it is down.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostLock {
    /// This is the machine and the cluster directory that the repair runs from.
    pub operator: String,
    pub path: PathBuf,
}
