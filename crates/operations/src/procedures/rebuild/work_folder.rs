//! `repair/` in the cluster folder, which holds the copies that a repair works on.

use std::path::PathBuf;

use host::files::WriteError;
use host::{Host, Local};

use crate::site::Site;

pub(super) fn path(site: &Site) -> PathBuf {
    site.path.join("repair")
}

/// Returns where the new data is built. It stands for a `member` directory.
pub(super) fn built(site: &Site) -> PathBuf {
    path(site).join("restored")
}

pub(super) fn survivor(site: &Site, name: &str) -> PathBuf {
    path(site).join("survivors").join(name)
}

/// The copies hold every Secret of the cluster, so they stay no longer than they are needed.
pub(super) fn discard(site: &Site) -> Result<(), WriteError> {
    Local::default().remove_tree(&path(site))
}
