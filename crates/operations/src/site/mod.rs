//! The cluster folder: the CA, each member's files and those of the control planes. docs/etcd-setup.md has its layout.

mod address;
pub mod adopt;
mod adopt_files;
mod authority;
mod blueprint;
pub mod bootstrap;
mod cluster_file;
mod contents;
mod control_plane;
mod env_file;
mod file_set;
mod journal;
mod journal_format_1;
mod known;
mod member;
mod membership;
mod own_layout;
mod program;
mod refresh;
mod settings_editor;
mod under_way;

use std::path::{Path, PathBuf};

use host::{Host, SshOptions, files};
use member_config::Side;
use net::Endpoint;
use report::codes::general;
use report::{Finding, Location};
use text::shell;

pub use address::{MemberSpec, MemberUrls, Ports};
pub use adopt_files::Adoptee;
pub use authority::{Issuer, KeyPolicy, SiteCa};
pub use blueprint::Blueprint;
pub use cluster_file::{ClusterFile, ExtraSan, Layout, MemberName, Placement, PlainPath, SiteOptions, Unknown};
pub use contents::Site;
pub use env_file::{EnvFile, FlagName, FlagValue};
pub use file_set::{FileSet, batch_of, differences};
pub use journal::{Journal, Pending, Rebuild};
pub use known::{Known, Stamp};
pub use member::{ENV_FILE, MemberFiles};
pub use membership::Membership;
pub use own_layout::OwnLayout;
pub use under_way::{Edition, MigrationRecord, UpgradeRecord, UpgradeTarget};

/// An opened cluster folder. Opening takes no lock, and reads no key.
#[derive(Clone, Debug)]
pub struct Folder {
    /// Absolute.
    pub path: PathBuf,
    cluster_file: ClusterFile,
}

impl Folder {
    pub fn open(host: &dyn Host, path: &Path) -> Result<Self, Finding> {
        Self::open_if_present(host, path)?.ok_or_else(|| {
            let message = format!("{} is not a cluster folder: it has no {}", path.display(), cluster_file::FILE);
            let fix = format!("make one with kubeadm-etcd members bootstrap or adopt --dir {}", shell(path.display()));
            general::INPUT_UNREADABLE.finding(message, fix).at(&Location::of_file(path))
        })
    }

    pub fn open_if_present(host: &dyn Host, path: &Path) -> Result<Option<Self>, Finding> {
        let (path, file) = (absolute(path)?, path.join(cluster_file::FILE));
        host.text_if_present(&file)?
            .map(|source| Ok(Self { path, cluster_file: ClusterFile::parse(&source)? }))
            .transpose()
    }

    pub fn ssh(&self) -> Option<&SshOptions> {
        self.cluster_file.ssh.as_ref()
    }

    pub fn options(&self) -> &SiteOptions {
        &self.cluster_file.options
    }

    /// Each member's name, and its host.
    pub fn hosts(&self, host: &dyn Host) -> Result<Vec<(String, String)>, Finding> {
        let names = self.cluster_file.members.iter().map(|placement| placement.name.to_string());
        let host_of =
            |folder: PathBuf| Ok(EnvFile::read(host, &folder.join(member::ENV_FILE))?.address()?.peer.host.to_string());
        names.zip(self.member_folders()).map(|(name, folder)| host_of(folder).map(|host| (name, host))).collect()
    }

    /// For each member, the best of its advertised client URLs: https before http, and loopback last.
    pub fn endpoints(&self, host: &dyn Host) -> Result<Vec<Endpoint>, Finding> {
        self.member_folders()
            .map(|folder| Ok(EnvFile::read(host, &folder.join(member::ENV_FILE))?.address()?.client))
            .collect()
    }

    /// The certificate files that are in use: the CA, the members' and the control planes' client certificate.
    pub fn certificate_files(&self, host: &dyn Host) -> Vec<PathBuf> {
        let cas = authority::STEMS.iter().map(|stem| file_set::certificate(&self.path, stem));
        let leaves = |folder: PathBuf| Side::BOTH.map(|side| file_set::certificate(&folder, member::leaf(side).stem()));
        let client = file_set::certificate(&self.path.join(control_plane::FOLDER), &control_plane::client_stem());
        let all = cas.chain(self.member_folders().flat_map(leaves)).chain([client]);
        all.filter(|file| host.exists(file)).collect()
    }

    fn member_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.cluster_file.members.iter().map(|placement| member::folder(&self.path, &placement.name))
    }
}

pub fn absolute(path: &Path) -> Result<PathBuf, Finding> {
    let absolute = std::path::absolute(path).map_err(|error| files::unreadable(path, &error.into()))?;
    Ok(absolute.components().collect())
}

/// The first of each item, in order.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
