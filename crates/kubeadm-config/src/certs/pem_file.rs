//! A PEM file, and what can be wrong with it before any chain is built.

use std::path::{Path, PathBuf};

use host::files::{self, ReadError};
use host::{Host, HostError};
use pki::{Certificate, LoadError, PrivateKey};
use report::Command;
use report::codes::cert;
use report::{Code, Finding, Location, value_or_report};
use text::shell;

use super::Ca;
use crate::kubeadm::{ClusterConfig, External, FileSetting};

/// This is a PEM file as it was found.
#[derive(Clone)]
pub struct PemFile {
    /// This says how messages name it, such as `certFile /etc/kubernetes/pki/client.crt`.
    pub title: String,
    pub path: PathBuf,
    /// This is the setting that names the file, or else the file.
    pub location: Location,
    pub content: Result<Vec<u8>, ReadError>,
    /// This is None if the file is only in memory.
    mode: Option<u32>,
    /// This tells whether it is the key of one of kubeadm's CAs or of the service accounts, which
    /// a stricter loader reads.
    is_signing_key: bool,
}

impl PemFile {
    pub fn read(host: &dyn Host, path: &Path) -> Self {
        let read = || Ok((host.read(path)?, host.stat(path)?));
        let empty = Self::in_memory(path, Vec::new());
        match read() {
            Ok((content, stat)) => Self {
                content: Ok(content),
                mode: stat.map(|stat| stat.mode),
                ..empty
            },
            Err(error) => Self {
                content: Err(error),
                ..empty
            },
        }
    }

    /// Reads a file that is named on the command line, and must be there.
    pub fn named(host: &dyn Host, path: &Path) -> Result<Self, Finding> {
        host.read_named(path)
            .map(|content| Self::in_memory(path, content))
            .map_err(|error| files::unreadable(path, &error))
    }

    /// Reads a file in `certificatesDir`.
    pub fn in_pki(host: &dyn Host, cluster: &ClusterConfig, stem: &str, extension: &str) -> Self {
        let is_signing_key = stem == "sa" || Ca::all_of(cluster).iter().any(|ca| ca.stem() == stem);
        Self {
            is_signing_key,
            ..Self::read(host, &host.resolve(&cluster.pki_path(stem, extension)))
        }
    }

    pub fn of_external(host: &dyn Host, external: &External, setting: FileSetting) -> Option<Self> {
        external.file(setting).map(|path| {
            Self::read(host, &host.resolve(&path.value))
                .named_by(&external.name_of(setting), &path.location)
        })
    }

    pub fn in_memory(path: &Path, content: Vec<u8>) -> Self {
        let title = path.display().to_string();
        let location = Location::of_file(path);
        Self {
            title,
            path: path.to_owned(),
            location,
            content: Ok(content),
            mode: None,
            is_signing_key: false,
        }
    }

    /// Makes findings point at the setting that gave the path.
    pub fn named_by(self, setting: &str, location: &Location) -> Self {
        Self {
            title: format!("{setting} {}", self.path.display()),
            location: location.clone(),
            ..self
        }
    }

