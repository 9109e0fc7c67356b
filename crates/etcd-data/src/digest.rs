//! A checksum of the keys and values as they were at one revision. Two copies that differ in their
//! compactions and their last writes can be compared by it.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::ops::ControlFlow::Continue;
use std::path::Path;

use crate::bolt::{Damage, Database};
use crate::contents::Contents;
use crate::live_keys::Entry;

/// Reads the whole database. Returns None if it has compacted that revision. The value is
/// comparable only within one run.
pub fn digest_at(database: &Path, revision: i64) -> io::Result<Option<u64>> {
    read(database, revision).map_err(|damage| match damage {
        Damage::Io(error) => error,
        other => io::Error::new(io::ErrorKind::InvalidData, other.to_string()),
    })
}

fn read(path: &Path, revision: i64) -> Result<Option<u64>, Damage> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    if Contents::read_header(&mut file, length)?.compacted > revision {
        return Ok(None);
    }
    let mut digest = DefaultHasher::new();
    let mut seen = HashSet::new();
    // Going back in time, a key's first row is its state at that revision.
    Database::open(&mut file, length)?
        .with_whole_values()
        .walk_back("key", &mut |row| {
            if let Some(entry) = Entry::parse(row.head).filter(|_| row.revision() <= revision) {
                let is_latest = seen.insert(hash_of(entry.key));
                if is_latest && !row.is_deletion() {
                    (row.key, row.head).hash(&mut digest);
                }
            }
            Continue(())
        })?;
    Ok(Some(digest.finish()))
}

fn hash_of(key: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}
