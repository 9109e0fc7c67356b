//! Rules for any certificate and its chain, whoever uses it.

use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::PemFile;
use pki::{Certificate, ChainFault, Problem, San, Usage, Verdict};
use report::codes::cert;
use report::{Code, Finding, Location};
use report::{Fix, SharedCause};

pub const CA_RENEWAL: &str = "renew the CA's certificate with the same key, or move to a new CA. \
                              For etcd's CA, kubeadm-etcd members rotate-ca --dir DIR --ssh \
                              moves to a new one; after expiry, members renew keeps the key";
pub const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// This says which side holds the certificate that a finding is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FaultSide {
    Presented,
    TrustedCa,
}

/// This says how to speak of a chain's faults.
pub struct ChainDiagnostics<'a> {
    /// This is the holder of the leaf, such as a file's title.
    pub holder: &'a str,
    /// This is the holder of the trusted CAs.
    pub trust: &'a str,
    pub roots: &'a [Certificate],
    /// This is the command or step that renews the leaf.
    pub renewal: Fix,
    pub now: Timestamp,
}

impl ChainDiagnostics<'_> {
    /// Verifies a chain, and gives its faults or else its coming expiry. The findings have no
    /// location yet.
    pub fn check(&self, presented: &[Certificate], usages: &[Usage]) -> Vec<Finding> {
        self.findings(&pki::verify(presented, self.roots, usages, self.now))
            .into_iter()
            .map(|(_, finding)| finding)
            .collect()
    }

    pub fn findings(&self, verdict: &Verdict) -> Vec<(FaultSide, Finding)> {
        let side = |certificate| {
            if self.roots.contains(certificate) {
                FaultSide::TrustedCa
            } else {
                FaultSide::Presented
            }
        };
        let faults = verdict
            .faults
            .iter()
            .filter_map(|fault| Some((side(&fault.certificate), self.fault(fault)?)));
        let soon = verdict
            .chain
            .iter()
            .enumerate()
            .filter(|(_, certificate)| certificate.not_after >= self.now)
            .filter_map(|(depth, certificate)| {
                Some((side(certificate), self.ending(certificate, depth)?))
            });
        faults.chain(soon).collect()
    }

    /// A CA in the trusted file is named by that file, so that it is reported once however many
    /// leaves it has.
    fn title(&self, certificate: &Certificate, depth: usize) -> String {
        match depth {
            _ if self.roots.contains(certificate) => {
                format!("the CA {} in {}", certificate.subject, self.trust)
            }
            0 => self.holder.to_owned(),
            _ => format!(
                "the intermediate {} of {}",
                certificate.subject, self.holder
            ),
        }
    }

    fn renewal_of(&self, certificate: &Certificate, depth: usize) -> Fix {
        if depth == 0 && !self.roots.contains(certificate) {
            self.renewal.clone()
        } else {
            CA_RENEWAL.into()
        }
    }

    fn ending(&self, certificate: &Certificate, depth: usize) -> Option<Finding> {
        let (code, predicate) = expiry(certificate, EXPIRY_NOTICE, self.now)?;
        Some(code.finding(
            format!("{} {predicate}", self.title(certificate, depth)),
            self.renewal_of(certificate, depth),
        ))
    }

    fn fault(&self, fault: &ChainFault) -> Option<Finding> {
        let ChainFault {
            certificate,
            depth,
            problem,
        } = fault;
        let issuer = &certificate.issuer;
        let trust = self.trust;
        let reissue = "issue the certificate from a CA that may sign it".to_owned();
        let (code, predicate, fix) = match problem {
            Problem::Expired => return self.ending(certificate, *depth),
            Problem::NotYetValid => {
                let early = text::span(certificate.not_before.duration_since(self.now));
                let predicate = format!(
                    "is not valid for another {early}, until {}: the clock of the machine that \
                     issued it, or of this one, is wrong",
                    text::moment(certificate.not_before)
                );
                let now = text::moment(self.now);
                let fix = format!(
                    "this machine says {now}. If that is wrong, correct its clock; otherwise wait \
                     until {}",
                    text::moment(certificate.not_before)
                );
                (&cert::NOT_YET_VALID, predicate, fix)
            }
            Problem::MissingUsage(usage) => (
                &cert::USAGE,
                format!("lacks the {usage} extended key usage"),
                format!("issue it again with {usage}"),
            ),
            Problem::UnknownIssuer if certificate.is_self_issued() => (
                &cert::UNTRUSTED,
                format!("is self-signed by {issuer}, which is not in {trust}"),
                format!("use a certificate from the CA in {trust}, or trust the right CA"),
            ),
            Problem::UnknownIssuer => (
                &cert::UNTRUSTED,
                format!(
                    "is signed by {issuer}, which is not in {trust} ({})",
                    subjects(self.roots)
                ),
                format!(
                    "if {issuer} is an intermediate, append it to the certificate's file; \
                     otherwise trust that CA, or use a certificate from the trusted one"
                ),
            ),
            Problem::SameNameOtherKey => (
                &cert::UNTRUSTED,
                format!(
                    "is signed by another CA with the same name, {issuer}, as the one in {trust}: \
                     their keys differ"
                ),
                "the CA was made twice; take the CA file and the certificate from the same one"
                    .to_owned(),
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
            Problem::NotAnAuthority => (
                &cert::CHAIN_INVALID,
                "signs certificates, and lacks CA:TRUE or keyCertSign".to_owned(),
                reissue,
            ),
            Problem::PathTooLong(most) => (
                &cert::CHAIN_INVALID,
                format!(
                    "allows {} below it, and there are more",
                    text::count(*most as usize, "intermediate")
                ),
                reissue,
            ),
            Problem::NameNotAllowed(san) => (
                &cert::CHAIN_INVALID,
                format!("has name constraints that forbid {san}"),
                reissue,
            ),
            Problem::UnhandledCriticalExtension(oid) => (
                &cert::CHAIN_INVALID,
                format!("has the critical extension {oid}, which Go does not know"),
                "issue it again without that".to_owned(),
            ),
            Problem::NoValidPolicy => (
                &cert::CHAIN_INVALID,
                "has no certificate policy that its issuers allow, and its chain requires one"
                    .to_owned(),
                "issue it again with a certificatePolicies extension that names one of the \
                 issuer's"
                    .to_owned(),
            ),
            Problem::ChainTooLong => (
                &cert::CHAIN_INVALID,
                format!(
                    "reaches no trusted CA within {} certificates and 100 signatures",
                    pki::MAX_CHAIN_LENGTH
                ),
                "leave only the leaf and its own issuers in the file".to_owned(),
            ),
        };
        let finding = code.finding(
            format!("{} {predicate}", self.title(certificate, *depth)),
            fix,
        );
        let cause = matches!(problem, Problem::NotYetValid)
            .then_some(SharedCause::ClockBefore(certificate.not_before.as_second()));
        Some(Finding { cause, ..finding })
    }
}

