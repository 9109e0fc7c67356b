//! All that is needed to put one member on its host.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use etcd_data::DataPaths;
use host::Host;
use net::UrlHost;
use serde::{Deserialize, Serialize};

use super::data::DataOnHost;
use super::ownership::Ownership;
use super::service_manager::ServiceManager;
use super::static_pod::StaticPod;
use super::systemd::Systemd;
use super::{DataLayout, RuntimeError, restart_mark};

#[derive(Clone, Debug)]
pub struct Deployment {
    pub name: String,
    pub host: UrlHost,
    /// This is the member's part of the cluster directory.
    pub directory: PathBuf,
    /// This is the same as `directory` where members run from the cluster directory itself.
    pub install_dir: PathBuf,
    pub service: Service,
    /// An adopted member keeps its own paths, and their copies are under `host/`.
    pub is_adopted: bool,
    pub files: Vec<HostFile>,
    /// This is the program that the standard unit starts.
    pub program: PathBuf,
    /// These are the programs on the host that may be an etcd, the member's own first.
    pub known_programs: Vec<String>,
    /// This is the owner of new files, or None for root.
    pub user: Option<String>,
    pub data: Option<DataPaths>,
}

impl Deployment {
    pub fn runs_in_place(&self) -> bool {
        self.directory == self.install_dir
    }

    pub fn data_layout(&self) -> Result<DataLayout, RuntimeError> {
        let paths = self
            .data
            .clone()
            .ok_or_else(|| RuntimeError::NoDataDir(self.name.clone()))?;
        Ok(DataLayout(paths))
    }

    pub(super) fn data_on(
        &self,
        host: Rc<dyn Host>,
        timeout: Duration,
    ) -> Result<DataOnHost, RuntimeError> {
        Ok(DataOnHost {
            host,
            layout: self.data_layout()?,
            user: self.user.clone(),
            programs: self.known_programs.clone(),
            timeout,
        })
    }

    /// See [`super::Transport::settings_written`].
    pub(super) fn settings_written_on(&self, host: &dyn Host) -> Result<Option<i64>, RuntimeError> {
        let mut latest = None;
        for file in self
            .files
            .iter()
            .filter(|file| file.role == FileRole::Settings)
        {
            let present = host.text_if_present(&file.path)?;
            let beside = host
                .list(&file.path.with_file_name(""))?
                .unwrap_or_default();
            let entry = beside.iter().find(|entry| file.path.ends_with(&entry.name));
            match (present, entry) {
                (Some(present), Some(entry))
                    if fingerprint(present.text()) == fingerprint(&file.content) =>
                {
                    latest = latest.max(Some(entry.modified))
                }
                _ => return Ok(None),
            }
        }
        Ok(latest)
    }

    pub(super) fn service_manager(&self) -> Box<dyn ServiceManager + '_> {
        match &self.service {
            Service::Unit(unit) => Box::new(Systemd { unit }),
            Service::StaticPod(manifest) => Box::new(StaticPod {
                manifest,
                member: &self.name,
                database: self.data.as_ref().map(DataPaths::database),
            }),
        }
    }
}

/// This is what starts a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    /// This is the name of a systemd unit.
    Unit(String),
    /// This is the path of a manifest.
    StaticPod(PathBuf),
}

#[derive(Clone, Debug)]
pub struct HostFile {
    /// This is the path on the host.
    pub path: PathBuf,
    pub content: String,
    pub role: FileRole,
    /// Only its owner may read a private file.
    pub is_private: bool,
    /// A file that the host lacks gets this, which is how it was when the member was adopted.
    pub ownership: Option<Ownership>,
    /// This is the [`fingerprint`] of each content that the cluster directory has had for this
    /// path.
    pub known: Vec<String>,
}

impl HostFile {
    /// Tells whether replacing this content would undo only what the cluster directory knows of.
    pub fn may_replace(&self, present: &str) -> bool {
        self.known.contains(&fingerprint(present))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRole {
    Settings,
    TrustedCas,
    /// etcd reads these at each handshake.
    CertificateOrKey,
}

/// Leaves out the list of members, which the cluster directory keeps up to date in files that it
/// need not install.
pub fn fingerprint(content: &str) -> String {
    let is_member_list = |line: &str| {
        line.starts_with("ETCD_INITIAL_CLUSTER=") || line.starts_with("ETCD_INITIAL_CLUSTER_STATE=")
    };
    let unmarked = restart_mark::without_restart_mark(content);
    let kept: String = unmarked
        .split_inclusive('\n')
        .filter(|line| !is_member_list(line))
        .collect();
    pki::sha256_hex(kept.as_bytes()).chars().take(16).collect()
}

/// This is what a step does on a member's host. It decides what is checked there first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostOperation {
    /// Gives a running member new files.
    Update,
    /// Starts a new member, so the host must be free.
    Install,
    /// Stops a member for good. The host may be gone.
    Remove,
    /// Stops a member or copies data for a repair, and installs nothing.
    Prepare,
    /// Starts a member with data. The host may have lost the member's files.
    Start,
    /// Starts a member without data, on the host that it has.
    Rejoin,
}

impl HostOperation {
    pub fn installs_files(self) -> bool {
        !matches!(self, Self::Remove | Self::Prepare)
    }

    /// etcd reads its `initial-` settings only when it has no data.
    pub fn starts_empty(self) -> bool {
        matches!(self, Self::Install | Self::Rejoin)
    }
}
