//! The directory's files, between a host and memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use host::Host;
use host::files::{Batch, FileMode};
use kubeadm_config::certs::{PemFile, load_pair};
use pki::{Certificate, Identity};
use report::{Action, Finding, Verb};

/// These are files by path, as they would be written. Those that hold a key are private.
pub type FileSet = BTreeMap<PathBuf, String>;

pub fn batch_of(files: FileSet) -> Batch {
    let mut batch = Batch::default();
    for (path, text) in files {
        let mode = if is_key(text.as_bytes()) {
            FileMode::Private
        } else {
            FileMode::Public
        };
        batch.write(path, text, mode);
    }
    batch
}

pub fn differences(before: &FileSet, after: &FileSet) -> Vec<Action> {
    let written = after
        .iter()
        .filter(|(path, text)| before.get(*path) != Some(text));
    let written = written.map(|(path, _)| {
        if before.contains_key(path) {
            Verb::Replaced
        } else {
            Verb::Created
        }
        .of(path.display())
    });
    written
        .chain(
            before
                .keys()
                .filter(|path| !after.contains_key(*path))
                .map(|path| Verb::Removed.of(path.display())),
        )
        .collect()
}

pub(super) fn certificate(directory: &Path, stem: &str) -> PathBuf {
    directory.join(format!("{stem}.crt"))
}

pub(super) fn key(directory: &Path, stem: &str) -> PathBuf {
    directory.join(format!("{stem}.key"))
}

pub(super) fn encrypted_key(directory: &Path, stem: &str) -> PathBuf {
    directory.join(format!("{stem}.key.age"))
}

pub(super) fn is_key(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content);
    text.contains("PRIVATE KEY-----") || text.contains("AGE ENCRYPTED FILE-----")
}

/// Returns nothing if the file is missing.
pub(super) fn read_bundle(host: &dyn Host, path: &Path) -> Result<Vec<Certificate>, Finding> {
    let file = PemFile::read(host, path);
    if file.is_missing() {
        Ok(Vec::new())
    } else {
        file.ca_bundle()
    }
}

/// Returns None if either half is missing.
pub(super) fn read_pair(
    host: &dyn Host,
    directory: &Path,
    stem: &str,
) -> Result<Option<Identity>, Finding> {
    let [certificate, key] =
        [certificate(directory, stem), key(directory, stem)].map(|path| PemFile::read(host, &path));
    if certificate.is_missing() || key.is_missing() {
        Ok(None)
    } else {
        identity(&certificate, &key)
    }
}

pub(super) fn identity(certificate: &PemFile, key: &PemFile) -> Result<Option<Identity>, Finding> {
    let mut findings = Vec::new();
    let (chain, key) = load_pair(certificate, key, &mut findings);
    let pair = chain
        .zip(key)
        .and_then(|(chain, key)| Identity::new(&chain, key));
    findings
        .into_iter()
        .find(Finding::is_error)
        .map_or(Ok(pair), Err)
}

pub(super) fn put_bundle(files: &mut FileSet, path: PathBuf, certificates: &[Certificate]) {
    if !certificates.is_empty() {
        files.insert(path, pki::bundle(certificates));
    }
}

pub(super) fn put_pair(files: &mut FileSet, directory: &Path, stem: &str, pair: Option<&Identity>) {
    if let Some(pair) = pair {
        put_bundle(files, certificate(directory, stem), &pair.chain());
        files.insert(key(directory, stem), pair.key.pem());
    }
}

/// Makes a batch of copies for `backups/`, which may hold any secret of the files that they copy.
pub fn private_batch_of(files: FileSet) -> Batch {
    let mut batch = Batch::default();
    for (path, text) in files {
        batch.write(path, text, FileMode::Private);
    }
    batch
}
