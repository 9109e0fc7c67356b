//! A procedure from start to end: read, plan, ask, run, report.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;

use etcd_client::Login;
use host::files::{Lock, LockMode};
use host::{Context, Host, SshHosts};
use kubeadm_config::certs::Signatures;
use net::Executor;
use operations::engine::{
    DataMoved, Ending, LiveCluster, Plan, Procedure, Run, SshControlPlanes, Surroundings, SystemClock,
};
use operations::runtime::{ApplyProgram, ByHand, OverSsh, Runtime, Task};
use operations::site::{Folder, Journal, Layout, Site};
use report::codes::{change, general};
use report::{Finding, Findings, Location, Report, progress};
use text::shell;

use super::consent::{Consent, describe};
use super::signing::{Round, Signing};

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
    pub consent: Consent,
    pub route: Route,
    /// Also the way to the control planes, whatever the route.
    pub hosts: &'a SshHosts,
    /// In place of the folder's, unless it is empty.
    pub control_planes: &'a [String],
    pub login: Option<Login>,
    pub wait: Duration,
    pub signing: &'a Signing,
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
        let is_in_place = matches!(folder.options().layout, Layout::Local { .. });
        let runtime: &dyn Runtime = match &self.route {
            Route::Apply(_) if !is_in_place && procedure.data_moved() != DataMoved::Nobodys => {
                let message = "an --apply program only stops and starts, and this must also move data on the hosts";
                return Err(general::USAGE.finding(message, "use --ssh, or neither, which prints each step"));
            }
            Route::ByHand => &ByHand,
            Route::Apply(path) => &ApplyProgram { path, host, timeout: wait },
            Route::Ssh if is_in_place => {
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
        report.set("done", false);
        match (self.mode, procedure.reversal()) {
            (Mode::Undo, None) => self.open(procedure, with, None)?.undo().map(|aftermath| report.say(aftermath)),
            (Mode::Undo, Some(reversal)) => {
                let last = Journal::read(with.host, self.dir)?;
                if last.is_some_and(|last| last.pending.is_some() && last.command == procedure.command()) {
                    report.say(self.open(procedure, with, None)?.undo()?);
                }
                self.take(reversal, with, report)
            }
            _ => self.take(procedure, with, report),
        }
    }

    fn open<'r>(
        &self,
        procedure: &'r dyn Procedure,
        with: Surroundings<'r>,
        signatures: Option<Rc<Signatures>>,
    ) -> Result<Run<'r>, Finding> {
        let mut site = Site::read(with.host, &Folder::open(with.host, self.dir)?)?;
        refuse_if_moved(&site, with.host)?;
        let on_disk = site.files()?;
        site.take_choices(self.control_planes, Some(self.hosts.options()));
        site.signatures = signatures;
        Run::open(procedure, site, on_disk, with)
    }

    fn take(&self, procedure: &dyn Procedure, with: Surroundings, report: &mut Report) -> Result<(), Finding> {
        let signatures = self.signing.begin(with.host)?;
        let mut run = self.open(procedure, with, signatures.clone())?;
        let updates_api_servers = with.control_planes.may_change() && !run.site.control_planes.is_empty();
        let (mut plan, writes) = run.plan()?;
        report.add(plan.findings.clone());
        let steps: Vec<_> = plan.steps.iter().map(ToString::to_string).collect();
        report.set("plan", &steps);
        report.set("cautions", &plan.cautions);
        if report.failed() {
            return Ok(());
        }
        let (pause, heading) =
            (pause(&plan, &run), if run.lacks_snapshot() { "Plan, after saving a snapshot:" } else { "Plan:" });
        let shown = describe(heading, &steps, &plan.cautions, pause.as_deref());
        let (validity_hours, dry_run) = (run.site.options.validity_hours, self.mode == Mode::DryRun);
        let awaited = || signatures.as_deref().filter(|signatures| signatures.are_awaited());
        let obtain = |signatures, report: &mut Report| {
            let round = Round { signatures, host: with.host, validity_hours, dry_run };
            self.signing.obtain(&round, || with.clock.now(), report)
        };
        let was_rehearsed = awaited().is_some();
        // A program signs only once the plan is confirmed.
        let unsigned = awaited().filter(|_| dry_run || self.signing.program.is_none());
        let is_awaiting = unsigned.map(|signatures| obtain(signatures, report)).transpose()? == Some(false);
        if dry_run || is_awaiting {
            report.act(writes.into_iter().filter(|_| dry_run), true);
            report.set("done", plan.steps.is_empty() && !is_awaiting);
            report.say_all(shown);
            return Ok(());
        }
        if !plan.steps.is_empty() {
            shown.iter().for_each(progress::step);
            self.consent.confirm(pause)?;
        }
        let mut has_stand_ins = was_rehearsed;
        while has_stand_ins {
            if awaited().map(|signatures| obtain(signatures, report)).transpose()? == Some(false) {
                return Ok(());
            }
            run = self.open(procedure, with, signatures.clone())?;
            (plan, _) = run.plan()?;
            report.add(Findings::from(plan.findings.clone()).errors());
            if report.failed() {
                return Ok(());
            }
            has_stand_ins = awaited().is_some();
        }
        let (ending, summary) = run.execute(&plan.steps);
        report.add(summary.found);
        report.act(summary.actions, false);
        report.say_all(summary.lines);
        report.set("done", matches!(ending, Ending::Done));
        match ending {
            Ending::Done if plan.steps.is_empty() => report.say("Nothing to do."),
            Ending::Done => {
                let dir = shell(self.dir.display());
                let own = plan.afterwards.map(|afterwards| afterwards(&dir, updates_api_servers));
                if self.signing.folder.is_some() {
                    self.signing.clear(&Site::read(with.host, &Folder::open(with.host, self.dir)?)?, with.host)?;
                }
                report.say("Done.");
                report.say_all(own.unwrap_or_else(|| procedure.afterwards(&dir, updates_api_servers)));
            }
            Ending::Handed(tasks) => instruct(&tasks, report),
            Ending::Stopped(findings) => report.add(findings),
        }
        Ok(())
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

fn instruct(tasks: &[Task], report: &mut Report) {
    for Task { member, instructions, .. } in tasks {
        report.say(format!("Next, for member {} on {}:", member.name, member.host));
        report.say_all(instructions.iter().map(|line| format!("  - {line}")));
    }
    report.say("Then run this command again. With --ssh or --apply, it takes all steps in one run.");
    let next = |Task { member, kind, instructions }: &Task| {
        let (host, dir) = (member.host.to_string(), member.folder.display().to_string());
        json!({"member": member.name, "host": host, "dir": dir, "action": kind, "instructions": instructions})
    };
    report.set("next", tasks.iter().map(next).collect::<Vec<_>>());
}
