//! One run of a procedure: plan it, take its steps, or take back the one that is half done.

use std::cell::Cell;
use std::rc::Rc;

use etcd_client::Credentials;
use kubeadm_config::kubeadm::KubernetesRelease;
use observe::ClusterState;
use report::codes::change;
use report::{Action, Finding, Findings, Severity, progress};

use super::plan::{is_pending, journal_for, kubernetes_release};
use super::{
    ApiServer, DataMoved, Gate, Plan, Procedure, Situation, Step, Surroundings, Turn, Undo, currency, hosts, preflight,
};
use crate::runtime::{Deployment, HostLook, Task, Visit};
use crate::site::{FileSet, Journal, Site, Stamp, differences};

pub struct Run<'a> {
    pub with: Surroundings<'a>,
    pub(super) procedure: &'a dyn Procedure,
    pub site: Site,
    pub journal: Journal,
    is_repeat: bool,
    /// What the folder holds. `site` may be ahead of it, by a CA that the first step will write.
    pub(super) on_disk: FileSet,
    pub(super) credentials: Rc<Credentials>,
    /// As they were before the plan.
    api_servers: Vec<ApiServer>,
    hosts: Vec<HostLook>,
    /// The members that a repair goes on without. Each look at a dead host would cost a timeout.
    pub(super) unasked: Vec<String>,
    /// The cluster's, when it was last read.
    pub(super) stamp: Option<Stamp>,
    pub(super) holds_lock: bool,
    /// False while the step under way has left the hosts alone for certain.
    pub may_have_installed: Cell<bool>,
    /// Whether this run has taken the action of the step under way.
    pub has_acted: bool,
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
    /// `site` is the folder as it is on disk, but for the command's own choices; `on_disk` is its files without them.
    pub fn open(
        procedure: &'a dyn Procedure,
        mut site: Site,
        on_disk: FileSet,
        with: Surroundings<'a>,
    ) -> Result<Self, Finding> {
        let (now, last) = (with.clock.now(), Journal::read(with.host, &site.path)?);
        let is_repeat = last.as_ref().is_some_and(|last| last.command == procedure.command());
        let mut journal = journal_for(procedure, last, now)?;
        site.settle()?;
        let mut summary =
            Summary { found: procedure.prepare(&mut site, &mut journal, now)?.into(), ..Summary::default() };
        let credentials = Rc::new(Credentials { login: with.login.cloned(), ..site.credentials(now) });
        let absentees = procedure.absentees(&journal);
        let hosts = absentees.map_or(Ok(Vec::new()), |without| hosts::look(&site, without, with.runtime))?;
        let mut api_servers = Vec::new();
        let may_change = with.control_planes.may_change() && procedure.data_moved() == DataMoved::Nobodys;
        if may_change || procedure.cuts_off_clients() {
            let severity = if absentees.is_some() { Severity::Warning } else { Severity::Error };
            for looked in
                with.control_planes.look(&site.control_planes, site.options.layout.certificates_dir().as_path())
            {
                let may_be_stacked = site.known.migration.is_some();
                looked.and_then(|node| node.refusal().filter(|_| !may_be_stacked).map_or(Ok(node), Err)).map_or_else(
                    |failure| summary.found.add(failure.with_severity(severity)),
                    |api_server| api_servers.push(api_server),
                );
            }
        }
        let may_have_installed = Cell::new(true);
        Ok(Self {
            with,
            procedure,
            site,
            journal,
            is_repeat,
            on_disk,
            credentials,
            api_servers,
            hosts,
            unasked: Vec::new(),
            has_acted: false,
            stamp: None,
            holds_lock: false,
            may_have_installed,
            summary,
        })
    }

    /// The steps that are left, and what they would write. Each step's files are made in memory and checked, and each host
    /// is looked at, so that a fault shows before anything is changed.
    pub fn plan(&mut self) -> Result<(Plan, Vec<Action>), Finding> {
        // A member that is slow to answer once would look as if it had every step still to take.
        let (state, settled) = self.settle(|state| {
            let plan = self.plan_for(state)?;
            Ok((plan.steps.first().map_or(Vec::new(), |first| first.precondition(&self.gate(&**first, state))), plan))
        });
        self.refuse_stale_folder(&state)?;
        let (obstacles, mut plan) = settled?;
        plan.findings.splice(0..0, std::mem::take(&mut self.summary.found).list.into_iter().chain(obstacles));
        let (mut site, mut visits) = (self.site.clone(), Vec::new());
        if !plan.steps.is_empty() && !self.with.policy.refuses(&plan.findings) {
            plan.findings.extend(self.procedure.examine(self, &state));
        }
        if !self.with.policy.refuses(&plan.findings) {
            for step in &plan.steps {
                let edited = self.edit(&site, &**step)?;
                plan.findings.extend(self.vet(&edited, &**step, &state)?);
                let is_new = |(member, _): &(Deployment, Visit)| {
                    visits
                        .iter()
                        .all(|(seen, _): &(Deployment, Visit)| (&seen.name, &seen.host) != (&member.name, &member.host))
                };
                visits.extend(Vec::from_iter(visits_of(&**step, &site, &edited).into_iter().filter(is_new)));
                site = edited;
            }
            plan.findings.extend(self.with.runtime.inspect(&visits));
        }
        Ok((plan, differences(&self.on_disk, &site.files()?)))
    }

    pub fn execute(mut self, steps: &[Box<dyn Step>]) -> (Ending, Summary) {
        let before = self.on_disk.clone();
        self.site.signatures.iter().for_each(|signatures| signatures.seal());
        self.unasked = self.hosts.iter().filter(|host| host.absence.is_some()).map(|host| host.name.clone()).collect();
        let ending = self.take_all(steps).unwrap_or_else(|failure| Ending::Stopped(vec![failure.fatal()]));
        self.unlock();
        self.summary.actions.extend(differences(&before, &self.on_disk));
        if self.lacks_snapshot() && !steps.is_empty() && !matches!(ending, Ending::Stopped(_)) {
            self.summary.found.add(Findings::skipped("snapshot", "no member was healthy enough to give one"));
        }
        (ending, self.summary)
    }

    /// Takes back the step that is half done, and says how things stand.
    pub fn undo(mut self) -> Result<String, Finding> {
        let refusal = |message: &str| change::OUT_OF_ORDER.finding(message, "run the command without --undo");
        let nothing = || refusal("no step of this command is half done");
        self.journal.pending.as_ref().ok_or_else(nothing)?;
        let state = self.observe();
        self.refuse_stale_folder(&state)?;
        let step = self
            .plan_for(&state)?
            .steps
            .into_iter()
            .find(|step| is_pending(&**step, &self.journal))
            .ok_or_else(nothing)?;
        let obstacles = self.with.runtime.inspect(&visits_of(&*step, &self.site, &self.site));
        obstacles
            .into_iter()
            .filter(|_| step.visit() == Some(Visit::Update))
            .find(|finding| self.with.policy.fails(finding))
            .map_or(Ok(()), Err)?;
        if !self.journal.is_in_flux {
            self.lock(&state)?;
        }
        let outcome = match step.undo(&mut self).map_err(|failure| self.with_members_down(failure, &*step)) {
            Ok(Undo::Done(aftermath)) => self.end_step().map(|()| format!("Took back the step ({step}): {aftermath}.")),
            Ok(Undo::Partial(aftermath)) => Err(change::MEMBER_LOST.finding(
                format!("the step ({step}) is not fully taken back: {aftermath}"),
                "bring it up, then run this command again",
            )),
            Ok(Undo::Impossible(_)) => Err(refusal("the step that is half done cannot be taken back")),
            Err(failure) => Err(failure),
        };
        self.unlock();
        outcome
    }

    pub fn lacks_snapshot(&self) -> bool {
        self.journal.snapshot.is_none() && self.procedure.needs_snapshot()
    }

    pub fn kubernetes(&self) -> Option<KubernetesRelease> {
        kubernetes_release(&self.site, &self.api_servers)
    }

    fn plan_for(&self, state: &ClusterState) -> Result<Plan, Finding> {
        let situation = Situation {
            site: &self.site,
            journal: &self.journal,
            state,
            api_servers: &self.api_servers,
            changes_api_servers: self.with.control_planes.may_change(),
            hosts: &self.hosts,
            is_repeat: self.is_repeat,
            now: self.with.clock.now(),
        };
        Ok(self.procedure.runbook(&situation)?.plan(&situation))
    }

    fn gate<'g>(&'g self, step: &dyn Step, state: &'g ClusterState) -> Gate<'g> {
        Gate { is_resumed: is_pending(step, &self.journal), ..self.gate_as_resumed(state) }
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

    fn refuse_stale_folder(&mut self, state: &ClusterState) -> Result<(), Finding> {
        if self.journal.is_in_flux {
            return Ok(());
        }
        self.stamp = self.read_stamp(state)?;
        let members =
            if self.procedure.data_moved() == DataMoved::Everyones { &ClusterState::default() } else { state };
        currency::judge(&self.site, members, self.stamp.as_ref()).map_or(Ok(()), Err)
    }

    fn edit(&self, site: &Site, step: &dyn Step) -> Result<Site, Finding> {
        let mut edited = step.edit(site, &self.journal, self.with.clock.now())?;
        edited.settle().map(|()| edited)
    }

    /// Judges a step's files by the rules of `members check`, and looks for a server where it would start a new member.
    fn vet(&self, edited: &Site, step: &dyn Step, state: &ClusterState) -> Result<Vec<Finding>, Finding> {
        // A stand-in for a certificate would fail every rule.
        let judged = if edited.awaits_signatures() { Vec::new() } else { step.members() };
        let mut found =
            preflight::errors(edited, &judged, step.release().or(state.releases().max()), self.with.clock.now())?;
        if step.visit() == Some(Visit::Install) {
            let newcomers: Vec<_> = step.members().iter().filter_map(|name| edited.member(name).cloned()).collect();
            // No password goes to whatever may listen there.
            let credentials = Rc::new(Credentials { login: None, ..(*self.credentials).clone() });
            let probed = self.with.cluster.observe(self.targets(newcomers.iter(), &credentials));
            found.extend(
                newcomers
                    .iter()
                    .filter_map(|member| self.gate(step, state).is_free(member.name(), &probed))
                    .map(Finding::fatal),
            );
        }
        Ok(found)
    }

    fn take_all(&mut self, steps: &[Box<dyn Step>]) -> Result<Ending, Finding> {
        for (index, step) in steps.iter().enumerate() {
            let (state, verdict) = self.settle(|state| Ok((step.precondition(&self.gate(&**step, state)), ())));
            if !self.journal.is_in_flux {
                self.lock(&state)?;
            }
            self.refuse_stale_folder(&state)?;
            let (obstacles, ()) = verdict?;
            if self.with.policy.refuses(&obstacles) {
                return Ok(Ending::Stopped(obstacles));
            }
            if !self.journal.is_in_flux {
                currency::note(&mut self.site, &state);
            }
            self.save_snapshot(&state, step.distrusts())?;
            progress::step(format!("[{}/{}] {step}", index + 1, steps.len()));
            let turn =
                Turn { state: &state, is_resumed: is_pending(&**step, &self.journal), later: &steps[index + 1..] };
            match self.take(&**step, &turn)? {
                Ending::Done => {
                    self.skip(step.unprovable(&self.site, &state));
                    self.journal.taken.push(step.mark());
                    self.end_step()?;
                }
                other => return Ok(other),
            }
        }
        let state = self.observe();
        currency::note(&mut self.site, &state);
        (self.journal.finished, self.journal.is_in_flux, self.journal.pending) = (true, false, None);
        self.write(FileSet::new()).map(|()| Ending::Done)
    }

    fn take(&mut self, step: &dyn Step, turn: &Turn) -> Result<Ending, Finding> {
        self.has_acted = false;
        if turn.is_resumed && step.unproven(self, turn.state).is_empty() {
            return Ok(Ending::Done);
        }
        let edited = self.edit(&self.site, step)?;
        let mut errors = self.vet(&edited, step, turn.state)?;
        errors.extend(
            self.with.runtime.inspect(&visits_of(step, &self.site, &edited)).into_iter().filter(Finding::is_error),
        );
        if self.with.policy.refuses(&errors) {
            return Ok(Ending::Stopped(errors));
        }
        self.begin(step, edited, turn)?;
        self.has_acted = true;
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
            Err(second) => format!("taking the step back failed too: {}", self.with_members_down(second, step).message),
        };
        Err(Finding { message: format!("{}; {aftermath}", failure.message), ..failure })
    }

    fn with_members_down(&self, failure: Finding, step: &dyn Step) -> Finding {
        let state = self.observe();
        let down =
            step.members().into_iter().filter(|name| state.member(name).is_some_and(|member| !member.is_healthy()));
        Finding {
            message: down.fold(failure.message, |message, name| format!("{message}; {name} IS STILL DOWN")),
            ..failure
        }
    }
}

/// Each of a step's members as the step leaves it, or else as it finds it.
fn visits_of(step: &dyn Step, before: &Site, after: &Site) -> Vec<(Deployment, Visit)> {
    let deployment =
        |name: &String| [after, before].into_iter().find_map(|site| Some(site.deployment(site.member(name)?)));
    step.members().iter().filter_map(|name| deployment(name).zip(step.visit())).collect()
}
