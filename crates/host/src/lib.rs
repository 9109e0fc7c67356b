//! Files and programs on a machine.

mod context;
mod disk;
pub mod files;
mod local;
mod memory;
mod process_group;
mod ranges;
mod ssh;
mod ssh_session;

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use report::{Finding, Source};

use crate::files::{Backup, Batch, Changes, Effect, Entry, FileMode, Lock, LockMode, ReadError, WriteError};

pub use context::{Comparison, Context, Depth};
pub use disk::Disk;
pub use local::Local;
pub use memory::Memory;
pub use process_group::filter;
pub use ranges::Ranges;
pub use ssh::Ssh;
pub use ssh_session::{SshHosts, SshOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub is_file: bool,
    /// The permission bits.
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    pub has_acl: bool,
}

/// A file or a folder in a folder. Links are followed.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub is_folder: bool,
    pub length: u64,
    /// In seconds since 1970.
    pub modified: i64,
}

/// What a file system has left to write to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    ReadOnly,
    /// In bytes. Some of it may be reserved for root.
    Free {
        for_root: u64,
        for_others: u64,
    },
}

/// Of a unit's journal, from its end. A crash of etcd prints the stacks of some hundred goroutines.
const JOURNAL_LINES: &str = "--lines=5000";
const JOURNAL_BYTES: u64 = 2 << 20;
const JOURNAL_TIME: Duration = Duration::from_secs(20);

/// A program to run, without a shell. Its output goes to our standard error.
pub struct Program {
    pub path: PathBuf,
    pub environment: Vec<(&'static str, std::ffi::OsString)>,
    pub timeout: Duration,
}

pub trait Host {
    /// Where a path that a config names is found. Only `--rootfs` moves it.
    fn resolve(&self, path: &Path) -> PathBuf;

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError>;

    /// Reads a file named on the command line, which may also be `-` or a shell's `<(command)`.
    fn read_named(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        self.read(path)
    }

    /// Follows links.
    fn stat(&self, path: &Path) -> Option<Stat>;

    /// With every link resolved. None if it does not exist.
    fn real_path(&self, path: &Path) -> Option<PathBuf>;

