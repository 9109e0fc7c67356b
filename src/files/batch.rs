//! Writes several files as one change.
//!
//! A journal in the locked folder lists the targets. Each file is staged beside its target and synced. Renaming the
//! journal is the commit point: after a kill before it the next run removes the staged files, and after a kill past it
//! the next run finishes the renames.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::thread;

use super::lock::{Lock, NewFolders};
use super::read;

const STAGING_JOURNAL: &str = ".kubeadm-etcd-staging";
const COMMITTED_JOURNAL: &str = ".kubeadm-etcd-committed";
const STAGED_SUFFIX: &str = ".kubeadm-etcd-new";
/// Syncs that wait together share one commit of the file system's own journal.
const SYNC_THREADS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("cannot write {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("another run of kubeadm-etcd is working in {}", .0.display())]
    Locked(PathBuf),
}

impl WriteError {
    pub fn io(path: &Path, source: io::Error) -> Self {
        Self::Io { path: path.to_owned(), source }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Public,
    Private,
    /// That of the file being replaced.
    Kept,
}

/// What a batch does to one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Create,
    Replace,
    /// The file already has this content.
    Keep,
    Backup,
}

struct Entry {
    path: PathBuf,
    content: Vec<u8>,
    mode: Mode,
    effect: Effect,
}

#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
}

impl Batch {
    /// Plans a file. One that already has this content is left alone.
    pub fn write(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>, mode: Mode) -> Effect {
        let (path, content) = (path.into(), content.into());
        let effect = match read::read_if_present(&path) {
            Ok(None) => Effect::Create,
            Ok(Some(present)) if present == content => Effect::Keep,
            _ => Effect::Replace,
        };
        self.entries.retain(|entry| entry.path != path);
        self.entries.push(Entry { path, content, mode, effect });
        effect
    }

    /// Plans a private copy of a file, if it exists, in `folder` or else beside it. No earlier backup is overwritten.
    pub fn back_up(&mut self, path: &Path, folder: Option<&Path>, now: jiff::Timestamp) -> Result<(), WriteError> {
        let content = read::read_if_present(path).map_err(|error| WriteError::io(path, io::Error::other(error)))?;
        let Some(content) = content else { return Ok(()) };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = format!("{name}.bak-{}", now.strftime("%Y%m%dT%H%M%SZ"));
        let place = |name: String| folder.map_or_else(|| path.with_file_name(&name), |folder| folder.join(&name));
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|count| format!("{stem}-{count}"))).map(place);
        let unused = names.find(|candidate| candidate.symlink_metadata().is_err());
        self.entries.extend(unused.map(|path| Entry { path, content, mode: Mode::Private, effect: Effect::Backup }));
        Ok(())
    }

    pub fn effects(&self) -> impl Iterator<Item = (&Path, Effect)> {
        self.entries.iter().map(|entry| (entry.path.as_path(), entry.effect))
    }

    /// The content planned for a path.
    pub fn content_of(&self, path: &Path) -> Option<&[u8]> {
        self.entries.iter().find(|entry| entry.path == path).map(|entry| entry.content.as_slice())
    }

    pub fn changes_nothing(&self) -> bool {
        self.entries.iter().all(|entry| entry.effect == Effect::Keep)
    }

    /// Writes every file or none.
    pub fn commit(&self, lock: &Lock) -> Result<(), WriteError> {
        if self.changes_nothing() {
            return Ok(());
        }
        let changed = self.entries.iter().filter(|entry| entry.effect != Effect::Keep);
        let work = changed.map(|entry| Ok((target_of(&entry.path)?, entry))).collect::<Result<Vec<_>, WriteError>>()?;
        let mut folders = NewFolders::default();
        let staged = stage(&work, lock.folder(), &mut folders);
        // Past the commit point this finishes the change; before it, this undoes the staging.
        let recovered = recover(lock.folder());
        staged.and(recovered)
    }
}

/// Whether a killed run left a change half made in this folder.
pub fn interrupted(folder: &Path) -> bool {
    folder.join(COMMITTED_JOURNAL).exists()
}

/// A link is written through, so that it stays a link.
fn target_of(path: &Path) -> Result<PathBuf, WriteError> {
    let target = if path.symlink_metadata().is_ok() { path.canonicalize() } else { std::path::absolute(path) };
    match target {
        Ok(target) if target.exists() && !target.is_file() => Err(io::Error::other("it is not a regular file")),
        other => other,
    }
    .map_err(|error| WriteError::io(path, error))
}

