//! Certificates and keys of the folder, between disk and memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::checks::certificates::{PemFile, load_pair};
use crate::etcd::Identity;
use crate::pki::{self, Certificate};
use crate::report::Finding;

/// Files by path, as they would be written. Those that end in `.key` are private.
pub type FileSet = BTreeMap<PathBuf, String>;

pub(super) fn certificate(folder: &Path, stem: &str) -> PathBuf {
    folder.join(format!("{stem}.crt"))
}

pub(super) fn key(folder: &Path, stem: &str) -> PathBuf {
    folder.join(format!("{stem}.key"))
}

pub(super) fn is_key(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "key")
}

/// Empty if the file is missing.
pub(super) fn read_bundle(path: &Path) -> Result<Vec<Certificate>, Finding> {
    let file = PemFile::read(path);
    if file.is_missing() { Ok(Vec::new()) } else { file.ca_bundle() }
}

/// None if either half is missing.
pub(super) fn read_pair(folder: &Path, stem: &str) -> Result<Option<Identity>, Finding> {
    let (certificate, key) = (PemFile::read(&certificate(folder, stem)), PemFile::read(&key(folder, stem)));
    if certificate.is_missing() || key.is_missing() { Ok(None) } else { identity(&certificate, &key) }
}

pub(super) fn identity(certificate: &PemFile, key: &PemFile) -> Result<Option<Identity>, Finding> {
    let mut findings = Vec::new();
    let (chain, key) = load_pair(certificate, key, &mut findings);
    let pair = chain.zip(key).map(|(chain, key)| Identity { chain, key });
    findings.into_iter().find(Finding::is_error).map_or(Ok(pair), Err)
}

pub(super) fn put_bundle(files: &mut FileSet, path: PathBuf, certificates: &[Certificate]) {
    if !certificates.is_empty() {
        files.insert(path, pki::bundle(certificates));
    }
}

pub(super) fn put_pair(files: &mut FileSet, folder: &Path, stem: &str, pair: Option<&Identity>) {
    if let Some(pair) = pair {
        put_bundle(files, certificate(folder, stem), &pair.chain);
        files.insert(key(folder, stem), pair.key.pem());
    }
}
