//! What a command found and did, and the formats that it is printed in.

mod ci;
mod finding;
mod json;
mod location;
pub mod progress;
mod text;

use std::collections::HashSet;
use std::fmt::Display;

use serde::Serialize;

pub use finding::{Code, Finding, Severity};
pub use location::{Located, Location, Source};
pub use text::{printable, table};

/// Which findings fail a run.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub strict: bool,
    pub allowed: Vec<&'static Code>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Created,
    Reused,
    Replaced,
    Removed,
    BackedUp,
    WouldCreate,
    WouldReplace,
    WouldRemove,
    WouldBackUp,
}

impl Verb {
    /// The same action, planned but not taken if `dry_run`.
    pub fn or_planned(self, dry_run: bool) -> Self {
        match self {
            Self::Created if dry_run => Self::WouldCreate,
            Self::Replaced if dry_run => Self::WouldReplace,
            Self::Removed if dry_run => Self::WouldRemove,
            Self::BackedUp if dry_run => Self::WouldBackUp,
            other => other,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
struct Action {
    action: Verb,
    /// A file, or an object in a cluster.
    path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Skipped {
    check: String,
    reason: String,
}

#[derive(Debug, Default)]
pub struct Report {
    policy: Policy,
    findings: Vec<Finding>,
    seen: HashSet<(&'static str, String, Option<String>)>,
    passed: Vec<String>,
    skipped: Vec<Skipped>,
    actions: Vec<Action>,
    inputs: Vec<String>,
    /// The command's own result in text form, printed last.
    lines: Vec<String>,
    /// The command's own result in JSON form.
    fields: serde_json::Map<String, serde_json::Value>,
    stdout_reserved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text { colour: bool },
    Json,
    Junit,
    Sarif,
    Github,
}

pub struct Rendered {
    pub stdout: String,
    pub stderr: String,
}

impl Report {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// An empty report under the same policy, for work that is judged on its own.
    pub fn fork(&self) -> Self {
        Self::new(self.policy.clone())
    }

    /// Takes in a fork's findings, checks, actions and JSON fields.
    pub fn merge(&mut self, other: Self) {
        other.findings.into_iter().for_each(|finding| self.record(finding));
        other.skipped.into_iter().for_each(|skipped| self.skip(skipped.check, skipped.reason));
        self.passed.extend(other.passed);
        self.actions.extend(other.actions);
        self.fields.extend(other.fields);
    }

    pub fn add(&mut self, mut finding: Finding) {
        if self.policy.allowed.iter().any(|code| finding.is(code)) {
            finding.allowed = true;
            finding.severity = Severity::Note;
        }
        self.record(finding);
    }

    pub fn add_all(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    /// Records why the command could not do its work. `--allow` cannot waive that.
    pub fn stop(&mut self, finding: Finding) {
        self.record(finding.with_severity(Severity::Error));
    }

    fn record(&mut self, finding: Finding) {
        let place = finding.location.as_ref().map(Location::to_string);
        if self.seen.insert((finding.code.name, finding.message.clone(), place)) {
            self.findings.push(finding);
        }
    }

    /// Records a check that ran and found nothing wrong.
    pub fn pass(&mut self, what: impl Into<String>) {
        self.passed.push(what.into());
    }

    pub fn skip(&mut self, check: impl Into<String>, reason: impl Into<String>) {
        let skipped = Skipped { check: check.into(), reason: reason.into() };
        if !self.skipped.contains(&skipped) {
            self.skipped.push(skipped);
        }
    }

    pub fn act(&mut self, action: Verb, path: impl Display) {
        self.actions.push(Action { action, path: path.to_string() });
    }

    /// Names a file that was checked, so that CI reports list it even when it is clean.
    pub fn input(&mut self, name: impl Into<String>) {
        self.inputs.push(name.into());
    }

    /// Adds a line to the text result. Control characters in it are escaped.
    pub fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    pub fn say_all(&mut self, lines: impl IntoIterator<Item = impl Into<String>>) {
        self.lines.extend(lines.into_iter().map(Into::into));
    }

    /// Adds a top-level field to the JSON result.
    pub fn set(&mut self, field: &str, value: impl Serialize) {
        self.fields.insert(field.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }

    /// Keeps standard output for the text result alone, which a program will read. Findings go to standard error.
    pub fn reserve_stdout(&mut self) {
        self.stdout_reserved = true;
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Whether the run must write nothing and exit with a failure.
    pub fn failed(&self) -> bool {
        self.findings.iter().any(|finding| self.fails(finding))
    }

    fn fails(&self, finding: &Finding) -> bool {
        finding.is_error() || (self.policy.strict && finding.severity == Severity::Warning)
    }

    pub fn render(mut self, format: Format) -> Rendered {
        // Stable: within a severity, checks report causes before what depends on them.
        self.findings.sort_by_key(|finding| finding.severity);
        let stdout = match format {
            Format::Text { colour } => return text::render(&self, colour),
            Format::Json => json::render(&self),
            Format::Junit => ci::junit(&self),
            Format::Sarif => ci::sarif(&self),
            Format::Github => ci::github(&self),
        };
        Rendered { stdout, stderr: String::new() }
    }
}
