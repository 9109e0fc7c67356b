//! From a procedure's runbook to the steps that are left.

use jiff::Timestamp;

use kubeadm_config::kubeadm::{self, KubernetesRelease};
use observe::ClusterState;
use report::codes::change;
use report::{Finding, Policy, Source};
use text::DAY;

use super::{ApiServer, Run, Step};
use crate::runtime::HostLook;
use crate::site::{Journal, Site};

pub trait Procedure {
    /// The words after `kubeadm-etcd members`, without `--dir`. The journal stores them.
    fn command(&self) -> String;

    /// Puts the user's choices into the folder and the journal in memory. The first step writes them.
    fn prepare(&self, _site: &mut Site, _journal: &mut Journal, _now: Timestamp) -> Result<Vec<Finding>, Finding> {
        Ok(Vec::new())
    }

    /// All of its steps, those that are done too.
    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding>;

    /// What stands in its way that only a call to the cluster or its hosts shows. Nothing is changed.
    fn examine(&self, _run: &Run, _state: &ClusterState) -> Vec<Finding> {
        Vec::new()
    }

    /// The procedure that `--undo` goes on with, if all of it can be taken back and not only a half-done step.
    fn reversal(&self) -> Option<&dyn Procedure> {
        None
    }

    /// What is left for the user at the end. `dir` is quoted for a shell.
    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String>;

    /// Whether it may start while another procedure is half done.
    fn supersedes(&self, _last: &Journal) -> bool {
        false
    }

    /// False where there is no data yet.
    fn needs_snapshot(&self) -> bool {
        true
    }

    /// Whether the folder's control planes are looked at even if they are not to be changed.
    fn cuts_off_clients(&self) -> bool {
        false
    }

    fn data_moved(&self) -> DataMoved {
        DataMoved::Nobodys
    }

    /// For a repair that goes on without the hosts that are lost: those that the user has named.
    fn absentees(&self, _journal: &Journal) -> Option<&[String]> {
        None
    }
}

/// Whose data a procedure moves aside on hosts that stay in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataMoved {
    Nobodys,
    OneMembers,
    /// It then does not matter what the members have become.
    Everyones,
}

/// See [`Procedure::afterwards`].
type Afterwards = fn(&str, bool) -> Vec<String>;

/// All that a plan is made from.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub site: &'a Site,
    pub journal: &'a Journal,
    pub state: &'a ClusterState,
    /// Those of the folder's control planes. None unless they were looked at.
    pub api_servers: &'a [ApiServer],
    pub changes_api_servers: bool,
    /// Empty unless the procedure has [`Procedure::absentees`].
    pub hosts: &'a [HostLook],
    /// Whether the latest change was this same command.
    pub is_repeat: bool,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn kubernetes(&self) -> Option<KubernetesRelease> {
        kubernetes_release(self.site, self.api_servers)
    }
}

/// That of an API server, or else the one that the folder's `kubeadm.yaml` states.
pub(super) fn kubernetes_release(site: &Site, api_servers: &[ApiServer]) -> Option<KubernetesRelease> {
    let running = api_servers.iter().filter_map(|node| Some(node.pod.as_ref()?.release));
    let read = |text: &String| kubeadm::read_cluster(&Source::new("", text.as_str()), &Policy::default()).1.ok();
    let stated = site.control_plane.config.iter().filter_map(read).map(|config| config.release);
    running.chain(stated).find(|release| release.is_stated)
}

/// Steps in stages. A stage's steps may be taken in any order, and all are over before the next stage begins.
#[derive(Default)]
pub struct Runbook {
    stages: Vec<Vec<Box<dyn Step>>>,
    /// What must already be true, and cannot be seen from etcd.
    cautions: Vec<String>,
    findings: Vec<Finding>,
    afterwards: Option<Afterwards>,
}

pub struct Plan {
    pub steps: Vec<Box<dyn Step>>,
    pub cautions: Vec<String>,
    pub findings: Vec<Finding>,
    /// In place of the procedure's own.
    pub afterwards: Option<Afterwards>,
}

impl Runbook {
    pub fn stage<Kind: Step + 'static>(steps: impl IntoIterator<Item = Kind>) -> Self {
        Self {
            stages: vec![steps.into_iter().map(|step| Box::new(step) as Box<dyn Step>).collect()],
            ..Self::default()
        }
    }

    pub fn then(mut self, next: Self) -> Self {
        self.stages.extend(next.stages);
        self.cautions.extend(next.cautions);
        self.findings.extend(next.findings);
        self.afterwards = next.afterwards.or(self.afterwards);
        self
    }

    pub fn caution(self, caution: impl Into<String>) -> Self {
        self.then(Self { cautions: vec![caution.into()], ..Self::default() })
    }

    pub fn ending_with(self, afterwards: Afterwards) -> Self {
        Self { afterwards: Some(afterwards), ..self }
    }

    pub fn finding(self, found: impl IntoIterator<Item = Finding>) -> Self {
        self.then(Self { findings: Vec::from_iter(found), ..Self::default() })
    }

    /// A step that was cut short comes first, whatever the members show. The stages before its own are left out: they
    /// were over when it began, and its member may now be down and unable to show that.
    pub fn plan(self, situation: &Situation) -> Plan {
        let is_pending = |step: &dyn Step| is_pending(step, situation.journal);
        let reached = self.stages.iter().position(|stage| stage.iter().any(|step| is_pending(&**step))).unwrap_or(0);
        let mut steps = Vec::new();
        for stage in self.stages.into_iter().skip(reached) {
            let has_earlier = !steps.is_empty();
            let is_due =
                |step: &dyn Step| is_pending(step) || (has_earlier && step.follows_up()) || !step.is_done(situation);
            steps.extend(stage.into_iter().filter(|step| is_due(&**step)));
        }
        steps.sort_by_key(|step| !is_pending(&**step));
        Plan { steps, cautions: self.cautions, findings: self.findings, afterwards: self.afterwards }
    }
}

pub(super) fn is_pending(step: &dyn Step, journal: &Journal) -> bool {
    journal.pending.as_ref().is_some_and(|pending| step.is_pending(pending))
}

/// Goes on with an unfinished run of the same command, or starts afresh.
pub(super) fn journal_for(
    procedure: &dyn Procedure,
    last: Option<Journal>,
    now: Timestamp,
) -> Result<Journal, Finding> {
    // An old snapshot is no snapshot of this change.
    let is_recent = |last: &Journal| now.as_second().saturating_sub(last.started) < DAY.as_secs();
    let is_half_done = |last: &Journal| last.pending.is_some() || last.is_in_flux;
    match last {
        Some(last)
            if last.command == procedure.command() && !last.finished && (is_half_done(&last) || is_recent(&last)) =>
        {
            Ok(last)
        }
        Some(last) if is_half_done(&last) && !procedure.supersedes(&last) => {
            let step =
                last.pending.map(|pending| format!(" of a step ({}: {})", text::list(&pending.members), pending.step));
            let undo = if step.is_some() { ", or add --undo to that to take the step back" } else { "" };
            Err(change::OUT_OF_ORDER.finding(
                format!("another change stopped in the middle{}", step.as_deref().unwrap_or("")),
                format!("finish it with kubeadm-etcd members {}{undo}", last.command),
            ))
        }
        _ => Ok(Journal::new(procedure.command(), now)),
    }
}
