//! Questions that any host answers from its basic calls.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use report::{Finding, Source};

use crate::files::{self, Backup, Batch, Changes, Effect, Entry, FileMode, ReadError, WriteError};
use crate::{Host, HostError};

impl dyn Host + '_ {
    /// A link that leads nowhere exists too, since nothing else can take its name.
    pub fn exists(&self, path: &Path) -> Result<bool, HostError> {
        Ok(self.stat(path)?.is_some() || self.read_link(path)?.is_some())
    }

    /// Returns true only for a proven absence. A caller that goes on to read the path learns of any
    /// other failure.
    pub fn is_absent(&self, path: &Path) -> bool {
        self.exists(path) == Ok(false)
    }

    pub fn is_file(&self, path: &Path) -> Result<bool, HostError> {
        Ok(self.stat(path)?.is_some_and(|stat| stat.is_file))
    }

    /// Returns false only if the path was seen to be no file. Reading it then tells why it could
    /// not be seen.
    pub fn may_be_file(&self, path: &Path) -> bool {
        self.is_file(path) != Ok(false)
    }

    /// Returns the paths in a directory, sorted by name. A directory that does not exist has none.
    pub fn paths_in(&self, directory: &Path) -> Result<Vec<PathBuf>, HostError> {
        let entries = self.list(directory)?.unwrap_or_default();
        Ok(entries
            .iter()
            .map(|entry| directory.join(&entry.name))
            .collect())
    }

    /// Returns the path itself if it exists, or else the closest directory above it that does.
    pub fn nearest_existing(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        for candidate in path.ancestors() {
            if self.stat(candidate)?.is_some() {
                return Ok(Some(candidate.components().collect()));
            }
        }
        Ok(None)
    }

    /// Returns whether there was anything to move.
    pub fn rename_if_present(&self, from: &Path, to: &Path) -> Result<bool, WriteError> {
        let is_present = self.exists(from)?;
        if is_present {
            self.rename(from, to)?;
        }
        Ok(is_present)
    }

    /// Returns where a file named on the command line is: as given, or else inside `--rootfs`, as
    /// for kubeadm.
    pub fn find(&self, path: &Path) -> PathBuf {
        let inside = self.resolve(path);
        if inside != path && self.exists(path) != Ok(true) && !self.is_absent(&inside) {
            inside
        } else {
            path.to_owned()
        }
    }

    /// Returns the text of a file named on the command line.
    pub fn named_text(&self, path: &Path) -> Result<Arc<Source>, Finding> {
        files::utf8(
            path,
            &self
                .read_named(path)
                .map_err(|error| files::unreadable(path, &error))?,
        )
    }

    /// Returns the text of a file that may rightly be absent.
    pub fn text_if_present(&self, path: &Path) -> Result<Option<Arc<Source>>, Finding> {
        match self.read(path) {
            Err(ReadError::Missing) => Ok(None),
            other => files::utf8(
                path,
                &other.map_err(|error| files::unreadable(path, &error))?,
            )
            .map(Some),
        }
    }

    /// Returns the lines of a table such as `/etc/hosts`. A table that does not exist has none.
    pub fn system_table(&self, path: &str) -> Result<Vec<String>, HostError> {
        match self.read(&self.resolve(Path::new(path))) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes)
                .lines()
                .map(str::to_owned)
                .collect()),
            Err(ReadError::Missing | ReadError::DanglingLink(_)) => Ok(Vec::new()),
            Err(ReadError::Unreadable(error)) => Err(error),
            Err(other) => Err(HostError::failed(
                format!("read {path}"),
                format!("it {other}"),
            )),
        }
    }

    /// Returns `STEM.EXTENSION`, or else the first of `STEM-2.EXTENSION` and so on that is free.
    pub fn unused_path(&self, stem: &Path, extension: &str) -> Result<PathBuf, HostError> {
        let mut suffix = extension.to_owned();
        let mut count = 1_u64;
        loop {
            let mut path = stem.to_owned();
            path.as_mut_os_string().push(suffix);
            if !self.exists(&path)? {
                return Ok(path);
            }
            count += 1;
            suffix = format!("-{count}{extension}");
        }
    }

    /// Returns what a batch would change here. No earlier backup is overwritten.
    pub fn compare(&self, batch: &Batch, now: Timestamp) -> Result<Changes, WriteError> {
        let mut changes = Vec::new();
        for entry in &batch.0 {
            let present = self.read(&entry.path);
            let effect = match &present {
                Err(ReadError::Missing) => Effect::Create,
                Ok(content) if *content == entry.content => Effect::Keep,
                Err(ReadError::Unreadable(error)) => return Err(error.clone().into()),
                _ => Effect::Replace,
            };
            changes.push((effect, entry.clone()));
            let mut stem = match (&entry.backup, entry.path.file_name(), effect) {
                (Backup::Beside, _, Effect::Replace) => entry.path.clone(),
                (Backup::In(directory), Some(name), Effect::Replace) => directory.join(name),
                _ => continue,
            };
            stem.as_mut_os_string()
                .push(format!(".bak-{}", text::stamp(now)));
            let content =
                present.map_err(|error| WriteError::io(&entry.path, io::Error::other(error)))?;
            let copy = Entry {
                path: self.unused_path(&stem, "")?,
                content,
                mode: FileMode::Private,
                backup: Backup::None,
            };
            changes.push((Effect::Backup, copy));
        }
        Ok(Changes(changes))
    }
}
