//! `SNAPSHOT.pki.tar.age`: what a new control plane needs besides the snapshot. It is a tar file,
//! encrypted with age. docs/reference/backups.md has its layout.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use etcd_data::{Identities, Metadata, PKI_EXTENSION, damaged};
use host::files::{self, ReadError};
use jiff::Timestamp;
use kubeadm_config::certs::PemFile;
use kubeadm_config::encryption::EncryptionConfig;
use kubeadm_config::pod::ApiServerPod;
use report::codes::snapshot;
use report::{Finding, Location};
use serde::{Deserialize, Serialize};

pub(crate) const FORMAT_VERSION: u64 = 1;
const DESCRIPTION: &str = "backup.json";
const CONFIG: &str = "kubeadm.yaml";
const MANIFEST: &str = "kube-apiserver.yaml";
const PATCHES: &str = "patches";
const FILES: &str = "files";
const PRIVATE: u32 = 0o600;

pub struct PkiArchive {
    /// Findings point at this.
    pub path: PathBuf,
    pub description: Description,
    /// This is kubeadm's config: the ClusterConfiguration, and those of the kubelet and kube-proxy.
    pub(crate) config: String,
    /// This is the API server's Pod as it ran.
    pub(crate) pod: ApiServerPod,
    /// These are by their paths in the directory of patches.
    pub(crate) patches: BTreeMap<PathBuf, Vec<u8>>,
    /// These are by their absolute paths on the node.
    pub(crate) files: BTreeMap<PathBuf, SavedFile>,
}

pub(crate) struct SavedFile {
    pub content: Vec<u8>,
    pub mode: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub format_version: u64,
    pub time: Timestamp,
    pub node: String,
    /// This is the checksum at the end of the snapshot that it was saved with.
    pub snapshot_sha256: String,
    pub certificates_dir: PathBuf,
    /// This is the file of `--encryption-provider-config`.
    pub provider_config: Option<PathBuf>,
    /// Each names something that a new control plane needs, and that the archive does not hold.
    pub lacks: Vec<String>,
}

impl PkiArchive {
    /// Returns where the archive is, given itself or its snapshot.
    pub fn path_for(file: &Path) -> PathBuf {
        if file.to_string_lossy().ends_with(PKI_EXTENSION) {
            file.to_owned()
        } else {
            Metadata::pki_path(file)
        }
    }

    /// Returns None if there is no such file.
    pub fn open(path: &Path, identities: &Identities) -> Result<Option<Self>, Finding> {
        let encrypted = match files::read(path) {
            Err(ReadError::Missing) => return Ok(None),
            other => other.map_err(|error| files::unreadable(path, &error))?,
        };
        Self::from_tar(&identities.decrypt(&encrypted, path)?, path).map(Some)
    }

    /// Reads the archive once it is decrypted.
    pub fn from_tar(tar: &[u8], path: &Path) -> Result<Self, Finding> {
        let mut entries = untar(tar).map_err(|error| damaged(path, error))?;
        let mut text = |name: &str| {
            let entry = entries
                .remove(Path::new(name))
                .ok_or_else(|| damaged(path, format!("it has no {name}")))?;
            files::utf8(&path.join(name), &entry.content)
        };
        let description = read_description(text(DESCRIPTION)?.text(), path)?;
        let config = text(CONFIG)?.text().to_owned();
        let pod = ApiServerPod::parse(&text(MANIFEST)?)?;

        let (mut patches, mut files) = (BTreeMap::new(), BTreeMap::new());
        for (name, file) in entries {
            if let Ok(inside) = name.strip_prefix(PATCHES) {
                patches.insert(inside.to_owned(), file.content);
            } else if let Ok(inside) = name.strip_prefix(FILES) {
                files.insert(Path::new("/").join(inside), file);
            }
        }
        Ok(Self {
            path: path.to_owned(),
            description,
            config,
            pod,
            patches,
            files,
        })
    }

    pub fn missing(path: &Path) -> Finding {
        let fix = "fetch that file too; only snapshot save --with-pki writes one";
        snapshot::NO_PKI
            .finding(
                format!(
                    "{} does not exist, so the backup has no CA and no keys",
                    path.display()
                ),
                fix,
            )
            .at(&Location::of_file(path))
            .fatal()
    }

    pub fn to_tar(&self) -> io::Result<Vec<u8>> {
        let mut tar = tar::Builder::new(Vec::new());
        let mut add = |name: &Path, content: &[u8], mode| {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(self.description.time.as_second().unsigned_abs());
            tar.append_data(&mut header, name, content)
        };
        add(
            DESCRIPTION.as_ref(),
            &serde_json::to_vec_pretty(&self.description)?,
            PRIVATE,
        )?;
        add(CONFIG.as_ref(), self.config.as_bytes(), PRIVATE)?;
        add(MANIFEST.as_ref(), self.pod.to_yaml().as_bytes(), PRIVATE)?;
        for (name, content) in &self.patches {
            add(&Path::new(PATCHES).join(name), content, PRIVATE)?;
        }
        for (path, file) in &self.files {
            add(
                &Path::new(FILES).join(path.strip_prefix("/").unwrap_or(path)),
                &file.content,
                file.mode,
            )?;
        }
        tar.into_inner()
    }

    pub fn etcd_prefix(&self) -> String {
        self.pod.etcd_prefix()
    }

    /// An API server without a provider config has the default.
    pub fn providers(&self) -> Result<EncryptionConfig, Finding> {
        let path = self.description.provider_config.as_ref();
        match path.and_then(|path| self.files.get_key_value(path)) {
            Some((path, file)) => observe::encryption::parse(&self.pod, path, &file.content),
            None => Ok(EncryptionConfig::default()),
        }
    }

    /// Returns a file of `certificatesDir`, such as `ca.crt`.
    pub(crate) fn pki_file(&self, name: &str) -> Option<PemFile> {
        let path = self.description.certificates_dir.join(name);
        let file = PemFile::in_memory(&self.path, self.files.get(&path)?.content.clone());
        Some(file.titled(format!("the backup's {name}")))
    }
}

fn read_description(text: &str, path: &Path) -> Result<Description, Finding> {
    let json: serde_json::Value =
        serde_json::from_str(text).map_err(|error| damaged(path, error))?;
    match json["formatVersion"].as_u64() {
        Some(version) if version > FORMAT_VERSION => Err(snapshot::NO_PKI
            .finding(
                format!(
                    "{} has format {version}, and this release reads up to {FORMAT_VERSION}",
                    path.display()
                ),
                "use the release of kubeadm-etcd that saved it, or a later one",
            )
            .fatal()),
        _ => serde_json::from_value(json).map_err(|error| damaged(path, error)),
    }
}

/// An archive that was packed again by hand has directories, and names that start with `./`.
fn untar(bytes: &[u8]) -> io::Result<BTreeMap<PathBuf, SavedFile>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(bytes).entries()? {
        let mut entry = entry?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let name: PathBuf = entry
            .path()?
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect();
        if !name
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(io::Error::other(format!(
                "its entry {} points outside the archive",
                name.display()
            )));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        files.insert(
            name,
            SavedFile {
                content,
                mode: entry.header().mode()?,
            },
        );
    }
    Ok(files)
}
