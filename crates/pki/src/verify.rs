//! Chain building by the rules of Go's `crypto/x509`, which etcd and the API server use.
//!
//! Go gives one error. Here the most promising chain is found first and then every fault along it
//! is listed.

use jiff::Timestamp;

use super::{Certificate, Name, San, SignatureError, Usage};

/// Real chains have two to four certificates.
pub const MAX_CHAIN_LENGTH: usize = 16;
/// Go's own budget.
const MAX_SIGNATURE_CHECKS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    Expired,
    NotYetValid,
    MissingUsage(Usage),
    /// No trusted or presented certificate has the issuer's name.
    UnknownIssuer,
    /// A certificate has the issuer's name, but its key did not make the signature.
    SameNameOtherKey,
    RefusedSignature(String),
    UncheckableSignature(String),
    /// It signed the certificate below it, and may not.
    NotAnAuthority,
    PathTooLong(u32),
    NameNotAllowed(San),
    UnhandledCriticalExtension(String),
    /// A certificate demands a policy, and none holds all the way down to the leaf.
    NoValidPolicy,
    ChainTooLong,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainFault {
    /// This is the certificate that has the problem.
    pub certificate: Certificate,
    /// This is zero for the leaf.
    pub depth: usize,
    pub problem: Problem,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    /// It goes from the leaf up, as far as it could be built.
    pub chain: Vec<Certificate>,
    /// This is empty if Go accepts the chain.
    pub faults: Vec<ChainFault>,
}

impl Verdict {
    pub fn is_valid(&self) -> bool {
        self.faults.is_empty()
    }

    /// Returns the issuer that the chain ends at without reaching a trusted CA.
    pub fn untrusted_issuer(&self) -> Option<&Name> {
        self.faults
            .iter()
            .find(|fault| fault.problem.is_missing_trust())
            .map(|fault| &fault.certificate.issuer)
    }

    /// Lower is closer to valid.
    fn rank(&self) -> (bool, usize, std::cmp::Reverse<usize>) {
        (
            self.untrusted_issuer().is_some(),
            self.faults.len(),
            std::cmp::Reverse(self.chain.len()),
        )
    }
}

impl Problem {
    pub fn is_missing_trust(&self) -> bool {
        matches!(self, Self::UnknownIssuer | Self::SameNameOtherKey)
    }
}

/// Verifies the first of `presented`, with the others as intermediates, for each of `usages`.
pub fn verify(
    presented: &[Certificate],
    roots: &[Certificate],
    usages: &[Usage],
    now: Timestamp,
) -> Verdict {
    let Some((leaf, intermediates)) = presented.split_first() else {
        return Verdict {
            chain: Vec::new(),
            faults: Vec::new(),
        };
    };
    let mut search = Search {
        intermediates,
        roots,
        usages,
        now,
        checks_left: MAX_SIGNATURE_CHECKS,
    };
    let start = Verdict {
        chain: vec![leaf.clone()],
        faults: search.faults_of(leaf, &[]),
    };
    if roots.contains(leaf) {
        start
    } else {
        search.extend(start)
    }
}

struct Search<'a> {
    intermediates: &'a [Certificate],
    roots: &'a [Certificate],
    usages: &'a [Usage],
    now: Timestamp,
    checks_left: usize,
}

impl Search<'_> {
    /// Returns the best way to continue from a partial chain.
    fn extend(&mut self, partial: Verdict) -> Verdict {
        let Some(child) = partial.chain.last().cloned() else {
            return partial;
        };
        let fault = |problem| ChainFault {
            certificate: child.clone(),
            depth: partial.chain.len() - 1,
            problem,
        };
        let roots = self.roots.iter().map(|root| (root, true));
        let parents = roots.chain(
            self.intermediates
                .iter()
                .map(|intermediate| (intermediate, false)),
        );
        let is_new = |parent: &Certificate| {
            let same = |seen: &Certificate| {
                (&seen.subject, &seen.public_key, &seen.sans)
                    == (&parent.subject, &parent.public_key, &parent.sans)
            };
            !partial.chain.iter().any(same)
        };
        let (mut best, mut dead_end): (Option<Verdict>, _) = (None, Problem::UnknownIssuer);
        for (parent, is_root) in
            parents.filter(|(parent, _)| parent.subject == child.issuer && is_new(parent))
        {
            if self.checks_left == 0 || partial.chain.len() >= MAX_CHAIN_LENGTH {
                dead_end = Problem::ChainTooLong;
                break;
            }
            self.checks_left -= 1;
            let mut next = partial.clone();
            match child.check_signature(parent) {
                Ok(()) => {}
                Err(SignatureError::Mismatch) => {
                    dead_end = Problem::SameNameOtherKey;
                    continue;
                }
                Err(SignatureError::Refused(what)) => {
                    next.faults.push(fault(Problem::RefusedSignature(what)))
                }
                Err(SignatureError::Uncheckable(what)) => {
                    next.faults.push(fault(Problem::UncheckableSignature(what)))
                }
            }
            next.faults.extend(self.faults_of(parent, &partial.chain));
            if !parent.can_be_root() || !(is_root || parent.is_ca) {
                let depth = partial.chain.len();
                next.faults.push(ChainFault {
                    certificate: parent.clone(),
                    depth,
                    problem: Problem::NotAnAuthority,
                });
            }
            next.chain.push(parent.clone());
            if let Some(leaf) = next.chain.first()
                && is_root
                && !crate::policy_chain::hold(&next.chain)
            {
                next.faults.push(ChainFault {
                    certificate: leaf.clone(),
                    depth: 0,
                    problem: Problem::NoValidPolicy,
                });
            }
            let complete = if is_root { next } else { self.extend(next) };
            if complete.is_valid() {
                return complete;
            }
            best = best.into_iter().chain([complete]).min_by_key(Verdict::rank);
        }
        best.unwrap_or_else(|| {
            let faults = std::iter::once(fault(dead_end))
                .chain(partial.faults.iter().cloned())
                .collect();
            Verdict {
                chain: partial.chain.clone(),
                faults,
            }
        })
    }

    /// Returns what is wrong with a certificate that stands on top of `below`.
    fn faults_of(&self, certificate: &Certificate, below: &[Certificate]) -> Vec<ChainFault> {
        let mut problems = Vec::new();
        problems.extend((self.now < certificate.not_before).then_some(Problem::NotYetValid));
        problems.extend((self.now > certificate.not_after).then_some(Problem::Expired));
        problems.extend(
            certificate
                .unhandled_critical
                .clone()
                .map(Problem::UnhandledCriticalExtension),
        );
        problems.extend(
            self.usages
                .iter()
                .filter(|&&usage| !certificate.allows(usage))
                .map(|&usage| Problem::MissingUsage(usage)),
        );
        let intermediates = below.len().saturating_sub(1);
        problems.extend(
            certificate
                .path_length
                .filter(|&most| intermediates > most as usize)
                .map(Problem::PathTooLong),
        );
        let mut names = below.iter().flat_map(|lower| &lower.sans);
        problems.extend(
            names
                .find(|san| !certificate.name_constraints.allow(san))
                .cloned()
                .map(Problem::NameNotAllowed),
        );
        let fault = |problem| ChainFault {
            certificate: certificate.clone(),
            depth: below.len(),
            problem,
        };
        problems.into_iter().map(fault).collect()
    }
}
