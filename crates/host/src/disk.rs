//! Files of any size, for a member's data. Unlike a [`Host`], it tells a missing file from a failure to look.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use text::shell;

use super::{Host, Local, Ssh};
use crate::files::WriteError;

/// For a walk over gigabytes on a slow disk.
const LONG_SCRIPT_TIME: Duration = Duration::from_secs(600);

pub trait Disk: Host {
    /// The names in a folder. None if it does not exist.
    fn names(&self, folder: &Path) -> Result<Option<Vec<PathBuf>>, WriteError>;

    /// Copies a file from this machine, and syncs it. Folders that it makes are private.
    fn send(&self, file: &Path, to: &Path) -> Result<(), WriteError>;

    /// Copies a file to this machine.
    fn fetch(&self, file: &Path, to: &Path) -> Result<(), WriteError>;

    /// Only for a copy that we have made.
    fn discard(&self, folder: &Path) -> Result<(), WriteError>;

    /// Gives a folder and all in it to a user, or else to the owner of the folder above.
    fn give(&self, folder: &Path, user: Option<&str>) -> Result<(), WriteError>;
}

fn create_private(file: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(file.with_file_name(""))?;
    std::os::unix::fs::OpenOptionsExt::mode(File::options().write(true).create(true).truncate(true), 0o600).open(file)
}

impl Disk for Local {
    fn names(&self, folder: &Path) -> Result<Option<Vec<PathBuf>>, WriteError> {
        match folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name().into())).collect()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|error| WriteError::io(folder, error)),
        }
    }

    fn send(&self, file: &Path, to: &Path) -> Result<(), WriteError> {
        let copy = |mut target: File| io::copy(&mut File::open(file)?, &mut target).and_then(|_| target.sync_all());
        create_private(to).and_then(copy).map_err(|error| WriteError::io(to, error))
    }

    fn fetch(&self, file: &Path, to: &Path) -> Result<(), WriteError> {
        self.send(file, to)
    }

    fn discard(&self, folder: &Path) -> Result<(), WriteError> {
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(WriteError::io(folder, error)),
            _ => Ok(()),
        }
    }

    /// The members of an `--in-place` folder run as the user who has it.
    fn give(&self, _folder: &Path, _user: Option<&str>) -> Result<(), WriteError> {
        Ok(())
    }
}

impl Disk for Ssh {
    fn names(&self, folder: &Path) -> Result<Option<Vec<PathBuf>>, WriteError> {
        let listed = self.sh(&format!("if [ -e {0} ]; then echo there; ls -A {0}; fi", self.quoted(folder)));
        let listed = listed.map_err(|why| self.write_error(folder, &why))?;
        Ok(listed.strip_prefix("there").map(|names| names.lines().skip(1).map(PathBuf::from).collect()))
    }

    fn send(&self, file: &Path, to: &Path) -> Result<(), WriteError> {
        let (source, used, length) = without_padding(file).map_err(|error| WriteError::io(file, error))?;
        let script = format!(
            r#"f={}; umask 077; mkdir -p "${{f%/*}}"; rm -f "$f"; cat >"$f"; [ "$(wc -c <"$f")" = {used} ]
            truncate -s {length} "$f"; sync "$f" "${{f%/*}}""#,
            self.quoted(to)
        );
        self.pipe(&script, &mut source.take(used), &mut io::sink()).map_err(|why| self.write_error(to, &why))
    }

    fn fetch(&self, file: &Path, to: &Path) -> Result<(), WriteError> {
        let mut target = create_private(to).map_err(|error| WriteError::io(to, error))?;
        let length = self.sh(&format!("wc -c <{}", self.quoted(file))).map_err(|why| self.write_error(file, &why))?;
        self.pipe(&format!("cat {}", self.quoted(file)), &mut io::empty(), &mut target)
            .map_err(|why| self.write_error(to, &why))?;
        match target.metadata().is_ok_and(|copy| copy.len().to_string() == length.trim()) {
            true => Ok(()),
            false => Err(self.write_error(to, "the copy has another size; does the login print something?")),
        }
    }

    fn discard(&self, folder: &Path) -> Result<(), WriteError> {
        let script = format!("rm -rf {}", self.quoted(folder));
        self.sh_within(&script, LONG_SCRIPT_TIME).map(drop).map_err(|why| self.write_error(folder, &why))
    }

    fn give(&self, folder: &Path, user: Option<&str>) -> Result<(), WriteError> {
        let owner = user.map_or_else(
            || format!("--reference={}", self.quoted(&folder.with_file_name(""))),
            |user| format!("-- {}", shell(user)),
        );
        self.sh(&format!("chown -R {owner} {}", self.quoted(folder)))
            .map(drop)
            .map_err(|why| self.write_error(folder, &why))
    }
}

/// The file, how much of it comes before the zeros at its end, and its length. A new log is 64 MB of nearly only those.
fn without_padding(path: &Path) -> io::Result<(File, u64, u64)> {
    const ZEROS: [u8; 1 << 14] = [0; 1 << 14];
    let (mut file, mut block) = (File::open(path)?, ZEROS);
    let length = file.metadata()?.len();
    let mut used = length;
    while let Some(start) = used.checked_sub(ZEROS.len() as u64) {
        std::os::unix::fs::FileExt::read_exact_at(&file, &mut block, start)?;
        if block != ZEROS {
            break;
        }
        used = start;
    }
    file.rewind().map(|()| (file, used, length))
}
