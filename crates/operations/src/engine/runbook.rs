//! A procedure's steps in order, and the plan of those that are left.

use report::Finding;

use super::{Description, Situation, Step};
use crate::cluster_dir::FileChange;

/// See [`super::Procedure::afterwards`].
type Afterwards = fn(&str, bool) -> Vec<String>;

/// Steps in stages. A stage's steps may be taken in any order, and all are over before the next
/// stage begins.
#[derive(Default)]
pub struct Runbook {
    stages: Vec<Vec<Box<dyn Step>>>,
    cautions: Vec<String>,
    findings: Vec<Finding>,
    afterwards: Option<Afterwards>,
    suspect: Option<String>,
}

pub struct Plan {
    pub steps: Vec<PlannedStep>,
    /// This is what the operator must know before confirming.
    pub cautions: Vec<String>,
    pub findings: Vec<Finding>,
    /// This takes the place of the procedure's own.
    pub afterwards: Option<Afterwards>,
    /// No snapshot is taken from this member.
    pub(super) suspect: Option<String>,
}

pub struct PlannedStep {
    pub description: Description,
    /// This is what the step does to its hosts' files. The engine fills it in.
    pub file_changes: Vec<FileChange>,
    pub(super) step: Box<dyn Step>,
}

impl Runbook {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a stage of one step.
    pub fn step(self, step: impl Step + 'static) -> Self {
        self.steps([step])
    }

    /// Adds a stage.
    pub fn steps<Kind: Step + 'static>(mut self, steps: impl IntoIterator<Item = Kind>) -> Self {
        self.stages.push(
            steps
                .into_iter()
                .map(|step| Box::new(step) as Box<dyn Step>)
                .collect(),
        );
        self
    }

    /// Adds all of another runbook.
    pub fn then(mut self, next: Self) -> Self {
        self.stages.extend(next.stages);
        self.cautions.extend(next.cautions);
        self.findings.extend(next.findings);
        self.afterwards = next.afterwards.or(self.afterwards);
        self.suspect = next.suspect.or(self.suspect);
        self
    }

    pub fn caution(mut self, caution: impl Into<String>) -> Self {
        self.cautions.push(caution.into());
        self
    }

    pub fn findings(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }

    pub fn ending_with(self, afterwards: Afterwards) -> Self {
        Self {
            afterwards: Some(afterwards),
            ..self
        }
    }

    /// Names a member whose data may be wrong.
    pub fn suspecting(self, member: &str) -> Self {
        Self {
            suspect: Some(member.to_owned()),
            ..self
        }
    }

    /// A step that was cut short comes first, whatever the members show. The stages before its own
    /// are left out: they were over when it began, and its member may now be down and unable to
    /// show that.
    pub fn plan(self, situation: &Situation) -> Plan {
        let describe = |step: Box<dyn Step>| PlannedStep {
            description: step.describe(situation),
            file_changes: Vec::new(),
            step,
        };
        let stages: Vec<Vec<_>> = self
            .stages
            .into_iter()
            .map(|stage| stage.into_iter().map(describe).collect())
            .collect();
        let is_pending =
            |planned: &PlannedStep| situation.journal.is_pending(&planned.description.id);
        let reached = stages
            .iter()
            .position(|stage| stage.iter().any(is_pending))
            .unwrap_or(0);

        let mut steps = Vec::new();
        for stage in stages.into_iter().skip(reached) {
            let has_earlier = !steps.is_empty();
            steps.extend(stage.into_iter().filter(|planned| {
                is_pending(planned)
                    || !planned.description.is_done
                    || (has_earlier && planned.description.follows_up)
            }));
        }
        steps.sort_by_key(|planned| !is_pending(planned));
        Plan {
            steps,
            cautions: self.cautions,
            findings: self.findings,
            afterwards: self.afterwards,
            suspect: self.suspect,
        }
    }
}
