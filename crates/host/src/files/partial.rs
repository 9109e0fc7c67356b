//! What a batch cannot do: a file too large for memory or in a directory that others share, and
//! moving or removing one.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::thread::{self, JoinHandle};

use tempfile::NamedTempFile;

use super::commit::target_of;
use super::{FileMode, WriteError};

const PARTIAL: &str = ".kubeadm-etcd-partial";
/// The disk works while the rest arrives, and an etcd on the same disk never waits behind
/// gigabytes.
const SYNC_AFTER: usize = 32 << 20;

/// This is a private file that is written piece by piece, and gets its name only when it is whole.
pub struct PartialFile {
    file: NamedTempFile,
    /// This counts the bytes since the last sync began.
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl PartialFile {
    /// Starts a file, and removes what killed runs left in the directory.
    pub fn start(directory: &Path) -> Result<Self, WriteError> {
        let is_partial =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(PARTIAL);
        // A run locks its file before the first byte.
        let is_abandoned = |file: File| {
            file.metadata().is_ok_and(|file| file.len() > 0) && file.try_lock().is_ok()
        };
        for path in directory
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_partial)
            .map(|entry| entry.path())
        {
            if File::open(&path).is_ok_and(is_abandoned) {
                let _ = fs::remove_file(path);
            }
        }
        let file = tempfile::Builder::new()
            .prefix(PARTIAL)
            .tempfile_in(directory);
        let file = file.map_err(|error| WriteError::io(directory, error))?;
        // Not every file system has locks. There, no file is taken for abandoned either.
        let _ = file.as_file().lock();
        Ok(Self {
            file,
            unsynced: 0,
            syncing: None,
        })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Gives the file its name. It never replaces another file.
    pub fn finish(self, name: &Path) -> Result<(), WriteError> {
        let directory = name.parent().map_or(Ok(()), fs::create_dir_all);
        let named = directory.and_then(|()| Ok(self.synced()?.persist_noclobber(name)?));
        named
            .map(|_| sync_parent(name))
            .map_err(|error| WriteError::io(name, error))
    }

    fn synced(mut self) -> io::Result<NamedTempFile> {
        self.await_sync()?;
        self.file.as_file().sync_all().map(|()| self.file)
    }

    /// The kernel reports a failed write to one sync alone, so each one's outcome counts.
    fn await_sync(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |sync| {
            sync.join().unwrap_or_else(|_| Err(ErrorKind::Other.into()))
        })
    }
}

/// Whoever reads the file meets the old content or the new, whole. It keeps its mode, and a new one
/// gets `mode`.
pub fn replace(path: &Path, content: &[u8], mode: FileMode) -> Result<(), WriteError> {
    let target = target_of(path)?;
    let mut partial = PartialFile::start(&target.with_file_name(""))?;
    let permissions = target
        .metadata()
        .map_or(Permissions::from_mode(mode.bits()), |old| old.permissions());
    let written = partial
        .write_all(content)
        .and_then(|()| partial.file.as_file().set_permissions(permissions));
    written
        .and_then(|()| Ok(partial.synced()?.persist(&target)?))
        .map(drop)
        .map_err(|error| WriteError::io(path, error))
}

impl Write for PartialFile {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_AFTER && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.await_sync()?;
            let file = self.file.as_file().try_clone()?;
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced = 0;
        }
        let length = self.file.as_file().write(piece)?;
        self.unsynced += length;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file that is already gone is no failure.
pub fn remove(file: &Path) -> Result<(), WriteError> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(WriteError::io(file, error)),
        _ => Ok(()),
    }
}

/// Makes the directories above `to`.
pub fn rename(from: &Path, to: &Path) -> Result<(), WriteError> {
    from.symlink_metadata()
        .map_err(|error| WriteError::io(from, error))?;
    fs::create_dir_all(to.with_file_name(""))
        .and_then(|()| fs::rename(from, to))
        .map_err(|error| WriteError::io(to, error))?;
    sync_parent(to);
    Ok(())
}

/// Not every file system can sync a directory.
fn sync_parent(file: &Path) {
    let _ = File::open(Path::new(".").join(file).with_file_name(""))
        .and_then(|directory| directory.sync_all());
}

/// Creates or empties a file that only its owner may read.
pub(crate) fn create_private(file: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_synced_on_the_way_arrives_whole_and_replaces_none() {
        let directory = tempfile::tempdir().unwrap();
        let piece = vec![7; SYNC_AFTER];
        let mut file = PartialFile::start(directory.path()).unwrap();
        let name = directory.path().join("name");
        file.write_all(&piece)
            .and_then(|()| file.write_all(b"end"))
            .unwrap();
        assert!(file.syncing.is_some() && !name.exists());
        file.finish(&name).unwrap();
        assert!(
            PartialFile::start(directory.path())
                .unwrap()
                .finish(&name)
                .is_err()
        );
        assert!(fs::read(&name).unwrap() == [piece.as_slice(), b"end"].concat());
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}
