//! The step that changes what the control-plane nodes are given, in `control-plane/`.

use std::fmt;

use jiff::Timestamp;

use report::Finding;

use crate::engine::{Gate, Run, Runbook, Situation, Step, Turn};
use crate::runtime::Task;
use crate::site::{Journal, Site};

#[derive(Clone, Copy)]
pub struct ControlPlaneUpdate {
    pub purpose: &'static str,
    pub make: fn(&mut Site, Timestamp) -> Result<(), Finding>,
    pub is_in_files: fn(&Site, &Journal) -> bool,
}

pub const ENDPOINTS: ControlPlaneUpdate = ControlPlaneUpdate {
    purpose: "list the members' endpoints",
    make: |site, _| {
        site.publish();
        Ok(())
    },
    is_in_files: |site, _| site.is_published(),
};

impl ControlPlaneUpdate {
    pub fn once(self) -> Runbook {
        Runbook::stage([self])
    }

    /// For one that earlier steps are about to make due.
    pub fn after_others(self) -> Runbook {
        Self { is_in_files: |_, _| false, ..self }.once()
    }
}

impl fmt::Display for ControlPlaneUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "control-plane/: {}", self.purpose)
    }
}

impl Step for ControlPlaneUpdate {
    fn kind(&self) -> &'static str {
        "control-plane"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        (self.is_in_files)(situation.site, situation.journal)
    }

    fn precondition(&self, _gate: &Gate) -> Vec<Finding> {
        Vec::new()
    }

    fn edit(&self, site: &Site, _journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        let mut site = site.clone();
        (self.make)(&mut site, now).map(|()| site)
    }

    /// A write removes nothing, so the files of a rotation that has ended go here.
    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        for file in run.site.next_ca_files().iter().filter(|_| run.site.next_ca.is_none()) {
            run.with.host.remove(file)?;
        }
        Ok(Vec::new())
    }
}
