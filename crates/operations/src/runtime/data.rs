//! A member's data on its host. It is copied and moved, and never deleted.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use etcd_data::{
    DataDirectory, Effort, LogPosition, Recipients, StoredData, ToolKind, V2Content, Writer,
    logged_cluster_id, stored_revision,
};
use host::clock::{POLL_INTERVAL, SystemClock, wait_until};
use host::files::{Batch, FileMode, PartialFile, WriteError};
use host::{Host, HostError, Local, Room};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use text::{Version, shell};

use super::RuntimeError;
use super::data_layout::DataLayout;
use super::host_lock::HostLock;
use super::member_data::{MemberData, SeedData, SeedEvidence, SeedOrder, SurvivorCopy};
use super::workshop::{self, Workshop};

/// New data waits beside the old, in `member.restored`.
const STAGED: &str = "restored";
/// The lock is a symbolic link in the data directory, since making one is atomic and works on a
/// full disk. Its target is the format's version and the operator.
const LOCK: &str = "kubeadm-etcd.lock";
const LOCK_FORMAT: &str = "1 ";
/// This file in the data directory has the keys of the cluster directory's snapshots, one a line.
const SNAPSHOT_KEYS: &str = "kubeadm-etcd.keys";
const SCRIPT_TIME: Duration = Duration::from_secs(60);
/// A process that was told to stop may hold its database for a moment longer.
const RELEASE_TIME: Duration = Duration::from_secs(5);

/// This is a member's data on a real host.
pub struct DataOnHost {
    pub(super) host: Rc<dyn Host>,
    pub(super) layout: DataLayout,
    pub(super) user: Option<String>,
    /// These are the programs on the host that may be an etcd, the member's own first.
    pub(super) programs: Vec<String>,
    /// This says how long etcd's programs may take.
    pub(super) timeout: Duration,
}

impl MemberData for DataOnHost {
    fn is_in_use(&self) -> Result<bool, RuntimeError> {
        Ok(self.host.is_locked(&self.layout.0.database())? == Some(true))
    }

    fn stored(&self) -> Result<Option<StoredData>, RuntimeError> {
        StoredData::read(&*self.host, &self.layout.0).map_err(unreadable(&self.layout.0.top))
    }

    fn log_position(&self) -> Result<Option<LogPosition>, RuntimeError> {
        let data = self.read(Effort::REMOTE)?;
        Ok(data.has_log().then_some(data.log.last))
    }

    fn v2_content(&self) -> Result<V2Content, RuntimeError> {
        Ok(self.read(Effort::WHOLE_LOG)?.v2_content())
    }

    fn free_bytes(&self) -> Result<Option<u64>, RuntimeError> {
        let Some(directory) = self.host.nearest_existing(&self.layout.0.top)? else {
            return Ok(None);
        };
        Ok(self.host.room(&directory)?.map(|room| match room {
            Room::ReadOnly => 0,
            Room::Free { for_root, .. } if self.user.is_none() => for_root,
            Room::Free { for_others, .. } => for_others,
        }))
    }

    fn unused_port(&self) -> Result<u16, RuntimeError> {
        /// These lie below Kubernetes' node ports, and below those that the kernel gives to
        /// callers.
        const PORTS: Range<u16> = 22_000..30_000;
        let sockets =
            self.host
                .run_script("list the ports in use", "cat /proc/net/tcp*", SCRIPT_TIME)?;
        // Several members may share a host, and be repaired at the same time.
        let first = RandomState::new().hash_one(()) as usize % PORTS.len();
        let mut ports = PORTS.skip(first).chain(PORTS);
        let port = ports.find(|port| !sockets.contains(&format!(":{port:04X} ")));
        Ok(port.ok_or_else(|| HostError::failed("find a free port", "all are in use"))?)
    }

    fn lock(&self) -> Result<Option<HostLock>, RuntimeError> {
        let path = self.layout.0.top.join(LOCK);
        let Some(target) = self.host.read_link(&path)? else {
            return Ok(None);
        };
        let text = target.to_string_lossy();
        // A lock of a later format is someone else's, whatever it says.
        Ok(Some(HostLock {
            operator: text.strip_prefix(LOCK_FORMAT).unwrap_or(&text).to_owned(),
            path,
        }))
    }

    fn claim(&self, operator: &str) -> Result<HostLock, RuntimeError> {
        let top = &self.layout.0.top;
        if !self.host.exists(top)? {
            self.host.create_private_dir(top)?;
        }
        let script = format!(
            "lock={}; ln -sT -- {} \"$lock\" || [ -L \"$lock\" ]",
            shell(top.join(LOCK).display()),
            shell(format!("{LOCK_FORMAT}{operator}"))
        );
        self.host
            .run_script("lock the member", &script, SCRIPT_TIME)?;
        Ok(self
            .lock()?
            .ok_or_else(|| HostError::failed("lock the member", "the lock was removed at once"))?)
    }

