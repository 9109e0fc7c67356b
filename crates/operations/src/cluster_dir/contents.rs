//! Everything in a cluster directory, in memory. A change is made to a copy, and the difference is
//! then written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use etcd_data::{Identities, Recipients};
use host::files::{Backup, Batch, FileMode};
use host::{Host, SshOptions};
use kubeadm_config::certs::Signatures;
use member_config::Side;

use super::control_plane::{self, ControlPlane};
use super::{
    ClusterCa, ClusterFile, ClusterOptions, DirectoryError, DirectoryHandle, FileSet, Known,
    Layout, MemberFiles, MemberName, absolute, authority, batch_of, cluster_file, file_set, known,
    member, stored_json,
};
use crate::runtime::{Deployment, fingerprint};

#[derive(Clone, Debug)]
pub struct ClusterDirectory {
    /// This path is absolute.
    pub path: PathBuf,
    pub options: ClusterOptions,
    /// This is None for a cluster without TLS.
    pub ca: Option<ClusterCa>,
    /// This is the CA that a rotation is moving to.
    pub next_ca: Option<ClusterCa>,
    /// This is set where the peer ports have a CA of their own.
    pub peer_ca: Option<ClusterCa>,
    pub next_peer_ca: Option<ClusterCa>,
    pub members: Vec<MemberFiles>,
    pub control_plane: ControlPlane,
    /// These are the hosts of the API servers that use the cluster.
    pub control_planes: Vec<String>,
    /// This says how the hosts were last logged in to.
    pub ssh: Option<SshOptions>,
    pub known: Known,
    /// New keys of CAs and the directory's snapshots are encrypted to these.
    pub recipients: Recipients,
    /// These open them. They are not stored.
    pub identities: Identities,
    /// These are not stored, since each command names its signer.
    pub signatures: Option<Rc<Signatures>>,
    /// These are what the hosts of new members call themselves, by the member's name. They are not
    /// stored.
    pub host_names: BTreeMap<String, String>,
}

impl ClusterDirectory {
    pub fn empty(path: &Path, options: ClusterOptions) -> Result<Self, DirectoryError> {
        Ok(Self::without_contents(absolute(path)?, options))
    }

    fn without_contents(path: PathBuf, options: ClusterOptions) -> Self {
        Self {
            path,
            options,
            ca: None,
            next_ca: None,
            peer_ca: None,
            next_peer_ca: None,
            members: Vec::new(),
            control_plane: ControlPlane::default(),
            control_planes: Vec::new(),
            ssh: None,
            known: Known::default(),
            recipients: Recipients::default(),
            identities: Identities::default(),
            signatures: None,
            host_names: BTreeMap::new(),
        }
    }

    pub fn read(host: &dyn Host, directory: &DirectoryHandle) -> Result<Self, DirectoryError> {
        let (cluster_dir, faults) = Self::salvage(host, directory);
        if let Some(fault) = faults.into_iter().next() {
            return Err(fault);
        }
        if cluster_dir.ca.is_none()
            && cluster_dir
                .members
                .iter()
                .any(|member| !member.tls_sides().is_empty())
        {
            return Err(DirectoryError::CaMissing(file_set::certificate(
                &cluster_dir.path,
                authority::CURRENT,
            )));
        }
        Ok(cluster_dir)
    }

