//! What a batch cannot do: a file too large for memory, and moving or removing one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{Lock, WriteError};

/// One name for all, so that the next stream replaces what a killed run left.
const PARTIAL: &str = ".kubeadm-etcd-partial";

/// A private file that is written piece by piece, and gets its name only when it is whole.
pub struct Stream {
    file: File,
    partial: PathBuf,
    failure: Option<io::Error>,
}

impl Stream {
    pub fn start(lock: &Lock) -> Result<Self, WriteError> {
        let partial = lock.folder().join(PARTIAL);
        lock.remove(&partial)?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial);
        Ok(Self { file: file.map_err(|error| WriteError::io(&partial, error))?, partial, failure: None })
    }

    /// A failure is kept for [`Self::finish`].
    pub fn write(&mut self, piece: &[u8]) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(piece).err();
        }
    }

    pub fn finish(mut self, lock: &Lock, target: &Path) -> Result<(), WriteError> {
        self.failure.take().map_or_else(|| self.file.sync_all(), Err).map_err(|error| WriteError::io(target, error))?;
        lock.rename(&self.partial, target)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.partial);
    }
}

/// These take the lock only to prove that it is held. A source that is already gone is no failure.
impl Lock {
    pub fn remove(&self, file: &Path) -> Result<(), WriteError> {
        match fs::remove_file(file) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(WriteError::io(file, error)),
            _ => Ok(()),
        }
    }

    /// For a scratch folder.
    pub fn remove_folder(self) {
        let _ = fs::remove_dir_all(self.folder());
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        let Some(parent) = to.parent().filter(|_| from.symlink_metadata().is_ok()) else { return Ok(()) };
        fs::create_dir_all(parent).and_then(|()| fs::rename(from, to)).map_err(|error| WriteError::io(to, error))?;
        // Not every file system can sync a folder.
        let _ = File::open(parent).and_then(|folder| folder.sync_all());
        Ok(())
    }
}
