//! How the journal names a step.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The journal stores these names, so a new name for one needs a new format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepKind {
    Start,
    PlaceConfig,
    Add,
    Remove,
    Restart,
    ServeHttps,
    PeerHttps,
    CloseHttp,
    Renew,
    RenewExpired,
    ReplaceExpiredCa,
    TrustBothCas,
    Reissue,
    TrustOnlyNewCa,
    NoteUpgrade,
    Upgrade,
    Downgrade,
    EndUpgrade,
    UpdateClientFiles,
    UpdateApiServer,
    UpdateConfigMap,
    NoteMigration,
    SwitchConfig,
    MoveLeadership,
    RemoveEtcdKeys,
    DeleteSecret,
    EndMigration,
    CompareOthers,
    LeaveCluster,
    DisarmAlarms,
    Rejoin,
    CompareData,
    StartStopped,
    StopMembers,
    SaveSurvivor,
    BuildSeedData,
    StartSeed,
    OpenCluster,
    DetachApiServer,
    DropLeftOut,
    Readmit,
    SwitchDowngrade,
    TrustOnlyOldCa,
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// This is what a step works on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepTarget {
    /// The step changes no host. It is done whole or not at all, so it is never left pending.
    Cluster,
    Member(String),
    /// The step works on these members all at once.
    Members(Vec<String>),
    /// This is the host of an API server.
    ControlPlane(String),
}

impl StepTarget {
    pub fn members(&self) -> &[String] {
        match self {
            Self::Member(name) => std::slice::from_ref(name),
            Self::Members(names) => names,
            Self::Cluster | Self::ControlPlane(_) => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepId {
    pub kind: StepKind,
    pub target: StepTarget,
}

impl StepId {
    /// A host may be lost between two runs, and a step for several members is still the same step
    /// without it.
    pub fn is_same_step(&self, other: &Self) -> bool {
        let are_groups = matches!(
            (&self.target, &other.target),
            (StepTarget::Members(_), StepTarget::Members(_))
        );
        self.kind == other.kind && (are_groups || self.target == other.target)
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            StepTarget::Cluster => self.kind.fmt(f),
            StepTarget::ControlPlane(host) => write!(f, "{host}: {}", self.kind),
            members => write!(f, "{}: {}", text::list(members.members()), self.kind),
        }
    }
}
