//! The folder's CA, and the certificates that it issues.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Options;
use super::pem_files::{self, FileSet};
use crate::checks::certificates::{ChainStory, PemFile};
use crate::codes::{cert, change};
use crate::etcd::Identity;
use crate::pki::{self, Authority, Certificate, PrivateKey, Profile, Validity};
use crate::report::{Finding, Location};
use crate::{files, input};

pub(super) const CURRENT: &str = "ca/ca";
/// Present while a rotation is under way.
pub(super) const NEXT: &str = "ca/next";
pub(super) const STEMS: [&str; 2] = [CURRENT, NEXT];

/// A CA that the user names on the command line.
#[derive(Clone, Debug)]
pub struct CaFiles {
    pub certificate: PathBuf,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Ca {
    pub certificate: Certificate,
    /// The rest of its file, such as the CAs above an intermediate.
    above: Vec<Certificate>,
    key: Option<PrivateKey>,
    location: Location,
}

impl Ca {
    /// The date in its name tells one CA from the next in etcd's log.
    pub fn create(options: &Options, now: Timestamp) -> Result<Self, Finding> {
        let name = format!("etcd-ca-{}", now.strftime("%Y%m%d-%H%M%S"));
        let validity = Validity::starting(now, options.ca_validity());
        let Authority { certificate, key } =
            Authority::create(&name, PrivateKey::generate(options.algorithm)?, validity)?;
        Ok(Self { certificate, above: Vec::new(), key: Some(key), location: Location::of_file("the new CA") })
    }

    pub fn given(named: &CaFiles) -> Result<Self, Finding> {
        let read = |path: &PathBuf| match files::read_named(path) {
            Ok(content) => Ok(PemFile::in_memory(path, content)),
            Err(error) => Err(input::unreadable(path, &error)),
        };
        Self::from_files(&read(&named.certificate)?, named.key.as_ref().map(read).transpose()?.as_ref())
    }

    pub(super) fn read(folder: &Path, stem: &str) -> Result<Option<Self>, Finding> {
        let certificate = PemFile::read(&pem_files::certificate(folder, stem));
        let key = Some(PemFile::read(&pem_files::key(folder, stem))).filter(|key| !key.is_missing());
        match key {
            Some(key) if certificate.is_missing() => {
                let predicate = format!("is missing, while {} exists", key.title);
                Err(certificate.finding(&cert::PAIR_INCOMPLETE, predicate, "copy it back from a member's pki/ca.crt"))
            }
            None if certificate.is_missing() => Ok(None),
            key => Self::from_files(&certificate, key.as_ref()).map(Some),
        }
    }

    pub(super) fn from_files(file: &PemFile, key_file: Option<&PemFile>) -> Result<Self, Finding> {
        let (mut above, key) = (file.certificates()?, key_file.map(PemFile::private_key).transpose()?);
        let is_ours = |certificate: &Certificate| key.as_ref().is_none_or(|key| key.public == certificate.public_key);
        let certificate = above.iter().position(is_ours).map(|position| above.remove(position)).ok_or_else(|| {
            let predicate = format!("is not the key of {}", file.title);
            key_file.unwrap_or(file).finding(&cert::KEY_MISMATCH, predicate, "name the CA's own key")
        })?;
        if !certificate.can_be_root() {
            let predicate = format!("is no CA: {} lacks CA:TRUE or keyCertSign", certificate.subject);
            return Err(file.finding(&cert::CHAIN_INVALID, predicate, "name the certificate of the CA itself"));
        }
        Ok(Self { certificate, above, key, location: file.location.clone() })
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Whether it is outside its dates, or soon will be.
    pub fn judge(&self, now: Timestamp) -> Vec<Finding> {
        let roots = std::slice::from_ref(&self.certificate);
        let story = ChainStory { holder: "", trust: self.location.file(), roots, renewal: "", now };
        story.judge(roots, &[]).into_iter().map(|finding| finding.at(&self.location)).collect()
    }

    /// Whatever the dates.
    pub fn signed(&self, pair: &Identity) -> bool {
        let roots = std::slice::from_ref(&self.certificate);
        pki::verify(&pair.chain, roots, &[], self.certificate.not_before).untrusted_issuer().is_none()
    }

    pub fn issuer<'a>(&'a self, options: &'a Options, now: Timestamp) -> Result<Issuer<'a>, Finding> {
        let key = self.key.clone().ok_or_else(|| {
            let message =
                format!("new certificates are needed, and the key of {} is missing", self.certificate.subject);
            let fix = "put it at ca/ca.key in the cluster folder; if it is lost, run kubeadm-etcd members rotate-ca";
            change::CA_KEY_MISSING.finding(message, fix).at(&self.location)
        })?;
        Ok(Issuer { ca: self, authority: Authority { certificate: self.certificate.clone(), key }, options, now })
    }

    pub(super) fn certificates(&self) -> impl Iterator<Item = Certificate> {
        std::iter::once(&self.certificate).chain(&self.above).cloned()
    }

    pub(super) fn put(&self, files: &mut FileSet, folder: &Path, stem: &str) {
        pem_files::put_bundle(files, pem_files::certificate(folder, stem), &self.certificates().collect::<Vec<_>>());
        files.extend(self.key.as_ref().map(|key| (pem_files::key(folder, stem), key.pem())));
    }
}

/// A CA with its key, ready to sign.
pub struct Issuer<'a> {
    pub(super) ca: &'a Ca,
    pub(super) options: &'a Options,
    authority: Authority,
    now: Timestamp,
}

impl Issuer<'_> {
    /// A certificate for `key`, or for a new key.
    pub(super) fn issue(&self, profile: &Profile, key: Option<PrivateKey>) -> Result<Identity, Finding> {
        let key = key.map_or_else(|| PrivateKey::generate(self.options.algorithm), Ok)?;
        let leaf = self.authority.issue(profile, &key.public, Validity::starting(self.now, self.options.validity()))?;
        // Someone who trusts only the root above an intermediate needs the way up to it.
        let intermediates = self.ca.certificates().take_while(|certificate| !certificate.is_self_issued());
        Ok(Identity { chain: std::iter::once(leaf).chain(intermediates).collect(), key })
    }
}

/// Whether a new certificate keeps the key of the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    /// etcd reads the two files at each handshake, so only this leaves no moment at which they do not match.
    Keep,
    Replace,
}

impl Keys {
    pub(super) fn of(self, pair: Option<&Identity>) -> Option<PrivateKey> {
        pair.filter(|_| self == Self::Keep).map(|pair| pair.key.clone())
    }
}