/// Verifies a certificate file against a CA file. The findings point at the file that holds the
/// fault.
pub fn check_file(
    (file, chain): (&PemFile, &[Certificate]),
    (ca_file, roots): (&PemFile, &[Certificate]),
    usages: &[Usage],
    renewal: impl Into<Fix>,
    now: Timestamp,
) -> Vec<Finding> {
    let diagnostics = ChainDiagnostics {
        holder: &file.title,
        trust: &ca_file.title,
        roots,
        renewal: renewal.into(),
        now,
    };
    let place = |(side, finding): (FaultSide, Finding)| {
        finding.at(&if side == FaultSide::TrustedCa {
            ca_file
        } else {
            file
        }
        .location)
    };
    diagnostics
        .findings(&pki::verify(chain, roots, usages, now))
        .into_iter()
        .map(place)
        .collect()
}

fn subjects(roots: &[Certificate]) -> String {
    match roots.len() {
        0..=4 => format!(
            "it holds {}",
            text::list(roots.iter().map(|root| &root.subject))
        ),
        count => format!("it holds {count} other CAs"),
    }
}

/// Returns what a certificate is valid for, for a message about a missing SAN.
pub fn describe_sans(certificate: &Certificate) -> String {
    match &certificate.subject.common_name {
        Some(name) if certificate.sans.is_empty() => {
            format!("it has no SANs, only the common name {name}, which Go ignores")
        }
        _ => format!("its SANs are {}", text::list(&certificate.sans)),
    }
}

/// Returns the wanted SANs that a certificate does not cover.
pub fn missing_sans<'a>(certificate: &Certificate, wanted: &'a [San]) -> Vec<&'a San> {
    let exact: std::collections::HashSet<_> = certificate.sans.iter().collect();
    wanted
        .iter()
        .filter(|san| !exact.contains(san) && !certificate.covers(san))
        .collect()
}

/// Tells whether a CA is outside its dates, or soon will be.
pub fn check_ca(ca: &Certificate, location: &Location, now: Timestamp) -> Vec<Finding> {
    let roots = std::slice::from_ref(ca);
    let diagnostics = ChainDiagnostics {
        holder: location.file(),
        trust: location.file(),
        roots,
        renewal: Fix::default(),
        now,
    };
    diagnostics
        .check(roots, &[])
        .into_iter()
        .map(|finding| finding.at(location))
        .collect()
}

/// Returns the code and the predicate for a certificate that has ended, or ends within `notice`.
pub fn expiry(
    certificate: &Certificate,
    notice: SignedDuration,
    now: Timestamp,
) -> Option<(&'static Code, String)> {
    let left = certificate.not_after.duration_since(now);
    let end = text::moment(certificate.not_after);
    if left.is_negative() {
        Some((
            &cert::EXPIRED,
            format!("expired {} ago, at {end}", text::span(left)),
        ))
    } else {
        (left < notice).then(|| {
            (
                &cert::EXPIRING,
                format!("expires in {}, at {end}", text::span(left)),
            )
        })
    }
}
