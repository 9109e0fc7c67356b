//! Writes several files as one change.
//!
//! A journal in the locked directory lists the targets. Each file is staged beside its target and
//! synced. Renaming the journal is the commit point: after a kill before it the next run removes
//! the staged files, and after a kill past it the next run finishes the renames.

use rustix::fs::{XattrFlags, fsetxattr, getxattr};
use rustix::io::Errno;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, fadvise};

use super::new_directories::NewDirectories;
use super::write_error::WriteError;
use super::{Changes, Entry, FileMode, ReadError, read};

const STAGING_JOURNAL: &str = ".kubeadm-etcd-staging";
const COMMITTED_JOURNAL: &str = ".kubeadm-etcd-committed";
const STAGED_SUFFIX: &str = ".kubeadm-etcd-new";

/// Writes every file or none. The caller holds the lock on `directory`.
pub fn commit(changes: &Changes, directory: &Path) -> Result<(), WriteError> {
    let work = changes
        .writes()
        .map(|entry| Ok((target_of(&entry.path)?, entry)))
        .collect::<Result<Vec<_>, WriteError>>()?;
    if work.is_empty() {
        return Ok(());
    }
    let directory =
        std::path::absolute(directory).map_err(|error| WriteError::io(directory, error))?;
    let mut created = NewDirectories::default();
    let staged = stage(&work, &directory, &mut created);
    // Past the commit point this finishes the change; before it, this undoes the staging.
    staged.and(recover(&directory))
}

/// Tells whether a killed run left a change half made in this directory.
pub fn interrupted(directory: &Path) -> bool {
    directory.join(COMMITTED_JOURNAL).exists()
}

/// A link is written through, so that it stays a link.
pub(super) fn target_of(path: &Path) -> Result<PathBuf, WriteError> {
    let target = if path.symlink_metadata().is_ok() {
        path.canonicalize()
    } else {
        std::path::absolute(path)
    };
    match target {
        Ok(target) if target.exists() && !target.is_file() => {
            Err(io::Error::other("it is not a regular file"))
        }
        other => other,
    }
    .map_err(|error| WriteError::io(path, error))
}

/// The leading dot also hides the file from a kubelet that watches the directory.
fn staged_name(target: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend(target.file_name());
    name.push(STAGED_SUFFIX);
    target.with_file_name(name)
}

fn stage(
    work: &[(PathBuf, &Entry)],
    directory: &Path,
    created: &mut NewDirectories,
) -> Result<(), WriteError> {
    let journal = directory.join(STAGING_JOURNAL);
    // The path is relative where it can be, so that a directory that was moved after a kill still
    // recovers.
    let listed = work.iter().map(|(target, _)| {
        target
            .strip_prefix(directory)
            .unwrap_or(target)
            .as_os_str()
            .as_bytes()
    });
    let listing = listed.collect::<Vec<_>>().join(&0);
    create(&journal, &listing, FileMode::Private, None)
        .map_err(|error| WriteError::io(directory, error))?;
    let mut unsynced = BTreeSet::from([journal.clone()]);
    for (target, entry) in work {
        let parent = target.parent().unwrap_or(directory);
        let staged = staged_name(target);
        created
            .make(parent)
            .and_then(|()| create(&staged, &entry.content, entry.mode, Some(target)))
            .map_err(|error| WriteError::io(target, error))?;
        unsynced.extend([staged, parent.to_owned()]);
    }
    unsynced.extend(
        created
            .parents()
            .chain(directory.parent())
            .map(Path::to_owned),
    );
    sync_all(unsynced)?;
    fs::rename(&journal, directory.join(COMMITTED_JOURNAL))
        .map_err(|error| WriteError::io(directory, error))?;
    sync_all(BTreeSet::from([directory.to_owned()]))
}

fn create(path: &Path, content: &[u8], mode: FileMode, target: Option<&Path>) -> io::Result<()> {
    remove_if_present(path)?;
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode.bits())
        .open(path)?;
    if let Some(target) = target
        && let Ok(replaced) = fs::metadata(target)
    {
        // A service must still be able to read its file. Only root may give one away, so a refusal
        // is no failure.
        let _ = fchown(&file, Some(replaced.uid()), Some(replaced.gid()));
        if mode == FileMode::Kept {
            file.set_permissions(Permissions::from_mode(replaced.mode() & 0o777))?;
            copy_access_attributes(target, &file)?;
        }
    }
    file.write_all(content)?;
    // This advice makes the kernel start writing at once. The files of a change then go to the
    // disk side by side, and not one for each sync. The sync does not depend on it.
    let _ = fadvise(&file, 0, None, Advice::DontNeed);
    Ok(())
}

/// An ACL and an SELinux label belong to the inode, so a file that is renamed into place would have
/// neither.
fn copy_access_attributes(from: &Path, to: &File) -> io::Result<()> {
    const LONGEST_VALUE: usize = 1 << 16;
    let mut value = vec![0; LONGEST_VALUE];
    for name in ["system.posix_acl_access", "security.selinux"] {
        match getxattr(from, name, &mut value[..]) {
            Ok(length) => match fsetxattr(to, name, &value[..length], XattrFlags::empty()) {
                // A file system that is mounted with one label for all takes no other.
                Ok(()) | Err(Errno::NOTSUP) => {}
                Err(error) => return Err(error.into()),
            },
            Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn sync_all(paths: BTreeSet<PathBuf>) -> Result<(), WriteError> {
    paths.iter().try_for_each(
        |path| match File::open(path).and_then(|file| file.sync_all()) {
            // We may not be allowed to list the parent, and some file systems cannot sync a
            // directory.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::InvalidInput
                ) =>
            {
                Ok(())
            }
            other => other.map_err(|error| WriteError::io(path, error)),
        },
    )
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)
    } else {
        Ok(())
    }
}

/// Brings the directory to the state before or after the batch that its journal describes.
pub(super) fn recover(directory: &Path) -> Result<(), WriteError> {
    for name in [COMMITTED_JOURNAL, STAGING_JOURNAL] {
        let journal = directory.join(name);
        let listing = match read(&journal) {
            Err(ReadError::Missing) => continue,
            other => other.map_err(|error| WriteError::io(&journal, io::Error::other(error)))?,
        };
        let mut unsynced = BTreeSet::new();
        for target in listing
            .split(|&byte| byte == 0)
            .map(|path| directory.join(OsStr::from_bytes(path)))
        {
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
