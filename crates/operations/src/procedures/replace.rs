//! A member whose data is lost or wrong comes back empty, under a new ID, on its own host or another.

use std::fmt;
use std::str::FromStr;

use observe::ClusterState;
use report::Finding;
use report::codes::change;
use text::shell;

use super::Remove;
use super::steps::{self, Carry, CompareData, Rejoin, compare_data};
use crate::engine::{DataMoved, Gate, Procedure, Run, Runbook, Situation, Step, Turn, first_of};
use crate::runtime::{Task, Visit};
use crate::site::{Journal, MemberFiles, MemberSpec, Membership};

#[derive(Clone, Debug)]
pub struct Replace {
    name: String,
    /// None for the host that it has.
    place: Option<MemberSpec>,
}

/// `NAME`, or `NAME=HOST` as for a new member.
impl FromStr for Replace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let place = text.contains('=').then(|| text.parse::<MemberSpec>()).transpose()?;
        Ok(Self { name: place.as_ref().map_or(text, |spec| &spec.name).to_owned(), place })
    }
}

impl Procedure for Replace {
    fn command(&self) -> String {
        format!("replace {}", self.place.as_ref().map_or_else(|| shell(&self.name), shell))
    }

    fn runbook(&self, situation @ Situation { site, journal, state, .. }: &Situation) -> Result<Runbook, Finding> {
        let (name, present) = (&self.name, site.member(&self.name));
        let is_begun = journal.pending.is_some() || journal.has_taken(OthersAgree::KIND);
        let is_known = present.is_some() || state.find(name, site).is_some();
        if present.is_none() && !(self.place.is_some() && (is_known || is_begun)) {
            let names = text::list(site.members.iter().map(MemberFiles::name));
            let fix =
                if is_known { format!("say where it is to run: {name}=HOST") } else { format!("name one of {names}") };
            return Err(change::NO_SUCH_MEMBER.finding(format!("the folder has no member {name}"), fix));
        }
        let place = self.place.clone().filter(|spec| present.is_none_or(|member| !spec.describes(&member.address)));
        let is_removing = journal.pending.as_ref().is_some_and(|pending| pending.step == "remove");
        let leave = match &place {
            Some(_) if is_known || is_removing => Runbook::stage([Remove(name.clone())]),
            Some(_) => Runbook::default(),
            None => Runbook::stage([TakeOut(name.clone())]),
        };
        let visit = if place.is_some() { Visit::Install } else { Visit::Repair };
        let runbook = Runbook::stage([OthersAgree(name.clone())])
            .then(leave)
            .then(Runbook::stage([Disarm]))
            .then(Runbook::stage([Rejoin { name: name.clone(), place, visit }]))
            .then(Runbook::stage([CompareData]));
        Ok(match self.place {
            Some(_) => runbook.then(steps::ENDPOINTS.after_others()).then(Carry::Endpoints.to_api_servers(situation)),
            None => runbook,
        })
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        steps::on_each_control_plane(has_updated_api_servers || self.place.is_none(), [steps::sync_endpoints(dir)])
    }

    fn supersedes(&self, last: &Journal) -> bool {
        Remove(self.name.clone()).supersedes(last)
    }

    fn data_moved(&self) -> DataMoved {
        if self.place.is_some() { DataMoved::Nobodys } else { DataMoved::OneMembers }
    }
}

/// Otherwise the wrong member was named, and the only sound copies could be given up one by one.
struct OthersAgree(String);

impl OthersAgree {
    const KIND: &str = "others-agree";
}

impl fmt::Display for OthersAgree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "see that the members other than {} hold the same data", self.0)
    }
}

impl Step for OthersAgree {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.has_taken(Self::KIND)
    }

    fn distrusts(&self) -> Option<&str> {
        Some(&self.0)
    }

    /// etcd adds no member while a voter is down.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([gate.is_shown(), gate.other_voters_are_healthy(Some(&self.0)), gate.keeps_quorum_without(&self.0)])
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let refusal = |discord: Finding| Finding {
            message: format!("{}; so {} was left as it is", discord.message, self.0),
            fix: "kubeadm-etcd members status --deep names the odd member, if there is just one".to_owned(),
            ..discord
        };
        compare_data::compare(run, turn.state, Some(&self.0)).map(|_| Vec::new()).map_err(refusal)
    }
}

/// Out of the cluster, and not out of the folder, so that it keeps its layout.
struct TakeOut(String);

impl TakeOut {
    const KIND: &str = "take-out";
}

impl fmt::Display for TakeOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: remove it from the cluster", self.0)
    }
}

impl Step for TakeOut {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        vec![self.0.clone()]
    }

    fn is_done(&self, Situation { site, journal, state, .. }: &Situation) -> bool {
        [Self::KIND, Rejoin::KIND].iter().any(|kind| journal.has_taken(kind)) || state.find(&self.0, site).is_none()
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Repair)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([OthersAgree(self.0.clone()).precondition(gate), Vec::from_iter(gate.other_server_at(&self.0))])
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        run.take_out(&self.0).map(|()| Vec::new())
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        if state.contact().is_some() && state.find(&self.0, &run.site).is_none() { Vec::new() } else { self.members() }
    }

    fn undo(&self, run: &mut Run) -> Result<crate::engine::Undo, Finding> {
        Remove(self.0.clone()).undo(run)
    }
}

/// Removing a member leaves its alarms raised.
struct Disarm;

impl fmt::Display for Disarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("disarm the alarm that it leaves behind")
    }
}

impl Step for Disarm {
    fn kind(&self) -> &'static str {
        "disarm"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.state.alarms().is_empty() || situation.journal.has_taken(self.kind())
    }

    fn precondition(&self, _gate: &Gate) -> Vec<Finding> {
        Vec::new()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        run.disarm_stale_alarms().map(|_| Vec::new())
    }
}
