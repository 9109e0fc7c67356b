//! A snapshot's file: etcd's database and its SHA-256, as it is or encrypted with age.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::thread;

use age::stream::StreamReader;
use age::{DecryptError, Decryptor};
use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use host::files::{self, ReadError};
use report::codes::{general, snapshot};
use report::{Finding, Location};

use crate::bolt::Database;
use crate::live_keys::{self, Entry, KEYS_AT_ONCE};
use crate::source::{CachedChunks, Source};
use crate::{Contents, Identities};

const AGE_START: &[u8] = b"age-encryption.org/";
/// A database is whole pages, so etcd tells a checksum by what is left over.
const SECTOR: u64 = 512;
const CHECKSUM_BYTES: u64 = SHA256_OUTPUT_LEN as u64;
const PIECE_BYTES: usize = 1 << 18;

/// A large allocation starts 16 bytes into a page. On AMD processors the kernel copies to such an
/// address four times as slowly as to a page's start.
#[repr(align(4096))]
struct Piece([u8; PIECE_BYTES]);

pub struct Snapshot {
    pub path: PathBuf,
    pub is_encrypted: bool,
    /// This is the length before any encryption.
    pub length: u64,
    identities: Identities,
    pages: Box<dyn Source>,
}

/// This says how much of each value a walk reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Values {
    /// That is enough to tell how it is encrypted.
    Start,
    Whole,
}

impl Snapshot {
    pub fn open(path: &Path, identities: &Identities) -> Result<Self, Finding> {
        let is_encrypted = Self::is_encrypted(path)?;
        let mut file = open_file(path)?;
        let (length, pages): (_, Box<dyn Source>) = if is_encrypted {
            let mut plain = decrypt(file, path, identities)?;
            (
                plain.seek(SeekFrom::End(0)),
                Box::new(CachedChunks::new(plain)),
            )
        } else {
            (file.seek(SeekFrom::End(0)), Box::new(file))
        };
        Ok(Self {
            path: path.to_owned(),
            is_encrypted,
            length: length.map_err(|error| damaged(path, error))?,
            identities: identities.clone(),
            pages,
        })
    }

    pub fn is_encrypted(path: &Path) -> Result<bool, Finding> {
        let mut start = Vec::new();
        open_file(path)?
            .take(AGE_START.len() as u64)
            .read_to_end(&mut start)
            .map_err(|error| files::unreadable(path, &error.into()))?;
        Ok(start == AGE_START)
    }

    /// Reads it all, and gives its checksum in hexadecimal. A copy of a member's own database has
    /// none.
    pub fn verify(&mut self) -> Result<Option<String>, Finding> {
        verify(self.in_order()?, self.length, &self.path)
    }

    /// Verifies it on a second thread while `read` reads from it. Damage that the checksum shows is
    /// the error, whatever `read` has met.
    pub fn verify_during<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Finding>,
    ) -> Result<(Option<String>, T), Finding> {
        let (stream, length, path) = (self.in_order()?, self.length, self.path.clone());
        let verifying = thread::Builder::new().spawn(move || verify(stream, length, &path));
        let outcome = read(self);
        let checksum = match verifying.ok().and_then(|thread| thread.join().ok()) {
            Some(checksum) => checksum?,
            None => self.verify()?,
        };
        Ok((checksum, outcome?))
    }

    pub fn unverified(&self) -> Finding {
        let message = format!(
            "{} has no checksum: it is a copy of a member's database, or is truncated",
            self.path.display()
        );
        let fix = "such a copy can lack the last writes, so prefer a snapshot, or members \
                   recover; to use it, pass --allow snapshot-unverified";
        snapshot::UNVERIFIED
            .finding(message, fix)
            .at(&Location::of_file(&self.path))
    }

    pub fn contents(&mut self, prefix: &str) -> Result<Contents, Finding> {
        Contents::read(&mut *self.pages, self.length, prefix)
            .map_err(|damage| damaged(&self.path, damage))
    }

    /// Reads the contents without counting any key.
    pub fn header(&mut self) -> Result<Contents, Finding> {
        Contents::read_header(&mut *self.pages, self.length)
            .map_err(|damage| damaged(&self.path, damage))
    }

    /// Visits each key that exists at the snapshot's revision, in no order.
    pub fn walk(
        &mut self,
        values: Values,
        mut visit: impl FnMut(&Entry) -> ControlFlow<()>,
    ) -> Result<(), Finding> {
        let compacted = self.header()?.finished_compaction;
        Database::open(&mut *self.pages, self.length)
            .map(|database| {
                if values == Values::Whole {
                    database.with_whole_values()
                } else {
                    database
                }
            })
            .and_then(|mut database| {
                live_keys::walk(&mut database, compacted, KEYS_AT_ONCE, &mut visit)
            })
            .map_err(|damage| damaged(&self.path, damage))
    }

    /// Writes the snapshot in its decrypted form.
    pub fn copy_to(&self, target: &mut dyn Write) -> io::Result<()> {
        let stream = self
            .in_order()
            .map_err(|finding| io::Error::other(finding.message))?;
        io::copy(&mut BufReader::with_capacity(PIECE_BYTES, stream), target).map(drop)
    }

    fn in_order(&self) -> Result<Box<dyn Read + Send>, Finding> {
        let file = open_file(&self.path)?;
        Ok(if self.is_encrypted {
            Box::new(decrypt(file, &self.path, &self.identities)?)
        } else {
            Box::new(file)
        })
    }
}

