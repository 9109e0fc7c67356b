//! Rules for any certificate or key file, whoever uses it.

mod chain;
mod file;

pub use chain::{ChainStory, Culprit, judge_file};
pub use file::{PemFile, load_pair};

use crate::codes::cert;
use crate::pki::{Certificate, IssueError, San};
use crate::report::{Finding, Severity};
use crate::words::{self};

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

impl From<IssueError> for Finding {
    fn from(error: IssueError) -> Self {
        let fix = "use a CA that may sign these names and usages, with a key of 2048 bits or more";
        cert::ISSUE_FAILED
            .finding(format!("a certificate could not be issued: {error}"), fix)
            .with_severity(Severity::Error)
    }
}
