//! A procedure from start to end: read, plan, ask, run, report.

use std::io::{BufRead, IsTerminal, Write, stderr, stdin};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::codes::change;
use crate::engine::{Ending, LiveCluster, Plan, Procedure, Run, Surroundings, SystemClock};
use crate::etcd::Login;
use crate::files::{Lock, LockMode};
use crate::host::{Context, Host};
use crate::net::Executor;
use crate::report::{Finding, Location, Report, progress};
use crate::runtime::{ApplyProgram, ByHand, Runtime, Task};
use crate::site::{Folder, Layout, Site};
use crate::text::{self, shell};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Run,
    DryRun,
    /// Take back the step that is half done, and do nothing else.
    Undo,
}

pub struct Change {
    pub dir: PathBuf,
    pub mode: Mode,
    pub is_confirmed: bool,
    pub accepts_pause: bool,
    pub apply: Option<PathBuf>,
    pub login: Option<Login>,
    pub wait: Duration,
}

impl Change {
    pub fn run(
        &self,
        procedure: &dyn Procedure,
        executor: &Executor,
        context: &Context,
        report: &mut Report,
    ) -> Result<(), Finding> {
        let (host, timeout, wait) = (&*context.host, context.timeout, self.wait);
        // Locking would make a folder that is not there.
        Folder::open(host, &self.dir)?;
        let _lock = (self.mode != Mode::DryRun).then(|| Lock::acquire(&self.dir, LockMode::Refuse)).transpose()?;
        let runtime: &dyn Runtime = match &self.apply {
            Some(path) => &ApplyProgram { path, host, timeout: wait },
            None => &ByHand,
        };
        let (cluster, clock, policy) =
            (&LiveCluster { executor, timeout }, &SystemClock(Instant::now()), &report.policy.clone());
        self.run_in(
            procedure,
            Surroundings { host, cluster, runtime, clock, policy, login: self.login.as_ref(), timeout, wait },
            report,
        )
    }

    pub fn run_in(&self, procedure: &dyn Procedure, with: Surroundings, report: &mut Report) -> Result<(), Finding> {
        let site = Site::read(with.host, &Folder::open(with.host, &self.dir)?)?;
        refuse_if_moved(&site, with.host)?;
        let mut run = Run::open(procedure, site, with)?;
        report.set("done", false);
        if self.mode == Mode::Undo {
            report.say(run.undo()?);
            return Ok(());
        }
        let (plan, writes) = run.plan()?;
        report.add(plan.findings.clone());
        report.set("plan", plan.steps.iter().map(ToString::to_string).collect::<Vec<_>>());
        if report.failed() {
            return Ok(());
        }
        let pause = pause(&plan, &run);
        if self.mode == Mode::DryRun {
            report.act(writes, true);
            report.set("done", plan.steps.is_empty());
            report.say_all(describe(&plan, &run, pause.as_deref()));
            return Ok(());
        }
        if !plan.steps.is_empty() {
            describe(&plan, &run, pause.as_deref()).iter().for_each(progress::step);
            self.confirm(pause)?;
        }
        let (ending, summary) = run.execute(&plan.steps);
        report.add(summary.found);
        report.act(summary.actions, false);
        report.say_all(summary.lines);
        report.set("done", matches!(ending, Ending::Done));
        match ending {
            Ending::Done if plan.steps.is_empty() => report.say("Nothing to do."),
            Ending::Done => report
                .say_all(std::iter::once("Done.".to_owned()).chain(procedure.afterwards(&shell(self.dir.display())))),
            Ending::Handed(tasks) => instruct(&tasks, report),
            Ending::Stopped(findings) => report.add(findings),
        }
        Ok(())
    }

    fn confirm(&self, pause: Option<String>) -> Result<(), Finding> {
        match (self.is_confirmed, pause.filter(|_| !self.accepts_pause)) {
            (true, Some(pause)) => {
                Err(change::QUORUM.finding(pause, "pass --accept-pause, or grow to three members first"))
            }
            (true, None) => Ok(()),
            (false, Some(_)) => ask("Go ahead, and accept the pause?"),
            (false, None) => ask("Go ahead?"),
        }
    }
}

fn refuse_if_moved(site: &Site, host: &dyn Host) -> Result<(), Finding> {
    match &site.options.layout {
        Layout::Local { dir, .. } if host.real_path(dir.as_path()) != host.real_path(&site.path) => {
            let message =
                format!("the folder was made with --in-place at {dir}, and the members read their files there");
            Err(change::FOLDER_INVALID.finding(message, "move it back").at(&Location::of_file(&site.path)))
        }
        _ => Ok(()),
    }
}

/// It takes three voters to keep a quorum while one is down.
fn pause(plan: &Plan, run: &Run) -> Option<String> {
    let interrupts = plan
        .steps
        .iter()
        .filter_map(|step| step.activation())
        .any(|activation| run.with.runtime.interrupts(activation));
    let members = run.site.members.len();
    (members < 3 && interrupts)
        .then(|| format!("the cluster has {}, so it stops serving during each restart", text::count(members, "member")))
}

fn describe(plan: &Plan, run: &Run, pause: Option<&str>) -> Vec<String> {
    if plan.steps.is_empty() {
        return vec!["Nothing to do.".to_owned()];
    }
    let mut lines =
        vec![if run.journal.snapshot.is_none() { "Plan, after saving a snapshot:" } else { "Plan:" }.to_owned()];
    lines.extend(plan.steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}")));
    lines.extend(plan.cautions.iter().map(ToString::to_string).chain(pause.map(|pause| format!("Mind that {pause}."))));
    lines
}

fn instruct(tasks: &[Task], report: &mut Report) {
    for Task { member, instructions } in tasks {
        report.say(format!("Next, for member {} on {}:", member.name, member.host));
        report.say_all(instructions.iter().map(|line| format!("  - {line}")));
    }
    report.say("Then run this command again. With --apply, it takes all steps in one run.");
    let next = |Task { member, .. }: &Task| json!({"member": member.name, "host": member.host.to_string(), "dir": member.folder.display().to_string(), "action": "restart"});
    report.set("next", tasks.iter().map(next).collect::<Vec<_>>());
}

fn ask(question: &str) -> Result<(), Finding> {
    let _ = write!(stderr(), "{question} [y/N] ");
    let answer = stdin().lock().lines().next().and_then(Result::ok).map(|line| line.trim().to_ascii_lowercase());
    if !stdin().is_terminal() {
        progress::step("");
    }
    match answer.as_deref() {
        Some("y" | "yes") => Ok(()),
        _ => Err(change::NOT_CONFIRMED
            .finding("the plan was not confirmed, so nothing was changed", "answer y, or pass --yes")),
    }
}
