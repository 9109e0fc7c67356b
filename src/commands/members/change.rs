//! A procedure from start to end: read, plan, ask, run, report.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::Login;
use etcd_data::{Identities, Snapshot};
use host::clock::SystemClock;
use host::files::{Lock, LockMode, WriteError};
use host::{Context, Host, SshHosts, Tether};
use kubeadm_config::certs::Signatures;
use net::Executor;
use operations::cluster_dir::{
    CaKeys, ClusterDirectory, DirectoryHandle, FileChange, History, Journal, Layout, Outcome,
    WORK_DIRECTORY,
};
use operations::engine::{
    Ending, Engine, Env, LiveCluster, Plan, PlannedStep, Procedure, Scope, SshControlPlanes,
    snapshot_identities,
};
use operations::runtime::{ApplyProgram, ByHand, OverSsh, Task, Transport};
use report::codes::{change, general, snapshot};
use report::{Failure, Finding, Findings, Location, Report, progress};
use serde_json::json;
use text::shell;

use super::signing::{Round, Signing};
use crate::commands::consent::{Consent, describe_in_detail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Run,
    DryRun,
    /// Roll back the step that is half done, and do nothing else.
    Undo,
}

/// This says how the members' hosts are reached.
pub enum Route {
    ByHand,
    Apply(PathBuf),
    Ssh,
}

impl Route {
    /// Refuses a way that cannot do what the change needs on the hosts.
    fn check(&self, scope: Scope, is_in_place: bool) -> Result<(), Finding> {
        let (message, fix) = match self {
            Self::ByHand if matches!(scope, Scope::AllData { .. }) => (
                "a restore or a recovery must check each member's host, to make sure that no \
                 part of the old cluster still runs",
                if is_in_place {
                    "pass --apply"
                } else {
                    "pass --ssh"
                },
            ),
            Self::Apply(_) if !is_in_place && scope.moves_data() => (
                "an --apply program only stops and starts, and this must also move data on the hosts",
                "use --ssh",
            ),
            Self::Ssh if is_in_place => (
                "the directory was made with --in-place, so its members have no hosts of their own",
                "use --apply",
            ),
            _ => return Ok(()),
        };
        Err(general::USAGE.finding(message, fix))
    }
}

pub struct Change<'a> {
    pub dir: &'a Path,
    pub mode: Mode,
    pub consent: Consent,
    pub route: Route,
    /// These also lead to the control planes, whatever the route.
    pub hosts: &'a SshHosts,
    /// These take the place of the directory's list, unless they are empty.
    pub control_planes: &'a [String],
    pub login: Option<Login>,
    /// None stands for the procedure's default.
    pub wait: Option<Duration>,
    pub keys: CaKeys,
    pub history: Option<History>,
    pub signing: &'a Signing,
}

