//! Whether a step may be taken now.

use std::collections::BTreeSet;

use super::Goal;
use super::journal::Journal;
use super::live::{Live, Observer, Seen};
use super::step::Step;
use crate::codes::{change, etcd};
use crate::etcd::Endpoint;
use crate::members::folder::{Contents, MemberFiles};
use crate::members::settings::Side;
use crate::report::{Finding, Report};
use crate::words::{self, shell};

pub struct Gate<'a> {
    pub journal: &'a Journal,
    pub contents: &'a Contents,
    pub live: &'a Live,
    pub observer: &'a Observer,
}

impl Gate<'_> {
    /// Adds what stands in the way of the step. Of these, `--allow` can waive only an alarm.
    pub fn judge(&self, step: &Step, report: &mut Report) {
        let is_resumed = self.journal.pending_step() == Some(step);
        match step {
            // These take nothing down that serves.
            Step::Revive(_) | Step::ControlPlane(_) => return,
            Step::Update(name, _) if is_resumed && !self.live.is_healthy(name) => return,
            _ => {}
        }
        let obstacles = [self.withheld(), self.split(step), self.down(step), self.strangers(step)];
        obstacles
            .into_iter()
            .find(|findings| !findings.is_empty())
            .into_iter()
            .flatten()
            .for_each(|finding| report.stop(finding));
        // Removing a member is the cure for CORRUPT.
        if let Some(leader) = self.live.contact().filter(|_| !matches!(step, Step::Leave(_))) {
            report.add_all(self.observer.diagnose(leader, self.live));
        }
    }

    fn withheld(&self) -> Vec<Finding> {
        let denial = |seen: &Seen| {
            let message = format!("etcd's auth is on, and member {} does not show us the cluster", seen.name);
            etcd::AUTH_DENIED.finding(message, "pass --user root, with its password in ETCDCTL_PASSWORD")
        };
        let is_learner =
            |seen: &Seen| self.live.find(&seen.name, self.contents).is_some_and(|listed| listed.is_learner);
        self.live.members.iter().find(|seen| seen.is_withheld() && !is_learner(seen)).map(denial).into_iter().collect()
    }

    fn split(&self, step: &Step) -> Vec<Finding> {
        let is_stray = |seen: &Seen| matches!(step, Step::Leave(_)) && step.concerns(&seen.name) && !seen.is_healthy();
        let staying = self.live.members.iter().filter(|seen| !is_stray(seen));
        let ids: Vec<_> = staying.filter_map(|seen| Some((&seen.name, seen.cluster_id()?))).collect();
        if ids.array_windows().all(|[one, other]| one.1 == other.1) {
            return Vec::new();
        }
        let each = words::list(ids.iter().map(|(name, id)| format!("{name} to {id:x}")));
        let fix = "run kubeadm-etcd members check on their files, to see why they started apart";
        vec![change::FOLDER_MISMATCH.finding(format!("the members belong to different clusters: {each}"), fix)]
    }

    fn down(&self, step: &Step) -> Vec<Finding> {
        let is_voter = |member: &&MemberFiles| match self.live.listed(member) {
            Some(listed) => !listed.is_learner,
            None => self.live.list.is_empty(),
        };
        let voters = self.contents.members.iter().filter(is_voter).filter_map(|member| self.live.seen(member.name()));
        let mut down: Vec<_> = voters.filter(|seen| !seen.is_healthy()).collect();
        // A member that has already failed takes no vote away when it leaves, so long as the rest have a quorum.
        let has_no_vote = |name: &str| {
            self.live.seen(name).is_some_and(|seen| !seen.is_healthy())
                || self.live.find(name, self.contents).is_some_and(|listed| listed.is_learner || listed.name.is_empty())
        };
        if matches!(step, Step::Leave(name) if has_no_vote(name)) && self.live.contact().is_some() {
            return Vec::new();
        }
        // Those that merely lack a quorum follow from those that do not answer.
        if down.iter().any(|seen| seen.status().is_none()) {
            down.retain(|seen| seen.status().is_none());
        }
        let finding = |seen: &Seen| {
            let (cause, fix) = self.cause(seen);
            let or_remove = format!("; if it is gone for good, run {}", Goal::Remove(seen.name.to_string()));
            let fix = if self.live.contact().is_some() { fix + &or_remove } else { fix };
            change::MEMBER_DOWN
                .finding(format!("member {} is not healthy, so no step is safe: {cause}", seen.name), fix)
        };
        down.into_iter().map(finding).collect()
    }

    /// Why a member is not healthy, and the fix.
    pub fn cause(&self, seen: &Seen) -> (String, String) {
        let first = self.observer.diagnose(seen, self.live).into_iter().next();
        first.map_or_else(
            || ("it has no leader".to_owned(), "read etcd's log on its host".to_owned()),
            |cause| (cause.message, cause.fix),
        )
    }

    /// Where the cluster's list and the folder disagree.
    fn strangers(&self, step: &Step) -> Vec<Finding> {
        if matches!(step, Step::Leave(_)) {
            return Vec::new();
        }
        let adopt = "or make a new folder from the hosts' files with kubeadm-etcd members adopt";
        let mismatch = |name: &str, predicate: String| {
            let fix = format!("run kubeadm-etcd members remove {}, {adopt}", shell(name));
            change::FOLDER_MISMATCH.finding(format!("member {name} {predicate}"), fix)
        };
        let known: Vec<_> = self.contents.members.iter().filter_map(|member| self.live.listed(member)).collect();
        let unknown = self.live.list.iter().filter(|listed| !known.contains(listed)).map(|listed| {
            mismatch(
                &listed.label(),
                format!("({}) is in the cluster, and not in the folder", words::list(&listed.peer_urls)),
            )
        });
        let others = self
            .contents
            .members
            .iter()
            .filter(|member| !matches!(step, Step::Join(spec) if spec.name == *member.name()));
        let differing = others.filter_map(|member| Some(mismatch(member.name(), self.difference(member)?)));
        unknown.chain(differing).collect()
    }

    fn difference(&self, member: &MemberFiles) -> Option<String> {
        let Some(listed) = self.live.listed(member) else {
            return Some("is in the folder, and not in the cluster".to_owned());
        };
        // enable-tls is what brings the schemes into line.
        let key = |url: Endpoint| ((self.journal.goal != Goal::EnableTls).then_some(url.scheme), url.authority());
        let stored: BTreeSet<_> = listed.peer_endpoints().map(key).collect();
        if stored != member.advertised(Side::Peer).into_iter().map(key).collect() {
            let (stored, written) = (words::list(&listed.peer_urls), words::list(member.advertised(Side::Peer)));
            return Some(format!("has the peer URL {stored} in the cluster, and {written} in the folder"));
        }
        let answers_as = self.live.seen(member.name()).and_then(Seen::status).map(|status| status.header.member_id);
        if answers_as.is_some_and(|id| id != listed.id) {
            return Some(format!("is not the one that answers at {}", member.address.client));
        }
        listed.is_learner.then(|| "is still a learner".to_owned())
    }
}
