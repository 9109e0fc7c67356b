//! From the goal, the folder and the live state to the steps that are left.

use jiff::Timestamp;

use super::Goal;
use super::change::{Change, Handover};
use super::journal::Journal;
use super::live::Live;
use super::step::Step;
use crate::codes::change;
use crate::etcd::Scheme;
use crate::members::folder::{Contents, MemberFiles, MemberSpec};
use crate::members::settings::Side;
use crate::pki::Certificate;
use crate::report::Finding;
use crate::words;

pub struct Planner<'a> {
    pub journal: &'a Journal,
    pub contents: &'a Contents,
    pub live: &'a Live,
    /// Whether the latest change had this same goal.
    pub is_repeat: bool,
    pub now: Timestamp,
}

impl Planner<'_> {
    /// A step that was cut short comes first, whatever the members show.
    pub fn steps(&self) -> Result<Vec<Step>, Finding> {
        let pending = self.journal.pending_step();
        let rest = self.towards(&self.journal.goal)?.into_iter().filter(|step| Some(step) != pending);
        // A member that is down shows nothing, but its earlier passes were over when this step began.
        let is_behind = |step: &Step| match (step, pending) {
            (Step::Update(_, earlier), Some(Step::Update(_, current))) => earlier < current,
            (Step::Update(name, _), Some(revival @ Step::Revive(_))) => revival.concerns(name),
            (Step::Revive(_), Some(_)) => true,
            _ => false,
        };
        Ok(pending.cloned().into_iter().chain(rest.filter(|step| !is_behind(step))).collect())
    }

    fn towards(&self, goal: &Goal) -> Result<Vec<Step>, Finding> {
        let has_next_ca = self.contents.next_ca.is_some();
        match goal {
            Goal::EnableTls => Ok(self.passes(&[Change::ServeHttps, Change::PeerHttps], Some(Handover::Https))),
            Goal::CloseHttp => {
                self.require(&Goal::EnableTls, &[Change::ServeHttps, Change::PeerHttps], None)?;
                Ok(self.passes(&[Change::CloseHttp], None))
            }
            Goal::Add(specs) => self.additions(specs),
            Goal::Remove(name) => self.removal(name),
            Goal::Renew => self.renewal(),
            Goal::TrustNewCa => {
                self.require_mutual_tls()?;
                Ok(self.passes(&[Change::TrustBothCas], Some(Handover::BothCas)))
            }
            Goal::DropOldCa if !has_next_ca && self.is_repeat => Ok(Vec::new()),
            Goal::DropOldCa => {
                self.require(&Goal::TrustNewCa, &[Change::TrustBothCas], Some(Handover::BothCas))?;
                Ok(self.passes(&[Change::Reissue, Change::TrustOnlyNewCa], Some(Handover::OnlyNewCa)))
            }
        }
    }

    /// Each change goes through all members before the next begins. The leader is last, so that it moves least.
    fn passes(&self, changes: &[Change], handover: Option<Handover>) -> Vec<Step> {
        let mut members: Vec<_> = self.contents.members.iter().collect();
        members.sort_by_key(|member| self.live.leader().is_some_and(|leader| leader.name == *member.name()));
        let mut steps = Vec::new();
        for &change in changes {
            let is_done =
                |member: &MemberFiles| self.is_in_files(change, member) && change.is_running(member, self.live);
            steps.extend(
                members
                    .iter()
                    .filter(|member| !is_done(member))
                    .map(|member| Step::Update(member.name().clone(), change)),
            );
        }
        steps.extend(handover.filter(|handover| !self.is_handed_over(*handover)).map(Step::ControlPlane));
        steps
    }

    fn additions(&self, specs: &[MemberSpec]) -> Result<Vec<Step>, Finding> {
        MemberSpec::check_distinct(specs)?;
        let shape = |member: &MemberFiles| {
            (Side::BOTH.map(|side| (member.schemes(side), member.has_tls(side))), member.trusted.len())
        };
        if self.contents.members.array_windows().any(|[one, other]| shape(one) != shape(other)) {
            let goal = if self.contents.next_ca.is_some() { Goal::TrustNewCa } else { Goal::EnableTls };
            let message = "the members differ in their schemes or their CAs, so a new one could not talk to them all";
            return Err(
                change::OUT_OF_ORDER.finding(message, format!("first let {goal}, or its --finish, run to its end"))
            );
        }
        let mut steps = Vec::new();
        for spec in specs {
            let present = self.contents.member(&spec.name);
            if let Some(other) = present.filter(|member| !spec.describes(&member.address)) {
                let message = format!("there is already a member {}, at {}", spec.name, other.address.client);
                return Err(
                    change::FOLDER_CONFLICT.finding(message, "choose another name, or remove that member first")
                );
            }
            if present.and_then(|member| self.live.listed(member)).is_none_or(|listed| listed.is_learner) {
                steps.push(Step::Join(spec.clone()));
            }
        }
        let is_listed = steps.is_empty() && self.is_handed_over(Handover::Endpoints);
        steps.extend((!is_listed).then_some(Step::ControlPlane(Handover::Endpoints)));
        Ok(steps)
    }

    fn removal(&self, name: &str) -> Result<Vec<Step>, Finding> {
        let is_known = self.contents.member(name).is_some() || self.live.find(name, self.contents).is_some();
        if self.contents.members.iter().all(|member| &**member.name() == name) {
            let message = format!("{name} is the last member, and the cluster would end with it");
            return Err(change::QUORUM.finding(message, "add another member first"));
        }
        match is_known {
            true => Ok(vec![Step::Leave(name.to_owned())]),
            false if self.is_repeat => Ok(Vec::new()),
            false => {
                let names = words::list(self.contents.members.iter().map(MemberFiles::name));
                Err(change::NO_SUCH_MEMBER
                    .finding(format!("there is no member {name}"), format!("name one of {names}")))
            }
        }
    }

    fn renewal(&self) -> Result<Vec<Step>, Finding> {
        if !self.contents.members.iter().any(|member| Side::BOTH.iter().any(|&side| member.has_tls(side))) {
            return Err(first(&Goal::EnableTls, "the members have no certificates to renew"));
        }
        let has_expired = |member: &&MemberFiles| {
            let served = self.live.seen(member.name()).and_then(|seen| seen.probe.handshake.served.first());
            let on_disk = Side::BOTH.into_iter().filter_map(|side| member.pair(side)?.chain.first());
            // One that still serves lives on connections from before the expiry, which a restart of any peer would end.
            on_disk.chain(served).any(|leaf: &Certificate| leaf.not_after < self.now)
        };
        let expired: Vec<_> =
            self.contents.members.iter().filter(has_expired).map(|member| member.name().clone()).collect();
        let mut steps = self.passes(&[Change::Renew], Some(Handover::Renew));
        if !expired.is_empty() {
            steps.retain(|step| !expired.iter().any(|name| step.concerns(name)));
            steps.insert(0, Step::Revive(expired));
        }
        Ok(steps)
    }

    /// The first half of a change must be in the files before its `--finish`.
    fn require(&self, goal: &Goal, changes: &[Change], handover: Option<Handover>) -> Result<(), Finding> {
        let has_all = |member| changes.iter().all(|&change| self.is_in_files(change, member));
        let is_met =
            self.contents.members.iter().all(has_all) && handover.is_none_or(|handover| self.is_handed_over(handover));
        if is_met {
            Ok(())
        } else {
            Err(first(goal, "there is nothing to finish: the first half has not run to its end"))
        }
    }

    fn require_mutual_tls(&self) -> Result<(), Finding> {
        let all = |holds: &dyn Fn(&MemberFiles, Side) -> bool| {
            self.contents.members.iter().all(|member| Side::BOTH.iter().all(|&side| holds(member, side)))
        };
        if !all(&|member, side| member.schemes(side).contains(&Scheme::Https)) {
            return Err(first(&Goal::EnableTls, "not every port has TLS, so there is no CA to rotate"));
        }
        if !all(&MemberFiles::demands_certificates) {
            return Err(first(
                &Goal::CloseHttp,
                "not every port asks for a certificate, so there is no trust to rotate",
            ));
        }
        Ok(())
    }

    fn is_in_files(&self, change: Change, member: &MemberFiles) -> bool {
        change.is_in_files(member, self.contents, &self.journal.superseded)
    }

    fn is_handed_over(&self, handover: Handover) -> bool {
        handover.is_in_files(self.contents, &self.journal.superseded)
    }
}

fn first(goal: &Goal, message: &str) -> Finding {
    change::OUT_OF_ORDER.finding(message, format!("first run {goal}"))
}
