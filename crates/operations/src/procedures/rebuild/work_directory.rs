//! `repair/` in the cluster directory, which holds the copies that a repair works on.

use std::path::PathBuf;

use host::files::WriteError;
use host::{Host, Local};

use crate::cluster_dir::ClusterDirectory;

pub(super) fn path(cluster_dir: &ClusterDirectory) -> PathBuf {
    cluster_dir.path.join("repair")
}

/// Returns where the new data is built. It stands for a `member` directory.
pub(super) fn built(cluster_dir: &ClusterDirectory) -> PathBuf {
    path(cluster_dir).join("restored")
}

pub(super) fn survivor(cluster_dir: &ClusterDirectory, name: &str) -> PathBuf {
    path(cluster_dir).join("survivors").join(name)
}

/// The copies hold every Secret of the cluster, so they stay no longer than they are needed.
pub(super) fn discard(cluster_dir: &ClusterDirectory) -> Result<(), WriteError> {
    Local::default().remove_tree(&path(cluster_dir))
}
