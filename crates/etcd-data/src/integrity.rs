//! Whether a backup's files are as they were saved. It takes no key.

use std::io;
use std::path::Path;

use report::codes::snapshot;
use report::{Finding, Findings, Location};

use crate::file::{damaged, open_file, sha256_of};
use crate::{Identities, Metadata, Snapshot};

/// Returns None for a file that has no checksum on its outside: an encrypted one without our
/// metadata, or a copy of a member's database.
pub fn check_snapshot(
    path: &Path,
    metadata: Option<&Metadata>,
) -> Result<Option<Findings>, Finding> {
    let is_verified = if Snapshot::is_encrypted(path)? {
        check_encrypted(path, metadata)?
    } else {
        Snapshot::open(path, &Identities::default())?
            .verify()?
            .is_some()
    };
    Ok(is_verified.then(|| matches(path)))
}

/// Returns false if the metadata has no checksum of the file.
pub fn check_encrypted(path: &Path, metadata: Option<&Metadata>) -> Result<bool, Finding> {
    let Some(metadata) = metadata else {
        return Ok(false);
    };
    let length = path.metadata().map_err(|error| damaged(path, error))?.len();
    if length != metadata.bytes {
        return Err(damaged(
            path,
            format!(
                "it has {length} bytes, and was saved with {}",
                metadata.bytes
            ),
        ));
    }
    metadata
        .file_sha256
        .as_ref()
        .map_or(Ok(false), |checksum| compare(path, checksum).map(|()| true))
}

/// Checks the PKI archive, if the metadata says that one was saved.
pub fn check_pki_archive(
    snapshot: &Path,
    metadata: Option<&Metadata>,
) -> Result<Findings, Finding> {
    let Some(checksum) = metadata.and_then(|metadata| metadata.pki_sha256.as_ref()) else {
        return Ok(Findings::default());
    };
    let path = Metadata::pki_path(snapshot);
    if !path.exists() {
        let message = format!(
            "{} is missing, and the snapshot was saved with it",
            path.display()
        );
        return Err(snapshot::DAMAGED
            .finding(message, "copy it too, wherever you copy the snapshot")
            .at(&Location::of_file(&path)));
    }
    compare(&path, checksum).map(|()| matches(&path))
}

fn compare(path: &Path, checksum: &str) -> Result<(), Finding> {
    let digest =
        sha256_of(open_file(path)?, &mut io::sink()).map_err(|error| damaged(path, error))?;
    if hex::encode(digest) == checksum {
        Ok(())
    } else {
        Err(damaged(
            path,
            "it does not match the SHA-256 in the snapshot's metadata",
        ))
    }
}

fn matches(path: &Path) -> Findings {
    Findings::passed(format!("{} matches its SHA-256", path.display()))
}
