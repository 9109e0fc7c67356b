//! A procedure from start to end: read, plan, ask, run, report.

use std::io::{BufRead, IsTerminal, Write, stderr, stdin};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::codes::{change, general};
use crate::engine::{Ending, LiveCluster, Plan, Procedure, Run, SshControlPlanes, Surroundings, SystemClock};
use crate::etcd::Login;
use crate::files::{Lock, LockMode};
use crate::host::{Context, Host, SshHosts};
use crate::net::Executor;
use crate::report::{Finding, Location, Report, progress};
use crate::runtime::{ApplyProgram, ByHand, OverSsh, Runtime, Task};
use crate::site::{Folder, Layout, Site};
use crate::text::{self, shell};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Run,
    DryRun,
    /// Take back the step that is half done, and do nothing else.
    Undo,
}

/// How the members' hosts are reached.
pub enum Route {
    ByHand,
    Apply(PathBuf),
    Ssh,
}

pub struct Change<'a> {
    pub dir: &'a Path,
    pub mode: Mode,
    pub is_confirmed: bool,
    pub accepts_pause: bool,
    pub route: Route,
    /// Also the way to the control planes, whatever the route.
    pub hosts: &'a SshHosts,
    /// In place of the folder's, unless it is empty.
    pub control_planes: &'a [String],
    pub login: Option<Login>,
    pub wait: Duration,
}

impl Change<'_> {
    pub fn run(
        &self,
        procedure: &dyn Procedure,
        executor: &Executor,
        context: &Context,
        report: &mut Report,
    ) -> Result<(), Finding> {
        let (host, hosts, timeout, wait) = (&*context.host, self.hosts, context.timeout, self.wait);
        // Locking would make a folder that is not there.
        let folder = Folder::open(host, self.dir)?;
        let _lock = (self.mode != Mode::DryRun).then(|| Lock::acquire(self.dir, LockMode::Refuse)).transpose()?;
        let runtime: &dyn Runtime = match &self.route {
            Route::ByHand => &ByHand,
            Route::Apply(path) => &ApplyProgram { path, host, timeout: wait },
            Route::Ssh if matches!(folder.options().layout, Layout::Local { .. }) => {
                let message = "the folder was made with --in-place, so its members have no hosts of their own";
                return Err(general::USAGE.finding(message, "use --apply"));
            }
            Route::Ssh => &OverSsh { hosts, timeout: wait },
        };
        let with = Surroundings {
            host,
            cluster: &LiveCluster { executor, timeout },
            runtime,
            control_planes: &SshControlPlanes {
                hosts,
                may_change: matches!(self.route, Route::Ssh),
                executor,
                context,
            },
            clock: &SystemClock(Instant::now()),
            operator: &format!("{}:{}", host.name(), folder.path.display()),
            policy: &report.policy.clone(),
            login: self.login.as_ref(),
            timeout,
            wait,
        };
        self.run_in(procedure, with, report)
    }

    pub fn run_in(&self, procedure: &dyn Procedure, with: Surroundings, report: &mut Report) -> Result<(), Finding> {
        let mut site = Site::read(with.host, &Folder::open(with.host, self.dir)?)?;
        refuse_if_moved(&site, with.host)?;
        let on_disk = site.files()?;
        site.take_choices(self.control_planes, Some(self.hosts.options()));
        let updates_api_servers = with.control_planes.may_change() && !site.control_planes.is_empty();
        let mut run = Run::open(procedure, site, on_disk, with)?;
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
            Ending::Done => report.say_all(
                std::iter::once("Done.".to_owned())
                    .chain(procedure.afterwards(&shell(self.dir.display()), updates_api_servers)),
            ),
            Ending::Handed(tasks) => instruct(&tasks, report),
            Ending::Stopped(findings) => report.add(findings),
        }
        Ok(())
    }

    fn confirm(&self, pause: Option<String>) -> Result<(), Finding> {
        match (self.is_confirmed, pause.filter(|_| !self.accepts_pause)) {
            (true, Some(pause)) => Err(change::QUORUM
                .finding(pause, "pass --accept-pause; a cluster of one or two members can be grown to three first")),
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

/// Whether a step stops so many members at once that the rest are no quorum.
fn pause(plan: &Plan, run: &Run) -> Option<String> {
    let interrupting = plan
        .steps
        .iter()
        .filter(|step| step.activation().is_some_and(|activation| run.with.runtime.interrupts(activation)));
    let (at_once, members) = (interrupting.map(|step| step.members().len()).max()?, run.site.members.len());
    (members.saturating_sub(at_once) <= members / 2).then(|| match at_once {
        1 => format!("the cluster has {}, so it stops serving during each restart", text::count(members, "member")),
        _ => format!("{at_once} of {members} members restart at once, so the cluster stops serving meanwhile"),
    })
}

fn describe(plan: &Plan, run: &Run, pause: Option<&str>) -> Vec<String> {
    if plan.steps.is_empty() {
        return vec!["Nothing to do.".to_owned()];
    }
    let mut lines = vec![if run.lacks_snapshot() { "Plan, after saving a snapshot:" } else { "Plan:" }.to_owned()];
    lines.extend(plan.steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}")));
    lines.extend(plan.cautions.iter().map(ToString::to_string).chain(pause.map(|pause| format!("Mind that {pause}."))));
    lines
}

fn instruct(tasks: &[Task], report: &mut Report) {
    for Task { member, instructions } in tasks {
        report.say(format!("Next, for member {} on {}:", member.name, member.host));
        report.say_all(instructions.iter().map(|line| format!("  - {line}")));
    }
    report.say("Then run this command again. With --ssh or --apply, it takes all steps in one run.");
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
