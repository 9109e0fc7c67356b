//! Takes the steps of a plan. `restart` and `membership` hold the steps themselves.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::gate::Gate;
use super::hook::{Action, Hook};
use super::journal::{Journal, Pending};
use super::live::{Live, Observer};
use super::snapshot;
use super::step::Step;
use crate::codes::change;
use crate::etcd::{CallError, Client};
use crate::files::Lock;
use crate::members::folder::{Contents, FileSet, MemberFiles, MemberName, plan_file, vetting};
use crate::report::{Finding, Report, Verb, progress};

pub const POLL: Duration = Duration::from_millis(200);

/// How a step ended.
#[derive(Debug)]
pub enum Outcome {
    Done,
    /// The report has the findings.
    Refused,
    /// Without `--apply`, this part is the user's.
    Handed(Task, Vec<MemberName>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Restart,
    Start,
    /// Of certificates, which etcd picks up by itself.
    Copy,
}

pub struct Runner<'a> {
    pub contents: Contents,
    /// What the folder holds. `contents` may be ahead of it, by a CA that the first step will write.
    pub on_disk: FileSet,
    pub journal: Journal,
    pub lock: Lock,
    pub observer: Observer,
    pub hook: Option<&'a Hook>,
    /// For the hook, for one call to be accepted, and for a member to catch up.
    pub wait: Duration,
    pub report: &'a mut Report,
}

