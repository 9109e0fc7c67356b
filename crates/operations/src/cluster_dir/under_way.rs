//! What `known.json` keeps of a change that spans several commands, so that it can be finished or
//! taken back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use text::Version;

use super::{MemberSpec, PlainPath};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeTarget {
    #[serde(with = "super::stored_json::as_text")]
    pub version: Version,
    /// This is for members that a unit runs.
    pub program: Option<PlainPath>,
    /// This is for static Pods.
    pub image: Option<String>,
}

/// This is what a member runs, and with which settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberVersion {
    #[serde(with = "super::stored_json::as_text")]
    pub version: Version,
    /// This is a unit's program, or a static Pod's image.
    pub program: String,
    /// These are only the settings that the upgrade changes. None stands for one that is not set.
    pub settings: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeRecord {
    pub target: UpgradeTarget,
    /// The key is the member's name.
    pub before: BTreeMap<String, MemberVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MigrationRecord {
    /// These are the members that are to leave.
    pub stacked: Vec<String>,
    pub newcomers: Vec<MemberSpec>,
    /// These are the control planes that the directory listed before.
    pub control_planes: Vec<String>,
    /// This is what each API server called before.
    pub endpoints: BTreeMap<String, Vec<String>>,
    /// This is the text of the `kubeadm-config` ConfigMap before.
    pub config: Option<String>,
}

/// This is a seed member that listens on another port, so that no client finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedMember {
    pub name: String,
    pub port: u16,
    /// This is where its files with the real port are kept, relative to the cluster directory.
    pub backup: PathBuf,
}
