//! A node's files, as they are or as they will be once a batch is written.

use std::path::{Path, PathBuf};

use super::certificates::PemFile;
use crate::files::{Batch, Root};
use crate::kubeadm::{Cluster, External, FileSetting};

#[derive(Clone, Copy)]
pub struct Disk<'a> {
    root: &'a Root,
    planned: Option<&'a Batch>,
}

impl<'a> Disk<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self { root, planned: None }
    }

    pub fn after(root: &'a Root, planned: &'a Batch) -> Self {
        Self { root, planned: Some(planned) }
    }

    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.resolve(path)
    }

    /// The path is a config's.
    pub fn pem(&self, path: &Path) -> PemFile {
        let path = self.resolve(path);
        match self.planned.and_then(|batch| batch.content_of(&path)) {
            Some(content) => PemFile::in_memory(&path, content.to_vec()),
            None => PemFile::read(&path),
        }
    }

    /// A file in `certificatesDir`.
    pub fn pki(&self, cluster: &Cluster, stem: &str, extension: &str) -> PemFile {
        self.pem(&cluster.pki_path(stem, extension))
    }

    pub fn external(&self, external: &External, setting: FileSetting) -> Option<PemFile> {
        external.file(setting).map(|path| self.pem(&path.value).named_by(setting.key(), &path.location))
    }
}