impl Runner<'_> {
    pub async fn take_all(&mut self, steps: &[Step]) -> Result<Outcome, Finding> {
        for (index, step) in steps.iter().enumerate() {
            let Some(live) = self.pass_gate(step).await else { return Ok(Outcome::Refused) };
            self.save_snapshot(&live).await?;
            progress::step(format!("[{}/{}] {step}", index + 1, steps.len()));
            let later = steps.get(index + 1..).unwrap_or_default();
            let outcome = match step {
                Step::Update(name, change) => self.update(name, *change, &live, later).await?,
                Step::Revive(names) => self.revive(names, &live).await?,
                Step::Join(spec) => self.join(spec, &live).await?,
                Step::Leave(name) => self.leave(name).await?,
                Step::ControlPlane(_) => self.hand_over(step)?,
            };
            if !matches!(outcome, Outcome::Done) {
                return Ok(outcome);
            }
            self.end_step()?;
        }
        self.journal.finished = true;
        self.save(FileSet::new())?;
        Ok(Outcome::Done)
    }

    /// An election or a slow answer is no reason to stop, so the cluster gets a moment to settle.
    async fn pass_gate(&mut self, step: &Step) -> Option<Live> {
        let deadline = Instant::now() + self.observer.timeout;
        loop {
            let (live, mut verdict) = (self.observe().await, self.report.fork());
            self.gate(&live).judge(step, &mut verdict);
            if !verdict.failed() {
                return Some(live);
            }
            if Instant::now() > deadline {
                self.report.merge(verdict);
                return None;
            }
            sleep(POLL).await;
        }
    }

    pub fn gate<'g>(&'g self, live: &'g Live) -> Gate<'g> {
        Gate { journal: &self.journal, contents: &self.contents, live, observer: &self.observer }
    }

    async fn save_snapshot(&mut self, live: &Live) -> Result<(), Finding> {
        if self.journal.snapshot.is_some() {
            return Ok(());
        }
        let Some(source) = live.healthy().min_by_key(|seen| seen.is_leader()) else {
            progress::detail("no member is healthy, so there is no snapshot yet");
            return Ok(());
        };
        let relative = self.unused_path("snapshots", ".db");
        let target = self.contents.path.join(&relative);
        progress::step(format!("saving a snapshot from {}", source.name));
        snapshot::save(&self.observer, source, &self.lock, &target).await?;
        self.report.act(Verb::Created, target.display());
        self.journal.snapshot = Some(relative);
        self.save(FileSet::new())
    }

    fn hand_over(&mut self, step: &Step) -> Result<Outcome, Finding> {
        self.contents = step.edit(&self.contents, &self.journal.superseded, Timestamp::now())?;
        self.save(FileSet::new())?;
        if self.contents.next_ca.is_none() {
            self.contents.next_ca_files().iter().try_for_each(|file| self.lock.remove(file))?;
        }
        Ok(Outcome::Done)
    }

    /// Checks and writes the step's files, with the note that it has begun. False if the check found an error.
    pub async fn begin(&mut self, step: &Step, live: &Live) -> Result<bool, Finding> {
        let after = step.edit(&self.contents, &self.journal.superseded, Timestamp::now())?;
        self.report.add_all(vetting::errors(&after, |name| step.concerns(name), live.release()).await?);
        if self.report.failed() {
            return Ok(false);
        }
        let process_start = match step {
            Step::Update(name, _) => self.process_start(name, live).await,
            _ => None,
        };
        let previous_files = self.note_pending(step, process_start);
        self.contents = after;
        self.save(previous_files)?;
        Ok(true)
    }

    /// Returns the copy of the member's files that is to be kept, which is empty if an earlier run made it.
    pub fn note_pending(&mut self, step: &Step, process_start: Option<String>) -> FileSet {
        if self.journal.pending.is_some() {
            return FileSet::new();
        }
        let backup = self.unused_path("backups", "");
        let stays = |member: &&MemberFiles| step.concerns(member.name()) && !matches!(step, Step::Leave(_));
        let copy = |member: &MemberFiles| member.files(&self.contents.path.join(&backup).join(&**member.name()));
        let files = self.contents.members.iter().filter(stays).flat_map(copy).collect();
        self.journal.pending = Some(Pending { step: step.clone(), backup, process_start });
        files
    }

    /// Where the step under way keeps a member's previous files.
    pub fn backup_of(&self, name: &str) -> PathBuf {
        let backup = self.journal.pending.as_ref().map_or(Path::new("backups"), |pending| &pending.backup);
        self.contents.path.join(backup).join(name)
    }

    pub fn end_step(&mut self) -> Result<(), Finding> {
        self.journal.pending = None;
        self.save(FileSet::new())
    }

    /// Writes the folder, the journal and some more files as one change.
    pub fn save(&mut self, more: FileSet) -> Result<(), Finding> {
        let mut batch = self.contents.plan_writes(&self.on_disk, Timestamp::now())?;
        more.into_iter().for_each(|(path, text)| plan_file(&mut batch, path, text));
        self.journal.plan_write(&mut batch, &self.contents.path);
        batch.commit(&self.lock)?;
        self.on_disk = self.contents.files();
        Ok(())
    }

    fn unused_path(&self, folder: &str, extension: &str) -> PathBuf {
        let stamp = Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let names = std::iter::once(stamp.clone()).chain((2..).map(|count| format!("{stamp}-{count}")));
        let mut paths = names.map(|name| Path::new(folder).join(name + extension));
        paths.find(|path| self.contents.path.join(path).symlink_metadata().is_err()).unwrap_or_default()
    }

    pub async fn observe(&self) -> Live {
        self.observer.observe(&self.contents).await
    }

    /// Does nothing without `--apply`.
    pub async fn apply(&self, action: Action, name: &str) -> Result<(), String> {
        match self.hook.zip(self.contents.member(name)) {
            Some((hook, member)) => hook.run(action, member, &self.contents, self.wait).await,
            None => Ok(()),
        }
    }

    /// The error is the last look at the cluster.
    pub async fn wait_until(&self, limit: Duration, holds: impl AsyncFn(&Live) -> bool) -> Result<(), Live> {
        let deadline = Instant::now() + limit;
        loop {
            let live = self.observe().await;
            if holds(&live).await {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(live);
            }
            sleep(POLL).await;
        }
    }

    /// Calls the leader until the cluster shows the effect. `purpose` continues "etcd did not".
    pub async fn ask_leader(
        &self,
        purpose: &str,
        is_done: impl Fn(&Live) -> bool,
        call: impl AsyncFn(&Client, &Live) -> Result<(), CallError>,
    ) -> Result<(), Finding> {
        /// For about five seconds after any member starts, etcd calls the cluster unhealthy.
        const PASSING: [&str; 6] = ["unhealthy", "in sync", "not enough started", "leader", "timed out", "deadline"];
        let (deadline, mut refusals, mut last_error) = (Instant::now() + self.wait, 0, None);
        let mut waiting = None;
        loop {
            let live = self.observe().await;
            if !live.list.is_empty() && is_done(&live) {
                return Ok(());
            }
            // One refusal may only mean that an earlier call, whose answer was lost, has had its effect.
            if refusals > 1 || Instant::now() > deadline {
                let cause = last_error.as_ref().map_or("it has no leader".to_owned(), CallError::to_string);
                let fix = last_error.as_ref().map_or("start the members that are down", snapshot::fix_for);
                return Err(change::CALL_FAILED.finding(format!("etcd did not {purpose}: {cause}"), fix));
            }
            if waiting.is_none() {
                progress::step(format!("  asking etcd to {purpose}"));
                waiting = Some(progress::waiting("  waiting for etcd"));
            }
            if let Some(contact) = live.contact() {
                let Err(error) = async { call(&self.observer.connect(contact).await?, &live).await }.await else {
                    continue;
                };
                progress::detail(format!("  etcd says: {error}"));
                let is_passing =
                    matches!(error, CallError::Transport(_)) || PASSING.iter().any(|text| error.says(text));
                refusals += usize::from(!is_passing);
                last_error = Some(error);
            }
            sleep(POLL).await;
        }
    }

    /// Hands the lead to the member that `later` restarts last, or never.
    pub async fn move_leader_off(&self, name: &str, later: &[Step]) -> Result<(), Finding> {
        let successor = |live: &Live| {
            let turn = |name: &str| later.iter().position(|step| step.concerns(name)).unwrap_or(usize::MAX);
            let best = live.healthy().filter(|seen| &*seen.name != name).max_by_key(|seen| turn(&seen.name));
            Some(best?.status()?.header.member_id)
        };
        let is_off = |live: &Live| live.contact().is_some_and(|contact| &*contact.name != name) || live.voters() < 2;
        let call = async |client: &Client, live: &Live| match successor(live) {
            Some(id) => client.move_leader(id).await,
            None => Ok(()),
        };
        self.ask_leader(&format!("move the lead off {name}"), is_off, call).await
    }
}
