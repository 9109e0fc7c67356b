//! One run of a procedure: plan it, take its steps, or take back the one that is half done.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::plan::{is_pending, journal_for};
use super::{Gate, Plan, Procedure, Situation, Step, Surroundings, Turn, Undo, preflight};
use crate::codes::change;
use crate::etcd::Credentials;
use crate::observe::ClusterState;
use crate::report::{Action, Finding, Findings, Verb, progress};
use crate::runtime::Task;
use crate::site::{FileSet, Journal, MemberFiles, Pending, Site, batch_of, differences};
use crate::text;

pub struct Run<'a> {
    pub with: Surroundings<'a>,
    pub(super) procedure: &'a dyn Procedure,
    pub site: Site,
    pub journal: Journal,
    is_repeat: bool,
    /// What the folder holds. `site` may be ahead of it, by a CA that the first step will write.
    on_disk: FileSet,
    pub(super) credentials: Rc<Credentials>,
    /// What the steps have to tell the user.
    pub summary: Summary,
}

#[derive(Default)]
pub struct Summary {
    pub found: Findings,
    pub actions: Vec<Action>,
    pub lines: Vec<String>,
}

pub enum Ending {
    Done,
    /// This part is the user's. The same command then goes on.
    Handed(Vec<Task>),
    Stopped(Vec<Finding>),
}

impl<'a> Run<'a> {
    pub fn open(procedure: &'a dyn Procedure, mut site: Site, with: Surroundings<'a>) -> Result<Self, Finding> {
        let (on_disk, now, last) = (site.files()?, with.clock.now(), Journal::read(with.host, &site.path)?);
        let is_repeat = last.as_ref().is_some_and(|last| last.command == procedure.command());
        let mut journal = journal_for(procedure, last, now)?;
        let summary = Summary { found: procedure.prepare(&mut site, &mut journal, now)?.into(), ..Summary::default() };
        let credentials = Rc::new(Credentials { login: with.login.cloned(), ..site.credentials(now) });
        Ok(Self { with, procedure, site, journal, is_repeat, on_disk, credentials, summary })
    }

    /// The steps that are left, and what they would write. Each step's files are made in memory and checked, so that a
    /// fault shows before anything is changed.
    pub fn plan(&mut self) -> Result<(Plan, Vec<Action>), Finding> {
        // A member that is slow to answer once would look as if it had every step still to take.
        let (state, settled) = self.settle(|state| {
            let plan = self.plan_for(state)?;
            Ok((plan.steps.first().map_or(Vec::new(), |first| first.precondition(&self.gate(&**first, state))), plan))
        });
        let (obstacles, mut plan) = settled?;
        plan.findings.splice(0..0, std::mem::take(&mut self.summary.found).list.into_iter().chain(obstacles));
        let mut site = self.site.clone();
        if !self.with.policy.refuses(&plan.findings) {
            for step in &plan.steps {
                site = step.edit(&site, &self.journal, self.with.clock.now())?;
                plan.findings.extend(self.vet(&site, &**step, &state)?);
            }
        }
        Ok((plan, differences(&self.on_disk, &site.files()?)))
    }

    pub fn execute(mut self, steps: &[Box<dyn Step>]) -> (Ending, Summary) {
        let before = self.on_disk.clone();
        let ending = self.take_all(steps).unwrap_or_else(|failure| Ending::Stopped(vec![failure.fatal()]));
        self.summary.actions.extend(differences(&before, &self.on_disk));
        if self.journal.snapshot.is_none() && !steps.is_empty() && !matches!(ending, Ending::Stopped(_)) {
            self.summary.found.add(Findings::skipped("snapshot", "no member was healthy enough to give one"));
        }
        (ending, self.summary)
    }

    /// Takes back the step that is half done, and says how things stand.
    pub fn undo(mut self) -> Result<String, Finding> {
        let refusal = |message: &str| change::OUT_OF_ORDER.finding(message, "run the command without --undo");
        let plan = self.journal.pending.as_ref().map(|_| self.plan_for(&self.observe())).transpose()?;
        let step = plan.and_then(|plan| plan.steps.into_iter().find(|step| is_pending(&**step, &self.journal)));
        let step = step.ok_or_else(|| refusal("no step of this command is half done"))?;
        match step.undo(&mut self)? {
            Undo::Done(aftermath) => self.end_step().map(|()| format!("Took back the step ({step}): {aftermath}.")),
            Undo::Partial(aftermath) => Err(change::MEMBER_LOST.finding(
                format!("the step ({step}) is not fully taken back: {aftermath}"),
                "bring the member up, then run this command again",
            )),
            Undo::Impossible(_) => Err(refusal("the step that is half done cannot be taken back")),
        }
    }

    fn plan_for(&self, state: &ClusterState) -> Result<Plan, Finding> {
        let situation = Situation {
            site: &self.site,
            journal: &self.journal,
            state,
            is_repeat: self.is_repeat,
            now: self.with.clock.now(),
        };
        Ok(self.procedure.runbook(&situation)?.plan(&situation))
    }

    fn gate<'g>(&'g self, step: &dyn Step, state: &'g ClusterState) -> Gate<'g> {
        Gate { site: &self.site, state, is_resumed: is_pending(step, &self.journal), now: self.with.clock.now() }
    }

    /// Judges the cluster until nothing stands in the way, or until an election would be over.
    fn settle<T>(
        &self,
        judge: impl Fn(&ClusterState) -> Result<(Vec<Finding>, T), Finding>,
    ) -> (ClusterState, Result<(Vec<Finding>, T), Finding>) {
        let is_settled =
            |state: &ClusterState| !judge(state).is_ok_and(|(obstacles, _)| self.with.policy.refuses(&obstacles));
        let (Ok(state) | Err(state)) = self.wait_until(self.with.timeout, is_settled);
        let verdict = judge(&state);
        (state, verdict)
    }

