//! The step that shows the members to hold the same data.

use jiff::Timestamp;
use observe::{ClusterState, MemberState};
use report::{Finding, Findings};
use rules::advice::Advice;
use rules::one_cluster;

use crate::cluster_dir::{ClusterDirectory, Journal, Membership, StepKind};
use crate::engine::{Description, Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;

/// Compares the members that the cluster lists. Returns what was shown and what was skipped, or
/// else the difference.
pub fn compare(
    run: &Run,
    state: &ClusterState,
    apart_from: Option<&str>,
) -> Result<Comparison, Finding> {
    let hashed = run.observe_data(|name| {
        Some(name) != apart_from && state.find(name, &run.cluster_dir).is_some()
    });
    let advice = Advice::without_files(&hashed);
    if let Some(difference) = one_cluster::check(advice, None) {
        return Err(difference);
    }
    let voters: Vec<_> = hashed
        .members
        .iter()
        .filter(|member| !member.is_learner())
        .collect();
    let first_history = voters
        .iter()
        .find_map(|member| Some(member.data_hash()?.history));
    let gap = |member: &&MemberState| match &member.hash {
        Some(Ok(hash)) if Some(hash.history) == first_history => None,
        Some(Ok(_)) => Some(format!(
            "{}: its last compaction differs from that of the others",
            member.name
        )),
        Some(Err(error)) => Some(format!("{}: {error}", member.name)),
        None => Some(format!("{}: it gave no hash", member.name)),
    };
    // A single member has nobody to be compared with.
    let gaps = if voters.len() < 2 {
        Vec::new()
    } else {
        voters.iter().filter_map(gap).collect()
    };
    Ok(Comparison {
        found: one_cluster::coverage(advice),
        gaps,
    })
}

pub struct Comparison {
    pub found: Findings,
    /// This is each voter whose hash could not be compared with the others', and why.
    pub gaps: Vec<String>,
}

/// This step ends a repair.
pub struct CompareData;

impl Step for CompareData {
    fn describe(&self, _situation: &Situation) -> Description {
        Description::of_cluster(StepKind::CompareData, "compare the members' data by a hash")
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    /// Each member was started with the list as it then was, and now gets the whole one.
    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        Ok(cluster_dir.note_new_membership()?)
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let comparison = compare(run, turn.state, None)?;
        run.summary.found.add(comparison.found);
        Ok(Vec::new())
    }
}