impl Change<'_> {
    pub fn run(
        &self,
        procedure: &dyn Procedure,
        executor: &Executor,
        context: &Context,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let host = &*context.host;
        let timeout = context.timeout;
        let hosts = self.hosts;
        let wait = self.wait.unwrap_or(procedure.scope().default_wait());
        // Locking would make a directory that is not there.
        let directory = DirectoryHandle::open(host, self.dir)?;
        let lock = (self.mode != Mode::DryRun)
            .then(|| Lock::acquire(self.dir, LockMode::Refuse))
            .transpose()?;
        let _removal = lock
            .as_ref()
            .map(|lock| keep_private(&directory, lock, procedure, host))
            .transpose()?;
        let is_in_place = matches!(directory.options().layout, Layout::Local { .. });
        self.route.check(procedure.scope(), is_in_place)?;
        let transport = self.transport(host, wait, is_in_place);
        let env = Env {
            host,
            cluster: &LiveCluster { executor, timeout },
            transport: &*transport,
            control_planes: &SshControlPlanes {
                hosts,
                may_change: matches!(self.route, Route::Ssh),
                executor,
                context,
            },
            clock: &SystemClock::default(),
            operator: &format!("{}:{}", host.name()?, directory.path.display()),
            policy: &report.policy.clone(),
            login: self.login.as_ref(),
            timeout,
            wait,
        };
        let outcome = self.run_in(procedure, env, report);
        if lock.is_some() && report.has_changed() {
            report.add(
                ClusterDirectory::salvage(host, &DirectoryHandle::open(host, self.dir)?)
                    .0
                    .write_git_ignore(host)
                    .err(),
            );
        }
        outcome
    }

    fn transport<'t>(
        &'t self,
        host: &'t dyn Host,
        timeout: Duration,
        is_in_place: bool,
    ) -> Box<dyn Transport + 't> {
        match &self.route {
            Route::ByHand => Box::new(ByHand),
            Route::Apply(path) => Box::new(ApplyProgram {
                path,
                host,
                timeout,
                is_in_place,
            }),
            Route::Ssh => Box::new(OverSsh {
                hosts: self.hosts,
                timeout,
            }),
        }
    }

    /// Returns the keys to try on a snapshot. The hosts are asked for those of the directory's own
    /// snapshots only if no other key opens it.
    pub fn identities_for(
        &self,
        file: &Path,
        without: &[String],
        host: &dyn Host,
    ) -> Result<Identities, Finding> {
        let given = &self.keys.identities;
        if !Snapshot::open(file, given).is_err_and(|closed| closed.is(&snapshot::ENCRYPTED)) {
            return Ok(given.clone());
        }
        let (mut cluster_dir, _) =
            ClusterDirectory::salvage(host, &DirectoryHandle::open(host, self.dir)?);
        cluster_dir.identities = given.clone();
        let is_in_place = matches!(cluster_dir.options.layout, Layout::Local { .. });
        let transport = self.transport(host, Duration::from_mins(1), is_in_place);
        let mut members = cluster_dir.member_names();
        members.retain(|name| !without.contains(name));
        snapshot_identities(&cluster_dir, &members, host, &*transport)
    }

    pub fn run_in(
        &self,
        procedure: &dyn Procedure,
        env: Env,
        report: &mut Report,
    ) -> Result<(), Failure> {
        report.set("done", false);
        match (self.mode, procedure.reversal()) {
            (Mode::Undo, None) => Ok(self.roll_back(procedure, env, report)?),
            (Mode::Undo, Some(reversal)) => {
                let last = Journal::read(env.host, self.dir)?;
                if last.is_some_and(|last| {
                    last.pending.is_some() && last.command == procedure.command()
                }) {
                    self.roll_back(procedure, env, report)?;
                }
                self.take(reversal, env, report)
            }
            _ => self.take(procedure, env, report),
        }
    }

    fn roll_back(
        &self,
        procedure: &dyn Procedure,
        env: Env,
        report: &mut Report,
    ) -> Result<(), Finding> {
        report.say(self.open(procedure, env, None)?.undo()?);
        report.note_change();
        self.history.as_ref().map_or(Ok(()), |history| {
            history.record(&procedure.command(), Outcome::RolledBack, &[])
        })
    }

    fn open<'r>(
        &self,
        procedure: &'r dyn Procedure,
        env: Env<'r>,
        signatures: Option<Rc<Signatures>>,
    ) -> Result<Engine<'r>, Finding> {
        let mut cluster_dir =
            ClusterDirectory::read(env.host, &DirectoryHandle::open(env.host, self.dir)?)?;
        refuse_if_moved(&cluster_dir, env.host)?;
        let on_disk = cluster_dir.files()?;
        cluster_dir.take_choices(self.control_planes, Some(self.hosts.options()));
        cluster_dir.signatures = signatures;
        cluster_dir.unlock(&self.keys)?;
        Engine::open(procedure, cluster_dir, on_disk, env)
    }

    fn take(
        &self,
        procedure: &dyn Procedure,
        env: Env,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let signatures = self.signing.begin(env.host)?;
        let mut engine = self.open(procedure, env, signatures.clone())?;
        let (mut plan, writes) = engine.plan()?;
        let steps: Vec<_> = plan
            .steps
            .iter()
            .map(|step| step.description.summary.clone())
            .collect();
        report.set("plan", &steps);
        report.set(
            "steps",
            Vec::from_iter(
                plan.steps
                    .iter()
                    .map(|step| step_as_json(step, engine.cluster_dir())),
            ),
        );
        report.set("cautions", &plan.cautions);
        report.accept(plan.findings.clone())?;

        let pause = engine.pause(&plan);
        let heading = if engine.lacks_snapshot() {
            "Plan, after saving a snapshot:"
        } else {
            "Plan:"
        };
        let with_changes = |step: &PlannedStep| {
            let changes = step.file_changes.iter().flat_map(FileChange::lines);
            std::iter::once(step.description.summary.clone())
                .chain(changes)
                .collect()
        };
        let shown = describe_in_detail(
            heading,
            plan.steps.iter().map(with_changes).collect(),
            &plan.cautions,
            pause.as_deref(),
        );
        let dry_run = self.mode == Mode::DryRun;
        let validity_hours = engine.cluster_dir().options.validity_hours;
        let round = signatures.as_deref().map(|signatures| Round {
            signatures,
            host: env.host,
            validity_hours,
            dry_run,
        });
        let open_round = || {
            round
                .as_ref()
                .filter(|round| round.signatures.are_awaited())
        };
        let mut has_placeholders = open_round().is_some();

        // Requests go out before the question is asked, and a program signs only after it.
        let mut is_awaiting = false;
        if let Some(round) = open_round()
            && (dry_run || self.signing.program.is_none())
        {
            is_awaiting = !self.signing.obtain(round, || env.clock.now(), report)?;
        }
        if dry_run || is_awaiting {
            if dry_run {
                report.act(writes, true);
            }
            report.set("done", plan.steps.is_empty() && !is_awaiting);
            report.say_all(shown);
            return Ok(());
        }
        if !plan.steps.is_empty() {
            shown.iter().for_each(progress::step);
            self.consent.confirm(pause)?;
            // The cluster may have changed while the operator was reading.
            if !self.consent.is_given && !has_placeholders {
                engine = self.open(procedure, env, signatures.clone())?;
                (plan, _) = engine.plan()?;
                report.accept(Findings::from(plan.findings.clone()).errors())?;
                refuse_unconfirmed(&plan, &steps)?;
            }
        }

        // The plan was first made with placeholders for the certificates, so it is made again with
        // the real ones.
        while has_placeholders {
            if let Some(round) = open_round()
                && !self.signing.obtain(round, || env.clock.now(), report)?
            {
                return Ok(());
            }
            engine = self.open(procedure, env, signatures.clone())?;
            (plan, _) = engine.plan()?;
            report.accept(Findings::from(plan.findings.clone()).errors())?;
            has_placeholders = open_round().is_some();
        }
        self.execute(engine, &plan, procedure, env, report)
    }

    fn execute(
        &self,
        engine: Engine,
        plan: &Plan,
        procedure: &dyn Procedure,
        env: Env,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let updates_api_servers =
            env.control_planes.may_change() && !engine.cluster_dir().control_planes.is_empty();
        let history = self.history.as_ref().filter(|_| !plan.steps.is_empty());
        let steps = Vec::from_iter(
            plan.steps
                .iter()
                .map(|step| step.description.summary.clone()),
        );
        if let Some(history) = history {
            history.record(&procedure.command(), Outcome::Started, &steps)?;
        }
        let (ending, summary) = engine.execute(plan);
        if let Some(history) = history {
            let outcome = match ending {
                Ending::Done => Outcome::Done,
                Ending::Handed(_) => Outcome::Paused,
                Ending::Stopped(_) => Outcome::Failed,
            };
            report.add(history.record(&procedure.command(), outcome, &[]).err());
        }
        if !plan.steps.is_empty() && !matches!(ending, Ending::Stopped(_)) {
            report.note_change();
        }
        report.add(summary.found);
        report.act(summary.actions, false);
        report.say_all(summary.lines);
        report.set("done", matches!(ending, Ending::Done));
        match ending {
            Ending::Done if plan.steps.is_empty() => report.say("Nothing to do."),
            Ending::Done => {
                if self.signing.directory.is_some() {
                    self.signing.clear(
                        &ClusterDirectory::read(
                            env.host,
                            &DirectoryHandle::open(env.host, self.dir)?,
                        )?,
                        env.host,
                    )?;
                }
                let dir = shell(self.dir.display());
                report.say("Done.");
                report.say_all(match plan.afterwards {
                    Some(afterwards) => afterwards(&dir, updates_api_servers),
                    None => procedure.afterwards(&dir, updates_api_servers),
                });
            }
            Ending::Handed(tasks) => instruct(&tasks, report),
            Ending::Stopped(findings) => report.accept(findings)?,
        }
        Ok(())
    }
}

