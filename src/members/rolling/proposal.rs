//! Rehearses a plan, shows it, and asks.

use std::io::{BufRead, IsTerminal, Write, stderr, stdin};

use jiff::Timestamp;

use super::journal::Journal;
use super::live::Live;
use super::step::Step;
use super::{Request, account};
use crate::codes::change;
use crate::members::folder::{Contents, FileSet, vetting};
use crate::report::{Finding, Report, Severity, progress};
use crate::words;

/// The least number of voters that keeps a quorum while one is down.
const SURVIVES_ONE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Ask,
    Given,
    DryRun,
    /// Take back the step that is half done, and do nothing else.
    Undo,
}

pub struct Proposal<'a> {
    pub request: &'a Request<'a>,
    pub steps: &'a [Step],
    pub journal: &'a Journal,
    pub contents: &'a Contents,
    pub live: &'a Live,
}

impl Proposal<'_> {
    /// Whether to go ahead.
    pub async fn is_agreed(&self, on_disk: &FileSet, report: &mut Report) -> Result<bool, Finding> {
        let Self { request, steps, .. } = self;
        let after = self.rehearse(report).await?;
        report.set("plan", steps.iter().map(ToString::to_string).collect::<Vec<_>>());
        let left = after.members.len();
        if matches!(steps, [Step::Leave(_)]) && left < SURVIVES_ONE && left < self.contents.members.len() {
            let message = format!("with {} the cluster survives no failure", words::count(left, "member"));
            report.add(change::QUORUM.finding(message, "grow it to three soon").with_severity(Severity::Warning));
        }
        if report.failed() {
            return Ok(false);
        }
        if request.consent == Consent::DryRun {
            account::record_files(on_disk, &after.files(), true, report);
            report.set("done", steps.is_empty());
            report.say_all(self.lines());
            return Ok(false);
        }
        if steps.is_empty() {
            return Ok(true);
        }
        self.lines().iter().for_each(progress::step);
        match (request.consent, self.pause().filter(|_| !request.accepts_pause)) {
            (Consent::Given, Some(pause)) => {
                Err(change::QUORUM.finding(pause, "pass --accept-pause, or grow to three members first"))
            }
            (Consent::Given, None) => Ok(true),
            (_, Some(_)) => ask("Go ahead, and accept the pause?"),
            (_, None) => ask("Go ahead?"),
        }
    }

    /// Makes every step's files in memory and checks them, so that a fault shows before anything is changed.
    async fn rehearse(&self, report: &mut Report) -> Result<Contents, Finding> {
        let mut contents = self.contents.clone();
        for step in self.steps {
            contents = step.edit(&contents, &self.journal.superseded, Timestamp::now())?;
            report.add_all(vetting::errors(&contents, |name| step.concerns(name), self.live.release()).await?);
        }
        Ok(contents)
    }

    fn pause(&self) -> Option<String> {
        let has_hook = self.request.hook.is_some();
        let restarts = |step: &Step| matches!(step, Step::Update(_, change) if change.needs_restart() || has_hook);
        let members = self.contents.members.len();
        (members < SURVIVES_ONE && self.steps.iter().any(restarts)).then(|| {
            format!("the cluster has {}, so it stops serving during each restart", words::count(members, "member"))
        })
    }

    fn lines(&self) -> Vec<String> {
        if self.steps.is_empty() {
            return vec!["Nothing to do.".to_owned()];
        }
        let heading = if self.journal.snapshot.is_none() { "Plan, after saving a snapshot:" } else { "Plan:" };
        let mut lines = vec![heading.to_owned()];
        lines.extend(self.steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}")));
        lines.extend(self.request.goal.caution().map(str::to_owned));
        lines.extend(self.pause().map(|pause| format!("Mind that {pause}.")));
        lines
    }
}

fn ask(question: &str) -> Result<bool, Finding> {
    let _ = write!(stderr(), "{question} [y/N] ");
    let answer = stdin().lock().lines().next().and_then(Result::ok).unwrap_or_default();
    if !stdin().is_terminal() {
        progress::step("");
    }
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(true),
        _ => Err(change::NOT_CONFIRMED
            .finding("the plan was not confirmed, so nothing was changed", "answer y, or pass --yes")),
    }
}
