//! `change.json`: what the running cluster cannot tell the next run about the latest change.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use host::Host;
use member_config::Side;
use pki::Identity;
use report::Finding;
use report::codes::change;

use super::cluster_file::{json_text, refuse_newer};
use super::{Site, Unknown, journal_format_1};

const FILE: &str = "change.json";
const FORMAT_VERSION: u64 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    format_version: u64,
    /// The words after `kubeadm-etcd members` that tell this change from others.
    pub command: String,
    /// In seconds since 1970.
    pub started: i64,
    pub finished: bool,
    /// Relative to the cluster folder.
    pub snapshot: Option<PathBuf>,
    /// The fingerprints of the certificates that the change is to replace.
    pub superseded: Vec<String>,
    pub pending: Option<Pending>,
    /// The kinds of the steps that have ended. Not every step shows from outside.
    #[serde(default)]
    pub taken: Vec<String>,
    /// While the cluster's identity or its CA is being replaced, the folder cannot be held against it.
    #[serde(default)]
    pub is_in_flux: bool,
    #[serde(default)]
    pub replaces_expired_ca: bool,
    #[serde(default)]
    pub rebuild: Option<Rebuild>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// The data that was built for a new cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebuild {
    /// The member that starts with it.
    pub founder: String,
    /// The one that it starts at.
    pub revision: i64,
    /// Of the snapshot that the user named.
    pub checksum: Option<String>,
}

/// A step that was begun and has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    /// The kind of step.
    pub step: String,
    pub members: Vec<String>,
    /// Where the members' previous files are kept, relative to the cluster folder.
    pub backup: PathBuf,
    /// What named the first member's process before the step.
    pub process_start: Option<String>,
}

impl Journal {
    pub fn new(command: String, now: Timestamp) -> Self {
        let (started, superseded, unknown) = (now.as_second(), Vec::new(), Unknown::default());
        Self {
            format_version: FORMAT_VERSION,
            command,
            started,
            finished: false,
            snapshot: None,
            superseded,
            pending: None,
            taken: Vec::new(),
            is_in_flux: false,
            replaces_expired_ca: false,
            rebuild: None,
            unknown,
        }
    }

    pub fn has_taken(&self, kind: &str) -> bool {
        self.taken.iter().any(|taken| taken == kind)
    }

    pub fn read(host: &dyn Host, cluster_folder: &Path) -> Result<Option<Self>, Finding> {
        let Some(source) = host.text_if_present(&cluster_folder.join(FILE))? else { return Ok(None) };
        let is_format_1 = refuse_newer(&source, FORMAT_VERSION)?.is_none();
        let json = serde_json::from_str(source.text())
            .map(|json| if is_format_1 { journal_format_1::upgrade(json) } else { json });
        json.and_then(serde_json::from_value).map(Some).map_err(|error| {
            let fix = "delete it, then run the last change again: it goes on from what the members show";
            change::FOLDER_INVALID.finding(format!("{} is damaged: {error}", source.name()), fix).at(&source.whole())
        })
    }

    pub fn path(cluster_folder: &Path) -> PathBuf {
        cluster_folder.join(FILE)
    }

    pub fn file(&self, cluster_folder: &Path) -> Result<(PathBuf, String), Finding> {
        Ok((cluster_folder.join(FILE), json_text(self)?))
    }

    pub fn supersede(&mut self, site: &Site, is_due: impl Fn(&Identity) -> bool) {
        let members = site.members.iter().flat_map(|member| Side::BOTH.map(|side| member.pair(side)));
        let pairs = members.chain([site.control_plane.client.as_ref()]).flatten();
        self.superseded.extend(pairs.filter(|pair| is_due(pair)).map(|pair| pki::sha256_hex(&pair.leaf.der)));
    }

    pub fn is_superseded(&self, pair: &Identity) -> bool {
        self.superseded.contains(&pki::sha256_hex(&pair.leaf.der))
    }
}
