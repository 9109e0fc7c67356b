//! `history.jsonl`: who has changed the cluster from this directory, and when. Lines are only added.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use host::Host;
use host::files::WriteError;
use jiff::Timestamp;
use report::{Finding, without_secrets};
use serde::{Deserialize, Serialize};

pub(super) const FILE: &str = "history.jsonl";
/// A later version only adds fields, so every one is read.
const FORMAT_VERSION: u64 = 1;

pub struct History {
    file: PathBuf,
    operator: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    format_version: u64,
    pub time: Timestamp,
    /// This is `USER@MACHINE`.
    pub operator: String,
    /// These are the words after `kubeadm-etcd members`.
    pub command: String,
    pub outcome: Outcome,
    /// A run that starts has its plan here.
    pub steps: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// If this is a run's last entry, the run was killed.
    Started,
    Done,
    /// The operator has been given a step to take by hand.
    Paused,
    Failed,
    RolledBack,
}

impl History {
    pub fn of(directory: &Path, this_machine: &dyn Host) -> Result<Self, Finding> {
        let user = ["SUDO_USER", "USER", "LOGNAME"]
            .iter()
            .find_map(|name| std::env::var(name).ok());
        let operator = format!(
            "{}@{}",
            user.as_deref().unwrap_or("unknown"),
            this_machine.name()?
        );
        Ok(Self {
            file: directory.join(FILE),
            operator,
        })
    }

    pub fn record(&self, command: &str, outcome: Outcome, steps: &[String]) -> Result<(), Finding> {
        let entry = HistoryEntry {
            format_version: FORMAT_VERSION,
            time: Timestamp::now(),
            operator: self.operator.clone(),
            command: without_secrets(command),
            outcome,
            steps: steps.iter().map(|step| without_secrets(step)).collect(),
        };
        let line = format!("{}\n", serde_json::json!(entry));
        let written = File::options()
            .append(true)
            .create(true)
            .open(&self.file)
            .and_then(|mut file| file.write_all(line.as_bytes()));
        Ok(written.map_err(|error| WriteError::io(&self.file, error))?)
    }

    /// Also returns how many lines are no entries, as after a power cut or a merge by git.
    pub fn read(directory: &Path, host: &dyn Host) -> Result<(Vec<HistoryEntry>, usize), Finding> {
        let source = host.text_if_present(&directory.join(FILE))?;
        let lines = || {
            source
                .iter()
                .flat_map(|source| source.text().lines())
                .filter(|line| !line.trim().is_empty())
        };
        let entries: Vec<_> = lines().flat_map(serde_json::from_str).collect();
        let unread = lines().count() - entries.len();
        Ok((entries, unread))
    }
}