    fn release(&self) -> Result<(), RuntimeError> {
        let script = format!("rm -f -- {}", shell(self.layout.0.top.join(LOCK).display()));
        self.host
            .run_script("unlock the member", &script, SCRIPT_TIME)?;
        Ok(())
    }

    fn require_tool(&self, kind: ToolKind, members: Version) -> Result<(), RuntimeError> {
        self.workshop().find_tool(kind, members).map(drop)
    }

    fn replay(&self, members: Version, work: &Path) -> Result<SurvivorCopy, RuntimeError> {
        self.require_unused()?;
        self.workshop()
            .replay(&self.stored()?.unwrap_or_default(), members, work)
    }

    fn digest(&self, work: &Path, revision: i64) -> Result<Option<u64>, RuntimeError> {
        etcd_data::digest_at(&workshop::database_in(work), revision).map_err(unreadable(work))
    }

    fn save_snapshot(
        &self,
        work: &Path,
        target: &Path,
        recipients: &Recipients,
    ) -> Result<(), RuntimeError> {
        let directory = target.with_file_name("");
        Local::default().create_private_dir(&directory)?;
        let mut file = PartialFile::start(&directory)?;
        let mut save = || {
            let mut writer = Writer::new(&mut file, recipients)?;
            etcd_data::seal(&workshop::database_in(work), &mut writer)?;
            writer.finish()
        };
        save().map_err(|error| WriteError::io(&directory, error))?;
        Ok(file.finish(target)?)
    }

    fn keep_snapshot_key(&self, key: &SecretString) -> Result<PathBuf, RuntimeError> {
        let top = &self.layout.0.top;
        let earlier = self.snapshot_keys()?.unwrap_or_default();
        let path = top.join(SNAPSHOT_KEYS);
        let mut batch = Batch::default();
        batch.write(
            &path,
            format!("{}{}\n", earlier.expose_secret(), key.expose_secret()),
            FileMode::Private,
        );
        self.host
            .write(&self.host.compare(&batch, Timestamp::now())?, top)?;
        Ok(path)
    }

    fn snapshot_keys(&self) -> Result<Option<SecretString>, RuntimeError> {
        let keys = self
            .host
            .text_if_present(&self.layout.0.top.join(SNAPSHOT_KEYS))?;
        Ok(keys.map(|keys| keys.text().into()))
    }

    fn stage(&self, order: &SeedOrder, work: &Path) -> Result<u64, RuntimeError> {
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
        let staged = |directory: &Path| self.layout.moved(directory, STAGED);
        self.workshop().build(order, work, &staged)?;
        for root in &staged_roots {
            self.host.set_owner(root, self.user.as_deref())?;
        }
        let log = staged(&self.layout.0.log);
        logged_cluster_id(&*self.host, &log)
            .map_err(unreadable(&log))?
            .ok_or(RuntimeError::NothingStaged(log))
    }

    fn discard_staged(&self) -> Result<(), RuntimeError> {
        self.workshop().discard_scratch()?;
        for root in self.layout.roots() {
            self.host.remove_tree(&root.with_added_extension(STAGED))?;
        }
        Ok(())
    }

    fn locate(&self, seed: SeedEvidence) -> Result<SeedData, RuntimeError> {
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

    fn swap(&self, seed: SeedEvidence, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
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

    fn swap_back(&self, seed: SeedEvidence, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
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

    fn set_aside(&self, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
        self.require_unused()?;
        let mut moved = Vec::new();
        for root in self.layout.roots() {
            moved.extend(self.move_aside(&root, extension)?);
        }
        Ok(moved)
    }
}

impl DataOnHost {
    fn read(&self, effort: Effort) -> Result<DataDirectory, RuntimeError> {
        let paths = &self.layout.0;
        DataDirectory::read(paths.clone(), effort, &*self.host).map_err(unreadable(&paths.top))
    }

    fn workshop(&self) -> Workshop<'_> {
        Workshop {
            host: &*self.host,
            layout: &self.layout,
            programs: &self.programs,
            timeout: self.timeout,
        }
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

    fn old_data(top: &Path) -> DataOnHost {
        fs::create_dir_all(top.join("member/snap")).unwrap();
        fs::write(top.join("member/snap/db"), "old").unwrap();
        DataOnHost {
            programs: Vec::new(),
            timeout: Duration::ZERO,
            host: Rc::new(Local::default()),
            layout: DataLayout(etcd_data::DataPaths::new(top.to_owned(), None)),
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
