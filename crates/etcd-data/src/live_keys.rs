//! The keys that exist at a database's last revision, among the rows of its history.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow::{self, Break, Continue};

use crate::bolt::{Damage, Database};

/// This many keys fit a table of 4.5 MiB. Only keys that have changed since the last compaction are
/// remembered, and with more of those the database is read in several passes.
pub(crate) const KEYS_AT_ONCE: usize = 400_000;

/// This is the start of etcd's `KeyValue` message, which prost would only read whole.
#[derive(Default)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    /// This is cut short, unless the walk was asked for whole values.
    pub value: &'a [u8],
    pub value_length: u64,
    key_length: usize,
    /// This counts the writes to the key since it was created.
    version: usize,
}

impl<'a> Entry<'a> {
    /// Returns None for the empty row that a raised revision leaves.
    pub(crate) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        const KEY: usize = 1 << 3 | 2;
        const VERSION: usize = 4 << 3;
        const VALUE: usize = 5 << 3 | 2;
        let mut entry = Self::default();
        while let (Ok(field), Ok(number)) = (
            prost::decode_length_delimiter(&mut bytes),
            prost::decode_length_delimiter(&mut bytes),
        ) {
            let (content, rest) = bytes.split_at_checked(number).unwrap_or((bytes, &[]));
            match field {
                KEY => (entry.key, entry.key_length, bytes) = (content, number, rest),
                VERSION => entry.version = number,
                VALUE => (entry.value, entry.value_length, bytes) = (content, number as u64, rest),
                _ => {}
            }
        }
        (!entry.key.is_empty()).then_some(entry)
    }
}

/// One pass reads the keys whose hashes lie in this range.
struct Pass {
    lowest: u64,
    highest: u64,
    /// An earlier pass has reported these keys up to this row.
    reported_rows: u64,
}

/// Visits each key once, the last written first. `compacted` is the revision of the last finished
/// compaction, which has left each key one row at most up to there.
pub(crate) fn walk(
    database: &mut Database,
    compacted: i64,
    keys_at_once: usize,
    visit: &mut dyn FnMut(&Entry) -> ControlFlow<()>,
) -> Result<(), Damage> {
    let hasher = RandomState::new();
    let mut seen = HashSet::new();
    let mut passes = vec![Pass {
        lowest: 0,
        highest: u64::MAX,
        reported_rows: 0,
    }];
    while let Some(mut pass) = passes.pop() {
        seen.clear();
        let mut rows = 0;
        database.walk_back("key", &mut |row| {
            rows += 1;
            let Some(entry) = Entry::parse(row.head) else {
                return Continue(());
            };
            let hash = hasher.hash_one((entry.key, entry.key_length));
            if !(pass.lowest..=pass.highest).contains(&hash) {
                return Continue(());
            }

            // Going back in time, a key's first row is its present state. Before a row that created
            // the key there can only be a deletion, which is then remembered.
            let may_have_older_rows =
                row.is_deletion() || (entry.version != 1 && row.revision() > compacted);
            let is_latest = if may_have_older_rows {
                seen.insert(hash)
            } else {
                !seen.contains(&hash)
            };
            if is_latest
                && !row.is_deletion()
                && rows > pass.reported_rows
                && visit(&entry).is_break()
            {
                passes.clear();
                return Break(());
            }

            if seen.len() > keys_at_once && pass.lowest < pass.highest {
                let middle = pass.lowest.midpoint(pass.highest);
                passes.push(Pass {
                    lowest: middle + 1,
                    highest: pass.highest,
                    reported_rows: rows.max(pass.reported_rows),
                });
                pass.highest = middle;
                seen.retain(|hash| *hash <= middle);
            }
            Continue(())
        })?;
    }
    Ok(())
}
