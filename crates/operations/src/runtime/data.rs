//! A member's data on its host. It is copied and moved, and never deleted.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use etcd_data::{DataDirectory, DataPaths, Effort, Log, logged_cluster_id, stored_revision};
use host::clock::{POLL_INTERVAL, SystemClock, wait_until};
use host::{Host, Local};
use text::shell;

use super::RuntimeError;

/// New data waits beside the old, in `member.restored`.
const STAGED: &str = "restored";
/// A process that was told to stop may hold its database for a moment longer.
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// These are the directories that a member's data is made of.
pub struct DataLayout(pub(super) DataPaths);

/// This is one of etcd's two directories on the host, and the same in a copy on this machine.
pub struct CopiedDir {
    pub on_host: PathBuf,
    pub in_copy: PathBuf,
}

impl DataLayout {
    /// Returns the directories that are moved as a whole: `member`, and the log's if that is kept
    /// apart.
    fn roots(&self) -> Vec<PathBuf> {
        let member = self.0.member_dir();
        if self.0.log.starts_with(&member) {
            vec![member]
        } else {
            vec![member, self.0.log.clone()]
        }
    }

    /// Returns where one of etcd's directories is while its root has this extension.
    fn moved(&self, dir: &Path, extension: &str) -> PathBuf {
        let member = self.0.member_dir();
        match dir.strip_prefix(&member) {
            Ok(inside) => member.with_added_extension(extension).join(inside),
            Err(_) => dir.with_added_extension(extension),
        }
    }

    /// `copy` stands for `member`, and has etcd's usual layout.
    pub fn copied_to(&self, copy: &Path) -> [CopiedDir; 2] {
        [
            CopiedDir {
                on_host: self.0.snapshots(),
                in_copy: copy.join("snap"),
            },
            CopiedDir {
                on_host: self.0.log.clone(),
                in_copy: copy.join("wal"),
            },
        ]
    }

    /// Returns the commands with which the operator moves the data aside.
    pub fn commands_to_set_aside(&self, extension: &str) -> Vec<String> {
        let command = |root: &PathBuf| {
            let aside = root.with_added_extension(extension);
            format!(
                "[ ! -e {0} ] || mv -T {0} {1}",
                shell(root.display()),
                shell(aside.display())
            )
        };
        self.roots().iter().map(command).collect()
    }
}

/// This is what tells the data that was built for a new cluster from all other data.
#[derive(Clone, Copy, Debug)]
pub struct SeedEvidence {
    /// No earlier cluster has reached this revision.
    pub revision: i64,
    /// A journal of format 2 does not have it.
    pub cluster_id: Option<u64>,
}

/// This says where the data of a new cluster is on the seed member's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeedData {
    /// At least one of its directories still waits beside the old data.
    Staged,
    InPlace,
    Missing,
}

pub struct MemberData {
    pub(super) host: Rc<dyn Host>,
    pub(super) layout: DataLayout,
    pub(super) user: Option<String>,
}

impl MemberData {
    /// A member that has never joined leaves a database and no log, which does not count.
    pub fn exists(&self) -> Result<bool, RuntimeError> {
        Ok(self.layout.0.has_log(&*self.host)?)
    }

    pub fn is_in_use(&self) -> Result<bool, RuntimeError> {
        Ok(self.host.is_locked(&self.layout.0.database())? == Some(true))
    }

    /// Returns the member's write-ahead log as far as it is valid, or None if it has none.
    pub fn log(&self) -> Result<Option<Log>, RuntimeError> {
        let paths = &self.layout.0;
        let data = DataDirectory::read(paths.clone(), Effort::REMOTE, &*self.host)
            .map_err(unreadable(&paths.top))?;
        Ok(data.has_log().then_some(data.log))
    }

