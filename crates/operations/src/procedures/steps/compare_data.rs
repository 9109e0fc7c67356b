//! The step that shows the members to hold the same data.

use std::fmt;

use jiff::Timestamp;

use observe::ClusterState;
use report::{Finding, Findings};
use rules::advice::Advice;
use rules::one_cluster;

use crate::engine::{Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;
use crate::site::{Journal, Membership, Site};

/// Of the members that the cluster lists.
pub fn compare(run: &Run, state: &ClusterState, apart_from: Option<&str>) -> Result<Findings, Finding> {
    let counts = |name: &str| Some(name) != apart_from && state.find(name, &run.site).is_some();
    let hashed = run.observe_data(counts);
    let advice = Advice::without_files(&hashed);
    one_cluster::judge(advice, None).map_or_else(|| Ok(one_cluster::hashed(advice)), Err)
}

/// Ends a repair.
pub struct CompareData;

impl fmt::Display for CompareData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("compare the members' data by a hash")
    }
}

impl Step for CompareData {
    fn kind(&self) -> &'static str {
        "compare-data"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, _situation: &Situation) -> bool {
        false
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    /// Each member was started with the list as it then was.
    fn edit(&self, site: &Site, _journal: &Journal, _now: Timestamp) -> Result<Site, Finding> {
        let mut site = site.clone();
        site.note_new_membership();
        Ok(site)
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let found = compare(run, turn.state, None)?;
        run.summary.found.add(found);
        Ok(Vec::new())
    }
}
