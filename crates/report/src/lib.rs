//! What a command found and did, and the formats that it is printed in.

mod action;
mod ci;
pub mod codes;
mod finding;
mod findings;
mod fix;
mod gauge;
mod json;
pub mod layout;
mod location;
mod metrics;
mod nodes;
pub mod progress;
mod render;
mod secret_ranges;
mod secrets;
mod terminal;
mod verdict;

use std::collections::HashSet;

pub use action::{Action, Verb};
pub use finding::{Allowance, Code, Finding, Severity, SharedCause};
pub use findings::{Findings, Policy, Skipped, value_or_report};
pub use fix::{Command, Fix, Route};
pub use gauge::{Gauge, Sample, Watch};
pub use location::{Located, Location, Source};
pub use render::Format;
pub use secrets::{Secrets, without_secrets};
use serde::Serialize;
pub use terminal::{Rendered, printable, table};
pub use verdict::{Failure, Verdict};

/// Only a command holds one. The stages return [`Findings`].
#[derive(Debug, Default)]
pub struct Report {
    pub policy: Policy,
    /// The commands of fixes take this way to the node.
    pub route: Route,
    findings: Vec<Finding>,
    seen: HashSet<(&'static str, String, Option<String>)>,
    passed: Vec<String>,
    skipped: Vec<Skipped>,
    actions: Vec<Action>,
    inputs: Vec<String>,
    /// This is the command's own result in text form, printed last.
    lines: Vec<String>,
    /// This is the command's own result in JSON form.
    fields: serde_json::Map<String, serde_json::Value>,
    /// This is the command's own result as metrics.
    samples: Vec<Sample>,
    watch: Option<Watch>,
    closing_line: Option<&'static str>,
    /// This is set for a change that no action shows, such as a restart.
    has_acted: bool,
    stdout_reserved: bool,
    /// These are the secrets of the call. A file's are found through the findings that point into
    /// it.
    secrets: Secrets,
}

impl Report {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            ..Self::default()
        }
    }

    /// Takes a stage's result under the policy. What was already said is not said again.
    pub fn add(&mut self, found: impl Into<Findings>) {
        let Findings {
            list,
            passed,
            skipped,
        } = found.into();
        for mut finding in list {
            if self.policy.allows(&finding) {
                finding.allowance = Allowance::Granted;
                finding.severity = Severity::Note;
            }
            finding.fix.follow(&self.route);
            let place = finding.location.as_ref().map(Location::to_string);
            let is_new = self
                .seen
                .insert((finding.code.name, finding.message.clone(), place));
            match self.with_cause_of(&finding) {
                Some(earlier) if earlier.cause < finding.cause => *earlier = finding,
                None if is_new => self.findings.push(finding),
                _ => {}
            }
        }
        self.passed.extend(passed);
        self.skipped.extend(skipped);
    }

    fn with_cause_of(&mut self, finding: &Finding) -> Option<&mut Finding> {
        finding.cause?;
        self.findings
            .iter_mut()
            .find(|earlier| earlier.cause.is_some() && earlier.severity == finding.severity)
    }

    /// Adds a stage's result, and returns what the policy says of that result alone.
    pub fn weigh(&mut self, found: impl Into<Findings>) -> Verdict {
        let found = found.into();
        let verdict = if self.policy.refuses(&found.list) {
            Verdict::Refused
        } else {
            Verdict::Accepted
        };
        self.add(found);
        verdict
    }

    /// Adds a stage's result, and stops the command if the policy refuses it.
    pub fn accept(&mut self, found: impl Into<Findings>) -> Result<(), Failure> {
        self.weigh(found).require()
    }

    /// Takes the end of a command, or of a part of it that others follow.
    pub fn conclude(&mut self, outcome: Result<(), Failure>) -> Verdict {
        match outcome {
            Ok(()) => Verdict::Accepted,
            Err(Failure::Refused) => Verdict::Refused,
            Err(Failure::Fatal(finding)) => self.weigh(finding.fatal()),
        }
    }

    /// Lists what was done, or in a dry run would be.
    pub fn act(&mut self, actions: impl IntoIterator<Item = Action>, dry_run: bool) {
        let verb = |verb: Verb| if dry_run { verb.planned() } else { verb };
        self.actions.extend(
            actions
                .into_iter()
                .map(|Action { action, path }| verb(action).of(path)),
        );
    }

    pub fn note_change(&mut self) {
        self.has_acted = true;
    }

    /// Tells whether the run has changed anything, here or on a host.
    pub fn has_changed(&self) -> bool {
        let is_change = |verb| {
            matches!(
                verb,
                Verb::Created | Verb::Replaced | Verb::Removed | Verb::BackedUp
            )
        };
        self.has_acted || self.actions.iter().any(|action| is_change(action.action))
    }

    /// Names a file that was checked, so that CI reports list it even when it is clean.
    pub fn input(&mut self, name: impl Into<String>) {
        self.inputs.push(name.into());
    }

    /// Adds a line to the text result. Control characters in it are escaped.
    pub fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    /// Ends the text result with this line, unless the run fails.
    pub fn say_if_clean(&mut self, line: &'static str) {
        self.closing_line = Some(line);
    }

    pub fn say_all(&mut self, lines: impl IntoIterator<Item = impl Into<String>>) {
        self.lines.extend(lines.into_iter().map(Into::into));
    }

    /// Adds a top-level field to the JSON result.
    pub fn set(&mut self, field: &str, value: impl Serialize) {
        self.fields
            .insert(field.to_owned(), serde_json::json!(value));
    }

    /// Adds to the metrics. Of two samples of one series, the first stands.
    pub fn measure(&mut self, samples: impl IntoIterator<Item = Sample>) {
        self.samples.extend(samples);
    }

    /// Makes the verdict and the findings metrics too.
    pub fn watch(&mut self, watch: Watch) {
        self.watch = Some(watch);
    }

    /// Keeps standard output for the text result alone, which a program will read. Findings go to
    /// standard error.
    pub fn reserve_stdout(&mut self) {
        self.stdout_reserved = true;
    }

    /// Names secrets that come from no file.
    pub fn conceal(&mut self, secrets: &Secrets) {
        self.secrets.extend(secrets);
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Tells whether the program exits with a failure. No command asks this: each stage has its own
    /// [`Verdict`].
    pub fn failed(&self) -> bool {
        self.policy.refuses(&self.findings)
    }
}
