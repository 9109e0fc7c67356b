//! What every kind of host can do.

use crate::processes::{LISTING_TIME, Process, listing_script, parse_listing};
use net::Dialer;
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use text::Version;

use crate::HostError;
use crate::files::{Changes, Lock, LockMode, ReadError, WriteError};

/// A crash of etcd prints the stacks of some hundred goroutines, so this much of a unit's journal
/// is read.
pub(crate) const JOURNAL_LINES: &str = "--lines=5000";
pub(crate) const JOURNAL_BYTES: u64 = 2 << 20;
pub(crate) const JOURNAL_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub is_file: bool,
    /// These are the permission bits.
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    pub has_acl: bool,
}

impl Stat {
    pub const READ: u32 = 0o4;
    pub const WRITE: u32 = 0o2;
    pub const ENTER: u32 = 0o1;

    /// Returns true also where an ACL may grant what the mode does not.
    pub fn grants(&self, rights: u32, user: u32, groups: &[u32]) -> bool {
        let shift = if self.owner == user {
            6
        } else {
            3 * u32::from(groups.contains(&self.group))
        };
        (self.mode >> shift) & rights == rights || self.has_acl
    }
}

/// This is one entry of a directory. A link counts as what it leads to.
#[derive(Clone, Debug)]
pub struct DirEntry {
    pub name: String,
    pub is_directory: bool,
    pub length: u64,
    /// This is in seconds since 1970.
    pub modified: i64,
}

/// This is what a file system has left to write to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    ReadOnly,
    /// The sizes are in bytes. Some of the room may be reserved for root.
    Free {
        for_root: u64,
        for_others: u64,
    },
}

/// This is a program to run, without a shell. Its output goes to our standard error.
pub struct Program {
    pub path: PathBuf,
    pub environment: Vec<(&'static str, OsString)>,
    pub timeout: Duration,
}

/// `Ok(None)` always means that the host was seen not to have the thing. A failure to look is
/// always an error.
pub trait Host {
    /// Returns where a path that a config names is found. Only `--rootfs` and a label move it.
    fn resolve(&self, path: &Path) -> PathBuf;

    /// Returns false for a copy of a machine's files, which has no processes, name or addresses of
    /// its own.
    fn is_running(&self) -> bool;

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError>;

    /// Reads a file named on the command line, which may also be `-` or a shell's `<(command)`.
    fn read_named(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        self.read(path)
    }

    /// Reads part of a file of any size, and fewer bytes only at its end. `length` is at most
    /// [`MAX_FILE_BYTES`](crate::files::MAX_FILE_BYTES).
    fn read_range(&self, path: &Path, start: u64, length: u64) -> Result<Vec<u8>, HostError>;

    /// Follows links.
    fn stat(&self, path: &Path) -> Result<Option<Stat>, HostError>;

    /// Resolves every link.
    fn real_path(&self, path: &Path) -> Result<Option<PathBuf>, HostError>;

    /// Returns None for anything but a symbolic link.
    fn read_link(&self, path: &Path) -> Result<Option<PathBuf>, HostError>;

    /// Lists a directory, sorted by name. Returns None for anything but a directory.
    fn list(&self, directory: &Path) -> Result<Option<Vec<DirEntry>>, HostError>;

    /// Tells whether a process holds an exclusive flock(2) on a file, as etcd does on its database.
    fn is_locked(&self, file: &Path) -> Result<Option<bool>, HostError>;

    /// Returns None for a file system that states no size.
    fn room(&self, directory: &Path) -> Result<Option<Room>, HostError>;

    /// Returns the last messages of the systemd units that a pattern matches, or None without
    /// journalctl.
    fn journal(&self, units: &str) -> Result<Option<String>, HostError>;

    /// Keeps other runs out of a directory, which it makes if need be.
    fn lock(&self, directory: &Path, mode: LockMode) -> Result<Lock, WriteError> {
        Lock::acquire(directory, mode)
    }

    /// Writes every file or none. The caller holds the lock on `directory`.
    fn write(&self, changes: &Changes, directory: &Path) -> Result<(), WriteError>;

    /// Moves a file or a directory. It fails if the source is missing.
    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError>;

    /// Removes a file, if it exists.
    fn remove(&self, file: &Path) -> Result<(), WriteError>;

    /// Removes a directory and all in it, if it exists. It is only ever used for a copy that we
    /// made.
    fn remove_tree(&self, directory: &Path) -> Result<(), WriteError>;

    /// Makes a directory that only its owner may enter. Missing parents stay open, so that the
    /// owner can reach it.
    fn create_private_dir(&self, directory: &Path) -> Result<(), WriteError>;

    /// Gives a directory and all in it to a user, or else to the owner of its parent.
    fn set_owner(&self, directory: &Path, user: Option<&str>) -> Result<(), WriteError>;

    /// Copies a file of any size from the operator's machine into an existing directory, and syncs
    /// it.
    fn upload(&self, local: &Path, to: &Path) -> Result<(), WriteError>;

    /// Copies a file of any size into an existing directory of the operator's machine.
    fn download(&self, file: &Path, local: &Path) -> Result<(), WriteError>;

    /// Returns None if the program was killed at its timeout.
    fn run(&self, program: &Program) -> Result<Option<ExitStatus>, HostError>;

    /// Runs a shell script that stops at its first failure, and returns its output. `action`
    /// continues "cannot".
    fn run_script(
        &self,
        action: &str,
        script: &str,
        timeout: Duration,
    ) -> Result<String, HostError>;

    /// Returns the running processes of a program that use the host's own network. A Pod with a
    /// network of its own may run the same program for another cluster.
    fn processes(&self, program: &str) -> Result<Vec<Process>, HostError> {
        parse_listing(&self.run_script(
            "list the processes",
            &listing_script(program),
            LISTING_TIME,
        )?)
    }

    /// Returns the way to open connections from this host.
    fn dialer(&self) -> Dialer {
        Dialer::default()
    }

    /// Runs a program with `--version`, and returns the first version that it prints.
    fn version_of(&self, program: &str) -> Result<Version, HostError>;

    fn name(&self) -> Result<String, HostError>;

    fn has_address(&self, address: IpAddr) -> Result<bool, HostError>;

    /// Returns the address that the host would call `destination` from, or None if it has no route
    /// there.
    fn source_for(&self, destination: IpAddr) -> Result<Option<IpAddr>, HostError>;

    /// Returns the addresses that kubeadm chooses from when a config names no advertise address.
    fn default_route_addresses(&self) -> Result<Vec<IpAddr>, HostError>;
}

pub(crate) fn version_in(program: &str, output: &str) -> Result<Version, HostError> {
    let version = output.split_whitespace().find_map(|word| word.parse().ok());
    version.ok_or_else(|| HostError::failed(format!("run {program}"), "it prints no version"))
}
