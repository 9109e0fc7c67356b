//! One writer at a time for a folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::commit::{self, WriteError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Wait,
    /// Fail with [`WriteError::Locked`] if another run holds the folder.
    Refuse,
}

/// The kernel holds the lock on the folder itself, so a killed run leaves no stale lock behind.
#[derive(Debug)]
pub struct Lock {
    folder: PathBuf,
    /// Declared before the handle, so that empty folders go while the lock is still held.
    _created: NewFolders,
    _handle: Option<File>,
}

impl Lock {
    /// Locks the folder, making it if need be, and finishes whatever a killed run left half done.
    pub fn acquire(folder: &Path, mode: LockMode) -> Result<Self, WriteError> {
        let failed = |error| WriteError::io(folder, error);
        let folder = std::path::absolute(folder).map_err(failed)?;
        loop {
            let mut created = NewFolders::default();
            created.make(&folder).map_err(failed)?;
            if !folder.is_dir() && folder.symlink_metadata().is_ok() {
                return Err(failed(ErrorKind::NotADirectory.into()));
            }
            let handle = match File::open(&folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other.map_err(failed)?,
            };
            match (handle.try_lock(), mode) {
                (Ok(()), _) => {}
                (Err(TryLockError::WouldBlock), LockMode::Wait) => handle.lock().map_err(failed)?,
                (Err(TryLockError::WouldBlock), LockMode::Refuse) => return Err(WriteError::Locked(folder)),
                (Err(TryLockError::Error(error)), _) => return Err(failed(error)),
            }
            // The previous holder removes a folder that it made and left empty.
            let held = handle.metadata().map_err(failed)?.ino();
            if fs::metadata(&folder).is_ok_and(|now| now.ino() == held) {
                commit::recover(&folder)?;
                return Ok(Self { folder, _created: created, _handle: Some(handle) });
            }
        }
    }

    /// For a folder on another machine, whose lock the connection to it holds.
    pub fn held_elsewhere(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), _created: NewFolders::default(), _handle: None }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

/// Folders that this run made. Those that stay empty are removed again.
#[derive(Debug, Default)]
pub(super) struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub(super) fn make(&mut self, folder: &Path) -> io::Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|path| path.symlink_metadata().is_err()).collect();
        for path in missing.into_iter().rev() {
            match DirBuilder::new().mode(0o755).create(path) {
                Ok(()) => self.0.push(path.to_owned()),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn parents(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter_map(|folder| folder.parent())
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in self.0.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}
