//! Rules for any certificate or key file, whoever uses it.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use crate::codes::cert;
use crate::files::{self, ReadError};
use crate::pki::{self, Certificate, ChainFault, IssueError, LoadError, PrivateKey, Problem, San, Usage, Verdict};
use crate::report::{Code, Finding, Location, Severity};
use crate::words::{self, shell};

pub const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A PEM file as it was found.
pub struct PemFile {
    /// How messages name it, such as `certFile /etc/kubernetes/pki/client.crt`.
    pub title: String,
    pub path: PathBuf,
    /// The setting that names the file, or else the file.
    pub location: Location,
    pub content: Result<Vec<u8>, ReadError>,
    /// None if the file is only in memory.
    mode: Option<u32>,
}

impl PemFile {
    pub fn read(path: &Path) -> Self {
        Self { content: files::read(path), mode: files::mode_of(path), ..Self::in_memory(path, Vec::new()) }
    }

    pub fn in_memory(path: &Path, content: Vec<u8>) -> Self {
        let (title, location) = (path.display().to_string(), Location::of_file(path));
        Self { title, path: path.to_owned(), location, content: Ok(content), mode: None }
    }

    /// Makes findings point at the setting that gave the path.
    pub fn named_by(self, setting: &str, location: &Location) -> Self {
        Self { title: format!("{setting} {}", self.path.display()), location: location.clone(), ..self }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.content, Err(ReadError::Missing))
    }

    /// A finding whose message starts with this file's title.
    pub fn finding(&self, code: &'static Code, predicate: impl std::fmt::Display, fix: impl Into<String>) -> Finding {
        code.finding(format!("{} {predicate}", self.title), fix).at(&self.location)
    }

    pub fn bytes(&self) -> Result<&[u8], Finding> {
        self.content.as_deref().map_err(|error| match error {
            ReadError::Missing => self.finding(&cert::FILE_MISSING, error, "copy the file there, or correct the path"),
            ReadError::Io(_) => {
                self.finding(&cert::FILE_UNREADABLE, error, "run as a user who may read it, such as root")
            }
            _ => self.finding(&cert::FILE_UNREADABLE, error, "put the PEM file itself at this path"),
        })
    }

    /// The leaf first. Never empty.
    pub fn certificates(&self) -> Result<Vec<Certificate>, Finding> {
        self.load(pki::load_certificates, "x509")
    }

    /// As etcd reads a file of trusted CAs. Never empty.
    pub fn ca_bundle(&self) -> Result<Vec<Certificate>, Finding> {
        self.load(pki::load_ca_bundle, "x509")
    }

    pub fn private_key(&self) -> Result<PrivateKey, Finding> {
        self.load(pki::load_private_key, "pkey")
    }

    pub fn public_keys(&self) -> Result<Vec<pki::PublicKey>, Finding> {
        self.load(pki::load_public_keys, "pkey -pubin")
    }

    fn load<T>(&self, parse: fn(&[u8]) -> Result<T, LoadError>, openssl: &str) -> Result<T, Finding> {
        let path = shell(self.path.display());
        parse(self.bytes()?).map_err(|error| {
            let (code, fix) = match &error {
                LoadError::Encrypted => (&cert::KEY_ENCRYPTED, format!("store it decrypted: openssl pkey -in {path}")),
                LoadError::WrongKind { wanted, .. } => {
                    (&cert::FILE_SWAPPED, format!("name the file that holds {wanted}"))
                }
                LoadError::Der => (&cert::FILE_FORMAT, format!("convert it: openssl {openssl} -inform der -in {path}")),
                LoadError::Utf16 => (&cert::FILE_FORMAT, format!("convert it: iconv -f UTF-16 -t UTF-8 {path}")),
                LoadError::Base64 => (&cert::FILE_FORMAT, format!("decode it: base64 -d {path}")),
                LoadError::ByteOrderMark => {
                    (&cert::FILE_FORMAT, format!(r"remove the mark: sed -i '1s/^\xef\xbb\xbf//' {path}"))
                }
                LoadError::ForeignBlock(_) => (&cert::FILE_FORMAT, "leave only certificates in the file".to_owned()),
                _ => (&cert::FILE_FORMAT, "copy the PEM file again from where it was made".to_owned()),
            };
            self.finding(code, error, fix)
        })
    }

    /// For a file that holds a private key.
    pub fn loose_mode(&self) -> Option<Finding> {
        // Reading by a service's group is the usual way to share a key with it.
        let mode = self.mode.filter(|mode| mode & 0o026 != 0)?;
        let predicate = format!("has mode {mode:04o}, which opens the key to other users");
        Some(self.finding(&cert::KEY_MODE, predicate, format!("chmod 600 {}", shell(self.path.display()))))
    }
}

