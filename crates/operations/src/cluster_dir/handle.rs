//! An opened cluster directory. Opening takes no lock, and reads no key.

use std::path::{Path, PathBuf};

use host::{Host, SshOptions};
use member_config::Side;
use net::Endpoint;
use observe::members::MemberAtHost;

use super::{
    ClusterFile, ClusterOptions, DirectoryError, MemberFiles, authority, cluster_file,
    control_plane, file_set, member,
};

#[derive(Clone, Debug)]
pub struct DirectoryHandle {
    /// This path is absolute.
    pub path: PathBuf,
    pub(super) cluster_file: ClusterFile,
}

impl DirectoryHandle {
    pub fn open(host: &dyn Host, path: &Path) -> Result<Self, DirectoryError> {
        Self::open_if_present(host, path)?
            .ok_or_else(|| DirectoryError::NotAClusterDirectory(path.to_owned()))
    }

    pub fn open_if_present(host: &dyn Host, path: &Path) -> Result<Option<Self>, DirectoryError> {
        let Some(source) = host.text_if_present(&path.join(cluster_file::FILE))? else {
            return Ok(None);
        };
        Ok(Some(Self {
            path: absolute(path)?,
            cluster_file: ClusterFile::parse(&source)?,
        }))
    }

    pub fn ssh(&self) -> Option<&SshOptions> {
        self.cluster_file.ssh.as_ref()
    }

    pub fn options(&self) -> &ClusterOptions {
        &self.cluster_file.options
    }

    pub fn control_planes(&self) -> &[String] {
        &self.cluster_file.control_planes
    }

    /// Returns the certificate's and the key's file of the CA that signs etcd's clients.
    pub fn ca_files(&self) -> (PathBuf, PathBuf) {
        (
            file_set::certificate(&self.path, authority::CURRENT),
            file_set::key(&self.path, authority::CURRENT),
        )
    }

    /// Returns each member's name and its host.
    pub fn hosts(&self, host: &dyn Host) -> Result<Vec<MemberAtHost>, DirectoryError> {
        let members = self.members(host)?;
        Ok(members.iter().map(MemberFiles::at_host).collect())
    }

    /// Returns the best of each member's advertised client URLs: https before http, and loopback
    /// last.
    pub fn endpoints(&self, host: &dyn Host) -> Result<Vec<Endpoint>, DirectoryError> {
        Ok(self
            .members(host)?
            .into_iter()
            .map(|member| member.address.client)
            .collect())
    }

    /// Returns the certificate files in use, each with its name in a report: the CAs', the members'
    /// and the client's.
    pub fn certificate_files(
        &self,
        host: &dyn Host,
    ) -> Result<Vec<(String, PathBuf)>, DirectoryError> {
        let standard = |stem: String| (stem.clone(), file_set::certificate(&self.path, &stem));
        let mut files = Vec::from(authority::STEMS.map(|stem| standard(stem.to_owned())));
        for member in self.members(host)? {
            let directory = member::directory(&self.path, member.name());
            for side in Side::BOTH {
                let (name, mut path) = standard(format!(
                    "members/{}/{}",
                    member.name(),
                    member::leaf(side).stem()
                ));
                if member.adopted().is_some() {
                    let Some(on_host) = member.tls_path(side.flags().certificate) else {
                        continue;
                    };
                    path = member.copy_of(&on_host, &directory);
                }
                files.push((name, path));
            }
        }
        files.push(standard(format!(
            "{}/{}",
            control_plane::DIRECTORY,
            control_plane::client_stem()
        )));
        files.retain(|(_, path)| !host.is_absent(path));
        Ok(files)
    }

    fn members(&self, host: &dyn Host) -> Result<Vec<MemberFiles>, DirectoryError> {
        let placements = self.cluster_file.members.iter().cloned();
        placements
            .map(|placement| {
                MemberFiles::read_settings(
                    host,
                    &member::directory(&self.path, &placement.name),
                    placement,
                )
            })
            .collect()
    }
}

pub fn absolute(path: &Path) -> Result<PathBuf, DirectoryError> {
    let absolute = std::path::absolute(path).map_err(|error| DirectoryError::Unreadable {
        path: path.to_owned(),
        source: error.into(),
    })?;
    Ok(absolute.components().collect())
}