/// Closes the directory to other users, and removes the plain copies of the data that a killed repair
/// has left. The tether does the same for this run, however it ends.
fn keep_private(
    directory: &DirectoryHandle,
    lock: &Lock,
    procedure: &dyn Procedure,
    host: &dyn Host,
) -> Result<Option<Tether>, WriteError> {
    directory.options().make_private(lock)?;
    let copies = directory.path.join(WORK_DIRECTORY);
    host.remove_tree(&copies)?;
    let removal =
        matches!(procedure.scope(), Scope::AllData { .. }).then(|| Tether::removing(&copies));
    removal
        .transpose()
        .map_err(|error| WriteError::io(&copies, error))
}

fn step_as_json(step: &PlannedStep, cluster_dir: &ClusterDirectory) -> serde_json::Value {
    let members = step.description.members();
    let known = members
        .iter()
        .filter_map(|name| Some(cluster_dir.member(name)?.address.peer.host.to_string()));
    let hosts = text::distinct(
        step.file_changes
            .iter()
            .map(|change| change.host.clone())
            .chain(known),
    );
    json!({"kind": step.description.id.kind, "summary": step.description.summary, "members": members, "hosts": hosts, "files": step.file_changes})
}

fn refuse_unconfirmed(plan: &Plan, confirmed: &[String]) -> Result<(), Finding> {
    match plan
        .steps
        .iter()
        .map(|step| &step.description.summary)
        .find(|step| !confirmed.contains(step))
    {
        Some(step) => Err(change::NOT_CONFIRMED.finding(
            format!(
                "the cluster has changed since the plan was shown, and another step is now \
                     needed ({step})"
            ),
            "run the same command again",
        )),
        None => Ok(()),
    }
}

