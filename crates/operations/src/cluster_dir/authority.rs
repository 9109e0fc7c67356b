//! The directory's CA, and the certificates that it issues.

use std::path::Path;

use etcd_data::Recipients;
use host::Host;
use jiff::Timestamp;
use kubeadm_config::certs::{Issued, Leaf, PemFile, Request, Signatures, Signer};
use member_config::Side;
use pki::{Authority, Certificate, Identity, PrivateKey, Profile, Validity};
use report::codes::{cert, change};
use report::{Command, Finding, Fix, Location};

use super::ClusterOptions;
use super::file_set::{self, FileSet};

/// This file names those whom the keys are encrypted to, in age's format.
pub(super) const RECIPIENTS: &str = "ca/recipients.txt";
pub(super) const CURRENT: &str = "ca/ca";
/// This is the CA, the one that a rotation is moving to, and the same two for a peer port with a CA
/// of its own.
pub(super) const STEMS: [&str; 4] = [CURRENT, "ca/next", "ca/peer-ca", "ca/next-peer"];

#[derive(Clone, Debug)]
pub struct ClusterCa {
    pub certificate: Certificate,
    /// This is the rest of its file, such as the CAs above an intermediate.
    above: Vec<Certificate>,
    key: Option<PrivateKey>,
    key_file: KeyFile,
    pub location: Location,
}

/// This says how the directory stores a CA's key. A key that was lent for one run does not change it.
#[derive(Clone, Debug, PartialEq, Eq)]
enum KeyFile {
    Absent,
    /// The key was made or named in this run, and is encrypted if the directory has recipients.
    New,
    Plain,
    /// This is the file's text, in age's armored format.
    Encrypted(String),
}

impl KeyFile {
    fn read_encrypted(host: &dyn Host, path: &Path) -> Result<Self, Finding> {
        let file = PemFile::read(host, path);
        if file.is_missing() {
            return Ok(Self::Absent);
        }
        etcd_data::armored(file.bytes()?)
            .map(Self::Encrypted)
            .map_err(|error| {
                file.finding(
                    &cert::FILE_UNREADABLE,
                    format!("is not a file of age: {error}"),
                    "copy it back from a backup",
                )
            })
    }
}

impl ClusterCa {
    /// The date in its name tells one CA from the next in etcd's log.
    pub fn create(side: Side, options: &ClusterOptions, now: Timestamp) -> Result<Self, Finding> {
        let name = format!(
            "etcd-{}ca-{}",
            if side == Side::Peer { "peer-" } else { "" },
            now.strftime("%Y%m%d-%H%M%S")
        );
        let validity = Validity::starting(now, options.ca_validity());
        let Authority { certificate, key } =
            Authority::create(&name, PrivateKey::generate(options.algorithm)?, validity)?;
        Ok(Self {
            certificate,
            above: Vec::new(),
            key: Some(key),
            key_file: KeyFile::New,
            location: Location::of_file("the new CA"),
        })
    }

    pub(super) fn read(
        host: &dyn Host,
        directory: &Path,
        stem: &str,
    ) -> Result<Option<Self>, Finding> {
        let certificate = PemFile::read(host, &file_set::certificate(directory, stem));
        let key = Some(PemFile::read(host, &file_set::key(directory, stem)))
            .filter(|key| !key.is_missing());
        match key {
            Some(key) if certificate.is_missing() => {
                let predicate = format!("is missing, while {} exists", key.title);
                Err(certificate.finding(
                    &cert::PAIR_INCOMPLETE,
                    predicate,
                    "copy it back from a member's pki/ca.crt",
                ))
            }
            None if certificate.is_missing() => Ok(None),
            Some(key) => Ok(Some(Self {
                key_file: KeyFile::Plain,
                ..Self::from_files(&certificate, Some(&key))?
            })),
            None => Ok(Some(Self {
                key_file: KeyFile::read_encrypted(host, &file_set::encrypted_key(directory, stem))?,
                ..Self::from_files(&certificate, None)?
            })),
        }
    }

