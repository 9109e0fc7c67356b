//! How the directory keeps its secrets: closed to other users, and with the keys of its CAs and its
//! snapshots encrypted with age.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use etcd_data::{Identities, Metadata, Recipients, Snapshot, Writer};
use host::files::{self, FileMode, Lock, PartialFile, WriteError};
use host::{Host, HostError, Local};
use kubeadm_config::certs::PemFile;
use report::codes::{cert, general};
use report::{Action, Finding, Verb};

use super::authority::{RECIPIENTS, read_recipients};
use super::{
    ClusterCa, ClusterDirectory, ClusterOptions, Layout, authority, cluster_file, control_plane,
    file_set, git_ignore, history, journal, known,
};

pub const SNAPSHOTS: &str = "snapshots";
/// A repair works on plain copies of the data here, for as long as it runs.
pub const WORK_DIRECTORY: &str = "repair";
/// This file has the keys of those snapshots whose key no member's host could take.
pub const SNAPSHOT_KEYS: &str = "ca/snapshots.key";

/// These are the ways in which a run gets at a CA's key that the directory does not hold in plain.
#[derive(Clone, Default)]
pub struct CaKeys {
    pub identities: Identities,
    /// These keys sign during this run, and are not stored.
    pub lent: Vec<PemFile>,
}

/// Reads a key file of the directory, under its own name or as `members encrypt` has left it. Returns
/// None if it has neither, or if it is encrypted and no identity is given.
pub fn read_key_file(
    host: &dyn Host,
    path: &Path,
    identities: &Identities,
) -> Result<Option<PemFile>, Finding> {
    let plain = PemFile::read(host, path);
    if !plain.is_missing() {
        return Ok(Some(plain));
    }
    let encrypted = PemFile::read(host, &path.with_added_extension("age"));
    if encrypted.is_missing() || identities.is_empty() {
        return Ok(None);
    }
    let content = identities.decrypt(encrypted.bytes()?, &encrypted.path)?;
    Ok(Some(PemFile::in_memory(&encrypted.path, content.to_vec())))
}

/// Returns the snapshots that release 0.1.0 saved, which are not encrypted.
pub fn plain_snapshots(host: &dyn Host, directory: &Path) -> Result<Vec<PathBuf>, HostError> {
    let mut files = host.paths_in(&directory.join(SNAPSHOTS))?;
    files.retain(|file| file.extension().is_some_and(|end| end == "db"));
    Ok(files)
}

impl ClusterDirectory {
    fn cas_mut(&mut self) -> impl Iterator<Item = (&mut ClusterCa, &'static str)> {
        let cas = [
            &mut self.ca,
            &mut self.next_ca,
            &mut self.peer_ca,
            &mut self.next_peer_ca,
        ];
        cas.into_iter()
            .zip(authority::STEMS)
            .filter_map(|(ca, stem)| Some((ca.as_mut()?, stem)))
    }

    /// An identity may be meant for a snapshot alone, so a key that it does not open stays locked.
    pub fn unlock(&mut self, keys: &CaKeys) -> Result<(), Finding> {
        self.identities = keys.identities.clone();
        let directory = self.path.clone();
        for (ca, stem) in self.cas_mut() {
            let path = file_set::encrypted_key(&directory, stem);
            let opened = ca
                .encrypted_key()
                .and_then(|text| keys.identities.decrypt(text.as_bytes(), &path).ok());
            if let Some(pem) = opened {
                let file = PemFile::in_memory(&path, pem.to_vec());
                if !ca.borrow_key(&file.private_key()?) {
                    return Err(not_the_key(&file));
                }
            }
        }
        for file in &keys.lent {
            let key = file.private_key()?;
            if self
                .cas_mut()
                .map(|(ca, _)| ca.borrow_key(&key))
                .filter(|fits| *fits)
                .count()
                == 0
            {
                return Err(not_the_key(file));
            }
        }
        Ok(())
    }

    /// A directory whose keys are encrypted gets no plain one.
    pub fn encrypt_new_keys(&mut self) -> Result<(), Finding> {
        let recipients = self.recipients.clone();
        let directory = self.path.clone();
        let has_encrypted_key = self.cas_mut().any(|(ca, _)| ca.encrypted_key().is_some());
        if recipients.is_empty() && !has_encrypted_key {
            return Ok(());
        }
        for (ca, stem) in self.cas_mut() {
            let Some(pem) = ca.new_key() else { continue };
            if recipients.is_empty() {
                let message = format!(
                    "a new CA's key must be stored, and {RECIPIENTS} names no recipient to encrypt it to"
                );
                return Err(general::USAGE.finding(
                    message,
                    "run kubeadm-etcd members encrypt with --dir and --encrypt-to",
                ));
            }
            let encrypted = recipients
                .encrypt(pem.as_bytes())
                .and_then(|bytes| etcd_data::armored(&bytes));
            ca.store_key_as(encrypted.map_err(|error| {
                WriteError::io(&file_set::encrypted_key(&directory, stem), error)
            })?);
        }
        Ok(())
    }
}

fn not_the_key(file: &PemFile) -> Finding {
    file.finding(
        &cert::KEY_MISMATCH,
        "is not the key of a CA of the cluster directory",
        "name the CA's own key",
    )
}

/// This is `members encrypt`. Each file is replaced only after its encrypted form has been read back.
pub struct Encryption<'a> {
    pub directory: &'a Path,
    pub recipients: &'a Recipients,
    /// These open what is encrypted already, so that it can get other recipients.
    pub identities: &'a Identities,
}