    /// What a symbolic link holds. None for anything else.
    fn read_link(&self, _path: &Path) -> Option<PathBuf> {
        None
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf>;

    /// Unlike `list`, it tells why a folder cannot be listed.
    fn entries(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        if self.stat(folder).ok_or(io::ErrorKind::NotFound)?.is_file {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let describe = |path: PathBuf| {
            let (name, is_folder) = (path.file_name()?.to_str()?.to_owned(), !self.stat(&path)?.is_file);
            Some(Listed { name, is_folder, length: self.read(&path).map_or(0, |it| it.len() as u64), modified: 0 })
        };
        Ok(self.list(folder).into_iter().filter_map(describe).collect())
    }

    /// Part of a file of any size: fewer bytes only at its end. `length` is at most [`files::MAX_FILE_BYTES`].
    fn read_range(&self, path: &Path, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let whole = self.read(path).map_err(io::Error::other)?;
        Ok(whole.into_iter().skip(start as usize).take(length as usize).collect())
    }

    /// Whether a process holds an exclusive flock(2) on a file. None if that cannot be told.
    fn is_locked(&self, _file: &Path) -> Option<bool> {
        None
    }

    /// Of the file system that a folder is on.
    fn room(&self, _folder: &Path) -> Option<Room> {
        None
    }

    /// The last messages of the systemd units that a pattern matches. None without journalctl.
    fn journal(&self, _units: &str) -> Option<String> {
        None
    }

    /// Keeps other runs out of a folder, which it makes if need be.
    fn lock(&self, folder: &Path, mode: LockMode) -> Result<Lock, WriteError> {
        Lock::acquire(folder, mode)
    }

    /// Writes every file or none. The caller holds the lock on `folder`.
    fn write(&self, changes: &Changes, folder: &Path) -> Result<(), WriteError>;

    /// Moves a file or a folder. One that is already gone is no failure.
    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError>;

    fn remove(&self, file: &Path) -> Result<(), WriteError>;

    /// None if it was killed at its timeout.
    fn run(&self, program: &Program) -> io::Result<Option<ExitStatus>>;

    /// False for a copy of a machine's files, whose name and addresses are not those below.
    fn is_running(&self) -> bool;

    fn name(&self) -> String;

    fn has_address(&self, address: IpAddr) -> bool;

    /// The address that it would call `destination` from.
    fn source_for(&self, destination: IpAddr) -> Option<IpAddr>;

    /// Those that kubeadm chooses from when a config names no advertise address.
    fn default_route_addresses(&self) -> Vec<IpAddr> {
        Vec::new()
    }
}

impl dyn Host + '_ {
    /// True for a link that leads nowhere, too.
    pub fn exists(&self, path: &Path) -> bool {
        self.stat(path).is_some() || matches!(self.read(path), Err(ReadError::DanglingLink(_)))
    }

    /// Unlike `!exists`, false where we may not look.
    pub fn is_absent(&self, path: &Path) -> bool {
        self.entries(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    pub fn is_file(&self, path: &Path) -> bool {
        self.stat(path).is_some_and(|stat| stat.is_file)
    }

    /// Where a file named on the command line is: as given if it exists, otherwise inside `--rootfs`, as for kubeadm.
    pub fn find(&self, path: &Path) -> PathBuf {
        let inside = self.resolve(path);
        if self.stat(path).is_none() && self.stat(&inside).is_some() { inside } else { path.to_owned() }
    }

    /// The text of a file named on the command line.
    pub fn named_text(&self, path: &Path) -> Result<Arc<Source>, Finding> {
        files::utf8(path, &self.read_named(path).map_err(|error| files::unreadable(path, &error))?)
    }

    /// The text of a file that may rightly be absent.
    pub fn text_if_present(&self, path: &Path) -> Result<Option<Arc<Source>>, Finding> {
        match self.read(path) {
            Err(ReadError::Missing) => Ok(None),
            other => files::utf8(path, &other.map_err(|error| files::unreadable(path, &error))?).map(Some),
        }
    }

    /// The lines of a table such as `/etc/hosts`. There are none if it cannot be read.
    pub fn system_table(&self, path: &str) -> Vec<String> {
        let Ok(bytes) = self.read(&self.resolve(Path::new(path))) else { return Vec::new() };
        String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()
    }

    /// `STEM.EXTENSION`, or else the first of `STEM-2.EXTENSION` and so on that is free.
    pub fn unused_path(&self, stem: &Path, extension: &str) -> PathBuf {
        let (mut path, mut count) = (PathBuf::new(), 1);
        while count == 1 || self.exists(&path) {
            path = stem.to_owned();
            path.as_mut_os_string().push(if count == 1 {
                extension.to_owned()
            } else {
                format!("-{count}{extension}")
            });
            count += 1;
        }
        path
    }

    /// What a batch would change here. No earlier backup is overwritten.
    pub fn compare(&self, batch: &Batch, now: Timestamp) -> Result<Changes, WriteError> {
        let mut changes = Vec::new();
        for entry in &batch.0 {
            let present = self.read(&entry.path);
            let effect = match &present {
                Err(ReadError::Missing) => Effect::Create,
                Ok(content) if *content == entry.content => Effect::Keep,
                _ => Effect::Replace,
            };
            changes.push((effect, entry.clone()));
            let mut stem = match (&entry.backup, entry.path.file_name(), effect) {
                (Backup::Beside, _, Effect::Replace) => entry.path.clone(),
                (Backup::In(folder), Some(name), Effect::Replace) => folder.join(name),
                _ => continue,
            };
            stem.as_mut_os_string().push(format!(".bak-{}", text::stamp(now)));
            let content = present.map_err(|error| WriteError::io(&entry.path, io::Error::other(error)))?;
            let copy =
                Entry { path: self.unused_path(&stem, ""), content, mode: FileMode::Private, backup: Backup::None };
            changes.push((Effect::Backup, copy));
        }
        Ok(Changes(changes))
    }
}
