//! One thing that a command has to say: its cause, its place and its fix.

use serde::Serialize;

use super::Location;
use super::fix::Fix;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It will not work, or data is at risk.
    Error,
    Warning,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

/// This is a kind of finding, with the text that `explain` prints.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Code {
    #[serde(rename = "code")]
    pub name: &'static str,
    /// This is the usual severity. A finding may differ where the evidence does.
    pub severity: Severity,
    pub meaning: &'static str,
    pub remedy: &'static str,
}

impl Code {
    pub fn finding(&'static self, message: impl Into<String>, fix: impl Into<Fix>) -> Finding {
        Finding {
            code: self,
            severity: self.severity,
            message: message.into(),
            fix: fix.into(),
            location: None,
            allowance: Allowance::Possible,
            cause: None,
        }
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Finding {
    pub code: &'static Code,
    pub severity: Severity,
    pub message: String,
    pub fix: Fix,
    pub location: Option<Location>,
    pub allowance: Allowance,
    pub cause: Option<SharedCause>,
}

/// Of the findings that share a cause, a report shows only the one whose fix cures them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SharedCause {
    /// The machine's clock is before this Unix time, at which a certificate becomes valid.
    ClockBefore(i64),
}

/// This is what `--allow` can do to a finding, or has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Possible,
    Impossible,
    Granted,
}

impl Finding {
    pub fn at(mut self, location: &Location) -> Self {
        self.location = Some(location.clone());
        self
    }

    /// Adds what came of the fault to its message.
    pub fn followed_by(mut self, consequence: &str) -> Self {
        self.message += &format!("; {consequence}");
        self
    }

    pub fn with_severity(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    pub fn with_fix(self, fix: impl Into<Fix>) -> Self {
        Self {
            fix: fix.into(),
            ..self
        }
    }

    /// Makes it an error that the command cannot continue from, whatever the user allows.
    pub fn fatal(self) -> Self {
        Self {
            severity: Severity::Error,
            allowance: Allowance::Impossible,
            ..self
        }
    }

    pub fn is_allowed(&self) -> bool {
        self.allowance == Allowance::Granted
    }

    pub fn is(&self, code: &Code) -> bool {
        self.code.name == code.name
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}