/// A certificate file and a key file that load and belong together. Each fault is added to `findings`.
pub fn load_pair(
    certificate: &PemFile,
    key: &PemFile,
    findings: &mut Vec<Finding>,
) -> (Option<Vec<Certificate>>, Option<PrivateKey>) {
    let (chain, private) = (certificate.certificates(), key.private_key());
    if chain.is_err() && private.is_err() && key.certificates().is_ok() && certificate.private_key().is_ok() {
        let predicate = format!("holds the key, and {} the certificate", key.title);
        findings.push(certificate.finding(&cert::FILE_SWAPPED, predicate, "swap the two"));
        return (None, None);
    }
    let chain = chain.map_err(|finding| findings.push(finding)).ok();
    let mut private = private.map_err(|finding| findings.push(finding)).ok();
    if let (Some([leaf, rest @ ..]), Some(found)) = (chain.as_deref(), &private) {
        findings.extend(key.loose_mode());
        if rest.iter().any(|other| other.public_key == found.public) && leaf.public_key != found.public {
            let predicate = format!("starts with {}, and the key's own certificate comes later", leaf.subject);
            findings.push(certificate.finding(&cert::KEY_MISMATCH, predicate, "put the leaf first, then its issuers"));
            return (None, None);
        }
        if leaf.public_key != found.public {
            let predicate = format!("is not the key of {} ({})", certificate.title, leaf.subject);
            findings.push(key.finding(&cert::KEY_MISMATCH, predicate, "copy the certificate and its own key together"));
            private = None;
        }
    }
    (chain, private)
}

/// Which side holds the certificate that a finding is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Culprit {
    Presented,
    TrustedCa,
}

/// How to speak of a chain's faults.
pub struct ChainStory<'a> {
    /// The holder of the leaf, such as a file's title.
    pub holder: &'a str,
    /// The holder of the trusted CAs.
    pub trust: &'a str,
    pub roots: &'a [Certificate],
    /// The command or step that renews the leaf.
    pub renewal: &'a str,
    pub now: Timestamp,
}

impl ChainStory<'_> {
    /// Verifies a chain, and gives its faults or else its coming expiry. The findings have no location yet.
    pub fn judge(&self, presented: &[Certificate], usages: &[Usage]) -> Vec<Finding> {
        self.findings(&pki::verify(presented, self.roots, usages, self.now))
            .into_iter()
            .map(|(_, finding)| finding)
            .collect()
    }

    pub fn findings(&self, verdict: &Verdict) -> Vec<(Culprit, Finding)> {
        let culprit =
            |certificate| if self.roots.contains(certificate) { Culprit::TrustedCa } else { Culprit::Presented };
        let faults = verdict.faults.iter().map(|fault| (culprit(&fault.certificate), self.fault(fault)));
        let soon = verdict
            .chain
            .iter()
            .enumerate()
            .filter_map(|(depth, certificate)| Some((culprit(certificate), self.expiring(certificate, depth)?)));
        faults.chain(soon).collect()
    }

    /// A CA in the trusted file is named by that file, so that it is reported once however many leaves it has.
    fn title(&self, certificate: &Certificate, depth: usize) -> String {
        match depth {
            _ if self.roots.contains(certificate) => format!("the CA {} in {}", certificate.subject, self.trust),
            0 => self.holder.to_owned(),
            _ => format!("the intermediate {} of {}", certificate.subject, self.holder),
        }
    }

    fn renewal_of(&self, certificate: &Certificate, depth: usize) -> String {
        if depth == 0 && !self.roots.contains(certificate) {
            self.renewal.to_owned()
        } else {
            "have the CA's certificate renewed with the same key, or move to a new CA".to_owned()
        }
    }

    fn expiring(&self, certificate: &Certificate, depth: usize) -> Option<Finding> {
        let left = certificate.not_after.duration_since(self.now);
        (!left.is_negative() && left < EXPIRY_NOTICE).then(|| {
            let (title, end) = (self.title(certificate, depth), words::moment(certificate.not_after));
            cert::EXPIRING.finding(
                format!("{title} expires in {}, at {end}", words::span(left)),
                self.renewal_of(certificate, depth),
            )
        })
    }

    fn fault(&self, fault: &ChainFault) -> Finding {
        let ChainFault { certificate, depth, problem } = fault;
        let (issuer, trust) = (&certificate.issuer, self.trust);
        let reissue = "issue the certificate from a CA that may sign it".to_owned();
        let (code, predicate, fix) = match problem {
            Problem::Expired => {
                let ago = words::span(self.now.duration_since(certificate.not_after));
                let predicate = format!("expired {ago} ago, at {}", words::moment(certificate.not_after));
                (&cert::EXPIRED, predicate, self.renewal_of(certificate, *depth))
            }
            Problem::NotYetValid => {
                let early = words::span(certificate.not_before.duration_since(self.now));
                let predicate = format!(
                    "is not valid for another {early}, until {}: the clock of the machine that issued it, or of this one, is wrong",
                    words::moment(certificate.not_before)
                );
                let now = words::moment(self.now);
                let fix = format!(
                    "this machine says {now}; if that is right, mend the issuer's clock and issue the certificate again"
                );
                (&cert::NOT_YET_VALID, predicate, fix)
            }
            Problem::MissingUsage(usage) => {
                (&cert::USAGE, format!("lacks the {usage} extended key usage"), format!("issue it again with {usage}"))
            }
            Problem::UnknownIssuer if certificate.is_self_issued() => (
                &cert::UNTRUSTED,
                format!("is self-signed by {issuer}, which is not in {trust}"),
                format!("use a certificate from the CA in {trust}, or trust the right CA"),
            ),
            Problem::UnknownIssuer => (
                &cert::UNTRUSTED,
                format!("is signed by {issuer}, which is not in {trust} ({})", subjects(self.roots)),
                format!(
                    "if {issuer} is an intermediate, append it to the certificate's file; otherwise trust that CA, or use a certificate from the trusted one"
                ),
            ),
            Problem::SameNameOtherKey => (
                &cert::UNTRUSTED,
                format!(
                    "is signed by another CA with the same name, {issuer}, as the one in {trust}: their keys differ"
                ),
                "the CA was made twice; take the CA file and the certificate from the same one".to_owned(),
            ),
            Problem::RefusedSignature(what) => (
                &cert::WEAK_SIGNATURE,
                format!("is signed with {what}, which Go refuses"),
                "issue it again with SHA-256".to_owned(),
            ),
            Problem::UncheckableSignature(what) => (
                &cert::UNCHECKABLE,
                format!("has {what}, which cannot be checked here"),
                "move to a CA with a stronger key".to_owned(),
            ),
            Problem::NotAnAuthority => {
                (&cert::CHAIN_INVALID, "signs certificates, and lacks CA:TRUE or keyCertSign".to_owned(), reissue)
            }
            Problem::PathTooLong(most) => (
                &cert::CHAIN_INVALID,
                format!("allows {} below it, and there are more", words::count(*most as usize, "intermediate")),
                reissue,
            ),
            Problem::NameNotAllowed(san) => {
                (&cert::CHAIN_INVALID, format!("has name constraints that forbid {san}"), reissue)
            }
            Problem::UnhandledCriticalExtension(oid) => (
                &cert::CHAIN_INVALID,
                format!("has the critical extension {oid}, which Go does not know"),
                "issue it again without that".to_owned(),
            ),
            Problem::ChainTooLong => (
                &cert::CHAIN_INVALID,
                format!("reaches no trusted CA within {} certificates and 100 signatures", pki::MAX_CHAIN_LENGTH),
                "leave only the leaf and its own issuers in the file".to_owned(),
            ),
        };
        code.finding(format!("{} {predicate}", self.title(certificate, *depth)), fix)
    }
}

