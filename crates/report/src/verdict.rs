//! Whether a command may go on after a stage, and why it stopped if it did.

use crate::Finding;

/// This is what the policy says of one stage's findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Accepted,
    Refused,
}

/// This says why a command stopped before its end.
#[derive(Debug)]
pub enum Failure {
    /// The command cannot go on from this error, which is not in the report yet.
    Fatal(Box<Finding>),
    /// The policy has refused findings that are in the report.
    Refused,
}

impl Verdict {
    /// A command that names all faults in one run goes through several stages before it stops.
    pub fn and(self, other: Self) -> Self {
        if self == Self::Accepted { other } else { self }
    }

    pub fn require(self) -> Result<(), Failure> {
        match self {
            Self::Accepted => Ok(()),
            Self::Refused => Err(Failure::Refused),
        }
    }
}

impl<Error: Into<Finding>> From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Fatal(Box::new(error.into()))
    }
}
