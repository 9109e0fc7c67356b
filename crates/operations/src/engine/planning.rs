//! Opens a change, and plans the steps that are left. Nothing is changed here.

use std::collections::BTreeMap;

use super::repair_guards::{doubt_about_quorum, doubt_about_replacing, refuse_later_cluster};
use jiff::Timestamp;
use member_config::EtcdRelease;
use observe::ClusterState;
use observe::members::MemberAtHost;
use report::Findings;
use report::codes::change;
use report::{Action, Command, Finding, Fix, Severity};
use text::DAY;

use super::HostState;
use super::{
    ApiServer, Description, Env, Gate, HostSurvey, Plan, PlannedStep, Procedure, Run, Scope,
    Situation, preflight, staleness,
};
use crate::cluster_dir::{
    ClusterDirectory, FileChange, FileSet, Journal, RebuildPhase, differences,
};
use crate::runtime::{Deployment, HostOperation};

pub struct Engine<'a> {
    pub(super) run: Run<'a>,
    pub(super) procedure: &'a dyn Procedure,
    /// The API servers are as they were before the plan.
    pub(super) api_servers: Vec<ApiServer>,
    pub(super) hosts: Vec<HostSurvey>,
    is_repeat: bool,
    /// This tells whether the journal on disk is that of another change, which is half done.
    pub(super) displaces_a_change: bool,
    /// This tells whether an earlier run has begun this very change.
    pub(super) is_resumed: bool,
}

impl<'a> Engine<'a> {
    /// `cluster_dir` is the cluster directory with the command's own choices, and `on_disk`
    /// is its files without them.
    pub fn open(
        procedure: &'a dyn Procedure,
        mut cluster_dir: ClusterDirectory,
        on_disk: FileSet,
        env: Env<'a>,
    ) -> Result<Self, Finding> {
        let now = env.clock.now();
        let last = Journal::read(env.host, &cluster_dir.path)?;
        let is_repeat = last.as_ref().is_some_and(|last| {
            last.command == procedure.command() || (!last.finished && procedure.continues(last))
        });
        let displaces_a_change = !is_repeat && last.as_ref().is_some_and(Journal::is_half_done);
        let is_unfinished = last.as_ref().is_some_and(|last| !last.finished);
        let mut journal = journal_for(procedure, last, now)?;
        cluster_dir.record_contents();
        let findings = procedure.prepare(&mut cluster_dir, &mut journal, now)?;
        cluster_dir.encrypt_new_keys()?;
        // A member that a repair which was given up has left closed gets its port back at its next
        // start.
        if !journal.rebuild_phase().is_some_and(RebuildPhase::is_closed) {
            cluster_dir.open_to_clients(env.host)?;
        }
        for spec in procedure.newcomers() {
            // A host that cannot be asked is reported by its inspection.
            let host = MemberAtHost {
                name: spec.name.to_string(),
                host: spec.host.to_string(),
            };
            if let Ok(Some(name)) = env.transport.host_name(&host) {
                cluster_dir.host_names.insert(host.name, name);
            }
        }

        let mut run = Run::new(env, cluster_dir, journal, on_disk);
        run.summary.found.add(findings);
        run.log_in(procedure.scope().left_out());

        let mut engine = Self {
            run,
            procedure,
            api_servers: Vec::new(),
            hosts: Vec::new(),
            is_repeat,
            displaces_a_change,
            is_resumed: is_repeat && is_unfinished,
        };
        engine.look_at_hosts();
        engine.look_at_api_servers();
        Ok(engine)
    }

    /// Only a repair looks at the members' data.
    pub(super) fn look_at_hosts(&mut self) {
        let all = self.run.cluster_dir.member_names();
        self.hosts = match self.procedure.scope() {
            Scope::AllData { without } => self.run.survey_hosts(&all, without),
            Scope::OneMembersData(name) => self.run.survey_hosts(&[name.to_owned()], &[]),
            _ if self.run.journal.replaces_expired_ca() => self.run.survey_hosts(&all, &[]),
            _ => Vec::new(),
        };
        self.run.unasked = self.procedure.scope().left_out().to_vec();
    }

