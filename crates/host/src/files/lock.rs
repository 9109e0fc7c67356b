//! One writer at a time for a directory.

use std::fs;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::commit;
use super::new_directories::NewDirectories;
use super::write_error::WriteError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Wait,
    /// Fail with [`WriteError::Locked`] if another run holds the directory.
    Refuse,
}

/// The kernel holds the lock on the directory itself, so a killed run leaves no stale lock behind.
#[derive(Debug)]
pub struct Lock {
    directory: PathBuf,
    /// This is declared before the handle, so that empty directories go while the lock is still
    /// held.
    _created: NewDirectories,
    _handle: Option<File>,
}

impl Lock {
    /// Locks the directory, making it if need be, and finishes whatever a killed run left half
    /// done.
    pub fn acquire(directory: &Path, mode: LockMode) -> Result<Self, WriteError> {
        let failed = |error| WriteError::io(directory, error);
        let directory = std::path::absolute(directory).map_err(failed)?;
        loop {
            let mut created = NewDirectories::default();
            created.make(&directory).map_err(failed)?;
            if !directory.is_dir() && directory.symlink_metadata().is_ok() {
                return Err(failed(ErrorKind::NotADirectory.into()));
            }
            let handle = match File::open(&directory) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other.map_err(failed)?,
            };
            match (handle.try_lock(), mode) {
                (Ok(()), _) => {}
                (Err(TryLockError::WouldBlock), LockMode::Wait) => handle.lock().map_err(failed)?,
                (Err(TryLockError::WouldBlock), LockMode::Refuse) => {
                    return Err(WriteError::Locked(directory));
                }
                (Err(TryLockError::Error(error)), _) => return Err(failed(error)),
            }
            // The previous holder removes a directory that it made and left empty.
            let held = handle.metadata().map_err(failed)?.ino();
            if fs::metadata(&directory).is_ok_and(|now| now.ino() == held) {
                commit::recover(&directory)?;
                return Ok(Self {
                    directory,
                    _created: created,
                    _handle: Some(handle),
                });
            }
        }
    }

    /// Stands for the lock of a directory on another machine, which the connection to that machine
    /// holds.
    pub fn held_elsewhere(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            _created: NewDirectories::default(),
            _handle: None,
        }
    }

    /// Keeps everyone but the owner out of the directory. One that holds anything besides `own_names`
    /// is not ours, and one that only a group may enter was shared on purpose.
    pub fn make_directory_private(&self, own_names: &[&str]) -> Result<(), WriteError> {
        let restrict = || {
            let entries = fs::read_dir(&self.directory)?.collect::<Result<Vec<_>, _>>()?;
            let is_ours = entries
                .iter()
                .all(|entry| own_names.iter().any(|name| entry.file_name() == *name));
            let is_open = fs::metadata(&self.directory)?.mode() & 0o007 != 0;
            if is_ours && (is_open || entries.is_empty()) {
                fs::set_permissions(&self.directory, fs::Permissions::from_mode(0o700))?;
            }
            Ok(())
        };
        restrict().map_err(|error| WriteError::io(&self.directory, error))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }
}
