//! The cluster folder: the CA, each member's files and those of the control planes. docs/etcd-setup.md has its layout.

mod address;
pub mod adopt;
mod authority;
pub mod bootstrap;
mod contents;
mod control_plane;
mod destination;
mod env_file;
mod manifest;
mod member;
mod pem_files;
mod unit;
pub mod vetting;

use std::path::{Path, PathBuf};

pub use address::{Address, MemberSpec, Ports};
pub use authority::{Ca, CaFiles, Issuer, Keys};
pub use contents::{Contents, plan_file};
pub use destination::Destination;
pub use env_file::{EnvFile, Setting};
pub use manifest::{ExtraSan, Layout, Manifest, MemberName, Options, Placement, PlainPath};
pub use member::MemberFiles;
pub use pem_files::FileSet;

use crate::codes::general;
use crate::etcd::{Credentials, Endpoint};
use crate::files::ReadError;
use crate::input;
use crate::members::settings::Side;
use crate::report::{Finding, Location};
use crate::words::shell;

/// An opened cluster folder. Opening takes no lock, and reads no key.
#[derive(Clone, Debug)]
pub struct Folder {
    /// Absolute.
    path: PathBuf,
    manifest: Manifest,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Finding> {
        Self::open_if_present(path)?.ok_or_else(|| {
            let message = format!("{} is not a cluster folder: it has no {}", path.display(), manifest::FILE);
            let fix = format!("make one with kubeadm-etcd members bootstrap or adopt --dir {}", shell(path.display()));
            general::INPUT_UNREADABLE.finding(message, fix).at(&Location::of_file(path))
        })
    }

    fn open_if_present(path: &Path) -> Result<Option<Self>, Finding> {
        let (path, file) = (absolute(path)?, path.join(manifest::FILE));
        input::read_if_present(&file)?.map(|source| Ok(Self { path, manifest: Manifest::parse(&source)? })).transpose()
    }

    /// For each member, the best of its advertised client URLs: https before http, and loopback last.
    pub fn endpoints(&self) -> Result<Vec<Endpoint>, Finding> {
        self.member_folders()
            .map(|folder| Ok(EnvFile::read(&folder.join(member::ENV_FILE))?.address()?.client))
            .collect()
    }

    /// What to call the cluster with: the control planes' client pair, or else a member's own.
    pub fn credentials(&self) -> Result<Credentials, Finding> {
        let control_plane = self.path.join(control_plane::FOLDER);
        let members: Vec<_> = self.member_folders().collect();
        let mut bundles: Vec<_> =
            authority::STEMS.iter().map(|stem| pem_files::certificate(&self.path, stem)).collect();
        bundles.extend(members.iter().map(|folder| folder.join(member::TRUSTED_FILE)));
        let roots = bundles.iter().map(|file| pem_files::read_bundle(file)).collect::<Result<Vec<_>, _>>()?.concat();
        let own = members.iter().map(|folder| (folder, member::stem(Side::Client)));
        let mut pairs = std::iter::once((&control_plane, control_plane::CLIENT_STEM)).chain(own);
        let identity = pairs.find_map(|(folder, stem)| pem_files::read_pair(folder, stem).transpose()).transpose()?;
        Ok(Credentials { roots: Some(distinct(roots)), identity, login: None })
    }

    /// The certificate files that are in use: the CA, the members' and the control planes' client certificate.
    pub fn certificate_files(&self) -> Vec<PathBuf> {
        let cas = authority::STEMS.iter().map(|stem| pem_files::certificate(&self.path, stem));
        let leaves = |folder: PathBuf| Side::BOTH.map(|side| pem_files::certificate(&folder, member::stem(side)));
        let client = pem_files::certificate(&self.path.join(control_plane::FOLDER), control_plane::CLIENT_STEM);
        let all = cas.chain(self.member_folders().flat_map(leaves)).chain([client]);
        all.filter(|file| file.symlink_metadata().is_ok()).collect()
    }

    fn member_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.manifest.members.iter().map(|placement| member::folder(&self.path, &placement.name))
    }
}

fn absolute(path: &Path) -> Result<PathBuf, Finding> {
    let absolute = std::path::absolute(path).map_err(|error| input::unreadable(path, &ReadError::Io(error)))?;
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
