//! Puts a chain's faults into words.

use jiff::{SignedDuration, Timestamp};

use crate::codes::cert;
use crate::pki::{self, Certificate, ChainFault, Problem, Usage, Verdict};
use crate::report::Finding;
use crate::words::{self};

use super::PemFile;

pub const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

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

fn subjects(roots: &[Certificate]) -> String {
    match roots.len() {
        0..=4 => format!("it holds {}", words::list(roots.iter().map(|root| &root.subject))),
        count => format!("it holds {count} other CAs"),
    }
}
