//! A member's data on its host. It is copied and moved, and never deleted.

use std::path::{Path, PathBuf};

use host::files::WriteError;
use host::{Disk, Local};
use text::shell;

use super::Deployment;

const STAGED: &str = "restored";

/// Where the data lies. The data directory itself may be a mount point, or hold other things, so it stays.
pub struct DataPaths {
    member: PathBuf,
    /// Only where the log is kept apart.
    wal: Option<PathBuf>,
}

impl DataPaths {
    pub fn of(member: &Deployment) -> Option<Self> {
        Some(Self { member: member.data_dir.as_ref()?.join("member"), wal: member.wal_dir.clone() })
    }

    fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.member).chain(&self.wal)
    }

    /// The two folders of etcd's usual layout, each with its place here under a name with this ending.
    fn parts(&self, ending: &str) -> [(&'static str, PathBuf); 2] {
        let member = self.member.with_added_extension(ending);
        let wal = self.wal.as_ref().map_or_else(|| member.join("wal"), |wal| wal.with_added_extension(ending));
        [("snap", member.join("snap")), ("wal", wal)]
    }

    /// For the user to run.
    pub fn commands_to_set_aside(&self, ending: &str) -> Vec<String> {
        let command = |root: &PathBuf| {
            format!(
                "[ ! -e {0} ] || mv -T {0} {1}",
                shell(root.display()),
                shell(root.with_added_extension(ending).display())
            )
        };
        self.roots().map(command).collect()
    }

    /// Each folder on the host, and the same in a copy.
    pub fn beside(&self, copy: &Path) -> [(PathBuf, PathBuf); 2] {
        self.parts("").map(|(name, folder)| (folder, copy.join(name)))
    }
}

pub struct Data {
    pub(super) disk: Box<dyn Disk + Send>,
    pub(super) paths: DataPaths,
    pub(super) user: Option<String>,
}

impl Data {
    /// A member that has never joined leaves a database, and no log.
    pub fn exists(&self) -> Result<bool, WriteError> {
        let [_, (_, wal)] = self.paths.parts("");
        Ok(self.disk.names(&wal)?.iter().flatten().any(|name| name.extension().is_some_and(|end| end == "wal")))
    }

    /// To a folder on this machine, which then stands for `member`. etcd must have ended.
    pub fn copy_to(&self, copy: &Path) -> Result<(), WriteError> {
        let is_needed = |name: &PathBuf| {
            name == Path::new("db")
                || name.extension().is_some_and(|end| ["wal", "snap", "db"].iter().any(|it| end == *it))
        };
        for (folder, here) in self.paths.beside(copy) {
            for name in self.disk.names(&folder)?.into_iter().flatten().filter(is_needed) {
                self.disk.fetch(&folder.join(&name), &here.join(&name))?;
            }
        }
        Ok(())
    }

    /// Puts a `member` folder of this machine beside the data, which stays in use.
    pub fn stage(&self, built: &Path) -> Result<(), WriteError> {
        self.discard_staged()?;
        for (part, folder) in self.paths.parts(STAGED) {
            for name in Local::default().names(&built.join(part))?.into_iter().flatten() {
                self.disk.send(&built.join(part).join(&name), &folder.join(&name))?;
            }
        }
        self.paths.roots().try_for_each(|root| self.disk.give(&root.with_added_extension(STAGED), self.user.as_deref()))
    }

    pub fn discard_staged(&self) -> Result<(), WriteError> {
        self.paths.roots().try_for_each(|root| self.disk.discard(&root.with_added_extension(STAGED)))
    }

    /// Puts what was staged in the data's place, unless that is done. Says where the data went.
    pub fn swap(&self, ending: &str) -> Result<Vec<PathBuf>, WriteError> {
        let mut moved = Vec::new();
        for root in self.paths.roots() {
            if self.disk.names(&root.with_added_extension(STAGED))?.is_some() {
                moved.extend(self.move_aside(root, ending)?);
                self.disk.rename(&root.with_added_extension(STAGED), root)?;
            }
        }
        Ok(moved)
    }

    /// Takes back a [`Self::swap`], however far it got.
    pub fn swap_back(&self, ending: &str) -> Result<(), WriteError> {
        let undone = format!("undone-{ending}");
        for root in self.paths.roots() {
            let (before, is_staged) =
                (root.with_added_extension(ending), self.disk.names(&root.with_added_extension(STAGED))?.is_some());
            let was_moved = self.disk.names(&root.with_added_extension(&undone))?.is_some();
            if !is_staged && !was_moved {
                self.move_aside(root, &undone)?;
            }
            self.disk.rename(&before, root)?;
        }
        Ok(())
    }

    /// Says where it went.
    pub fn set_aside(&self, ending: &str) -> Result<Vec<PathBuf>, WriteError> {
        self.paths.roots().filter_map(|root| self.move_aside(root, ending).transpose()).collect()
    }

    fn move_aside(&self, root: &Path, ending: &str) -> Result<Option<PathBuf>, WriteError> {
        let aside = (&*self.disk as &dyn host::Host).unused_path(&root.with_added_extension(ending), "");
        self.disk.names(root)?.map(|_| self.disk.rename(root, &aside).map(|()| aside)).transpose()
    }
}