/// Verifies a certificate file against a CA file. The findings point at the file that holds the fault.
pub fn judge_file(
    (file, chain): (&PemFile, &[Certificate]),
    (ca_file, roots): (&PemFile, &[Certificate]),
    usages: &[Usage],
    renewal: &str,
    now: Timestamp,
) -> Vec<Finding> {
    let story = ChainStory { holder: &file.title, trust: &ca_file.title, roots, renewal, now };
    let place = |(culprit, finding): (Culprit, Finding)| {
        finding.at(&if culprit == Culprit::TrustedCa { ca_file } else { file }.location)
    };
    story.findings(&pki::verify(chain, roots, usages, now)).into_iter().map(place).collect()
}

/// What a certificate is valid for, for a message about a missing SAN.
pub fn describe_sans(certificate: &Certificate) -> String {
    match &certificate.subject.common_name {
        Some(name) if certificate.sans.is_empty() => {
            format!("it has no SANs, only the common name {name}, which Go ignores")
        }
        _ => format!("its SANs are {}", words::list(&certificate.sans)),
    }
}

/// The wanted SANs that a certificate does not cover.
pub fn missing_sans<'a>(certificate: &Certificate, wanted: &'a [San]) -> Vec<&'a San> {
    let exact: std::collections::HashSet<_> = certificate.sans.iter().collect();
    wanted.iter().filter(|san| !exact.contains(san) && !certificate.covers(san)).collect()
}

fn subjects(roots: &[Certificate]) -> String {
    match roots.len() {
        0..=4 => format!("it holds {}", words::list(roots.iter().map(|root| &root.subject))),
        count => format!("it holds {count} other CAs"),
    }
}

impl From<IssueError> for Finding {
    fn from(error: IssueError) -> Self {
        let fix = "use a CA that may sign these names and usages, with a key of 2048 bits or more";
        cert::ISSUE_FAILED
            .finding(format!("a certificate could not be issued: {error}"), fix)
            .with_severity(Severity::Error)
    }
}
