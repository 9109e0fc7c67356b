//! What one member has on its disk.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::Member;
use etcd_data::{Contents, LogPosition};
use text::Version;

#[derive(Clone)]
pub struct Data {
    pub cluster_id: u64,
    pub member_id: u64,
    pub log: Rc<Log>,
    pub damage: Option<Damage>,
}

/// This is how far a member's log goes, and all that its entries have made.
#[derive(Clone, Default)]
pub struct Log {
    pub position: LogPosition,
    pub revision: i64,
    /// Each write of a client has the revision that it got.
    pub writes: BTreeMap<usize, i64>,
    pub keys: BTreeMap<String, Entry>,
    pub members: Vec<Member>,
    pub removed: BTreeSet<u64>,
    /// This is the oldest release that may run in the cluster.
    pub minor_release: u32,
    /// etcd's own downgrade is on, so that release does not rise.
    pub is_downgrading: bool,
}

#[derive(Clone)]
pub struct Entry {
    pub value: Vec<u8>,
    pub lease_end: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// The member does not start, and the writes of its last few revisions cannot be read.
    Log,
    /// The member does not start, and its database is of no use.
    Database,
    /// The member runs, with a wrong value under one key.
    Value,
}

impl Log {
    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|listed| listed.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|listed| !listed.is_learner)
    }

    pub fn held_writes(&self) -> BTreeSet<usize> {
        self.writes.keys().copied().collect()
    }
}

impl Data {
    pub fn can_start(&self) -> bool {
        matches!(self.damage, None | Some(Damage::Value))
    }

    /// Returns None if the database cannot be read.
    pub fn contents(&self) -> Option<Contents> {
        (self.damage != Some(Damage::Database)).then(|| Contents {
            revision: self.readable().log.revision,
            applied_index: Some(self.log.position.index),
            cluster_version: Some(Version {
                major: 3,
                minor: self.log.minor_release,
                patch: 0,
            }),
            members: self.log.members.clone(),
            ..Contents::default()
        })
    }

    /// Returns as much as a replay gets out of it.
    pub fn readable(&self) -> Self {
        let mut data = self.clone();
        if self.damage == Some(Damage::Log) {
            let log = Rc::make_mut(&mut data.log);
            log.revision = (log.revision - 3).max(1);
            log.writes.retain(|_, revision| *revision <= log.revision);
        }
        data
    }

    pub fn hash(&self, revision: i64) -> u64 {
        let writes = self
            .log
            .writes
            .iter()
            .filter(|(_, written)| **written <= revision);
        let start = if self.damage == Some(Damage::Value) {
            self.member_id
        } else {
            0
        };
        writes.fold(start, |hash, (write, _)| {
            hash.wrapping_mul(31).wrapping_add(*write as u64)
        })
    }
}
