//! The steps that add and remove a member.

use super::hook::Action;
use super::live::Live;
use super::restart::Setback;
use super::runner::{Outcome, Runner, Task};
use super::step::Step;
use crate::codes::change;
use crate::etcd::Client;
use crate::members::folder::{FileSet, Layout, MemberFiles, MemberName, MemberSpec};
use crate::members::settings::Side;
use crate::report::{Finding, Severity, progress};

impl Runner<'_> {
    /// The gate has seen that the folder's list of members is the cluster's, so `initial-cluster` is the live list.
    pub async fn join(&mut self, spec: &MemberSpec, live: &Live) -> Result<Outcome, Finding> {
        let is_resumed = self.journal.pending.is_some();
        if !self.begin(&Step::Join(spec.clone()), live).await? {
            return Ok(Outcome::Refused);
        }
        let Some(member) = self.contents.member(&spec.name).cloned() else { return Ok(Outcome::Done) };
        match self.bring_in(&member, is_resumed).await {
            Ok(outcome) => Ok(outcome),
            Err(setback) => Err(setback.finding(&self.take_out_again(&spec.name).await)),
        }
    }

    async fn bring_in(&self, member: &MemberFiles, is_resumed: bool) -> Result<Outcome, Setback> {
        let name = member.name();
        let add = async |client: &Client, _: &Live| {
            client.add_learner(member.advertised(Side::Peer).iter().map(ToString::to_string).collect()).await.map(drop)
        };
        let purpose = format!("add {name} as a learner");
        self.ask_leader(&purpose, |live| live.listed(member).is_some(), add).await.map_err(Setback::Call)?;

        let has_started = async |live: &Live| {
            let (Some(seen), Some(listed)) = (live.seen(name), live.listed(member)) else { return false };
            // With etcd's auth on, a learner cannot be logged in to. The promotion then does the waiting.
            seen.status().map_or(seen.is_learner(), |status| status.header.member_id == listed.id && status.leader != 0)
        };
        // The user may have started it a moment ago.
        let grace = if is_resumed && self.hook.is_none() { self.observer.timeout } else { Default::default() };
        if self.wait_until(grace, has_started).await.is_err() {
            if self.hook.is_none() {
                return Ok(Outcome::Handed(Task::Start, vec![name.clone()]));
            }
            self.apply(Action::Restart, name).await.map_err(Setback::Apply)?;
            progress::step(format!("  waiting for {name} to catch up"));
            let _waiting = progress::waiting("  waiting");
            self.wait_until(self.wait, has_started).await.map_err(|live| self.lost(name, &live))?;
        }

        let promote = async |client: &Client, live: &Live| {
            client.promote(live.listed(member).map_or(0, |listed| listed.id)).await
        };
        let is_voter = |live: &Live| live.listed(member).is_some_and(|listed| !listed.is_learner);
        self.ask_leader(&format!("promote {name}"), is_voter, promote).await.map_err(Setback::Call)?;
        self.wait_until(self.wait, async |live| live.is_healthy(name)).await.map_err(|live| self.lost(name, &live))?;
        Ok(Outcome::Done)
    }

    /// Takes back the addition under way, and says how that went.
    pub async fn take_out_again(&mut self, name: &MemberName) -> String {
        progress::step(format!("  taking {name} out again"));
        match self.take_out(name).await.and_then(|_| self.end_step()) {
            Ok(()) if matches!(self.contents.options.layout, Layout::InPlace { .. }) => {
                format!("{name} was taken out of the cluster again")
            }
            Ok(()) => format!(
                "{name} was taken out of the cluster again; see that it is stopped, \
                 and delete {} on its host before the next try",
                self.contents.options.layout.data_dir(name)
            ),
            Err(failure) => format!("taking it out again failed too: {}", failure.message),
        }
    }

    pub async fn leave(&mut self, name: &str) -> Result<Outcome, Finding> {
        self.note_pending(&Step::Leave(name.to_owned()), None);
        self.save(FileSet::new())?;
        let member = self.contents.member(name).cloned();
        let stopped = self.take_out(name).await?;
        if let Err(what) = &stopped {
            let finding = change::APPLY_FAILED
                .finding(format!("{what}; it has left the cluster all the same"), "stop and disable etcd on its host");
            self.report.add(finding.with_severity(Severity::Warning));
        }
        if let Some(member) = member {
            let (host, unit) = (&member.address.peer.host, &member.placement.unit);
            if self.hook.is_none() {
                self.report.say(format!("On {host}, run: systemctl disable --now {unit}"));
            }
            if let Some(data) = member
                .env
                .get("data-dir")
                .filter(|data| !self.contents.path.join("data").join(name).as_os_str().eq(*data))
            {
                self.report.say(format!(
                    "{data} on {host} still holds the cluster's data. Delete it before that host joins again."
                ));
            }
        }
        Ok(Outcome::Done)
    }

    /// Removes a member from the cluster and from the folder. The inner result is that of stopping it.
    async fn take_out(&mut self, name: &str) -> Result<Result<(), String>, Finding> {
        self.move_leader_off(name, &[]).await?;
        let id = |live: &Live| live.find(name, &self.contents).map(|listed| listed.id);
        let remove = async |client: &Client, live: &Live| client.remove(id(live).unwrap_or_default()).await;
        self.ask_leader(&format!("remove {name}"), |live| id(live).is_none(), remove).await?;
        let stopped = self.apply(Action::Stop, name).await;
        self.contents =
            Step::Leave(name.to_owned()).edit(&self.contents, &self.journal.superseded, jiff::Timestamp::now())?;
        self.save(FileSet::new())?;
        // A name that only the cluster knew may be no name for a folder.
        if let Ok(name) = name.parse::<MemberName>() {
            let backup = self.backup_of(&name);
            self.lock.rename(&self.contents.member_folder(&name), &backup)?;
            if let layout @ Layout::InPlace { .. } = &self.contents.options.layout {
                self.lock.rename(layout.data_dir(&name).as_path(), &backup.join("data"))?;
            }
        }
        Ok(stopped)
    }
}