pub(crate) fn open_file(path: &Path) -> Result<File, Finding> {
    if path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file()) {
        let message = format!(
            "{} is not a regular file, and a snapshot cannot be read from a stream",
            path.display()
        );
        return Err(general::USAGE.finding(
            message,
            "name a file; snapshot list DIR shows those in a directory",
        ));
    }
    File::open(path).map_err(|error| {
        let error = if path.exists() {
            error.into()
        } else {
            ReadError::Missing
        };
        files::unreadable(path, &error)
    })
}

pub(crate) fn ends_in_checksum(length: u64) -> bool {
    length % SECTOR == CHECKSUM_BYTES
}

fn verify(mut stream: impl Read, length: u64, path: &Path) -> Result<Option<String>, Finding> {
    if length.is_multiple_of(SECTOR) {
        return Ok(None);
    }
    if !ends_in_checksum(length) {
        return Err(damaged(path, "it is truncated, or is not a snapshot"));
    }
    let mut stated = [0; SHA256_OUTPUT_LEN];
    let digest = sha256_of((&mut stream).take(length - CHECKSUM_BYTES), &mut io::sink())
        .and_then(|digest| stream.read_exact(&mut stated).map(|()| digest))
        .map_err(|error| damaged(path, error))?;
    if digest != stated {
        return Err(damaged(path, "it does not match its SHA-256"));
    }
    Ok(Some(hex::encode(digest)))
}

/// Hashes a stream, and copies it on the way.
pub(crate) fn sha256_of(mut stream: impl Read, copy: &mut dyn Write) -> io::Result<Vec<u8>> {
    let mut digest = Context::new(&SHA256);
    let Piece(piece) = &mut *Box::new(Piece([0; PIECE_BYTES]));
    while let length @ 1.. = stream.read(piece)? {
        digest.update(&piece[..length]);
        copy.write_all(&piece[..length])?;
    }
    Ok(digest.finish().as_ref().to_vec())
}

fn decrypt(
    file: File,
    path: &Path,
    identities: &Identities,
) -> Result<StreamReader<BufReader<File>>, Finding> {
    Decryptor::new_buffered(BufReader::new(file))
        .and_then(|decryptor| decryptor.decrypt(identities.keys()))
        .map_err(|error| match error {
            DecryptError::NoMatchingKeys => identities.do_not_open(path),
            other => damaged(path, other),
        })
}

pub fn damaged(path: &Path, why: impl std::fmt::Display) -> Finding {
    let fix =
        "fetch the file again, or use an older one, which kubeadm-etcd snapshot list DIR shows";
    snapshot::DAMAGED
        .finding(format!("{} is damaged: {why}", path.display()), fix)
        .at(&Location::of_file(path))
}

/// Makes a snapshot of the database of a member that has ended in order. Returns its checksum.
pub fn seal(database: &Path, target: &mut dyn Write) -> io::Result<String> {
    let digest = sha256_of(File::open(database)?, target)?;
    target.write_all(&digest)?;
    Ok(hex::encode(digest))
}
