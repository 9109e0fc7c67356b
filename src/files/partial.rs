//! What a batch cannot do: a file too large for memory, and moving or removing one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::WriteError;

/// One name for all, so that the next one replaces what a killed run left.
const PARTIAL: &str = ".kubeadm-etcd-partial";

/// A private file that is written piece by piece, and gets its name only when it is whole.
pub struct PartialFile {
    file: File,
    partial: PathBuf,
    failure: Option<io::Error>,
}

impl PartialFile {
    /// The caller holds the lock on the folder.
    pub fn start(folder: &Path) -> Result<Self, WriteError> {
        let partial = folder.join(PARTIAL);
        remove(&partial)?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial);
        Ok(Self { file: file.map_err(|error| WriteError::io(&partial, error))?, partial, failure: None })
    }

    /// A failure is kept for [`Self::finish`].
    pub fn write(&mut self, piece: &[u8]) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(piece).err();
        }
    }

    pub fn finish(mut self, target: &Path) -> Result<(), WriteError> {
        self.failure.take().map_or_else(|| self.file.sync_all(), Err).map_err(|error| WriteError::io(target, error))?;
        rename(&self.partial, target)
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.partial);
    }
}

/// A file that is already gone is no failure.
pub fn remove(file: &Path) -> Result<(), WriteError> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(WriteError::io(file, error)),
        _ => Ok(()),
    }
}

/// Makes the folders above `to`. A source that is already gone is no failure.
pub fn rename(from: &Path, to: &Path) -> Result<(), WriteError> {
    let Some(parent) = to.parent().filter(|_| from.symlink_metadata().is_ok()) else { return Ok(()) };
    fs::create_dir_all(parent).and_then(|()| fs::rename(from, to)).map_err(|error| WriteError::io(to, error))?;
    // Not every file system can sync a folder.
    let _ = File::open(parent).and_then(|folder| folder.sync_all());
    Ok(())
}