    fn look_at_api_servers(&mut self) {
        let Run {
            env,
            cluster_dir,
            journal,
            summary,
            ..
        } = &mut self.run;
        let scope = self.procedure.scope();
        if !env.control_planes.may_change() && scope != Scope::ClosesAccess {
            return;
        }
        // A control plane that is down must not delay a repair.
        let severity = if journal.replaces_expired_ca() || scope.moves_data() {
            Severity::Warning
        } else {
            Severity::Error
        };
        let may_be_stacked = cluster_dir.known.migration.is_some();
        for looked in env.control_planes.look(
            &cluster_dir.control_planes,
            cluster_dir.options.layout.certificates_dir().as_path(),
        ) {
            let usable = looked.and_then(|node| match node.refusal() {
                Some(refusal) if !may_be_stacked => Err(refusal),
                _ => Ok(node),
            });
            match usable {
                Ok(node) => self.api_servers.push(node),
                Err(failure) => summary.found.add(failure.with_severity(severity)),
            }
        }
    }

    pub fn cluster_dir(&self) -> &ClusterDirectory {
        &self.run.cluster_dir
    }

    pub fn lacks_snapshot(&self) -> bool {
        self.run.journal.snapshot.is_none() && self.procedure.scope().needs_snapshot()
    }

    /// Returns the steps that are left, and what they would write. Each step's files are made in
    /// memory and checked, and each host is looked at, so that a fault shows before anything is
    /// changed.
    pub fn plan(&mut self) -> Result<(Plan, Vec<Action>), Finding> {
        self.run.refuse_locked_hosts(&self.hosts)?;
        self.procedure.recheck(&mut self.run, &self.hosts)?;
        let first_obstacles = |engine: &Self, plan: &Plan, state: &ClusterState| {
            plan.steps
                .first()
                .map_or_else(Vec::new, |first| engine.obstacles(first, state))
        };
        // A member that is slow to answer once would look as if it had every step still to take.
        let state = self.wait_until_clear(|state| {
            self.plan_for(state)
                .map_or_else(|_| Vec::new(), |plan| first_obstacles(self, &plan, state))
        });
        self.refuse_stale_directory(&state)?;

        let situation = self.situation(&state);
        // While this repair was interrupted, another copy of the directory may have made one.
        if self.run.journal.has_opened_new_cluster() {
            refuse_later_cluster(&situation)?;
        }
        let mut plan = self.plan_for(&state)?;
        if plan
            .steps
            .iter()
            .any(|planned| planned.description.is_replacing_cluster)
        {
            self.run.require_old_cluster_in_hand(&situation)?;
        }
        if let Scope::OneMembersData(_) = self.procedure.scope() {
            plan.findings.extend(
                doubt_about_quorum(&situation).or_else(|| doubt_about_replacing(&situation)),
            );
        }
        let mut left_out = self.look_at_left_out(&situation);
        plan.findings.append(&mut left_out.list);
        let mut findings = std::mem::take(&mut self.run.summary.found).list;
        self.run.skip(left_out);
        findings.extend(first_obstacles(self, &plan, &state));
        findings.append(&mut plan.findings);
        let policy = self.run.env.policy;
        if !plan.steps.is_empty() && !policy.refuses(&findings) {
            findings.extend(self.procedure.examine(&self.run, &self.situation(&state)));
        }
        let mut cluster_dir = self.run.cluster_dir.clone();
        if !policy.refuses(&findings) {
            findings.extend(self.rehearse(&mut plan, &mut cluster_dir, &state)?);
        }
        Ok((
            Plan { findings, ..plan },
            differences(&self.run.on_disk, &cluster_dir.files()?),
        ))
    }

    /// Makes the edits of all steps to `cluster_dir`, and returns what their files and their
    /// hosts hold against them.
    fn rehearse(
        &self,
        plan: &mut Plan,
        cluster_dir: &mut ClusterDirectory,
        state: &ClusterState,
    ) -> Result<Vec<Finding>, Finding> {
        let mut findings = Vec::new();
        let mut operations: Vec<(Deployment, HostOperation)> = Vec::new();
        // A node's later step is shown against what its earlier ones have written.
        let mut node_files = BTreeMap::new();
        for planned in &mut plan.steps {
            let edited = self.edited(cluster_dir, planned)?;
            planned.file_changes =
                FileChange::between(cluster_dir, &edited, planned.description.members());
            match planned.step.control_plane_files(&self.run, &edited) {
                Some((node, Ok(files))) => {
                    let present = node_files
                        .entry(node.host.clone())
                        .or_insert_with(|| node.files.clone());
                    planned
                        .file_changes
                        .extend(FileChange::on_control_plane(&node.host, present, &files));
                    present.extend(files);
                }
                // The step reads the node again, and an earlier step may have removed the cause by then.
                Some((node, Err(fault))) => plan.cautions.push(format!(
                    "The changes on {} cannot be shown: {}.",
                    node.host, fault.message
                )),
                None => {}
            }
            findings.extend(self.check_files(&edited, &planned.description, state)?);
            // A host is checked for the first step that comes to it, since that step changes what
            // the later ones find.
            for (member, operation) in host_operations(&planned.description, cluster_dir, &edited) {
                if !operations
                    .iter()
                    .any(|(seen, _)| seen.name == member.name && seen.host == member.host)
                {
                    operations.push((member, operation));
                }
            }
            *cluster_dir = edited;
        }
        findings.extend(
            self.run
                .env
                .transport
                .inspect(&operations)
                .into_iter()
                .map(Finding::from),
        );
        Ok(findings)
    }