    /// Returns the parts that can be read, which may be enough to call the cluster, and what is
    /// wrong with the others.
    pub fn salvage(
        host: &dyn Host,
        DirectoryHandle { path, cluster_file }: &DirectoryHandle,
    ) -> (Self, Vec<DirectoryError>) {
        let mut cluster_dir = Self::without_contents(path.clone(), cluster_file.options.clone());
        cluster_dir
            .control_planes
            .clone_from(&cluster_file.control_planes);
        cluster_dir.ssh.clone_from(&cluster_file.ssh);
        let mut faults = Vec::new();

        let cas = [
            &mut cluster_dir.ca,
            &mut cluster_dir.next_ca,
            &mut cluster_dir.peer_ca,
            &mut cluster_dir.next_peer_ca,
        ];
        for (slot, stem) in cas.into_iter().zip(authority::STEMS) {
            match ClusterCa::read(host, path, stem) {
                Ok(ca) => *slot = ca,
                Err(fault) => faults.push(fault.into()),
            }
        }
        for placement in &cluster_file.members {
            match MemberFiles::read(
                host,
                &member::directory(path, &placement.name),
                placement.clone(),
            ) {
                Ok(member) => cluster_dir.members.push(member),
                Err(fault) => faults.push(fault),
            }
        }
        match ControlPlane::read(host, &path.join(control_plane::DIRECTORY)) {
            Ok(control_plane) => cluster_dir.control_plane = control_plane,
            Err(fault) => faults.push(fault.into()),
        }
        match authority::read_recipients(host, path) {
            Ok(recipients) => cluster_dir.recipients = recipients,
            Err(fault) => faults.push(fault.into()),
        }
        match Known::read(host, path) {
            Ok(known) => cluster_dir.known = known,
            Err(fault) => faults.push(fault),
        }
        (cluster_dir, faults)
    }

    /// What a command names takes the place of what the directory has.
    pub fn take_choices(&mut self, control_planes: &[String], ssh: Option<&SshOptions>) {
        if !control_planes.is_empty() {
            self.control_planes = text::distinct(control_planes.iter().cloned());
        }
        self.ssh = ssh
            .cloned()
            .or(self.ssh.take())
            .filter(|ssh| *ssh != SshOptions::default());
    }

    pub fn deployment(&self, member: &MemberFiles) -> Deployment {
        let name = member.name().to_string();
        let mut files = member.host_files();
        for file in &mut files {
            let known = self
                .known
                .files
                .get(&name)
                .and_then(|files| files.get(&file.path));
            file.known = known.cloned().unwrap_or_default();
        }
        let install_dir = member.placement.install_dir.as_path().to_owned();
        let runs_in_place = matches!(self.options.layout, Layout::Local { .. });
        Deployment {
            name,
            host: member.address.peer.host.clone(),
            directory: if runs_in_place {
                install_dir.clone()
            } else {
                self.member_directory(member.name())
            },
            install_dir,
            service: member.service(),
            is_adopted: member.adopted().is_some(),
            files,
            program: self.options.etcd_binary.as_path().to_owned(),
            known_programs: self.known_programs(member),
            user: match member.adopted() {
                Some(layout) => layout.user.clone(),
                None => self.options.service_user.as_deref().map(str::to_owned),
            },
            data: member.settings.data_paths(),
        }
    }

    /// In the middle of an upgrade, the program from before it is the one that fits the data.
    fn known_programs(&self, member: &MemberFiles) -> Vec<String> {
        let mut programs = Vec::new();
        if !member.is_static_pod() {
            programs.extend(member.settings.program().map(str::to_owned));
            let before = self
                .known
                .upgrade
                .as_ref()
                .and_then(|upgrade| upgrade.before.get(&**member.name()));
            programs.extend(before.map(|before| before.program.clone()));
        }
        programs.push("etcd".to_owned());
        text::distinct(programs)
    }

    /// Ends an edit. A host that is later found with any of these contents has not been changed
    /// behind our back.
    pub fn record_contents(&mut self) {
        for member in &self.members {
            for file in member.host_files() {
                self.known
                    .note_file(member.name(), &file.path, fingerprint(&file.content));
            }
            for pair in Side::BOTH.into_iter().filter_map(|side| member.pair(side)) {
                self.known.note_certificate(&pair.leaf);
            }
        }
    }

    pub fn member(&self, name: &str) -> Option<&MemberFiles> {
        self.members.iter().find(|member| &**member.name() == name)
    }

    pub fn member_names(&self) -> Vec<String> {
        self.members
            .iter()
            .map(|member| member.name().to_string())
            .collect()
    }

    pub fn member_directory(&self, name: &MemberName) -> PathBuf {
        member::directory(&self.path, name)
    }

    /// Returns a member's data directory, where that is inside the directory.
    pub fn local_data(&self, name: &MemberName) -> Option<PathBuf> {
        matches!(self.options.layout, Layout::Local { .. })
            .then(|| self.options.layout.data_dir(name).as_path().to_owned())
    }

