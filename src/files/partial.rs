//! What a batch cannot do: a file too large for memory or in a folder that others share, and moving or removing one.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use super::commit::target_of;
use super::{FileMode, WriteError};

const PARTIAL: &str = ".kubeadm-etcd-partial";

/// A private file that is written piece by piece, and gets its name only when it is whole.
pub struct PartialFile(NamedTempFile);

impl PartialFile {
    /// Also removes what killed runs left in the folder.
    pub fn start(folder: &Path) -> Result<Self, WriteError> {
        let is_partial = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(PARTIAL);
        // A run locks its file before the first byte.
        let is_abandoned = |file: File| file.metadata().is_ok_and(|file| file.len() > 0) && file.try_lock().is_ok();
        for path in folder.read_dir().into_iter().flatten().flatten().filter(is_partial).map(|entry| entry.path()) {
            if File::open(&path).is_ok_and(is_abandoned) {
                let _ = fs::remove_file(path);
            }
        }
        let file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder);
        // Not every file system has locks. There, no file is taken for abandoned either.
        file.inspect(|file| drop(file.as_file().lock())).map(Self).map_err(|error| WriteError::io(folder, error))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The disk works while the processor does.
    pub fn sync_during<T>(&self, work: impl FnOnce() -> T) -> Result<T, WriteError> {
        let outcome = std::thread::scope(|scope| {
            let syncing = std::thread::Builder::new().spawn_scoped(scope, || self.0.as_file().sync_all())?;
            let done = work();
            syncing.join().unwrap_or_else(|_| Err(ErrorKind::Other.into())).map(|()| done)
        });
        outcome.map_err(|error| WriteError::io(self.path(), error))
    }

    /// Never replaces a file.
    pub fn finish(self, name: &Path) -> Result<(), WriteError> {
        let synced = self.0.as_file().sync_all().and_then(|()| name.parent().map_or(Ok(()), fs::create_dir_all));
        synced.and_then(|()| Ok(self.0.persist_noclobber(name)?)).map_err(|error| WriteError::io(name, error))?;
        sync_parent(name);
        Ok(())
    }
}

/// Whoever reads the file meets the old content or the new, whole. It keeps its mode, and a new one gets `mode`.
pub fn replace(path: &Path, content: &[u8], mode: FileMode) -> Result<(), WriteError> {
    let target = target_of(path)?;
    let mut partial = PartialFile::start(&target.with_file_name(""))?;
    let permissions = target.metadata().map_or(Permissions::from_mode(mode.bits()), |old| old.permissions());
    let written = partial.write_all(content).and_then(|()| partial.0.as_file().set_permissions(permissions));
    let synced = written.and_then(|()| partial.0.as_file().sync_all());
    synced.and_then(|()| Ok(partial.0.persist(&target)?)).map(drop).map_err(|error| WriteError::io(path, error))
}

impl Write for PartialFile {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.0.as_file().write(piece)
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

/// Makes the folders above `to`. A source that is already gone is no failure.
pub fn rename(from: &Path, to: &Path) -> Result<(), WriteError> {
    let Some(parent) = to.parent().filter(|_| from.symlink_metadata().is_ok()) else { return Ok(()) };
    fs::create_dir_all(parent).and_then(|()| fs::rename(from, to)).map_err(|error| WriteError::io(to, error))?;
    sync_parent(to);
    Ok(())
}

/// Not every file system can sync a folder.
fn sync_parent(file: &Path) {
    let _ = File::open(Path::new(".").join(file).with_file_name("")).and_then(|folder| folder.sync_all());
}
