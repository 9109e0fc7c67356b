//! `repair/` in the cluster directory, which holds the copies that a repair works on.

use std::path::PathBuf;

use host::files::WriteError;

use crate::cluster_dir::WORK_DIRECTORY;
use crate::engine::Run;

pub(super) fn path(run: &Run) -> PathBuf {
    run.cluster_dir.path.join(WORK_DIRECTORY)
}

pub(super) fn survivor(run: &Run, name: &str) -> PathBuf {
    path(run).join("survivors").join(name)
}

/// The copies hold every Secret of the cluster, so they stay no longer than they are needed.
pub(super) fn discard(run: &Run) -> Result<(), WriteError> {
    run.env.host.remove_tree(&path(run))
}
