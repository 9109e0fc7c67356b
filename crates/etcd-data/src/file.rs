//! A snapshot's file: etcd's database and its SHA-256, as it is or encrypted with age.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use age::{DecryptError, Decryptor};
use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use etcd_client::Checksum;
use host::files::{self, ReadError};
use report::codes::{general, snapshot};
use report::{Finding, Location};

use super::bolt::Source;
use super::{Contents, Identities};

const AGE_START: &[u8] = b"age-encryption.org/";
/// A database is whole pages, so etcd tells a checksum by what is left over.
const SECTOR: u64 = 512;

pub struct Snapshot {
    pub path: PathBuf,
    pub is_encrypted: bool,
    /// This is the length before any encryption.
    pub length: u64,
    plain: Box<dyn Source>,
}

impl Snapshot {
    pub fn open(path: &Path, identities: &Identities) -> Result<Self, Finding> {
        let unreadable = |error: ReadError| files::unreadable(path, &error);
        if path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file()) {
            let message = format!(
                "{} is not a regular file, and a snapshot is not read in order",
                path.display()
            );
            return Err(general::USAGE.finding(
                message,
                "name a file; snapshot list DIR shows those in a directory",
            ));
        }
        let missing = |error: io::Error| {
            if path.exists() {
                error.into()
            } else {
                ReadError::Missing
            }
        };
        let mut file = File::open(path).map_err(missing).map_err(unreadable)?;
        let mut start = Vec::new();
        let peeked = (&file)
            .take(AGE_START.len() as u64)
            .read_to_end(&mut start)
            .and_then(|_| file.rewind());
        peeked.map_err(|error| unreadable(error.into()))?;
        let is_encrypted = start == AGE_START;
        let mut plain: Box<dyn Source> = if is_encrypted {
            decrypt(file, path, identities)?
        } else {
            Box::new(file)
        };
        let length = plain
            .seek(SeekFrom::End(0))
            .map_err(|error| damaged(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            is_encrypted,
            length,
            plain,
        })
    }

    /// A copy of a member's own database has none.
    pub fn has_checksum(&self) -> bool {
        ends_in_checksum(self.length)
    }

    /// Reads it all, and gives its checksum in hexadecimal, if it has one.
    pub fn verify(&mut self) -> Result<Option<String>, Finding> {
        if self.length.is_multiple_of(SECTOR) {
            return Ok(None);
        }
        if !self.has_checksum() {
            return Err(damaged(&self.path, "it is cut short, or is no snapshot"));
        }
        let mut checksum = Checksum::new();
        self.copy_to(&mut checksum)
            .map_err(|error| damaged(&self.path, error))?;
        checksum
            .verified()
            .map(Some)
            .ok_or_else(|| damaged(&self.path, "it does not match its SHA-256"))
    }

    pub fn unverified(&self) -> Finding {
        let message = format!(
            "{} has no checksum: it is a copy of a member's database, or is cut short",
            self.path.display()
        );
        let fix = "such a copy can lack the last writes, so prefer a snapshot, or members \
                   recover; to use it, pass --allow snapshot-unverified";
        snapshot::UNVERIFIED
            .finding(message, fix)
            .at(&Location::of_file(&self.path))
    }

    pub fn contents(&mut self, prefix: &str) -> Result<Contents, Finding> {
        Contents::read(&mut *self.plain, self.length, prefix)
            .map_err(|damage| damaged(&self.path, damage))
    }

    /// Reads the contents without counting any key.
    pub fn header(&mut self) -> Result<Contents, Finding> {
        Contents::read_header(&mut *self.plain, self.length)
            .map_err(|damage| damaged(&self.path, damage))
    }

    /// See [`Contents::read_encrypted`].
    pub fn encrypted_contents(&mut self, prefix: &str) -> Result<Contents, Finding> {
        Contents::read_encrypted(&mut *self.plain, self.length, prefix)
            .map_err(|damage| damaged(&self.path, damage))
    }

    /// Writes the snapshot in its decrypted form.
    pub fn copy_to(&mut self, target: &mut dyn Write) -> io::Result<()> {
        self.plain.rewind()?;
        io::copy(
            &mut BufReader::with_capacity(1 << 18, &mut self.plain),
            target,
        )
        .map(drop)
    }
}

pub(crate) fn ends_in_checksum(length: u64) -> bool {
    length % SECTOR == SHA256_OUTPUT_LEN as u64
}

fn decrypt(file: File, path: &Path, identities: &Identities) -> Result<Box<dyn Source>, Finding> {
    match Decryptor::new_buffered(BufReader::new(file))
        .and_then(|decryptor| decryptor.decrypt(identities.keys()))
    {
        Ok(plain) => Ok(Box::new(plain)),
        Err(DecryptError::NoMatchingKeys) => {
            let given = if identities.keys().count() == 0 {
                "no identity is given"
            } else {
                "not to the identity given"
            };
            let finding = snapshot::ENCRYPTED.finding(
                format!("{} is encrypted with age, and {given}", path.display()),
                "pass --identity FILE, with the key of a recipient that it was saved for",
            );
            Err(finding.at(&Location::of_file(path)))
        }
        Err(error) => Err(damaged(path, error)),
    }
}

fn damaged(path: &Path, why: impl std::fmt::Display) -> Finding {
    let fix =
        "fetch the file again, or take an older one, which kubeadm-etcd snapshot list DIR shows";
    snapshot::DAMAGED
        .finding(format!("{} is damaged: {why}", path.display()), fix)
        .at(&Location::of_file(path))
}

/// Makes a snapshot of the database of a member that has ended in order.
pub fn seal(database: &Path, target: &mut dyn Write) -> io::Result<()> {
    let mut source = File::open(database)?;
    let mut digest = Context::new(&SHA256);
    let mut piece = vec![0; 1 << 18];
    while let length @ 1.. = source.read(&mut piece)? {
        digest.update(&piece[..length]);
        target.write_all(&piece[..length])?;
    }
    target.write_all(digest.finish().as_ref())
}
