//! What `known.json` keeps of a change that spans several commands, so that it can be finished or taken back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use text::Version;

use super::{MemberSpec, PlainPath};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeTarget {
    #[serde(with = "super::stored_json::as_text")]
    pub version: Version,
    /// For units.
    pub program: Option<PlainPath>,
    /// For static Pods.
    pub image: Option<String>,
}

/// What a member runs, and with which settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberVersion {
    #[serde(with = "super::stored_json::as_text")]
    pub version: Version,
    /// A unit's program, or a static Pod's image.
    pub program: String,
    /// Only those that the upgrade changes. None for one that is not set.
    pub settings: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeRecord {
    pub target: UpgradeTarget,
    /// By member.
    pub before: BTreeMap<String, MemberVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MigrationRecord {
    /// The members that are to leave.
    pub stacked: Vec<String>,
    pub newcomers: Vec<MemberSpec>,
    /// The directory's list before.
    pub control_planes: Vec<String>,
    /// What each API server called before.
    pub endpoints: BTreeMap<String, Vec<String>>,
    /// The text of the `kubeadm-config` ConfigMap before.
    pub config: Option<String>,
}