impl Encryption<'_> {
    /// Returns what was done, or without `writes` would be.
    pub fn run(&self, writes: bool) -> Result<Vec<Action>, Finding> {
        let host: &dyn Host = &Local::default();
        let earlier = read_recipients(host, self.directory)?;
        let has_new_recipients = earlier.text() != self.recipients.text();
        // Every key is opened before the first is written, so that a missing identity changes nothing.
        let mut keys = Vec::new();
        for path in self.key_files(host)? {
            let content = host
                .read(&path)
                .map_err(|error| files::unreadable(&path, &error))?;
            if path.to_string_lossy().contains(".key.age") {
                if has_new_recipients && !earlier.is_empty() {
                    keys.push((
                        self.identities.decrypt(&content, &path)?.to_vec(),
                        path.clone(),
                        path,
                    ));
                }
            } else {
                keys.push((content, path.with_added_extension("age"), path));
            }
        }

        let mut actions = Vec::new();
        for (key, target, source) in &keys {
            if writes {
                self.encrypt_key(key, source, target)?;
            }
            actions.extend(replacement(source, target));
        }
        for source in plain_snapshots(host, self.directory)? {
            let target = source.with_added_extension("age");
            if writes {
                self.encrypt_snapshot(&source, &target)?;
            }
            actions.extend(replacement(&source, &target));
        }
        if has_new_recipients {
            let file = self.directory.join(RECIPIENTS);
            if writes {
                host.create_private_dir(&file.with_file_name(""))?;
                files::replace(&file, self.recipients.text().as_bytes(), FileMode::Public)?;
            }
            actions.push(
                if earlier.is_empty() {
                    Verb::Created
                } else {
                    Verb::Replaced
                }
                .of(file.display()),
            );
        }
        Ok(actions)
    }

    /// Earlier CAs' keys lie beside the present one, and in the backups of `adopt --refresh`.
    fn key_files(&self, host: &dyn Host) -> Result<Vec<PathBuf>, HostError> {
        let mut files = host.paths_in(&self.directory.join("ca"))?;
        for backup in host.paths_in(&self.directory.join("backups"))? {
            files.extend(host.paths_in(&backup.join("ca"))?);
        }
        files.retain(|file| {
            file.file_name()
                .is_some_and(|name| name.to_string_lossy().contains(".key"))
        });
        Ok(files)
    }

    fn encrypt_key(&self, key: &[u8], source: &Path, target: &Path) -> Result<(), Finding> {
        let (recipients, identities) = self.recipients.and_this_run();
        let encrypted = recipients
            .encrypt(key)
            .and_then(|bytes| etcd_data::armored(&bytes));
        let encrypted = encrypted.map_err(|error| WriteError::io(target, error))?;
        identities.decrypt(encrypted.as_bytes(), target)?;
        files::replace(target, encrypted.as_bytes(), FileMode::Private)?;
        if source != target {
            files::remove(source)?;
        }
        Ok(())
    }

    fn encrypt_snapshot(&self, source: &Path, target: &Path) -> Result<(), Finding> {
        let failed = |error: io::Error| WriteError::io(target, error);
        let (recipients, identities) = self.recipients.and_this_run();
        let mut file = PartialFile::start(&target.with_file_name(""))?;
        let mut writer = Writer::new(&mut file, &recipients).map_err(failed)?;
        Snapshot::open(source, &Identities::default())?
            .copy_to(&mut writer)
            .map_err(failed)?;
        let file_sha256 = writer
            .finish()
            .and_then(|checksum| file.flush().map(|()| checksum))
            .map_err(failed)?;
        Snapshot::open(file.path(), &identities)?.verify()?;
        // A killed run may have got this far.
        files::remove(target)?;
        file.finish(target)?;
        if let Some(metadata) = Metadata::beside(source)? {
            let bytes = target.metadata().map_err(failed)?.len();
            let metadata = Metadata {
                format_version: Metadata::FORMAT_VERSION,
                encrypted: true,
                bytes,
                file_sha256,
                ..metadata
            };
            let text = format!("{:#}\n", serde_json::json!(metadata));
            files::replace(&Metadata::path(target), text.as_bytes(), FileMode::Private)?;
        }
        Ok(files::remove(&Metadata::path(source)).and_then(|()| files::remove(source))?)
    }
}

fn replacement(source: &Path, target: &Path) -> Vec<Action> {
    if source == target {
        return vec![Verb::Replaced.of(target.display())];
    }
    vec![
        Verb::Created.of(target.display()),
        Verb::Removed.of(source.display()),
    ]
}

impl ClusterOptions {
    /// Keeps other users out. The members of an `--in-place` directory read their files here, so it
    /// stays open if they run as another user.
    pub fn make_private(&self, lock: &Lock) -> Result<(), WriteError> {
        const OWN_NAMES: [&str; 13] = [
            cluster_file::FILE,
            known::FILE,
            journal::FILE,
            control_plane::DIRECTORY,
            SNAPSHOTS,
            WORK_DIRECTORY,
            history::FILE,
            git_ignore::FILE,
            ".git",
            "ca",
            "members",
            "backups",
            "data",
        ];
        if matches!(self.layout, Layout::Local { .. }) && self.service_user.is_some() {
            return Ok(());
        }
        lock.make_directory_private(&OWN_NAMES)
    }
}
