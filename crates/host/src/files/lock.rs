//! One writer at a time for a folder.

use std::fs;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::os::unix::fs::PermissionsExt;

use super::commit;
use super::new_folders::NewFolders;
use super::write_error::WriteError;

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

    /// Keeps everyone but the owner out of the folder, if it is still empty. One that holds other things is not ours.
    pub fn make_new_folder_private(&self) -> Result<(), WriteError> {
        let restrict = || {
            if fs::read_dir(&self.folder)?.next().is_none() {
                fs::set_permissions(&self.folder, fs::Permissions::from_mode(0o700))?;
            }
            Ok(())
        };
        restrict().map_err(|error| WriteError::io(&self.folder, error))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}



