//! The steps that give running members new files, and their way back.

use std::collections::BTreeSet;

use super::change::Change;
use super::hook::Action;
use super::live::Live;
use super::runner::{Outcome, Runner, Task};
use super::step::Step;
use crate::codes::change;
use crate::etcd::Client;
use crate::members::folder::{FileSet, MemberFiles, MemberName};
use crate::members::settings::Side;
use crate::report::{Finding, progress};
use crate::words;

/// What went wrong with a step, before it is known how taking it back went.
pub enum Setback {
    Apply(String),
    Lost(String),
    Call(Finding),
}

impl Setback {
    pub fn finding(self, aftermath: &str) -> Finding {
        let again = "mend the cause, and run the same command again";
        let finding = match self {
            Self::Apply(what) => {
                change::APPLY_FAILED.finding(what, format!("read the program's output above, {again}"))
            }
            Self::Lost(what) => change::MEMBER_LOST.finding(what, format!("read etcd's log on its host, {again}")),
            Self::Call(finding) => finding,
        };
        Finding { message: format!("{}; {aftermath}", finding.message), ..finding }
    }
}

impl Runner<'_> {
    pub async fn update(
        &mut self,
        name: &MemberName,
        change: Change,
        live: &Live,
        later: &[Step],
    ) -> Result<Outcome, Finding> {
        let is_resumed = self.journal.pending.is_some();
        if is_resumed && self.has_arrived(name, change, live).await {
            return Ok(Outcome::Done);
        }
        if !self.begin(&Step::Update(name.clone(), change), live).await? {
            return Ok(Outcome::Refused);
        }
        match self.bring_over(name, change, live.is_healthy(name), later).await {
            Ok(outcome) => Ok(outcome),
            Err(setback) => Err(setback.finding(&self.put_back(name).await?)),
        }
    }

    async fn bring_over(
        &self,
        name: &MemberName,
        change: Change,
        is_up: bool,
        later: &[Step],
    ) -> Result<Outcome, Setback> {
        if is_up {
            if change.needs_restart() || self.hook.is_some() {
                self.move_leader_off(name, later).await.map_err(Setback::Call)?;
            }
            self.store_peer_urls(name).await.map_err(Setback::Call)?;
        }
        // A member that is down without --apply is one that the user has just restarted.
        if self.hook.is_none() && is_up && !self.has_arrived(name, change, &self.observe().await).await {
            let task = if change.needs_restart() { Task::Restart } else { Task::Copy };
            return Ok(Outcome::Handed(task, vec![name.clone()]));
        }
        self.apply(Action::Restart, name).await.map_err(Setback::Apply)?;
        progress::step(format!("  waiting for {name} to catch up"));
        let _waiting = progress::waiting("  waiting");
        self.wait_until(self.wait, async |live| live.is_healthy(name)).await.map_err(|live| self.lost(name, &live))?;
        self.store_peer_urls(name).await.map_err(Setback::Call)?;
        let arrived = self.wait_until(self.wait, async |live| self.has_arrived(name, change, live).await).await;
        arrived.map(|()| Outcome::Done).map_err(|live| self.lost(name, &live))
    }

    /// Whether the member is healthy and runs with the change.
    async fn has_arrived(&self, name: &str, change: Change, live: &Live) -> bool {
        let shows_it = |member| {
            change.is_in_files(member, &self.contents, &self.journal.superseded) && change.is_running(member, live)
        };
        if !live.is_healthy(name) || !self.contents.member(name).is_some_and(shows_it) {
            return false;
        }
        // Not every change shows from outside.
        let before = self.journal.pending.as_ref().and_then(|pending| pending.process_start.clone());
        !change.needs_restart() || before.is_none() || self.process_start(name, live).await != before
    }

    pub async fn process_start(&self, name: &str, live: &Live) -> Option<String> {
        self.observer.process_start(live.seen(name)?).await
    }

    pub fn lost(&self, name: &str, live: &Live) -> Setback {
        let cause = match live.seen(name).filter(|seen| !seen.is_healthy()) {
            Some(seen) if seen.is_learner() => "it runs, and does not hear from the leader".to_owned(),
            Some(seen) => self.gate(live).cause(seen).0,
            None => "it still runs with its old files".to_owned(),
        };
        let waited = words::span(self.wait.try_into().unwrap_or_default());
        Setback::Lost(format!("member {name} did not catch up with its new files within {waited}: {cause}"))
    }

    /// A restart does not change the peer URLs that the cluster has stored.
    async fn store_peer_urls(&self, name: &str) -> Result<(), Finding> {
        let Some(member) = self.contents.member(name) else { return Ok(()) };
        let urls = BTreeSet::from_iter(member.advertised(Side::Peer));
        let is_stored = |live: &Live| {
            live.listed(member).is_some_and(|listed| listed.peer_endpoints().collect::<BTreeSet<_>>() == urls)
        };
        let call = async |client: &Client, live: &Live| {
            let id = live.listed(member).map_or(0, |listed| listed.id);
            client.set_peer_urls(id, urls.iter().map(ToString::to_string).collect()).await
        };
        self.ask_leader(&format!("store {} as the peer URL of {name}", words::list(&urls)), is_stored, call).await
    }

    /// Takes back the update under way, and says how that went.
    pub async fn put_back(&mut self, name: &MemberName) -> Result<String, Finding> {
        progress::step(format!("  putting back the previous files of {name}"));
        self.restore_files(name)?;
        // Without this member there may be no quorum to store its URL, until it is back.
        let live = self.observe().await;
        let mut is_stored = live.contact().is_some() && self.store_peer_urls(name).await.is_ok();
        if self.hook.is_none() {
            if is_stored {
                self.end_step()?;
            }
            let folder = self.contents.member_folder(name).display().to_string();
            let rest = if is_stored { "" } else { ", then run this command with --undo to put back its peer URL" };
            return Ok(format!("its previous files are back in {folder}: put them on its host and restart it{rest}"));
        }
        if live.is_healthy(name) && live.healthy().count() < live.voters() {
            return Ok(
                "its previous files are back in the folder, and it was not restarted, as another member is down"
                    .to_owned(),
            );
        }
        let applied = self.apply(Action::Restart, name).await;
        let limit = if applied.is_ok() { self.wait } else { self.observer.timeout };
        let is_back = self.wait_until(limit, async |live| live.is_healthy(name)).await.is_ok();
        is_stored = is_stored || (is_back && self.store_peer_urls(name).await.is_ok());
        if is_back && is_stored {
            self.end_step()?;
        }
        Ok(match (applied, is_back && is_stored) {
            (Ok(()), true) => "it has its previous files and peer URL again, and is healthy".to_owned(),
            (Err(_), true) => {
                "it is healthy, and its previous files are back in the folder; --apply failed to put them on its host"
                    .to_owned()
            }
            (_, false) => format!("its previous files are back in the folder, and {name} IS STILL DOWN"),
        })
    }

    fn restore_files(&mut self, name: &MemberName) -> Result<(), Finding> {
        let (backup, folder) = (self.backup_of(name), self.contents.member_folder(name));
        let Some(member) = self.contents.members.iter_mut().find(|member| member.name() == name) else { return Ok(()) };
        let undone = std::mem::replace(member, MemberFiles::read(&backup, member.placement.clone())?).files(&folder);
        let kept = member.files(&folder);
        self.contents.align_cluster_lists();
        self.save(FileSet::new())?;
        Ok(undone.keys().filter(|file| !kept.contains_key(*file)).try_for_each(|file| self.lock.remove(file))?)
    }

    /// There is no way back from this one, since the previous certificates have expired.
    pub async fn revive(&mut self, names: &[MemberName], live: &Live) -> Result<Outcome, Finding> {
        if !self.begin(&Step::Revive(names.to_vec()), live).await? {
            return Ok(Outcome::Refused);
        }
        let aftermath = "the new certificates stay in the folder";
        for name in names {
            self.apply(Action::Restart, name).await.map_err(|what| Setback::Apply(what).finding(aftermath))?;
        }
        let is_back = |name: &str, live: &Live| {
            live.is_healthy(name)
                && self.contents.member(name).is_some_and(|member| Change::Renew.is_running(member, live))
        };
        let behind = |live: &Live| names.iter().filter(|name| !is_back(name, live)).cloned().collect::<Vec<_>>();
        let limit = if self.hook.is_some() { self.wait } else { self.observer.timeout };
        match self.wait_until(limit, async |live| behind(live).is_empty()).await {
            Ok(()) => Ok(Outcome::Done),
            Err(live) if self.hook.is_none() => Ok(Outcome::Handed(Task::Copy, behind(&live))),
            Err(live) => Err(self.lost(behind(&live).first().map_or("", |name| name), &live).finding(aftermath)),
        }
    }
}
