//! The directories that a run makes on its way to a file.

use std::fs;
use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// These are directories that this run made. Those that stay empty are removed again.
#[derive(Debug, Default)]
pub(super) struct NewDirectories(Vec<PathBuf>);

impl NewDirectories {
    pub(super) fn make(&mut self, directory: &Path) -> io::Result<()> {
        let missing: Vec<_> = directory
            .ancestors()
            .take_while(|path| path.symlink_metadata().is_err())
            .collect();
        for path in missing.into_iter().rev() {
            match DirBuilder::new().mode(0o755).create(path) {
                Ok(()) => self.0.push(path.to_owned()),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn parents(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter_map(|directory| directory.parent())
    }
}

impl Drop for NewDirectories {
    fn drop(&mut self) {
        for directory in self.0.iter().rev() {
            let _ = fs::remove_dir(directory);
        }
    }
}