/// The leading dot also hides the file from a kubelet that watches the folder.
fn staged_name(target: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(target.file_name().unwrap_or_default());
    name.push(STAGED_SUFFIX);
    target.with_file_name(name)
}

fn stage(work: &[(PathBuf, &Entry)], folder: &Path, created: &mut NewFolders) -> Result<(), WriteError> {
    let journal = folder.join(STAGING_JOURNAL);
    // Relative where it can be, so that a folder that was moved after a kill still recovers.
    let listed = work.iter().map(|(target, _)| target.strip_prefix(folder).unwrap_or(target).as_os_str().as_bytes());
    let listing = listed.collect::<Vec<_>>().join(&0);
    create(&journal, &listing, Mode::Private, None).map_err(|error| WriteError::io(folder, error))?;
    let mut unsynced = BTreeSet::from([journal.clone()]);
    for (target, entry) in work {
        let (parent, staged) = (target.parent().unwrap_or(folder), staged_name(target));
        created
            .make(parent)
            .and_then(|()| create(&staged, &entry.content, entry.mode, fs::metadata(target).ok()))
            .map_err(|error| WriteError::io(target, error))?;
        unsynced.extend([staged, parent.to_owned()]);
    }
    unsynced.extend(created.parents().chain(folder.parent()).map(Path::to_owned));
    sync_all(unsynced)?;
    fs::rename(&journal, folder.join(COMMITTED_JOURNAL)).map_err(|error| WriteError::io(folder, error))?;
    sync_all(BTreeSet::from([folder.to_owned()]))
}

fn create(path: &Path, content: &[u8], mode: Mode, replaced: Option<fs::Metadata>) -> io::Result<()> {
    remove_if_present(path)?;
    let bits = if mode == Mode::Public { 0o644 } else { 0o600 };
    let mut file = OpenOptions::new().write(true).create_new(true).mode(bits).open(path)?;
    if let Some(replaced) = replaced {
        // A service must still be able to read its file. Only root may give one away, so a refusal is no failure.
        let _ = fchown(&file, Some(replaced.uid()), Some(replaced.gid()));
        if mode == Mode::Kept {
            file.set_permissions(Permissions::from_mode(replaced.mode() & 0o777))?;
        }
    }
    file.write_all(content)
}

fn sync_all(paths: BTreeSet<PathBuf>) -> Result<(), WriteError> {
    let sync = |share: &[PathBuf]| {
        share.iter().try_for_each(|path| match File::open(path).and_then(|file| file.sync_all()) {
            // A parent that we may not list, or a file system that cannot sync a folder.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => Ok(()),
            other => other.map_err(|error| WriteError::io(path, error)),
        })
    };
    let paths = Vec::from_iter(paths);
    if paths.len() <= 1 {
        return sync(&paths);
    }
    thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(SYNC_THREADS));
        let started: Vec<_> =
            shares.map(|share| (share, thread::Builder::new().spawn_scoped(scope, || sync(share)))).collect();
        started.into_iter().try_for_each(|(share, worker)| match worker.map(|worker| worker.join()) {
            Ok(Ok(result)) => result,
            _ => sync(share),
        })
    })
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() { fs::remove_file(path) } else { Ok(()) }
}

/// Brings the folder to the state before or after the batch that its journal describes.
pub(super) fn recover(folder: &Path) -> Result<(), WriteError> {
    for name in [COMMITTED_JOURNAL, STAGING_JOURNAL] {
        let journal = folder.join(name);
        let listing =
            read::read_if_present(&journal).map_err(|error| WriteError::io(&journal, io::Error::other(error)))?;
        let Some(listing) = listing else { continue };
        let mut unsynced = BTreeSet::new();
        for target in listing.split(|&byte| byte == 0).map(|path| folder.join(OsStr::from_bytes(path))) {
            let staged = staged_name(&target);
            let finished = if name == COMMITTED_JOURNAL && staged.exists() {
                unsynced.extend(target.parent().map(Path::to_owned));
                fs::rename(&staged, &target)
            } else {
                remove_if_present(&staged)
            };
            finished.map_err(|error| WriteError::io(&target, error))?;
        }
        sync_all(unsynced)?;
        fs::remove_file(&journal).map_err(|error| WriteError::io(&journal, error))?;
    }
    Ok(())
}
