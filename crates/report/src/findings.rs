//! What a stage returns: its findings, and the checks that passed or could not run.

use serde::Serialize;

use super::{Allowance, Code, Finding, Severity};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Skipped {
    pub check: String,
    pub reason: String,
    /// This tells whether the check was left out only because it needs the network.
    #[serde(skip)]
    pub needs_network: bool,
}

/// Causes come before what follows from them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Findings {
    pub list: Vec<Finding>,
    pub passed: Vec<String>,
    pub skipped: Vec<Skipped>,
}

impl Findings {
    pub fn skipped(check: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            skipped: vec![Skipped {
                check: check.into(),
                reason: reason.into(),
                needs_network: false,
            }],
            ..Self::default()
        }
    }

    pub fn passed(what: impl Into<String>) -> Self {
        Self {
            passed: vec![what.into()],
            ..Self::default()
        }
    }

    /// Takes one finding, an optional one, a list, or another stage's result.
    pub fn add(&mut self, more: impl Into<Self>) {
        let Self {
            list,
            passed,
            skipped,
        } = more.into();
        self.list.extend(list);
        self.passed.extend(passed);
        self.skipped.extend(skipped);
    }

    pub fn has_error(&self) -> bool {
        self.list.iter().any(Finding::is_error)
    }

    pub fn errors(self) -> Vec<Finding> {
        self.list.into_iter().filter(Finding::is_error).collect()
    }
}

impl From<Vec<Finding>> for Findings {
    fn from(list: Vec<Finding>) -> Self {
        Self {
            list,
            ..Self::default()
        }
    }
}

impl From<Option<Finding>> for Findings {
    fn from(finding: Option<Finding>) -> Self {
        Vec::from_iter(finding).into()
    }
}

impl From<Finding> for Findings {
    fn from(finding: Finding) -> Self {
        vec![finding].into()
    }
}

impl<Part: Into<Findings>> FromIterator<Part> for Findings {
    fn from_iter<Parts: IntoIterator<Item = Part>>(parts: Parts) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.add(part);
        }
        all
    }
}

/// This decides which findings fail a run.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub strict: bool,
    pub allowed: Vec<&'static Code>,
}

impl Policy {
    pub fn allows(&self, finding: &Finding) -> bool {
        finding.allowance != Allowance::Impossible
            && self.allowed.iter().any(|code| finding.is(code))
    }

    pub fn fails(&self, finding: &Finding) -> bool {
        !self.allows(finding)
            && (finding.is_error() || (self.strict && finding.severity == Severity::Warning))
    }

    pub fn refuses(&self, findings: &[Finding]) -> bool {
        findings.iter().any(|finding| self.fails(finding))
    }

    /// Tells whether any is an error that the user has not allowed.
    pub fn upholds_error(&self, findings: &[Finding]) -> bool {
        findings
            .iter()
            .any(|finding| finding.is_error() && !self.allows(finding))
    }
}

/// Returns the value, or else adds the finding to a list, for a check that names every fault in one
/// run.
pub fn value_or_report<T>(result: Result<T, Finding>, findings: &mut Vec<Finding>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(finding) => {
            findings.push(finding);
            None
        }
    }
}