    /// Says why the cluster will stop serving for a while, if a step stops so many members that the
    /// rest are no quorum.
    pub fn pause(&self, plan: &Plan) -> Option<String> {
        let transport = self.run.env.transport;
        let descriptions = plan.steps.iter().map(|planned| &planned.description);
        let interrupting = descriptions.filter(|step| {
            step.activation
                .is_some_and(|activation| transport.interrupts(activation))
        });
        let at_once = interrupting.map(|step| step.members().len()).max()?;
        let members = self.run.cluster_dir.members.len();
        if members.saturating_sub(at_once) > members / 2 {
            return None;
        }
        Some(match at_once {
            1 => format!(
                "the cluster has {}, so it stops serving during each restart",
                text::count(members, "member")
            ),
            _ => format!(
                "{at_once} of {members} members restart at once, so the cluster stops serving \
                 meanwhile"
            ),
        })
    }

    pub(super) fn situation<'s>(&'s self, state: &'s ClusterState) -> Situation<'s> {
        let Run {
            env,
            cluster_dir,
            journal,
            ..
        } = &self.run;
        Situation {
            cluster_dir,
            journal,
            state,
            api_servers: &self.api_servers,
            changes_api_servers: env.control_planes.may_change(),
            hosts: &self.hosts,
            without: self.procedure.scope().left_out(),
            sees_data: env.transport.sees_data(),
            has_lost_stamp: self.run.has_lost_stamp,
            is_automatic: env.transport.is_automatic(),
            is_repeat: self.is_repeat,
            now: env.clock.now(),
        }
    }

    pub(super) fn plan_for(&self, state: &ClusterState) -> Result<Plan, Finding> {
        let situation = self.situation(state);
        Ok(self.procedure.runbook(&situation)?.plan(&situation))
    }

    fn gate<'g>(&'g self, step: &Description, state: &'g ClusterState) -> Gate<'g> {
        Gate {
            is_resumed: self.run.journal.is_pending(&step.id),
            ..self.run.gate_as_resumed(state)
        }
    }

    pub(super) fn obstacles(&self, planned: &PlannedStep, state: &ClusterState) -> Vec<Finding> {
        planned
            .step
            .precondition(&self.gate(&planned.description, state))
    }

    /// Looks at the cluster until nothing stands in the way, or until an election would be over.
    /// Returns the last look.
    pub(super) fn wait_until_clear(
        &self,
        obstacles: impl Fn(&ClusterState) -> Vec<Finding>,
    ) -> ClusterState {
        let env = self.run.env;
        let (Ok(state) | Err(state)) = self
            .run
            .wait_until(env.timeout, |state| !env.policy.refuses(&obstacles(state)));
        state
    }

    /// Another copy of the directory may have rebuilt the cluster on a member that ours has left out.
    /// A change would then send the API servers back to a former cluster.
    fn look_at_left_out(&self, situation: &Situation) -> Findings {
        let mut left_out = self.run.cluster_dir.member_names();
        left_out.retain(|name| {
            self.run.cluster_dir.known.is_left_out(name)
                && !self.hosts.iter().any(|host| host.member == *name)
        });
        if left_out.is_empty() {
            return Findings::default();
        }
        let hosts = &self.run.survey_hosts(&left_out, &[]);
        let mut found = Findings::from(doubt_about_replacing(&Situation {
            hosts,
            ..*situation
        }));
        for host in hosts {
            if let HostState::Unseen(reason) = &host.state {
                found.add(Findings::skipped(
                    format!(
                        "whether member {}, which was left out, has the data of a newer cluster",
                        host.member
                    ),
                    reason,
                ));
            }
        }
        found
    }

