//! `known.json`: what the directory has seen of the cluster and its hosts. It shows a copy to be
//! out of date.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use etcd_client::Id;
use host::Host;
use jiff::Timestamp;
use pki::Certificate;
use report::Source;
use serde::{Deserialize, Serialize};

use super::error::Record;
use super::under_way::ClosedMember;
use super::{DirectoryError, MigrationRecord, UpgradeRecord, stored_json};

pub(super) const FILE: &str = "known.json";
/// Format 2 adds what a repair leaves behind, and the last upgrade. Format 1 is read as it is.
const FORMAT_VERSION: u64 = 2;
const STAMP_FORMAT_VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Known {
    format_version: u64,
    /// This says when the members were laid out or last read, in milliseconds since 1970.
    pub since: Option<i64>,
    pub stamp: Option<Stamp>,
    /// A stamp has been seen in the cluster. One that was made while etcd was down may never have
    /// got there.
    #[serde(default)]
    pub is_stamp_in_cluster: bool,
    pub cluster_id: Option<Id>,
    /// These are the IDs from before a restore, and of new data that has not been opened to
    /// clients. A snapshot with such an ID is this cluster's, and a member with one is not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_cluster_ids: Vec<Id>,
    /// The cluster has reached at least this revision.
    pub revision: i64,
    pub member_ids: BTreeMap<String, Id>,
    /// For each member and path on its host, this has the fingerprint of each content that the
    /// directory has had.
    pub files: BTreeMap<String, BTreeMap<PathBuf, Vec<String>>>,
    /// These are the fingerprints of the members' certificates, past and present.
    certificates: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<MigrationRecord>,
    /// This is the last upgrade that has ended, for `upgrade --undo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_upgrade: Option<UpgradeRecord>,
    /// A repair went on without these members. No API server calls one until it has joined again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed: Option<ClosedMember>,
}

/// Counts the steps taken on a cluster. The directory and the cluster itself each keep the latest
/// that they know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    format_version: u64,
    pub number: i64,
    /// This is in milliseconds since 1970.
    pub time: i64,
    /// These are the machine and the directory that the step was taken from.
    pub by: String,
    pub command: String,
}

impl Stamp {
    /// Returns the stamp that follows both the directory's and the cluster's.
    pub fn after(earlier: [Option<&Self>; 2], now: Timestamp, by: &str, command: String) -> Self {
        let latest = |part: fn(&Self) -> i64| {
            earlier
                .iter()
                .flatten()
                .map(|stamp| part(stamp))
                .max()
                .unwrap_or(0)
        };
        // Operators' clocks differ.
        let time = now.as_millisecond().max(latest(|stamp| stamp.time));
        Self {
            format_version: STAMP_FORMAT_VERSION,
            number: latest(|stamp| stamp.number).saturating_add(1),
            time,
            by: by.to_owned(),
            command,
        }
    }

    pub fn parse(key: &'static str, json: &[u8]) -> Result<Self, DirectoryError> {
        let source = Source::new(
            format!("etcd's key {key}"),
            String::from_utf8_lossy(json).as_ref(),
        );
        stored_json::format_of(&source, STAMP_FORMAT_VERSION)?;
        stored_json::parse(&source, Record::Stamp(key))
    }
}

impl Default for Known {
    fn default() -> Self {
        Self {
            format_version: FORMAT_VERSION,
            since: None,
            stamp: None,
            is_stamp_in_cluster: false,
            cluster_id: None,
            former_cluster_ids: Vec::new(),
            revision: 0,
            member_ids: BTreeMap::new(),
            files: BTreeMap::new(),
            certificates: Vec::new(),
            upgrade: None,
            migration: None,
            last_upgrade: None,
            left_out: BTreeSet::new(),
            closed: None,
        }
    }
}

impl Known {
    pub(super) fn read(host: &dyn Host, directory: &Path) -> Result<Self, DirectoryError> {
        let Some(source) = host.text_if_present(&directory.join(FILE))? else {
            return Ok(Self::default());
        };
        stored_json::format_of(&source, FORMAT_VERSION)?;
        Ok(Self {
            format_version: FORMAT_VERSION,
            ..stored_json::parse(&source, Record::Known)?
        })
    }

    /// Records the cluster's ID. A different earlier ID becomes a former one.
    pub fn note_cluster(&mut self, id: Option<Id>) {
        let before = std::mem::replace(&mut self.cluster_id, id);
        self.former_cluster_ids.retain(|former| Some(*former) != id);
        self.note_former(before);
    }

    pub fn note_former(&mut self, id: Option<Id>) {
        let new =
            id.filter(|id| !self.former_cluster_ids.contains(id) && Some(*id) != self.cluster_id);
        self.former_cluster_ids.extend(new);
    }

    /// Tells whether data with this ID is from before a repair, or from one that was given up.
    pub fn is_former(&self, cluster_id: u64) -> bool {
        self.former_cluster_ids.contains(&Id(cluster_id))
    }

    /// Tells whether a repair has left the member out, and it has not joined since.
    pub fn is_left_out(&self, name: &str) -> bool {
        self.left_out.contains(name) && !self.member_ids.contains_key(name)
    }

    pub fn has_held(&self, certificate: &Certificate) -> bool {
        self.certificates.contains(&fingerprint(certificate))
    }

    pub(super) fn note_certificate(&mut self, certificate: &Certificate) {
        if !self.has_held(certificate) {
            self.certificates.push(fingerprint(certificate));
        }
    }

    pub(super) fn note_file(&mut self, member: &str, path: &Path, fingerprint: String) {
        let known = self
            .files
            .entry(member.to_owned())
            .or_default()
            .entry(path.to_owned())
            .or_default();
        if !known.contains(&fingerprint) {
            known.push(fingerprint);
        }
    }
}

fn fingerprint(certificate: &Certificate) -> String {
    pki::sha256_hex(&certificate.der).chars().take(16).collect()
}
