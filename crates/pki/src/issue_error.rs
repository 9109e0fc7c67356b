//! Why a key or a certificate could not be made.

use report::Finding;
use report::codes::cert;

use super::{KeyKind, NoRandomness, Problem, San, Usage};

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("{0}")]
    Library(#[from] rcgen::Error),
    #[error("{0}")]
    Random(#[from] NoRandomness),
    #[error("a key or certificate could not be encoded")]
    Encoding,
    #[error("an {0} key is too weak to sign with")]
    WeakKey(KeyKind),
    #[error("the CA's name constraints do not allow {0}")]
    NameNotAllowed(San),
    #[error("the CA's extended key usage does not allow {0}")]
    UsageNotAllowed(Usage),
    #[error("the new certificate does not verify against its CA ({0:?})")]
    Unverifiable(Problem),
}

impl From<IssueError> for Finding {
    fn from(error: IssueError) -> Self {
        let fix = "use a CA that may sign these names and usages, with a key of 2048 bits or more";
        cert::ISSUE_FAILED.finding(format!("a certificate could not be issued: {error}"), fix)
    }
}

impl From<NoRandomness> for Finding {
    fn from(error: NoRandomness) -> Self {
        cert::ISSUE_FAILED.finding(
            error.to_string(),
            "check that getrandom(2) or /dev/urandom works here",
        )
    }
}
