//! One member: its real files, and the settings and certificates that are read from them.

use std::path::{Path, PathBuf};

use host::Host;
use kubeadm_config::certs::{Leaf, PemFile};
use member_config::Side;
use net::{Endpoint, Scheme};
use observe::members::MemberAtHost;
use pki::{Certificate, Identity};

use super::adopted_layout::{self, AdoptedLayout};
use super::standard_layout::{self, PEER_TRUSTED_FILE, TRUSTED_FILE};
use super::{DirectoryError, FileSet, MemberName, MemberSettings, MemberUrls, Placement, file_set};
use crate::runtime::{FileRole, HostFile, Service};

pub(super) fn directory(cluster_directory: &Path, name: &MemberName) -> PathBuf {
    cluster_directory.join("members").join(&**name)
}

pub(super) fn leaf(side: Side) -> Leaf {
    if side == Side::Client {
        Leaf::MemberServer
    } else {
        Leaf::MemberPeer
    }
}

#[derive(Clone, Debug)]
pub(super) enum MemberLayout {
    Standard,
    Adopted(AdoptedLayout),
}

#[derive(Clone, Debug)]
pub struct MemberFiles {
    pub placement: Placement,
    pub settings: MemberSettings,
    /// These are the URLs as the member was read or made. Only the schemes change later, and
    /// `settings` has the current ones.
    pub address: MemberUrls,
    /// These are the CAs that the client port trusts, and the peer port too unless it has its own.
    pub trusted: Vec<Certificate>,
    pub peer_trusted: Option<Vec<Certificate>>,
    pub(super) layout: MemberLayout,
    server: Option<Identity>,
    peer: Option<Identity>,
}

impl MemberFiles {
    /// Returns a member that has no certificates yet.
    pub(super) fn new(
        placement: Placement,
        layout: MemberLayout,
        settings: MemberSettings,
    ) -> Result<Self, DirectoryError> {
        let address = settings.address()?;
        Ok(Self {
            placement,
            settings,
            address,
            trusted: Vec::new(),
            peer_trusted: None,
            layout,
            server: None,
            peer: None,
        })
    }

    /// Reads from the member's part of the cluster directory, or from a backup of it.
    pub fn read(
        host: &dyn Host,
        directory: &Path,
        placement: Placement,
    ) -> Result<Self, DirectoryError> {
        let mut member = Self::read_settings(host, directory, placement)?;
        match &mut member.layout {
            MemberLayout::Standard => member.read_standard_pki(host, directory)?,
            MemberLayout::Adopted(layout) => {
                layout.read_tls_texts(host, directory)?;
                member.read_adopted_pki(host, directory)?;
            }
        }
        Ok(member)
    }

    /// Reads no certificate and no key.
    pub(super) fn read_settings(
        host: &dyn Host,
        directory: &Path,
        placement: Placement,
    ) -> Result<Self, DirectoryError> {
        let (layout, settings) = match AdoptedLayout::read(host, directory)? {
            Some((layout, files)) => (
                MemberLayout::Adopted(layout),
                MemberSettings::new(&placement.name, files)?,
            ),
            None => (
                MemberLayout::Standard,
                standard_layout::read_settings(host, directory, &placement)?,
            ),
        };
        Self::new(placement, layout, settings)
    }

    fn read_standard_pki(
        &mut self,
        host: &dyn Host,
        directory: &Path,
    ) -> Result<(), DirectoryError> {
        self.trusted = file_set::read_bundle(host, &directory.join(TRUSTED_FILE))?;
        let for_peers = file_set::read_bundle(host, &directory.join(PEER_TRUSTED_FILE))?;
        self.peer_trusted = (!for_peers.is_empty()).then_some(for_peers);
        self.server = file_set::read_pair(host, directory, leaf(Side::Client).stem())?;
        self.peer = file_set::read_pair(host, directory, leaf(Side::Peer).stem())?;
        Ok(())
    }

    fn read_adopted_pki(
        &mut self,
        host: &dyn Host,
        directory: &Path,
    ) -> Result<(), DirectoryError> {
        for side in Side::BOTH {
            let open = |flag| {
                self.tls_path(flag)
                    .map(|path| PemFile::read(host, &self.copy_of(&path, directory)))
            };
            let [certificate, key, ca] =
                [side.flags().certificate, side.flags().key, side.flags().ca].map(open);
            if let (Some(certificate), Some(key)) = (certificate, key)
                && let Some(pair) = file_set::identity(&certificate, &key)?
            {
                self.set_pair(side, pair);
            }
            if let Some(ca) = ca {
                self.take_bundle(side, text::distinct(ca.ca_bundle()?));
            }
        }
        Ok(())
    }

    /// Takes the CAs from a port's own file, the client port's first.
    pub(super) fn take_bundle(&mut self, side: Side, bundle: Vec<Certificate>) {
        let is_same =
            bundle.len() == self.trusted.len() && bundle.iter().all(|ca| self.trusted.contains(ca));
        if self.trusted.is_empty() {
            self.trusted = bundle;
        } else if side == Side::Peer && !is_same {
            self.peer_trusted = Some(bundle);
        }
    }

    /// Returns the files that a step installs on the member's host.
    pub(super) fn host_files(&self) -> Vec<HostFile> {
        let mut files = Vec::new();
        let mut add = |path: PathBuf, content: String, role: FileRole| {
            if files.iter().all(|file: &HostFile| file.path != path) {
                let is_private =
                    file_set::is_key(content.as_bytes()) || self.has_private_settings_at(&path);
                files.push(HostFile {
                    ownership: self.adopted().and_then(|layout| layout.ownership_of(&path)),
                    path,
                    content,
                    role,
                    is_private,
                    known: Vec::new(),
                });
            }
        };
        for (path, text) in self.pair_files() {
            add(path, text, FileRole::CertificateOrKey);
        }
        for (path, text) in self.trusted_files() {
            add(path, text, FileRole::TrustedCas);
        }
        for (path, text) in self.settings.files().editable() {
            add(path.clone(), text.clone(), FileRole::Settings);
        }
        files
    }