    fn vet(&self, site: &Site, step: &dyn Step, state: &ClusterState) -> Result<Vec<Finding>, Finding> {
        let newest = state.members.iter().filter_map(|member| member.status()?.version.parse().ok()).max();
        preflight::errors(site, &step.members(), newest, self.with.clock.now())
    }

    fn take_all(&mut self, steps: &[Box<dyn Step>]) -> Result<Ending, Finding> {
        for (index, step) in steps.iter().enumerate() {
            let (state, verdict) = self.settle(|state| Ok((step.precondition(&self.gate(&**step, state)), ())));
            let (obstacles, ()) = verdict?;
            if self.with.policy.refuses(&obstacles) {
                return Ok(Ending::Stopped(obstacles));
            }
            self.save_snapshot(&state)?;
            progress::step(format!("[{}/{}] {step}", index + 1, steps.len()));
            let turn =
                Turn { state: &state, is_resumed: is_pending(&**step, &self.journal), later: &steps[index + 1..] };
            match self.take(&**step, &turn)? {
                Ending::Done => self.end_step()?,
                other => return Ok(other),
            }
        }
        self.journal.finished = true;
        self.end_step().map(|()| Ending::Done)
    }

    fn take(&mut self, step: &dyn Step, turn: &Turn) -> Result<Ending, Finding> {
        if turn.is_resumed && step.unproven(self, turn.state).is_empty() {
            return Ok(Ending::Done);
        }
        let edited = step.edit(&self.site, &self.journal, self.with.clock.now())?;
        let errors = self.vet(&edited, step, turn.state)?;
        if self.with.policy.refuses(&errors) {
            return Ok(Ending::Stopped(errors));
        }
        self.begin(step, edited, turn)?;
        let failure = match step.act(self, turn) {
            Ok(tasks) if !tasks.is_empty() => return Ok(Ending::Handed(tasks)),
            Ok(_) if step.members().is_empty() => return Ok(Ending::Done),
            Ok(_) => match self.wait_for(|state| step.unproven(self, state)) {
                Ok(()) => return Ok(Ending::Done),
                Err(failure) => failure,
            },
            Err(failure) => failure,
        };
        // The first failure is what the user must hear of, whatever else goes wrong.
        let aftermath = match step.undo(self) {
            Ok(Undo::Done(aftermath)) => {
                self.end_step().map_or_else(|error| format!("{aftermath}; {}", error.message), |()| aftermath.clone())
            }
            Ok(Undo::Partial(aftermath)) => aftermath,
            Ok(Undo::Impossible(Some(aftermath))) => aftermath.to_owned(),
            Ok(Undo::Impossible(None)) => return Err(failure),
            Err(second) => format!("taking the step back failed too: {}", second.message),
        };
        Err(Finding { message: format!("{}; {aftermath}", failure.message), ..failure })
    }

    /// Writes the note that the step has begun, its files and a copy of the previous ones as one change.
    fn begin(&mut self, step: &dyn Step, edited: Site, turn: &Turn) -> Result<(), Finding> {
        let (members, mut previous) = (step.members(), FileSet::new());
        if let Some(first) = members.first().filter(|_| !turn.is_resumed) {
            let (backup, process_start) = (self.unused_path("backups", ""), self.process(first, turn.state));
            let copy = |member: &MemberFiles| member.files(&self.site.path.join(&backup).join(&**member.name()));
            previous = members
                .iter()
                .filter_map(|name| self.site.member(name))
                .filter(|_| step.edits_first())
                .flat_map(copy)
                .collect();
            self.journal.pending = Some(Pending { step: step.kind().to_owned(), members, backup, process_start });
        }
        if step.edits_first() {
            self.site = edited;
        }
        self.save(previous)
    }

    fn end_step(&mut self) -> Result<(), Finding> {
        self.journal.pending = None;
        self.save(FileSet::new())
    }

    fn save_snapshot(&mut self, state: &ClusterState) -> Result<(), Finding> {
        let source = state.healthy().min_by_key(|member| member.is_leader());
        let Some(source) = source.filter(|_| self.journal.snapshot.is_none()) else { return Ok(()) };
        let relative = self.unused_path("snapshots", ".db");
        let target = self.site.path.join(&relative);
        progress::step(format!("saving a snapshot from {}", source.name));
        self.with.cluster.save_snapshot(source, &self.site.path, &target)?;
        self.summary.actions.push(Verb::Created.of(target.display()));
        self.journal.snapshot = Some(relative);
        self.save(FileSet::new())
    }

    /// Writes the folder, the journal and some more files as one change.
    pub fn save(&mut self, mut more: FileSet) -> Result<(), Finding> {
        more.extend([self.journal.file(&self.site.path)?]);
        let mut batch = self.site.plan_writes(&self.on_disk)?;
        batch.0.extend(batch_of(more).0);
        self.with.host.write(&self.with.host.compare(&batch, self.with.clock.now())?, &self.site.path)?;
        self.on_disk = self.site.files()?;
        Ok(())
    }

    /// Where the step under way keeps a member's previous files.
    pub fn backup_of(&self, name: &str) -> PathBuf {
        self.site
            .path
            .join(self.journal.pending.as_ref().map_or(Path::new("backups"), |pending| &pending.backup))
            .join(name)
    }

    /// Relative to the cluster folder.
    fn unused_path(&self, folder: &str, extension: &str) -> PathBuf {
        let stem = self.site.path.join(folder).join(text::stamp(self.with.clock.now()));
        Path::new(folder).iter().chain(self.with.host.unused_path(&stem, extension).file_name()).collect()
    }
}