    pub fn from_files(file: &PemFile, key_file: Option<&PemFile>) -> Result<Self, Finding> {
        let mut above = file.certificates()?;
        let key = key_file.map(PemFile::private_key).transpose()?;
        let is_ours = |certificate: &Certificate| {
            key.as_ref()
                .is_none_or(|key| key.public == certificate.public_key)
        };
        let Some(position) = above.iter().position(is_ours) else {
            let predicate = format!("is not the key of {}", file.title);
            return Err(key_file.unwrap_or(file).finding(
                &cert::KEY_MISMATCH,
                predicate,
                "name the CA's own key",
            ));
        };
        let certificate = above.remove(position);
        if !certificate.can_be_root() {
            let predicate = format!(
                "is not a CA: {} lacks CA:TRUE or keyCertSign",
                certificate.subject
            );
            return Err(file.finding(
                &cert::CHAIN_INVALID,
                predicate,
                "name the certificate of the CA itself",
            ));
        }
        Ok(Self {
            certificate,
            above,
            key_file: if key.is_some() {
                KeyFile::New
            } else {
                KeyFile::Absent
            },
            key,
            location: file.location.clone(),
        })
    }

    /// Returns one of a file of trusted CAs, without its key.
    pub(super) fn keyless(certificate: Certificate, location: &Location) -> Self {
        Self {
            certificate,
            above: Vec::new(),
            key: None,
            key_file: KeyFile::Absent,
            location: location.clone(),
        }
    }

    /// Takes the key in this file for the directory, if it is the CA's.
    pub fn take_key(&mut self, file: &PemFile) {
        if self.key_file == KeyFile::Absent
            && file.private_key().is_ok_and(|key| self.borrow_key(&key))
        {
            self.key_file = KeyFile::New;
        }
    }

    /// Signs with this key during this run, and does not store it. Returns false if it is another's.
    pub(super) fn borrow_key(&mut self, key: &PrivateKey) -> bool {
        let is_ours = key.public == self.certificate.public_key;
        if is_ours {
            self.key = Some(key.clone());
        }
        is_ours
    }

    /// Returns the text of the key's file, if that is encrypted.
    pub(super) fn encrypted_key(&self) -> Option<&str> {
        if let KeyFile::Encrypted(text) = &self.key_file {
            Some(text)
        } else {
            None
        }
    }

    /// Returns the key in PEM, if it has yet to be stored.
    pub(super) fn new_key(&self) -> Option<String> {
        self.key
            .as_ref()
            .filter(|_| self.key_file == KeyFile::New)
            .map(PrivateKey::pem)
    }

    pub(super) fn store_key_as(&mut self, encrypted: String) {
        self.key_file = KeyFile::Encrypted(encrypted);
    }

    pub(super) fn has_key_file(&self) -> bool {
        self.key_file != KeyFile::Absent
    }

    fn locked_key(&self) -> Option<Finding> {
        (self.encrypted_key().is_some() && !self.has_key()).then(|| {
            let message = format!(
                "the key of {} is needed, and it is encrypted",
                self.certificate.subject
            );
            change::CA_KEY_MISSING
                .finding(
                    message,
                    "pass --identity FILE, with the age key that it was encrypted to",
                )
                .at(&self.location)
        })
    }

    /// Returns the same CA for a new period, so that all it has signed stays good.
    pub fn extended(&self, options: &ClusterOptions, now: Timestamp) -> Result<Self, Finding> {
        let own_key = if self.certificate.is_self_issued() {
            self.key.clone()
        } else {
            None
        };
        let Some(key) = own_key else {
            if let Some(locked) = self.locked_key() {
                return Err(locked);
            }
            let lack = if self.has_key() {
                "another CA has signed it"
            } else {
                "the directory lacks its key"
            };
            let message = format!(
                "the CA {} has expired, and {lack}",
                self.certificate.subject
            );
            let fix = Fix::by(
                "move to a new one, with --ca-cert and --ca-key for one of your own",
                Command::change("rotate-ca"),
            );
            return Err(cert::EXPIRED.finding(message, fix).at(&self.location));
        };
        let authority = Authority {
            certificate: self.certificate.clone(),
            key,
        };
        Ok(Self {
            certificate: authority.extended(Validity::starting(now, options.ca_validity()))?,
            ..self.clone()
        })
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Tells whether this CA has signed the certificate, whatever the dates.
    pub fn signed(&self, pair: &Identity) -> bool {
        let roots = std::slice::from_ref(&self.certificate);
        pki::verify(&pair.chain(), roots, &[], self.certificate.not_before)
            .untrusted_issuer()
            .is_none()
            || (!self.has_key() && Signatures::stands_in_for(&self.certificate, &pair.leaf))
    }

    /// Tells whether trust in this root covers it.
    pub fn is_below(&self, root: &Certificate) -> bool {
        let chain: Vec<_> = self.certificates().collect();
        pki::verify(
            &chain,
            std::slice::from_ref(root),
            &[],
            self.certificate.not_before,
        )
        .untrusted_issuer()
        .is_none()
    }

    fn signer(&self) -> Option<Signer> {
        let authority = Authority {
            certificate: self.certificate.clone(),
            key: self.key.clone()?,
        };
        // Someone who trusts only the root above an intermediate needs the way up to it.
        Some(Signer::Key {
            authority,
            intermediates: self
                .certificates()
                .take_while(|ca| !ca.is_self_issued())
                .collect(),
        })
    }

    pub(super) fn certificates(&self) -> impl Iterator<Item = Certificate> {
        std::iter::once(&self.certificate)
            .chain(&self.above)
            .cloned()
    }

    pub(super) fn put(&self, files: &mut FileSet, directory: &Path, stem: &str) {
        file_set::put_bundle(
            files,
            file_set::certificate(directory, stem),
            &self.certificates().collect::<Vec<_>>(),
        );
        files.extend(match &self.key_file {
            KeyFile::Absent => None,
            KeyFile::New | KeyFile::Plain => self
                .key
                .as_ref()
                .map(|key| (file_set::key(directory, stem), key.pem())),
            KeyFile::Encrypted(text) => {
                Some((file_set::encrypted_key(directory, stem), text.clone()))
            }
        });
    }
}

/// These are the CA and the terms that the directory's certificates are issued on.
pub struct Issuer<'a> {
    pub ca: &'a ClusterCa,
    pub options: &'a ClusterOptions,
    /// These serve a CA without its key.
    pub signatures: Option<&'a Signatures>,
    pub now: Timestamp,
}