    pub fn titled(self, title: String) -> Self {
        Self { title, ..self }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.content, Err(ReadError::Missing))
    }

    /// Returns a finding whose message starts with this file's title.
    pub fn finding(
        &self,
        code: &'static Code,
        predicate: impl std::fmt::Display,
        fix: impl Into<report::Fix>,
    ) -> Finding {
        code.finding(format!("{} {predicate}", self.title), fix)
            .at(&self.location)
    }

    pub fn bytes(&self) -> Result<&[u8], Finding> {
        self.content.as_deref().map_err(|error| match error {
            ReadError::Missing => self.finding(
                &cert::FILE_MISSING,
                error,
                "copy the file there, or correct the path",
            ),
            ReadError::Unreadable(
                lost @ (HostError::Unreachable { .. } | HostError::LoginRefused { .. }),
            ) => Finding::from(lost.clone()).fatal(),
            ReadError::Unreadable(_) => self.finding(
                &cert::FILE_UNREADABLE,
                error,
                "run as a user who may read it, such as root",
            ),
            _ => self.finding(
                &cert::FILE_UNREADABLE,
                error,
                "put the PEM file itself at this path",
            ),
        })
    }

    /// Returns at least one certificate, the leaf first.
    pub fn certificates(&self) -> Result<Vec<Certificate>, Finding> {
        self.load(pki::load_certificates, "x509")
    }

    /// Reads a file of trusted CAs as etcd does. The result is never empty.
    pub fn ca_bundle(&self) -> Result<Vec<Certificate>, Finding> {
        self.load(pki::load_ca_bundle, "x509")
    }

    pub fn private_key(&self) -> Result<PrivateKey, Finding> {
        self.load(
            if self.is_signing_key {
                pki::load_signing_key
            } else {
                pki::load_private_key
            },
            "pkey",
        )
    }

    pub fn public_keys(&self) -> Result<Vec<pki::PublicKey>, Finding> {
        self.load(pki::load_public_keys, "pkey -pubin")
    }

    fn load<T>(
        &self,
        parse: fn(&[u8]) -> Result<T, LoadError>,
        openssl: &str,
    ) -> Result<T, Finding> {
        let path = shell(self.path.display());
        parse(self.bytes()?).map_err(|error| {
            let (code, fix) = match &error {
                LoadError::Encrypted => (
                    &cert::KEY_ENCRYPTED,
                    format!("store it decrypted: openssl pkey -in {path}"),
                ),
                LoadError::WrongKind { wanted, .. } => (
                    &cert::FILE_SWAPPED,
                    format!("name the file that holds {wanted}"),
                ),
                LoadError::Der => (
                    &cert::FILE_FORMAT,
                    format!("convert it: openssl {openssl} -inform der -in {path}"),
                ),
                LoadError::Utf16 => (
                    &cert::FILE_FORMAT,
                    format!("convert it: iconv -f UTF-16 -t UTF-8 {path}"),
                ),
                LoadError::Base64 => (&cert::FILE_FORMAT, format!("decode it: base64 -d {path}")),
                LoadError::ByteOrderMark => (
                    &cert::FILE_FORMAT,
                    format!(r"remove the mark: sed -i '1s/^\xef\xbb\xbf//' {path}"),
                ),
                LoadError::MislabelledKey => (
                    &cert::FILE_FORMAT,
                    "correct its BEGIN and END lines: PRIVATE KEY for PKCS #8, else RSA PRIVATE \
                     KEY or EC PRIVATE KEY"
                        .to_owned(),
                ),
                LoadError::RefusedKey(_) => (
                    &cert::FILE_FORMAT,
                    format!(
                        "make a new RSA or P-256 key, or name the curve: openssl ec -param_enc \
                         named_curve -in {path}"
                    ),
                ),
                LoadError::BadCertificate(_) => (
                    &cert::FILE_FORMAT,
                    "issue it again without that fault. If it is damaged, copy it again; if it \
                     is unused, remove it from the bundle"
                        .to_owned(),
                ),
                LoadError::ForeignBlock(_) => (
                    &cert::FILE_FORMAT,
                    "leave only certificates in the file".to_owned(),
                ),
                _ => (
                    &cert::FILE_FORMAT,
                    "copy the PEM file again from where it was made".to_owned(),
                ),
            };
            self.finding(code, error, fix)
        })
    }

    /// Reports a private key's file that others may read.
    pub fn loose_mode(&self) -> Option<Finding> {
        // Reading by a service's group is the usual way to share a key with it.
        let mode = self.mode.filter(|mode| mode & 0o026 != 0)?;
        let predicate = format!("has mode {mode:04o}, so other users can access the key");
        Some(self.finding(
            &cert::KEY_MODE,
            predicate,
            Command::Shell(format!("chmod 600 {}", shell(self.path.display()))),
        ))
    }
}

/// Loads a certificate file and a key file that must belong together. Each fault is added to
/// `findings`.
pub fn load_pair(
    certificate: &PemFile,
    key: &PemFile,
    findings: &mut Vec<Finding>,
) -> (Option<Vec<Certificate>>, Option<PrivateKey>) {
    let chain = certificate.certificates();
    let private = key.private_key();
    if chain.is_err()
        && private.is_err()
        && key.certificates().is_ok()
        && certificate.private_key().is_ok()
    {
        let predicate = format!("holds the key, and {} the certificate", key.title);
        findings.push(certificate.finding(&cert::FILE_SWAPPED, predicate, "swap the two"));
        return (None, None);
    }
    let chain = value_or_report(chain, findings);
    let mut private = value_or_report(private, findings);
    if let (Some([leaf, rest @ ..]), Some(found)) = (chain.as_deref(), &private) {
        findings.extend(key.loose_mode());
        if rest.iter().any(|other| other.public_key == found.public)
            && leaf.public_key != found.public
        {
            let predicate = format!(
                "starts with {}, and the key's own certificate comes later",
                leaf.subject
            );
            findings.push(certificate.finding(
                &cert::KEY_MISMATCH,
                predicate,
                "put the leaf first, then its issuers",
            ));
            return (None, None);
        }
        if leaf.public_key != found.public {
            let predicate = format!("is not the key of {} ({})", certificate.title, leaf.subject);
            findings.push(key.finding(
                &cert::KEY_MISMATCH,
                predicate,
                "copy the certificate and its own key together",
            ));
            private = None;
        }
    }
    (chain, private)
}