    /// Returns all that the member's part of the cluster directory holds, for a part that lies at
    /// `directory`.
    pub fn files(&self, directory: &Path) -> Result<FileSet, DirectoryError> {
        let on_host = self
            .pair_files()
            .into_iter()
            .chain(self.trusted_files())
            .chain(self.settings.files().texts.clone());
        let mut files: FileSet = on_host
            .map(|(path, text)| (self.copy_of(&path, directory), text))
            .collect();
        if let MemberLayout::Adopted(layout) = &self.layout {
            files.insert(
                directory.join(adopted_layout::FILE),
                layout.text(self.settings.files())?,
            );
        }
        Ok(files)
    }

    /// Returns where a part of the cluster directory that lies at `directory` keeps a file of the
    /// member's host.
    pub fn copy_of(&self, on_host: &Path, directory: &Path) -> PathBuf {
        match self.layout {
            MemberLayout::Standard => standard_layout::copy_of(on_host, &self.placement, directory),
            MemberLayout::Adopted(_) => adopted_layout::copy_of(on_host, directory),
        }
    }

    fn pair_files(&self) -> FileSet {
        let mut files = FileSet::new();
        for side in Side::BOTH {
            match (&self.layout, self.pair(side)) {
                (MemberLayout::Adopted(layout), Some(pair)) => {
                    files.extend(layout.pair_files(side, pair))
                }
                (_, pair) => file_set::put_pair(
                    &mut files,
                    self.placement.install_dir.as_path(),
                    leaf(side).stem(),
                    pair,
                ),
            }
        }
        files
    }

    fn trusted_files(&self) -> FileSet {
        if let MemberLayout::Adopted(layout) = &self.layout {
            return Side::BOTH
                .into_iter()
                .filter_map(|side| layout.trusted_file(side, self.trusted_on(side)))
                .collect();
        }
        let mut files = FileSet::new();
        let install_dir = self.placement.install_dir.as_path();
        file_set::put_bundle(&mut files, install_dir.join(TRUSTED_FILE), &self.trusted);
        file_set::put_bundle(
            &mut files,
            install_dir.join(PEER_TRUSTED_FILE),
            self.peer_trusted.as_deref().unwrap_or(&[]),
        );
        files
    }

    fn has_private_settings_at(&self, path: &Path) -> bool {
        self.adopted()
            .is_some_and(|layout| layout.private.contains(path))
    }

    pub(super) fn adopted(&self) -> Option<&AdoptedLayout> {
        if let MemberLayout::Adopted(layout) = &self.layout {
            Some(layout)
        } else {
            None
        }
    }

    pub fn name(&self) -> &MemberName {
        &self.placement.name
    }

    pub fn at_host(&self) -> MemberAtHost {
        MemberAtHost {
            name: self.name().to_string(),
            host: self.address.peer.host.to_string(),
        }
    }

    pub fn service(&self) -> Service {
        let standard = || Service::Unit(standard_layout::unit_name(&self.placement));
        self.adopted()
            .map_or_else(standard, |layout| layout.service.clone())
    }

    pub fn is_static_pod(&self) -> bool {
        matches!(self.service(), Service::StaticPod(_))
    }

    pub fn pair(&self, side: Side) -> Option<&Identity> {
        if side == Side::Client {
            self.server.as_ref()
        } else {
            self.peer.as_ref()
        }
    }

    pub(super) fn set_pair(&mut self, side: Side, pair: Identity) {
        let slot = if side == Side::Client {
            &mut self.server
        } else {
            &mut self.peer
        };
        *slot = Some(pair);
    }

    pub fn trusted_on(&self, side: Side) -> &[Certificate] {
        match (side, &self.peer_trusted) {
            (Side::Peer, Some(own)) => own,
            _ => &self.trusted,
        }
    }

    pub fn advertised(&self, side: Side) -> Vec<Endpoint> {
        self.settings.urls(side.flags().advertise)
    }

    /// Returns the schemes that a port listens with, http first.
    pub fn schemes(&self, side: Side) -> Vec<Scheme> {
        let urls = self.settings.urls(side.flags().listen);
        [Scheme::Http, Scheme::Https]
            .into_iter()
            .filter(|&scheme| urls.iter().any(|url| url.scheme == scheme))
            .collect()
    }

    pub fn set_schemes(&mut self, side: Side, schemes: &[Scheme]) -> Result<(), DirectoryError> {
        self.settings.set_schemes(side.flags().listen, schemes)?;
        self.settings.set_schemes(side.flags().advertise, schemes)
    }

    /// Returns the host's path of a certificate, a key or a file of CAs, if the cluster directory
    /// manages that file.
    pub fn tls_path(&self, flag: &str) -> Option<PathBuf> {
        match &self.layout {
            MemberLayout::Standard => self.settings.get(flag).map(PathBuf::from),
            MemberLayout::Adopted(layout) => layout.tls_paths.get(flag).cloned(),
        }
    }

    pub fn has_tls(&self, side: Side) -> bool {
        self.tls_path(side.flags().certificate).is_some()
    }

    /// Returns the ports that have a certificate.
    pub fn tls_sides(&self) -> Vec<Side> {
        Side::BOTH
            .into_iter()
            .filter(|&side| self.has_tls(side))
            .collect()
    }

    pub fn demands_certificates(&self, side: Side) -> bool {
        self.tls_path(side.flags().ca).is_some()
    }
}