/// Whom a certificate is for.
pub(super) struct Holder<'a> {
    pub leaf: Leaf,
    /// This names its request.
    pub name: String,
    pub previous: Option<&'a Certificate>,
}

impl Issuer<'_> {
    /// Issues a certificate for one node's API server, with the same subject and names.
    pub fn reissue_client(
        &self,
        node: &str,
        pair: &Identity,
        keys: KeyPolicy,
    ) -> Result<Identity, Finding> {
        let leaf = Leaf::EtcdClient;
        let name = format!("{}-{node}", Leaf::EtcdClient.name());
        self.issue(
            Holder {
                leaf,
                name,
                previous: None,
            },
            &Profile::of(&pair.leaf),
            keys.of(Some(pair)),
        )
    }

    /// Issues a certificate for `key`, or for a new key.
    pub(super) fn issue(
        &self,
        holder: Holder,
        profile: &Profile,
        key: Option<PrivateKey>,
    ) -> Result<Identity, Finding> {
        let algorithm = self.options.algorithm;
        let validity = Validity::starting(self.now, self.options.validity());
        let issued = match (self.ca.signer(), self.signatures) {
            (Some(signer), _) => {
                let key = key.map_or_else(|| PrivateKey::generate(algorithm), Ok)?;
                let issued = signer.issue(holder.leaf, profile, key, validity)?;
                if let Issued::Certificate(identity) = issued {
                    Some(identity)
                } else {
                    None
                }
            }
            (None, Some(signatures)) => {
                let request = Request {
                    has_new_key: key.is_none(),
                    key: key.map_or_else(|| signatures.new_key(&holder.name, algorithm), Ok)?,
                    name: holder.name,
                    profile: profile.clone(),
                    cas: self.ca.certificates().collect(),
                    previous: holder.previous.cloned(),
                };
                signatures.ask(request, validity)?
            }
            (None, None) => None,
        };
        issued.ok_or_else(|| {
            if let Some(locked) = self.ca.locked_key() {
                return locked;
            }
            let message = format!(
                "new certificates are needed, and the key of {} is missing",
                self.ca.certificate.subject
            );
            let fix = "pass --etcd-ca-key FILE, or have someone else sign with --csr-dir DIR or \
                       --sign-with PROGRAM; if the key is lost, run ";
            let fix = Fix::from(fix) + Command::change("rotate-ca");
            change::CA_KEY_MISSING
                .finding(message, fix)
                .at(&self.ca.location)
        })
    }
}

/// This tells whether a new certificate keeps the key of the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPolicy {
    /// etcd reads the two files at each handshake, so only this leaves no moment at which they do
    /// not match.
    Keep,
    Replace,
}

impl KeyPolicy {
    pub(super) fn of(self, pair: Option<&Identity>) -> Option<PrivateKey> {
        if self == Self::Keep {
            pair.map(|pair| pair.key.clone())
        } else {
            None
        }
    }
}

pub(super) fn read_recipients(host: &dyn Host, directory: &Path) -> Result<Recipients, Finding> {
    let file = host.text_if_present(&directory.join(RECIPIENTS))?;
    file.map_or_else(|| Ok(Recipients::default()), |file| Recipients::read(&file))
}
