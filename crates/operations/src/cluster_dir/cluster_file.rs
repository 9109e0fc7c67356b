//! `cluster.json`: the format's version, and the choices that later commands must repeat.

use std::collections::HashSet;
use std::sync::Arc;

use host::SshOptions;
use jiff::SignedDuration;
use pki::Algorithm;
use report::Source;
use serde::{Deserialize, Serialize};

use super::error::Record;
use super::{DirectoryError, ExtraSan, MemberName, PlainPath, stored_json};

pub(super) const FILE: &str = "cluster.json";
/// Format 2 adds adopted members, a CA for the peer port alone, and control planes. Format 1 is
/// read as it is.
pub(super) const FORMAT_VERSION: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFile {
    pub(super) format_version: u64,
    #[serde(flatten)]
    pub options: ClusterOptions,
    pub members: Vec<Placement>,
    /// These are the hosts of the API servers that use the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub control_planes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh: Option<SshOptions>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterOptions {
    pub layout: Layout,
    pub etcd_binary: PlainPath,
    /// This is None for root.
    pub service_user: Option<MemberName>,
    #[serde(with = "super::stored_json::as_text")]
    pub algorithm: Algorithm,
    pub validity_hours: u32,
    pub ca_validity_hours: u32,
    /// These go into every server certificate. A load balancer's name is an example.
    pub extra_sans: Vec<ExtraSan>,
}

/// This says where the paths that we write into configs lead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
pub enum Layout {
    /// They lead into the cluster directory itself, which was at this path.
    #[serde(rename = "in-place")]
    Local { dir: PlainPath },
    Installed {
        install_dir: PlainPath,
        data_dir: PlainPath,
        certificates_dir: PlainPath,
    },
}

/// This says where a member's files go on its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub name: MemberName,
    pub install_dir: PlainPath,
    /// This is the name of its systemd unit, without `.service`.
    pub unit: MemberName,
}

impl ClusterFile {
    pub(super) fn parse(source: &Arc<Source>) -> Result<Self, DirectoryError> {
        stored_json::format_of(source, FORMAT_VERSION)?;
        let cluster_file: Self = stored_json::parse(source, Record::ClusterFile)?;
        let names: HashSet<_> = cluster_file
            .members
            .iter()
            .map(|member| &member.name)
            .collect();
        if names.is_empty() || names.len() < cluster_file.members.len() {
            return Err(stored_json::damaged(
                source,
                "it must list each member once",
                Record::ClusterFile,
            ));
        }
        Ok(cluster_file)
    }
}

impl ClusterOptions {
    pub fn validity(&self) -> SignedDuration {
        SignedDuration::from_hours(self.validity_hours.into())
    }

    pub fn ca_validity(&self) -> SignedDuration {
        SignedDuration::from_hours(self.ca_validity_hours.into())
    }
}

impl Layout {
    /// A member that joins another on its host gets a directory and a unit with its own name.
    pub(super) fn place(&self, name: &MemberName, shares_host: bool) -> Placement {
        let install_dir = match self {
            Self::Local { dir } => dir.join(&format!("members/{name}")),
            Self::Installed { install_dir, .. } if shares_host => install_dir.with_suffix(name),
            Self::Installed { install_dir, .. } => install_dir.clone(),
        };
        let has_own_unit = shares_host || matches!(self, Self::Local { .. });
        Placement {
            name: name.clone(),
            install_dir,
            unit: MemberName::of_unit(has_own_unit.then_some(name)),
        }
    }

    pub fn data_dir(&self, name: &MemberName) -> PlainPath {
        match self {
            Self::Local { dir, .. } => dir.join(&format!("data/{name}")),
            Self::Installed { data_dir, .. } => data_dir.join(name),
        }
    }

    pub fn certificates_dir(&self) -> PlainPath {
        match self {
            Self::Local { dir, .. } => dir.join("control-plane/pki"),
            Self::Installed {
                certificates_dir, ..
            } => certificates_dir.clone(),
        }
    }
}
