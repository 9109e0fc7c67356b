//! Showing a plan, and asking whether to go ahead.

use std::io::{BufRead, IsTerminal, Write, stderr, stdin};

use report::Finding;
use report::codes::{change, general};

#[derive(Clone, Copy, Debug)]
pub struct Consent {
    pub is_given: bool,
    pub accepts_pause: bool,
}

impl Consent {
    /// `pause` says why the cluster will stop serving for a while, if it will.
    pub fn confirm(self, pause: Option<String>) -> Result<(), Finding> {
        let unaccepted_pause = if self.accepts_pause { None } else { pause };
        match (self.is_given, unaccepted_pause) {
            (true, Some(pause)) => Err(change::QUORUM.finding(
                pause,
                "pass --accept-pause; a cluster of one or two members can be grown to three first",
            )),
            (true, None) => Ok(()),
            (false, Some(_)) => ask("Go ahead, and accept the pause?"),
            (false, None) => ask("Go ahead?"),
        }
    }
}

pub fn describe(
    heading: &str,
    steps: &[String],
    cautions: &[String],
    pause: Option<&str>,
) -> Vec<String> {
    describe_in_detail(
        heading,
        steps.iter().map(|step| vec![step.clone()]).collect(),
        cautions,
        pause,
    )
}

/// Each step has its own line, and then any that go below it.
pub fn describe_in_detail(
    heading: &str,
    steps: Vec<Vec<String>>,
    cautions: &[String],
    pause: Option<&str>,
) -> Vec<String> {
    if steps.is_empty() {
        return vec!["Nothing to do.".to_owned()];
    }
    let mut lines = vec![heading.to_owned()];
    for (step, number) in steps.into_iter().zip(1..) {
        let mut parts = step.into_iter();
        lines.extend(parts.next().map(|summary| format!("  {number}. {summary}")));
        lines.extend(parts.map(|detail| format!("       {detail}")));
    }
    lines.extend_from_slice(cautions);
    lines.extend(pause.map(|pause| format!("Note: {pause}.")));
    lines
}

/// An answer may also come through a pipe. A playbook gives none, and is told what to pass.
fn ask(question: &str) -> Result<(), Finding> {
    let is_terminal = stdin().is_terminal();
    if is_terminal {
        let _ = write!(stderr(), "{question} [y/N] ");
    }
    let answer = stdin()
        .lock()
        .lines()
        .next()
        .and_then(Result::ok)
        .map(|line| line.trim().to_ascii_lowercase());
    match answer.as_deref() {
        Some("y" | "yes") => Ok(()),
        None if !is_terminal => Err(general::USAGE.finding(
            "there is no terminal to confirm the plan at, so nothing was changed",
            "pass --yes",
        )),
        _ => Err(change::NOT_CONFIRMED.finding(
            "the plan was not confirmed, so nothing was changed",
            "answer y, or pass --yes",
        )),
    }
}
