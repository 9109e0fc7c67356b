//! A member's certificate files, once they are loaded.

use std::path::PathBuf;

use kubeadm_config::certs::PemFile;
use member_config::Side;
use pki::{Certificate, Identity, PrivateKey};
use report::Finding;

/// This is a certificate file or a CA file that could be loaded.
pub struct Loaded {
    pub file: PemFile,
    /// This is never empty.
    pub certificates: Vec<Certificate>,
    pub(super) key: Option<PrivateKey>,
    pub key_path: Option<PathBuf>,
}

impl Loaded {
    pub fn leaf(&self) -> &Certificate {
        &self.certificates[0]
    }

    pub fn identity(&self) -> Option<Identity> {
        Identity::new(&self.certificates, self.key.clone()?)
    }
}

#[derive(Default)]
pub struct PortFiles {
    pub serving: Option<Loaded>,
    /// This is set only where it is not the serving pair.
    pub calling: Option<Loaded>,
    pub ca: Option<Loaded>,
}

impl PortFiles {
    pub fn caller(&self) -> Option<&Loaded> {
        self.calling.as_ref().or(self.serving.as_ref())
    }
}

#[derive(Default)]
pub struct Pki {
    pub client: PortFiles,
    pub peer: PortFiles,
    /// This says why files did not load.
    pub faults: Vec<Finding>,
    /// This tells whether they were read from the paths that etcd will open.
    pub is_in_place: bool,
    /// This says why some or all of them were not read.
    pub unread: Option<&'static str>,
    /// Peers are checked against these where no CA is set for them. Otherwise this is empty.
    pub system_roots: Vec<Certificate>,
}

impl Pki {
    pub fn of(&self, side: Side) -> &PortFiles {
        if side == Side::Client {
            &self.client
        } else {
            &self.peer
        }
    }
}
