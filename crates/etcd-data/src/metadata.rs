//! `SNAPSHOT.json`: what a snapshot cannot tell of itself, or not without its key.

use std::path::{Path, PathBuf};

use etcd_client::Id;
use host::files::{self, ReadError};
use jiff::Timestamp;
use report::codes::snapshot;
use report::{Finding, Location};
use serde::{Deserialize, Serialize};

use super::retention::Setback;

pub const PKI_EXTENSION: &str = "pki.tar.age";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub format_version: u64,
    pub time: Timestamp,
    pub cluster_id: Id,
    /// This is the member that it came from.
    pub member: String,
    pub etcd_version: String,
    pub revision: i64,
    /// This is the file's size.
    pub bytes: u64,
    /// This is the checksum at the end of the database.
    pub sha256: String,
    /// This tells whether age has encrypted the file.
    pub encrypted: bool,
    /// These are the keys of the API server's encryption at rest, each as `PROVIDER:NAME`.
    pub encryption_keys: Vec<String>,
    /// This counts the keys, less Kubernetes' events. It is None in format 1.
    #[serde(default)]
    pub keys: Option<i64>,
    /// This is handed from each snapshot of a directory to the next, until the operator accepts it.
    #[serde(default)]
    pub setback: Option<Setback>,
    /// This is the SHA-256 of an encrypted file as it is stored. It is None before format 3.
    #[serde(default)]
    pub file_sha256: Option<String>,
    /// This is the SHA-256 of the PKI archive that was saved with it, if one was.
    #[serde(default)]
    pub pki_sha256: Option<String>,
}

impl Metadata {
    /// A later version only adds fields, so every one is read.
    pub const FORMAT_VERSION: u64 = 3;

    pub fn path(snapshot: &Path) -> PathBuf {
        snapshot.with_added_extension("json")
    }

    /// Returns where the snapshot's PKI archive is, if it has one.
    pub fn pki_path(snapshot: &Path) -> PathBuf {
        snapshot.with_added_extension(PKI_EXTENSION)
    }

    /// Returns None for a snapshot that another program saved.
    pub fn beside(snapshot: &Path) -> Result<Option<Self>, Finding> {
        let path = Self::path(snapshot);
        let bytes = match files::read(&path) {
            Err(ReadError::Missing) => return Ok(None),
            other => other.map_err(|error| Self::unusable(snapshot, &error.to_string()))?,
        };
        let source = files::utf8(&path, &bytes).map_err(|finding| {
            Self::unusable(snapshot, &format!("is not text: {}", finding.message))
        })?;
        serde_json::from_str(source.text()).map_err(|error| {
            Self::unusable(snapshot, &format!("is not a snapshot's metadata: {error}"))
        })
    }

    /// Returns the metadata, unless it describes another snapshot than the one with this checksum.
    pub fn of(snapshot: &Path, checksum: Option<&String>) -> Result<Option<Self>, Finding> {
        match Self::beside(snapshot)? {
            Some(metadata) if Some(&metadata.sha256) != checksum => Err(Self::unusable(
                snapshot,
                "describes a snapshot with another checksum",
            )),
            metadata => Ok(metadata),
        }
    }

    fn unusable(snapshot: &Path, predicate: &str) -> Finding {
        let path = Self::path(snapshot);
        let fix =
            "fetch it again with its snapshot, or move it away: the snapshot restores without it";
        snapshot::METADATA
            .finding(format!("{} {predicate}", path.display()), fix)
            .at(&Location::of_file(path))
    }
}
