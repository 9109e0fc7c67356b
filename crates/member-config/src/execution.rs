//! Where a member runs: its user, its view of the disk, and its network.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use host::Host;
use report::Located;

use super::Word;

#[derive(Clone, Debug, Default)]
pub struct Execution {
    /// This is a name or a number. This is None for root, and where the file does not say.
    pub user: Option<Located<String>>,
    pub groups: Vec<String>,
    /// This is what relative paths start from, if that is known.
    pub working_directory: Option<PathBuf>,
    pub container: Option<Container>,
    pub starter: Starter,
    pub program: Option<Located<String>>,
    /// This is set only for a Pod.
    pub image: Option<Located<String>>,
    /// Every key and value of a unit's `[Service]` section and of its drop-ins', in order.
    pub service: Vec<(String, String)>,
}

/// This is what stands between a member's file and etcd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Starter {
    /// Nothing does, or only a shell in the same file.
    #[default]
    Itself,
    /// This is a script or a container engine, which was followed.
    Wrapper,
    /// This is a program that could not be followed.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub mounts: Vec<Mount>,
    pub shares_host_network: bool,
    /// This tells whether something else may bring more mounts.
    pub has_unread_mounts: bool,
    /// These are its own ports that ports of the host lead to.
    pub published: Vec<Located<RangeInclusive<u16>>>,
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub target: PathBuf,
    pub storage: Storage,
    pub is_read_only: bool,
}

/// This is what is behind a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    /// This is a path of the member's host, which `--rootfs` applies to.
    Host(PathBuf),
    /// This is a path that was given relative to the member's file.
    Local(PathBuf),
    /// This is a volume or a Secret, or a place that cannot be told.
    Opaque,
    /// This is a mount that ends with the Pod or the container.
    Scratch,
    /// The path is in no mount, and so in the container's own layer.
    Image,
}

impl Execution {
    /// Returns what decides the release that runs.
    pub fn source(&self) -> Option<&Located<String>> {
        self.image.as_ref().or(self.program.as_ref())
    }

    /// Returns what is behind a path that etcd opens.
    pub fn storage(&self, path: &str) -> Storage {
        if Word::has_placeholder(path) {
            return Storage::Opaque;
        }
        let path = self.absolute(path);
        let Some(container) = &self.container else {
            return path.map_or(Storage::Opaque, Storage::Host);
        };
        let Some((path, mount)) = path
            .as_ref()
            .and_then(|path| Some((path, container.mount_of(path)?)))
        else {
            return if container.has_unread_mounts {
                Storage::Opaque
            } else {
                Storage::Image
            };
        };
        let inside = |base: &Path| {
            base.components()
                .chain(path.components().skip(mount.target.components().count()))
                .collect()
        };
        match &mount.storage {
            Storage::Host(base) => Storage::Host(inside(base)),
            Storage::Local(base) => Storage::Local(inside(base)),
            other => other.clone(),
        }
    }

    pub fn is_read_only(&self, path: &str) -> bool {
        let mount = self.container.as_ref().zip(self.absolute(path));
        mount.is_some_and(|(container, path)| {
            container
                .mount_of(&path)
                .is_some_and(|mount| mount.is_read_only)
        })
    }

    /// Tells whether its addresses and ports are the host's.
    pub fn is_on_host_network(&self) -> bool {
        self.container
            .as_ref()
            .is_none_or(|container| container.shares_host_network)
    }

    fn absolute(&self, path: &str) -> Option<PathBuf> {
        if path.starts_with('/') {
            Some(path.into())
        } else {
            Some(self.working_directory.as_ref()?.join(path))
        }
    }
}

impl Container {
    fn mount_of(&self, path: &Path) -> Option<&Mount> {
        let covering = self
            .mounts
            .iter()
            .filter(|mount| path.starts_with(&mount.target));
        covering.max_by_key(|mount| mount.target.components().count())
    }
}

impl Storage {
    /// Returns where it can be read on this machine.
    pub fn on_disk(&self, host: &dyn Host) -> Option<PathBuf> {
        self.path().map(|path| {
            if matches!(self, Self::Host(_)) {
                host.resolve(path)
            } else {
                path.to_owned()
            }
        })
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Host(path) | Self::Local(path) => Some(path),
            Self::Opaque | Self::Scratch | Self::Image => None,
        }
    }
}
