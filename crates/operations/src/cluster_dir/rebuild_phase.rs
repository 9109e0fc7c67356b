//! How far a restore or a recovery has come. Each phase holds the evidence that a resumed run
//! checks again.

use std::path::PathBuf;

use etcd_client::Id;
use etcd_data::LogPosition;
use serde::{Deserialize, Serialize};

use crate::runtime::SeedEvidence;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "kebab-case")]
pub enum RebuildPhase {
    /// Nothing has been saved or built yet.
    Begun,
    SurvivorSaved {
        survivor: Survivor,
    },
    /// The new data is built, and the old data is untouched.
    Staged {
        seed: Seed,
    },
    /// The seed member's old data may have been moved aside. A rollback is still possible.
    Swapping {
        seed: Seed,
    },
    /// The seed member has served the new data while it was closed to clients. A rollback is still
    /// possible.
    Verified {
        seed: Seed,
    },
    /// Clients may have written to the new cluster, so the only way is forward.
    Serving {
        seed: Seed,
    },
    /// The new cluster takes writes, and the other members are joining it.
    Rejoining {
        seed: Seed,
    },
}

impl RebuildPhase {
    pub fn seed(&self) -> Option<&Seed> {
        match self {
            Self::Begun | Self::SurvivorSaved { .. } => None,
            Self::Staged { seed }
            | Self::Swapping { seed }
            | Self::Verified { seed }
            | Self::Serving { seed }
            | Self::Rejoining { seed } => Some(seed),
        }
    }

    pub fn survivor(&self) -> Option<&Survivor> {
        match (self, self.seed().map(|seed| &seed.origin)) {
            (Self::SurvivorSaved { survivor }, _) | (_, Some(SeedOrigin::Survivor(survivor))) => {
                Some(survivor)
            }
            _ => None,
        }
    }

    /// Tells whether the members' data may belong to two clusters, so that nothing but a rebuild
    /// may touch them.
    pub fn is_replacing_data(&self) -> bool {
        matches!(
            self,
            Self::Swapping { .. } | Self::Verified { .. } | Self::Serving { .. }
        )
    }

    /// Tells whether the new data may be in place, and has met no client.
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Swapping { .. } | Self::Verified { .. })
    }

    pub fn has_served(&self) -> bool {
        matches!(self, Self::Serving { .. } | Self::Rejoining { .. })
    }
}

/// This is the snapshot that a recovery has made from a surviving member's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Survivor {
    /// This path is relative to the cluster directory.
    pub snapshot: PathBuf,
    /// No member's log went further when the snapshot was saved. A journal of format 2 does not
    /// have it.
    pub log: Option<LogPosition>,
}

/// This is the data that was built for a new cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seed {
    /// This is the member that starts alone with this data.
    pub member: String,
    /// The new cluster starts at this revision, which no earlier one has reached.
    pub revision: i64,
    /// A journal of format 2 does not have it.
    pub cluster_id: Option<Id>,
    pub origin: SeedOrigin,
}

impl Seed {
    pub fn evidence(&self) -> SeedEvidence {
        SeedEvidence {
            revision: self.revision,
            cluster_id: self.cluster_id.map(|id| id.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SeedOrigin {
    /// This is the file that the operator named. One that was copied from a data directory has no
    /// checksum.
    Snapshot {
        checksum: Option<String>,
    },
    Survivor(Survivor),
}
