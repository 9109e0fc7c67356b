//! The snapshots in a directory.

use std::path::{Path, PathBuf};

use etcd_client::Id;
use host::files;
use jiff::{SignedDuration, Timestamp};
use pki::NoRandomness;
use report::Finding;

use super::Metadata;

pub struct Shelved {
    pub path: PathBuf,
    pub bytes: u64,
    /// This says when it was saved, or without metadata, when its file was last written.
    pub time: Timestamp,
    pub metadata: Result<Option<Metadata>, Finding>,
}

impl Shelved {
    pub fn at(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        let metadata = Metadata::beside(path);
        let saved = metadata
            .as_ref()
            .ok()
            .and_then(|metadata| Some(metadata.as_ref()?.time));
        let time = saved.or_else(|| file.modified().ok()?.try_into().ok())?;
        Some(Self {
            path: path.to_owned(),
            bytes: file.len(),
            time,
            metadata,
        })
    }

    /// Tells whether a wrong clock has dated it. Machines' clocks may differ by some minutes.
    pub fn is_from_the_future(&self, now: Timestamp) -> bool {
        self.time.duration_since(now) > SignedDuration::from_mins(5)
    }

    /// Returns its metadata, if the file still has the size that it was saved with.
    pub fn intact(&self) -> Option<&Metadata> {
        self.metadata
            .as_ref()
            .ok()?
            .as_ref()
            .filter(|metadata| metadata.bytes == self.bytes)
    }
}

/// Lists the snapshots, the newest first. No snapshot is opened.
pub fn snapshot_store(directory: &Path) -> Result<Vec<Shelved>, Finding> {
    let entries = directory
        .read_dir()
        .map_err(|error| files::unreadable(directory, &error.into()))?;
    let is_snapshot = |path: &PathBuf| {
        let has_usual_name = [".db", ".db.age"]
            .iter()
            .any(|end| path.to_string_lossy().ends_with(end));
        has_usual_name || Metadata::beside(path).is_ok_and(|metadata| metadata.is_some())
    };
    let paths = entries
        .flatten()
        .map(|entry| entry.path())
        .filter(is_snapshot);
    let mut found: Vec<_> = paths.filter_map(|path| Shelved::at(&path)).collect();
    found.sort_by(|one, other| (other.time, &other.path).cmp(&(one.time, &one.path)));
    Ok(found)
}

pub(super) fn name_start(cluster: Id) -> String {
    format!("etcd-{:x}-", cluster.0)
}

/// The random part keeps a name from being given twice. Otherwise a run could take one that was
/// just pruned, and lose its snapshot to another run that is still pruning the old one.
pub fn new_name(directory: &Path, metadata: &Metadata) -> Result<PathBuf, NoRandomness> {
    let start = name_start(metadata.cluster_id);
    let time = text::stamp(metadata.time);
    let extension = if metadata.encrypted { "db.age" } else { "db" };
    Ok(directory.join(format!(
        "{start}{time}-{}.{extension}",
        hex::encode(pki::random_bytes::<4>()?)
    )))
}