fn refuse_if_moved(cluster_dir: &ClusterDirectory, host: &dyn Host) -> Result<(), Finding> {
    match &cluster_dir.options.layout {
        Layout::Local { dir, .. }
            if host.real_path(dir.as_path())? != host.real_path(&cluster_dir.path)? =>
        {
            let message = format!(
                "the directory was made with --in-place at {dir}, and the members read their \
                 files there"
            );
            Err(change::DIRECTORY_INVALID
                .finding(message, "move it back")
                .at(&Location::of_file(&cluster_dir.path)))
        }
        _ => Ok(()),
    }
}

fn instruct(tasks: &[Task], report: &mut Report) {
    for Task {
        member,
        instructions,
        ..
    } in tasks
    {
        report.say(format!(
            "Next, for member {} on {}:",
            member.name, member.host
        ));
        report.say_all(instructions.iter().map(|line| format!("  - {line}")));
    }
    report.say("Then run this command again. With --ssh or --apply, it does all steps in one run.");
    let next = |Task {
                    member,
                    kind,
                    instructions,
                }: &Task| {
        let host = member.host.to_string();
        let dir = member.directory.display().to_string();
        json!({"member": member.name, "host": host, "dir": dir, "action": kind, "instructions": instructions})
    };
    report.set("next", tasks.iter().map(next).collect::<Vec<_>>());
}
