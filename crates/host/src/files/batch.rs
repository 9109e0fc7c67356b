//! Files that are to be written as one change.

use std::path::{Path, PathBuf};

use report::{Action, Verb};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileMode {
    Public,
    Private,
    /// The file keeps the mode of the one that it replaces.
    Kept,
}

impl FileMode {
    /// Returns the permission bits of a new file.
    pub(super) fn bits(self) -> u32 {
        if self == Self::Public { 0o644 } else { 0o600 }
    }
}

/// This says where a private copy of the file being replaced goes.
#[derive(Clone, Debug)]
pub enum Backup {
    None,
    Beside,
    In(PathBuf),
}

#[derive(Clone)]
pub struct Entry {
    pub path: PathBuf,
    pub content: Vec<u8>,
    pub mode: FileMode,
    pub backup: Backup,
}

/// This is what is wanted, whatever the disk holds.
#[derive(Clone, Default)]
pub struct Batch(pub Vec<Entry>);

impl Batch {
    pub fn write(
        &mut self,
        path: impl Into<PathBuf>,
        content: impl Into<Vec<u8>>,
        mode: FileMode,
    ) -> &mut Entry {
        let path = path.into();
        self.0.retain(|entry| entry.path != path);
        self.0.push_mut(Entry {
            path,
            content: content.into(),
            mode,
            backup: Backup::None,
        })
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|entry| entry.path == path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Create,
    Replace,
    /// The file already has this content.
    Keep,
    Backup,
}

/// This is a batch held against a disk.
pub struct Changes(pub Vec<(Effect, Entry)>);

impl Changes {
    pub fn writes(&self) -> impl Iterator<Item = &Entry> {
        self.0
            .iter()
            .filter(|(effect, _)| *effect != Effect::Keep)
            .map(|(_, entry)| entry)
    }

    pub fn replaced(&self) -> impl Iterator<Item = &Path> {
        self.0
            .iter()
            .filter(|(effect, _)| *effect == Effect::Replace)
            .map(|(_, entry)| entry.path.as_path())
    }

    pub fn actions(&self) -> impl Iterator<Item = Action> {
        self.0.iter().map(|(effect, entry)| {
            let verb = match effect {
                Effect::Create => Verb::Created,
                Effect::Replace => Verb::Replaced,
                Effect::Keep => Verb::Reused,
                Effect::Backup => Verb::BackedUp,
            };
            verb.of(entry.path.display())
        })
    }
}