    /// Copies the data to a directory on this machine, which then stands for `member`.
    pub fn copy_to(&self, copy: &Path) -> Result<(), RuntimeError> {
        self.require_unused()?;
        let is_needed = |name: &str| {
            name == "db"
                || [".wal", ".snap", ".db"]
                    .iter()
                    .any(|end| name.ends_with(end))
        };
        for CopiedDir { on_host, in_copy } in self.layout.copied_to(copy) {
            Local::default().create_private_dir(&in_copy)?;
            for file in self
                .host
                .list(&on_host)?
                .into_iter()
                .flatten()
                .filter(|file| is_needed(&file.name))
            {
                self.host
                    .download(&on_host.join(&file.name), &in_copy.join(&file.name))?;
            }
        }
        Ok(())
    }

    /// Puts a `member` directory of this machine beside the data, which stays in use.
    pub fn stage(&self, built: &Path) -> Result<(), RuntimeError> {
        self.discard_staged()?;
        let staged_roots: Vec<_> = self
            .layout
            .roots()
            .iter()
            .map(|root| root.with_added_extension(STAGED))
            .collect();
        for root in &staged_roots {
            self.host.create_private_dir(root)?;
        }
        for CopiedDir { on_host, in_copy } in self.layout.copied_to(built) {
            let staged = self.layout.moved(&on_host, STAGED);
            self.host.create_private_dir(&staged)?;
            for file in Local::default().list(&in_copy)?.into_iter().flatten() {
                self.host
                    .upload(&in_copy.join(&file.name), &staged.join(&file.name))?;
            }
        }
        for root in &staged_roots {
            self.host.set_owner(root, self.user.as_deref())?;
        }
        Ok(())
    }

    pub fn discard_staged(&self) -> Result<(), RuntimeError> {
        for root in self.layout.roots() {
            self.host.remove_tree(&root.with_added_extension(STAGED))?;
        }
        Ok(())
    }

    /// Looks at the database and the log that a [`Self::swap`] would leave in place.
    pub fn locate(&self, seed: SeedEvidence) -> Result<SeedData, RuntimeError> {
        let mut place = SeedData::InPlace;
        for dir in [self.layout.0.snapshots(), self.layout.0.log.clone()] {
            let staged = self.layout.moved(&dir, STAGED);
            let is_staged = self.host.exists(&staged)?;
            if is_staged {
                place = SeedData::Staged;
            }
            if !self.is_seeds(&dir, if is_staged { &staged } else { &dir }, seed)? {
                return Ok(SeedData::Missing);
            }
        }
        // A staged root that has lost one of its parts would take the place of both.
        let member = self.layout.0.member_dir();
        let is_member_staged = self.host.exists(&member.with_added_extension(STAGED))?;
        if is_member_staged
            && !self
                .host
                .exists(&self.layout.moved(&self.layout.0.snapshots(), STAGED))?
        {
            return Ok(SeedData::Missing);
        }
        Ok(place)
    }

    /// Puts the staged data in place, unless that is done. Returns where the previous data went.
    pub fn swap(&self, seed: SeedEvidence, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
        self.require_unused()?;
        if self.locate(seed)? == SeedData::Missing {
            return Err(RuntimeError::NothingStaged(
                self.layout.0.member_dir().with_added_extension(STAGED),
            ));
        }
        let mut moved = Vec::new();
        for root in self.layout.roots() {
            let staged = root.with_added_extension(STAGED);
            if self.host.exists(&staged)? {
                moved.extend(self.move_aside(&root, extension)?);
                self.host.rename(&staged, &root)?;
            }
        }
        Ok(moved)
    }

    /// Rolls back as much of a [`Self::swap`] as took place. Returns where the new data went.
    pub fn swap_back(
        &self,
        seed: SeedEvidence,
        extension: &str,
    ) -> Result<Vec<PathBuf>, RuntimeError> {
        self.require_unused()?;
        let has_new_database =
            self.is_seeds(&self.layout.0.snapshots(), &self.layout.0.snapshots(), seed)?;
        let has_new_log = seed.cluster_id.is_some()
            && self.is_seeds(&self.layout.0.log, &self.layout.0.log, seed)?;
        let mut moved = Vec::new();
        for (root, is_new) in self
            .layout
            .roots()
            .iter()
            .zip([has_new_database, has_new_log])
        {
            let previous = root.with_added_extension(extension);
            if is_new || self.host.exists(&previous)? {
                moved.extend(self.move_aside(root, &format!("undone-{extension}"))?);
                self.host.rename_if_present(&previous, root)?;
            }
        }
        Ok(moved)
    }