    pub(super) fn refuse_stale_directory(&mut self, state: &ClusterState) -> Result<(), Finding> {
        if self.run.journal.is_replacing_identity() {
            return Ok(());
        }
        self.run.read_stamp(state)?;
        // What the members have become does not matter to a change that replaces all their data.
        let replaces_all_data = matches!(self.procedure.scope(), Scope::AllData { .. });
        // Members that a repair has left out may run the old cluster again, which says nothing of
        // the directory.
        let is_old_cluster = state
            .clusters()
            .keys()
            .all(|id| self.run.cluster_dir.known.is_former(*id))
            && !state.clusters().is_empty();
        let members = if replaces_all_data || is_old_cluster {
            &ClusterState::default()
        } else {
            state
        };
        staleness::check(&self.run.cluster_dir, members, self.run.stamp.as_ref())
            .map_or(Ok(()), Err)
    }

    pub(super) fn edited(
        &self,
        cluster_dir: &ClusterDirectory,
        planned: &PlannedStep,
    ) -> Result<ClusterDirectory, Finding> {
        let mut edited = cluster_dir.clone();
        planned
            .step
            .edit(&mut edited, &self.run.journal, self.run.env.clock.now())?;
        edited.record_contents();
        Ok(edited)
    }

    /// Checks the files that a step installs, and looks for a server where it would start a new
    /// member.
    pub(super) fn check_files(
        &self,
        edited: &ClusterDirectory,
        step: &Description,
        state: &ClusterState,
    ) -> Result<Vec<Finding>, Finding> {
        let Some(operation) = step
            .operation
            .filter(|operation| operation.installs_files())
        else {
            return Ok(Vec::new());
        };
        let mut findings = Vec::new();
        // A placeholder for a certificate would fail every rule.
        // A seed member is closed on purpose, and its files were checked before that.
        let is_closed = step
            .members()
            .iter()
            .any(|name| edited.closed_port(name).is_some());
        if !edited.awaits_signatures() && !is_closed {
            let installation = preflight::Installation {
                members: step.members(),
                starts_empty: operation.starts_empty(),
            };
            let situation = self.situation(state);
            let release = |name: &str| {
                step.release
                    .or_else(|| situation.version_of(name).map(EtcdRelease::of))
                    .or(state.releases().max())
            };
            findings = preflight::errors(edited, installation, &release, self.run.env.clock.now())?;
        }
        if operation == HostOperation::Install {
            let newcomers = || step.members().iter().filter_map(|name| edited.member(name));
            let credentials = self.run.credentials_without_login();
            let probed = self
                .run
                .env
                .cluster
                .observe(self.run.targets(newcomers(), &credentials));
            let gate = self.gate(step, state);
            findings.extend(
                newcomers()
                    .filter_map(|member| gate.is_free(member.name(), &probed))
                    .map(Finding::fatal),
            );
        }
        Ok(findings)
    }
}

/// Returns each of a step's members as the step leaves it, or else as the step finds it.
pub(super) fn host_operations(
    step: &Description,
    before: &ClusterDirectory,
    after: &ClusterDirectory,
) -> Vec<(Deployment, HostOperation)> {
    let deployment = |name: &String| {
        [after, before]
            .into_iter()
            .find_map(|cluster_dir| Some(cluster_dir.deployment(cluster_dir.member(name)?)))
    };
    step.members()
        .iter()
        .filter_map(|name| deployment(name).zip(step.operation))
        .collect()
}

/// Continues an unfinished run of the same command, or starts afresh.
fn journal_for(
    procedure: &dyn Procedure,
    last: Option<Journal>,
    now: Timestamp,
) -> Result<Journal, Finding> {
    let Some(last) = last else {
        return Ok(Journal::new(procedure.command(), now));
    };
    // The snapshot of an old run is no snapshot of this change.
    let is_recent = now.as_second().saturating_sub(last.started) < DAY.as_secs();
    // A restore that began again would throw away all that its own new cluster has taken since.
    let must_go_on = last.is_half_done() || last.has_opened_new_cluster();
    if procedure.continues(&last) && !last.finished && (must_go_on || is_recent) {
        return Ok(last.continued_by(procedure.command()));
    }
    if !last.is_half_done() || procedure.supersedes(&last) {
        return Ok(Journal::new(procedure.command(), now));
    }
    let finish = Fix::from("finish it with ") + Command::change(&last.command);
    Err(match last.pending_step() {
        Some(step) => change::OUT_OF_ORDER.finding(
            format!("another change stopped in the middle of a step ({step})"),
            finish + ", or add --undo to that to roll the step back",
        ),
        None => change::OUT_OF_ORDER.finding("another change stopped in the middle", finish),
    })
}
