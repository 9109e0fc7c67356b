//! Showing a plan, and asking whether to go ahead.

use std::io::{BufRead, IsTerminal, Write, stderr, stdin};

use report::codes::change;
use report::{Finding, progress};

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
    if steps.is_empty() {
        return vec!["Nothing to do.".to_owned()];
    }
    let numbered = steps
        .iter()
        .zip(1..)
        .map(|(step, number)| format!("  {number}. {step}"));
    let cautions = cautions
        .iter()
        .cloned()
        .chain(pause.map(|pause| format!("Mind that {pause}.")));
    std::iter::once(heading.to_owned())
        .chain(numbered)
        .chain(cautions)
        .collect()
}

fn ask(question: &str) -> Result<(), Finding> {
    let _ = write!(stderr(), "{question} [y/N] ");
    let answer = stdin()
        .lock()
        .lines()
        .next()
        .and_then(Result::ok)
        .map(|line| line.trim().to_ascii_lowercase());
    if !stdin().is_terminal() {
        progress::step("");
    }
    match answer.as_deref() {
        Some("y" | "yes") => Ok(()),
        _ => Err(change::NOT_CONFIRMED.finding(
            "the plan was not confirmed, so nothing was changed",
            "answer y, or pass --yes",
        )),
    }
}