    /// Returns where the data went.
    pub fn set_aside(&self, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
        self.require_unused()?;
        let mut moved = Vec::new();
        for root in self.layout.roots() {
            moved.extend(self.move_aside(&root, extension)?);
        }
        Ok(moved)
    }

    /// Tells whether `dir`, which stands for the database's or the log's directory `role`, holds
    /// the seed's part.
    fn is_seeds(&self, role: &Path, dir: &Path, seed: SeedEvidence) -> Result<bool, RuntimeError> {
        if role == self.layout.0.log {
            let logged = logged_cluster_id(&*self.host, dir).map_err(unreadable(dir))?;
            return Ok(logged.is_some_and(|id| seed.cluster_id.is_none_or(|seeds| seeds == id)));
        }
        let stored = stored_revision(&*self.host, dir).map_err(unreadable(dir))?;
        Ok(stored.is_some_and(|revision| revision >= seed.revision))
    }

    fn move_aside(&self, root: &Path, extension: &str) -> Result<Option<PathBuf>, RuntimeError> {
        let aside = self
            .host
            .unused_path(&root.with_added_extension(extension), "")?;
        Ok(self.host.rename_if_present(root, &aside)?.then_some(aside))
    }

    /// A running etcd would go on writing to data that was moved.
    fn require_unused(&self) -> Result<(), RuntimeError> {
        let is_unused = || self.is_in_use().map(|is_in_use| !is_in_use);
        if wait_until(
            &SystemClock::default(),
            RELEASE_TIME,
            POLL_INTERVAL,
            is_unused,
        )? {
            return Ok(());
        }
        Err(RuntimeError::DataInUse(self.layout.0.database()))
    }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> RuntimeError {
    move |source| RuntimeError::UnreadableData {
        path: path.to_owned(),
        source,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const SEED: SeedEvidence = SeedEvidence {
        revision: 1000,
        cluster_id: Some(7),
    };

    fn old_data(top: &Path) -> MemberData {
        fs::create_dir_all(top.join("member/snap")).unwrap();
        fs::write(top.join("member/snap/db"), "old").unwrap();
        MemberData {
            host: Rc::new(Local::default()),
            layout: DataLayout(DataPaths::new(top.to_owned(), None)),
            user: None,
        }
    }

    #[test]
    fn nothing_is_swapped_or_swapped_back_without_the_new_data() {
        let top = tempfile::tempdir().unwrap();
        let data = old_data(top.path());
        assert!(matches!(
            data.swap(SEED, "before"),
            Err(RuntimeError::NothingStaged(_))
        ));
        fs::create_dir_all(top.path().join("member.restored/snap")).unwrap();
        assert!(matches!(
            data.swap(SEED, "before"),
            Err(RuntimeError::NothingStaged(_))
        ));
        assert_eq!(
            data.swap_back(SEED, "before").unwrap(),
            Vec::<PathBuf>::new()
        );
        assert_eq!(fs::read(top.path().join("member/snap/db")).unwrap(), b"old");
    }

    #[test]
    fn a_swap_that_got_half_way_is_rolled_back() {
        let top = tempfile::tempdir().unwrap();
        let data = old_data(top.path());
        fs::rename(top.path().join("member"), top.path().join("member.before")).unwrap();
        data.swap_back(SEED, "before").unwrap();
        assert_eq!(fs::read(top.path().join("member/snap/db")).unwrap(), b"old");
    }

    #[test]
    fn data_that_a_process_holds_is_not_moved() {
        let top = tempfile::tempdir().unwrap();
        let data = old_data(top.path());
        let database = fs::File::open(top.path().join("member/snap/db")).unwrap();
        database.lock().unwrap();
        assert!(matches!(
            data.set_aside("aside"),
            Err(RuntimeError::DataInUse(_))
        ));
        drop(database);
        assert_eq!(
            data.set_aside("aside").unwrap(),
            [top.path().join("member.aside")]
        );
    }
}
