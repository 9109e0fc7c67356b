//! Why a file could not be written.

use std::io;
use std::path::{Path, PathBuf};

use report::codes::general;
use report::{Finding, Location};

use crate::error::HostError;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("cannot write {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("another run of kubeadm-etcd is working in {}", .0.display())]
    Locked(PathBuf),
    #[error(transparent)]
    Host(#[from] HostError),
}

impl WriteError {
    pub fn io(path: &Path, source: io::Error) -> Self {
        Self::Io {
            path: path.to_owned(),
            source,
        }
    }
}

impl From<WriteError> for Finding {
    fn from(error: WriteError) -> Self {
        let (code, fix, path) = match &error {
            WriteError::Host(error) => return error.clone().into(),
            WriteError::Io { path, .. } => (
                &general::WRITE_FAILED,
                "make the directory writable, with free space, and run the command again",
                path,
            ),
            WriteError::Locked(directory) => (
                &general::DIRECTORY_LOCKED,
                "wait for the other run to finish",
                directory,
            ),
        };
        code.finding(error.to_string(), fix)
            .at(&Location::of_file(path))
    }
}
