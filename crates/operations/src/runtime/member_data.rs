//! What a change can see of a member's data on its host, and do with it. Tests put hosts in memory
//! behind this.

use std::path::{Path, PathBuf};

use etcd_data::{Identities, LogPosition, Recipients, SeedMember, StoredData, ToolKind, V2Content};
use secrecy::SecretString;
use text::Version;

use super::error::RuntimeError;
use super::host_lock::HostLock;

/// Data is copied and moved, and never deleted. Each `work` is a directory on the operator's
/// machine that the caller removes.
pub trait MemberData {
    /// Tells whether a process has the database open.
    fn is_in_use(&self) -> Result<bool, RuntimeError>;

    /// Returns None if the member has no data.
    fn stored(&self) -> Result<Option<StoredData>, RuntimeError>;

    /// Returns how far the log is valid, or None if there is no log.
    fn log_position(&self) -> Result<Option<LogPosition>, RuntimeError>;

    fn v2_content(&self) -> Result<V2Content, RuntimeError>;

    /// Returns None if the file system does not tell.
    fn free_bytes(&self) -> Result<Option<u64>, RuntimeError>;

    /// Returns a TCP port that nothing on the host uses.
    fn unused_port(&self) -> Result<u16, RuntimeError>;

    /// Returns the lock that a repair has on this member, if there is one.
    fn lock(&self) -> Result<Option<HostLock>, RuntimeError>;

    /// Takes the lock unless someone has it, and returns it as it then is.
    fn claim(&self, operator: &str) -> Result<HostLock, RuntimeError>;

    fn release(&self) -> Result<(), RuntimeError>;

    /// Fails unless the host or this machine has the program, for members of this version.
    fn require_tool(&self, kind: ToolKind, members: Version) -> Result<(), RuntimeError>;

    /// Applies the whole log of a stopped member to a copy of its database, which then lies in
    /// `work`. It takes the release that the data records, or else that of `members`.
    fn replay(&self, members: Version, work: &Path) -> Result<SurvivorCopy, RuntimeError>;

    /// Returns a checksum of that copy at a revision, or None if it has compacted that revision.
    fn digest(&self, work: &Path, revision: i64) -> Result<Option<u64>, RuntimeError>;

    /// Saves that copy as a snapshot on the operator's machine.
    fn save_snapshot(
        &self,
        work: &Path,
        target: &Path,
        recipients: &Recipients,
    ) -> Result<(), RuntimeError>;

    /// Stores the key of a snapshot beside the data. Returns the file that has it.
    fn keep_snapshot_key(&self, key: &SecretString) -> Result<PathBuf, RuntimeError>;

    /// Returns that file's text, or None if there is none.
    fn snapshot_keys(&self) -> Result<Option<SecretString>, RuntimeError>;

    /// Builds the data of a new cluster, and puts it beside the present data. Returns the new
    /// cluster's ID.
    fn stage(&self, order: &SeedOrder, work: &Path) -> Result<u64, RuntimeError>;

    fn discard_staged(&self) -> Result<(), RuntimeError>;

    /// Looks at the database and the log that a [`Self::swap`] would leave in place.
    fn locate(&self, seed: SeedEvidence) -> Result<SeedData, RuntimeError>;

    /// Puts the staged data in place, unless that is done. Returns where the previous data went.
    fn swap(&self, seed: SeedEvidence, extension: &str) -> Result<Vec<PathBuf>, RuntimeError>;

    /// Rolls back as much of a [`Self::swap`] as took place. Returns where the new data went.
    fn swap_back(&self, seed: SeedEvidence, extension: &str) -> Result<Vec<PathBuf>, RuntimeError>;

    /// Returns where the data went.
    fn set_aside(&self, extension: &str) -> Result<Vec<PathBuf>, RuntimeError>;
}

/// This is what became of one survivor's data when it was replayed.
#[derive(Clone, Debug)]
pub struct SurvivorCopy {
    /// The log reaches at most this far. This is None if damage hides how far.
    pub position: Option<LogPosition>,
    /// This is None if the database is of no use.
    pub revisions: Option<Revisions>,
    /// This says why the copy may lack writes that the member held.
    pub flaw: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Revisions {
    pub last: i64,
    /// The member knew the writes up to here to be committed, so every other member has the same
    /// ones.
    pub committed: i64,
}

/// This says what to build a new cluster's data from, and for whom.
pub struct SeedOrder<'a> {
    pub snapshot: &'a Path,
    pub identities: &'a Identities,
    pub member: SeedMember,
    /// The new cluster starts at this revision.
    pub revision: i64,
    /// The seed member runs this version.
    pub version: Version,
}

/// This is what tells the data that was built for a new cluster from all other data.
#[derive(Clone, Copy, Debug)]
pub struct SeedEvidence {
    /// No earlier cluster has reached this revision.
    pub revision: i64,
    /// A journal of format 2 does not have it.
    pub cluster_id: Option<u64>,
}

/// This says where the data of a new cluster is on the seed member's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeedData {
    /// At least one of its directories still waits beside the old data.
    Staged,
    InPlace,
    Missing,
}
