//! One step of a plan, and what it does to the folder.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::{Change, Handover};
use super::journal::Superseded;
use crate::members::folder::{Contents, MemberName, MemberSpec};
use crate::report::Finding;
use crate::words;

/// Each can be taken again from any point at which it was cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Update(MemberName, Change),
    /// Renews members whose certificates have expired. None can catch up before a majority has new ones.
    Revive(Vec<MemberName>),
    Join(MemberSpec),
    Leave(String),
    ControlPlane(Handover),
}

impl Step {
    pub fn concerns(&self, name: &str) -> bool {
        match self {
            Self::Update(member, _) | Self::Join(MemberSpec { name: member, .. }) => &**member == name,
            Self::Revive(members) => members.iter().any(|member| &**member == name),
            Self::Leave(member) => member == name,
            Self::ControlPlane(_) => false,
        }
    }

    /// The folder after this step. What is already in the files is left as it is.
    pub fn edit(&self, before: &Contents, superseded: &Superseded, now: Timestamp) -> Result<Contents, Finding> {
        let mut after = before.clone();
        let mut update = |change: Change| {
            let members = after.members.iter_mut().filter(|member| self.concerns(member.name()));
            let mut behind = members.filter(|member| !change.is_in_files(member, before, superseded));
            behind.try_for_each(|member| change.make(member, before, now))
        };
        match self {
            Self::Update(_, change) => {
                update(*change)?;
                after.align_cluster_lists();
            }
            Self::Revive(_) => update(Change::Renew)?,
            Self::Join(spec) if before.member(&spec.name).is_some() => {}
            Self::Join(spec) => after.add_member(spec, now)?,
            Self::Leave(name) => {
                after.remove_member(name);
                after.publish();
            }
            Self::ControlPlane(handover) => handover.make(&mut after, now)?,
        }
        Ok(after)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Update(name, change) => write!(f, "{name}: {}", change.purpose()),
            Self::Revive(names) => write!(f, "{}: replace the expired certificates, all at once", words::list(names)),
            Self::Join(spec) => write!(f, "{}: add it as a learner on {}, start it, promote it", spec.name, spec.host),
            Self::Leave(name) => write!(f, "{name}: remove it from the cluster, stop it"),
            Self::ControlPlane(handover) => write!(f, "control-plane/: {}", handover.purpose()),
        }
    }
}
