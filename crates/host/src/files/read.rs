//! Reading that can neither hang nor exhaust memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::error::HostError;

/// This is ten times a whole system's CA bundle, and a hundred times a large kubeadm config.
pub const MAX_FILE_BYTES: u64 = 4 << 20;

/// Each message continues a sentence that starts with the file's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("does not exist")]
    Missing,
    #[error("is a symbolic link to {}, which does not exist", .0.display())]
    DanglingLink(PathBuf),
    #[error("is {0}, not a regular file")]
    NotAFile(&'static str),
    #[error("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("cannot be read: {}", .0.reason())]
    Unreadable(#[from] HostError),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(HostError::from_io("read a file", &error))
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>, ReadError> {
    let kind = match fs::metadata(path) {
        Ok(metadata) => metadata.file_type(),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(fs::read_link(path).map_or(ReadError::Missing, ReadError::DanglingLink));
        }
        Err(error) => return Err(error.into()),
    };
    if kind.is_file() {
        return read_limited(File::open(path)?);
    }
    Err(ReadError::NotAFile(match kind {
        _ if kind.is_dir() => "a directory",
        _ if kind.is_fifo() => "a named pipe (FIFO)",
        _ if kind.is_socket() => "a socket",
        _ => "a device",
    }))
}

/// Reads a file that is named on the command line, which may also be `-` or a shell's `<(command)`.
pub fn read_named(path: &Path) -> Result<Vec<u8>, ReadError> {
    /// A pipe gives its content once, and a command for several nodes reads it for each.
    static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let is_stdin = path == Path::new("-") || path == Path::new("/dev/stdin");
    if !is_stdin && !path.starts_with("/dev/fd") && !path.starts_with("/proc/self/fd") {
        return read(path);
    }
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(content) = pipes.get(path) {
        return Ok(content.clone());
    }
    let content = if is_stdin {
        read_limited(io::stdin())?
    } else {
        read_limited(File::open(path)?)?
    };
    pipes.insert(path.to_owned(), content.clone());
    Ok(content)
}

fn read_limited(reader: impl Read) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    let length = reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if length as u64 > MAX_FILE_BYTES {
        Err(ReadError::TooLarge)
    } else {
        Ok(bytes)
    }
}