    /// Returns a member's data directory, unless that is inside the cluster directory.
    pub fn remote_data(&self, member: &MemberFiles) -> Option<PathBuf> {
        let data = member.settings.data_paths()?.top;
        (self.local_data(member.name()).as_ref() != Some(&data)).then_some(data)
    }

    pub fn control_plane_directory(&self) -> PathBuf {
        self.path.join(control_plane::DIRECTORY)
    }

    pub fn files(&self) -> Result<FileSet, DirectoryError> {
        let cluster_file = ClusterFile {
            format_version: cluster_file::FORMAT_VERSION,
            options: self.options.clone(),
            members: self
                .members
                .iter()
                .map(|member| member.placement.clone())
                .collect(),
            control_planes: self.control_planes.clone(),
            ssh: self.ssh.clone(),
        };
        let mut files = FileSet::from([(
            self.path.join(cluster_file::FILE),
            stored_json::text_of(&cluster_file)?,
        )]);
        for (ca, stem) in [&self.ca, &self.next_ca, &self.peer_ca, &self.next_peer_ca]
            .into_iter()
            .zip(authority::STEMS)
        {
            if let Some(ca) = ca {
                ca.put(&mut files, &self.path, stem);
            }
        }
        for member in &self.members {
            files.extend(member.files(&self.member_directory(member.name()))?);
        }
        if !self.recipients.is_empty() {
            files.insert(
                self.path.join(authority::RECIPIENTS),
                self.recipients.text(),
            );
        }
        if self.known != Known::default() {
            files.insert(
                self.path.join(known::FILE),
                stored_json::text_of(&self.known)?,
            );
        }
        self.control_plane
            .put(&mut files, &self.control_plane_directory());
        Ok(files)
    }

    /// What the directory has merely seen of the cluster does not count.
    pub fn differs_from(&self, before: &FileSet) -> Result<bool, DirectoryError> {
        let seen = self.path.join(known::FILE);
        let is_content = |(path, _): &(&PathBuf, &String)| **path != seen;
        Ok(self
            .files()?
            .iter()
            .filter(is_content)
            .ne(before.iter().filter(is_content)))
    }

    /// Plans the files that differ from `before`. A key that is replaced is backed up, and a CA's
    /// stays within `ca/`.
    pub fn plan_writes(&self, before: &FileSet) -> Result<Batch, DirectoryError> {
        let mut changed = self.files()?;
        changed.retain(|path, text| before.get(path) != Some(text));
        let mut batch = batch_of(changed);
        let private = self.private_member_files();
        for entry in &mut batch.0 {
            if private.contains(&entry.path) {
                entry.mode = FileMode::Private;
            }
            entry.backup = match entry
                .path
                .parent()
                .and_then(|parent| parent.strip_prefix(&self.path).ok())
            {
                Some(relative) if relative == Path::new("ca") => Backup::Beside,
                Some(relative) if file_set::is_key(&entry.content) => {
                    Backup::In(self.path.join("backups").join(relative))
                }
                _ => Backup::None,
            };
        }
        Ok(batch)
    }

    /// A file that is private on its host may hold a password, so its copy is private too.
    pub(super) fn private_member_files(&self) -> Vec<PathBuf> {
        let mut copies = Vec::new();
        for member in &self.members {
            let directory = self.member_directory(member.name());
            let private = member
                .host_files()
                .into_iter()
                .filter(|file| file.is_private);
            copies.extend(private.map(|file| member.copy_of(&file.path, &directory)));
        }
        copies
    }

    /// Returns the second copy of each adopted member that release 0.1.0 kept beside its real
    /// files. Nothing reads them.
    pub fn shadow_copies(&self) -> Vec<PathBuf> {
        let adopted = self
            .members
            .iter()
            .filter(|member| member.adopted().is_some());
        let parts = [
            super::standard_layout::ENV_FILE,
            super::standard_layout::UNIT_FILE,
            "pki",
        ];
        adopted
            .flat_map(|member| parts.map(|part| self.member_directory(member.name()).join(part)))
            .collect()
    }
}
