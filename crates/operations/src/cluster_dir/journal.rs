//! `change.json`: what the running cluster cannot tell the next run about the latest change.

use std::path::{Path, PathBuf};

use host::Host;
use jiff::Timestamp;
use pki::Identity;
use serde::{Deserialize, Serialize};

use super::error::Record;
use super::{
    DirectoryError, RebuildPhase, StepId, StepKind, journal_format_1, journal_format_2, stored_json,
};

pub(super) const FILE: &str = "change.json";
const FORMAT_VERSION: u64 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    format_version: u64,
    /// These are the words after `kubeadm-etcd members` that resume this change.
    pub command: String,
    /// This is in seconds since 1970.
    pub started: i64,
    pub finished: bool,
    /// This is the snapshot that was saved before the first step, relative to the cluster
    /// directory.
    pub snapshot: Option<PathBuf>,
    pub change: Change,
    /// Not every step shows from outside that it was taken.
    pub completed: Vec<StepId>,
    pub pending: Option<Pending>,
}

/// This is what kind of change it is, with the state that only this kind has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Change {
    /// The members and their files show how far it has come.
    Rolling,
    /// `superseded` has the fingerprints of the certificates that are to be replaced.
    Renewal { superseded: Vec<String> },
    /// This is a renewal in which the CA has expired too, so that all members restart at once.
    ExpiredCa { superseded: Vec<String> },
    /// This is a restore or a recovery.
    Rebuild(RebuildPhase),
}

/// This is a step that was begun and has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub step: StepId,
    /// This says where the previous files are kept, relative to the cluster directory.
    pub backup: PathBuf,
    /// This says when the member's process had started before the step. Another value proves a
    /// restart.
    pub process_start: Option<String>,
}

impl Journal {
    pub fn new(command: String, now: Timestamp) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            command,
            started: now.as_second(),
            finished: false,
            snapshot: None,
            change: Change::Rolling,
            completed: Vec::new(),
            pending: None,
        }
    }

    /// A repair goes on under another command when one more host is left out.
    pub fn continued_by(self, command: String) -> Self {
        Self { command, ..self }
    }

    /// Reads any format, and converts it in memory.
    pub fn read(host: &dyn Host, cluster_directory: &Path) -> Result<Option<Self>, DirectoryError> {
        let Some(source) = host.text_if_present(&Self::path(cluster_directory))? else {
            return Ok(None);
        };
        let format = stored_json::format_of(&source, FORMAT_VERSION)?;
        let json = stored_json::parse(&source, Record::Journal)?;
        let current = match format {
            None => journal_format_2::upgrade(journal_format_1::upgrade(json)),
            Some(FORMAT_VERSION) => Ok(json),
            Some(_) => journal_format_2::upgrade(json),
        };
        let journal = current.and_then(serde_json::from_value);
        journal
            .map(Some)
            .map_err(|error| stored_json::damaged(&source, error, Record::Journal))
    }

    pub fn path(cluster_directory: &Path) -> PathBuf {
        cluster_directory.join(FILE)
    }

    pub fn text(&self) -> Result<String, DirectoryError> {
        stored_json::text_of(self)
    }

    /// Tells whether any run of this change has got as far as its first step.
    pub fn has_begun(&self) -> bool {
        self.snapshot.is_some() || self.pending.is_some() || !self.completed.is_empty()
    }

    pub fn has_completed(&self, kind: StepKind) -> bool {
        self.completed.iter().any(|step| step.kind == kind)
    }

    pub fn pending_step(&self) -> Option<&StepId> {
        self.pending.as_ref().map(|pending| &pending.step)
    }

    pub fn pending_kind(&self) -> Option<StepKind> {
        self.pending_step().map(|step| step.kind)
    }

    pub fn is_pending(&self, step: &StepId) -> bool {
        self.pending_step()
            .is_some_and(|pending| pending.is_same_step(step))
    }

    pub fn is_pending_on(&self, member: &str) -> bool {
        self.pending_step()
            .is_some_and(|step| step.target.members().iter().any(|name| name == member))
    }

    pub fn rebuild_phase(&self) -> Option<&RebuildPhase> {
        if let Change::Rebuild(phase) = &self.change {
            Some(phase)
        } else {
            None
        }
    }

    pub fn is_replacing_data(&self) -> bool {
        !self.finished
            && self
                .rebuild_phase()
                .is_some_and(RebuildPhase::is_replacing_data)
    }

    pub fn has_opened_new_cluster(&self) -> bool {
        !self.finished && self.rebuild_phase().is_some_and(RebuildPhase::has_served)
    }

    pub fn replaces_expired_ca(&self) -> bool {
        matches!(self.change, Change::ExpiredCa { .. })
    }

    /// While the cluster's data or its CA is being replaced, the cluster directory cannot be
    /// compared with it.
    pub fn is_replacing_identity(&self) -> bool {
        self.is_replacing_data() || self.pending_kind() == Some(StepKind::ReplaceExpiredCa)
    }

    /// Tells whether another change must wait for this one.
    pub fn is_half_done(&self) -> bool {
        self.pending.is_some() || self.is_replacing_data()
    }

    pub fn superseded(&self) -> &[String] {
        match &self.change {
            Change::Renewal { superseded } | Change::ExpiredCa { superseded } => superseded,
            Change::Rolling | Change::Rebuild(_) => &[],
        }
    }

    pub fn is_superseded(&self, pair: &Identity) -> bool {
        self.superseded().contains(&pki::sha256_hex(&pair.leaf.der))
    }

    /// Returns the superseded certificates, and these as well.
    pub fn superseding<'a>(&self, pairs: impl IntoIterator<Item = &'a Identity>) -> Vec<String> {
        let fingerprints = pairs
            .into_iter()
            .map(|pair| pki::sha256_hex(&pair.leaf.der));
        text::distinct(self.superseded().iter().cloned().chain(fingerprints))
    }
}
