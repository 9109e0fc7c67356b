//! The steps that found a new cluster on one member, from a snapshot.

use std::fmt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use etcd_client::Id;
use etcd_data::{Contents, Founder, Identities, Snapshot, Tool};
use host::files::{self, PartialFile, WriteError};
use host::{Disk, Local};
use member_config::Side;
use observe::ClusterState;
use report::codes::{change, etcd};
use report::{Finding, progress};

use super::halt::{self, Halt};
use crate::engine::{Gate, Run, Situation, Step, Turn, Undo, currency};
use crate::runtime::{Activation, DataPaths, Task, Visit};
use crate::site::{FileSet, Journal, Rebuild, Site};

/// No cluster takes this many writes in a second, so the clock gives a revision above all earlier ones, without any state.
const REVISIONS_A_SECOND: i64 = 100_000;
/// Above a revision that was seen, for the writes after it, in case the clock is behind.
const MARGIN: i64 = 1_000_000_000;

/// In the cluster folder, for the copies that a repair works on.
pub fn work_folder(site: &Site) -> PathBuf {
    site.path.join("repair")
}

fn built(site: &Site) -> PathBuf {
    work_folder(site).join("restored")
}

/// Every watcher must find its revision compacted. One that finds it again, or still ahead, keeps a stale cache.
fn target_revision(now: Timestamp, seen: impl Iterator<Item = i64>) -> i64 {
    seen.map(|revision| revision.saturating_add(MARGIN))
        .fold(now.as_second().saturating_mul(REVISIONS_A_SECOND), i64::max)
}

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub identities: Identities,
    /// As it was verified.
    pub checksum: Option<String>,
    pub cluster_id: Option<Id>,
}

/// Everything that can fail or take long, so that a restore does it before it stops anything.
pub struct Build {
    pub founder: String,
    /// None for the snapshot that the change itself has saved.
    pub source: Option<Source>,
    pub etcdutl: Tool,
    pub halt: Halt,
}

impl Build {
    const KIND: &str = "build-data";

    fn restore(&self, source: &Source, rebuild: &mut Rebuild, run: &Run, state: &ClusterState) -> Result<(), Finding> {
        let (folder, name) = (work_folder(&run.site), self.founder.as_str());
        let failed = |error| WriteError::io(&folder, error);
        let mut snapshot = Snapshot::open(&source.path, &source.identities)?;
        let Contents { revision, last_row, has_auth, .. } = snapshot.header()?;
        let locked_out = etcd::AUTH_DENIED.finding(
            "etcd's auth is on in this data, and would hide the new cluster from us",
            "pass --user root, with the password that it then had in ETCDCTL_PASSWORD; or, if the folder's client certificate \
             has the root role, --allow etcd-auth-denied",
        );
        if has_auth && run.with.login.is_none() && run.with.policy.fails(&locked_out) {
            return Err(locked_out);
        }
        let shown = state.members.iter().filter_map(|member| Some(member.status()?.header.revision));
        rebuild.revision = target_revision(run.with.clock.now(), shown.chain([revision, run.site.known.revision]));
        Local::default().discard(&folder)?;
        std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
            .create(&folder)
            .map_err(failed)?;
        // Its own folder each time, since an etcdutl may outlive a run that was killed.
        let (scratch, mut plain) = (tempfile::tempdir_in(&folder).map_err(failed)?, PartialFile::start(&folder)?);
        if snapshot.is_encrypted {
            snapshot.copy_to(&mut plain).map_err(failed)?;
        }
        let peer_urls = run
            .site
            .member(name)
            .iter()
            .flat_map(|member| member.advertised(Side::Peer))
            .map(|url| url.to_string())
            .collect();
        let token = hex::encode(pki::random_bytes::<16>()?);
        let (file, data) =
            (if snapshot.is_encrypted { plain.path() } else { &source.path }, scratch.path().join("data"));
        let bump = rebuild.revision.saturating_sub(last_row);
        self.etcdutl.restore(
            file,
            snapshot.has_checksum(),
            &Founder { name, peer_urls, token: &token },
            bump,
            &data,
        )?;
        Ok(files::rename(&data.join("member"), &built(&run.site))?)
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: build new data from the snapshot, and put it beside the old", self.founder)
    }
}

impl Step for Build {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        vec![self.founder.clone()]
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.rebuild.is_some()
    }

    fn follows_up(&self) -> bool {
        true
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Repair)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        self.halt.precondition(gate)
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let own = run.journal.snapshot.as_ref().map(|file| run.site.path.join(file));
        let own = own.map(|path| Source { path, identities: Identities::default(), checksum: None, cluster_id: None });
        let source = self.source.clone().or(own).ok_or_else(|| super::first_run("recover", "no snapshot was saved"))?;
        let mut rebuild = Rebuild { founder: self.founder.clone(), revision: 0, checksum: source.checksum.clone() };
        self.restore(&source, &mut rebuild, run, turn.state)?;
        if let Some(data) = run.data(&self.founder)? {
            progress::step(format!("  copying it to the host of {}", self.founder));
            data.stage(&built(&run.site))?;
            Local::default().discard(&work_folder(&run.site))?;
        }
        run.site.known.note_former(source.cluster_id);
        run.journal.rebuild = Some(rebuild);
        Ok(Vec::new())
    }

    fn unproven(&self, run: &Run, _state: &ClusterState) -> Vec<String> {
        if run.journal.rebuild.is_some() { Vec::new() } else { self.members() }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        let _ = Local::default().discard(&work_folder(&run.site));
        let _ = run.data(&self.founder).map(|data| data.map(|data| data.discard_staged()));
        let is_stopped = run.journal.has_taken(Halt::KIND);
        Ok(Undo::Done(
            if is_stopped { "the members stay stopped, with their data as it was" } else { "no member was touched" }
                .to_owned(),
        ))
    }
}

pub struct Found {
    pub founder: String,
    pub halt: Halt,
}

impl Found {
    pub const KIND: &str = "found";

    /// Only the new cluster has reached that revision.
    fn serves(&self, journal: &Journal, state: &ClusterState) -> bool {
        let member = state.member(&self.founder).filter(|member| member.is_healthy());
        let shown = member.and_then(|member| member.answer()?.revision.or(Some(member.status()?.header.revision)));
        shown.zip(journal.rebuild.as_ref()).is_some_and(|(shown, rebuild)| shown >= rebuild.revision)
    }

    fn copy_by_hand(task: &Task, built: &Path) -> Vec<String> {
        let owner = task.member.user.as_deref().unwrap_or("the user that etcd runs as");
        let copy = |(there, here): (PathBuf, PathBuf)| {
            format!("copy {}/ to {}/, owned by {owner}", here.display(), there.display())
        };
        DataPaths::of(&task.member).into_iter().flat_map(|data| data.beside(built)).map(copy).collect()
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: move its data aside, start it alone with the new data", self.founder)
    }
}

impl Step for Found {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        vec![self.founder.clone()]
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.has_taken(Self::KIND)
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Repair)
    }

    fn is_in_flux(&self) -> bool {
        true
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let others: Vec<_> = self.halt.members.iter().filter(|name| **name != self.founder).cloned().collect();
        let refusal = |name: String| {
            let message = format!("member {name} runs again, with the old data");
            change::HOST_OCCUPIED.finding(message, "stop it, and run the same command again").fatal()
        };
        halt::running(&others, gate.state).into_iter().map(refusal).collect()
    }

    /// A member that loses its data must not found a cluster again, and all will have new IDs.
    fn edit(&self, site: &Site, _journal: &Journal, _now: Timestamp) -> Result<Site, Finding> {
        let mut site = site.clone();
        site.note_new_membership();
        site.known.forget_cluster();
        Ok(site)
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let name = &self.founder;
        let is_starting =
            turn.is_resumed && run.wait_until(run.with.timeout, |state| self.serves(&run.journal, state)).is_ok();
        if is_starting {
            return Ok(Vec::new());
        }
        if let Some(data) = run.data(name)? {
            // It may have been started since, with the old data.
            if turn.is_resumed {
                halt::stop(run, &self.members())?;
            }
            let moved = data.swap(&halt::ending(run))?;
            run.tell_moved(name, moved);
        }
        let Some(mut task) = run.install(name, Activation::Start)? else { return Ok(Vec::new()) };
        let first = [Halt::by_hand(run, &task.member)?, Self::copy_by_hand(&task, &built(&run.site))].concat();
        task.instructions.splice(0..0, first);
        Ok(vec![task])
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        if self.serves(&run.journal, state) { Vec::new() } else { self.members() }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        if self.serves(&run.journal, &run.observe()) {
            return Ok(Undo::Impossible(Some("it serves the new data, and may have taken writes")));
        }
        progress::step(format!("  putting back the previous data of {}", self.founder));
        halt::stop(run, &self.members())?;
        run.data(&self.founder)?
            .map(|data| data.swap_back(&halt::ending(run)).and_then(|()| data.discard_staged()))
            .transpose()?;
        let outcome = halt::start_again(run, &self.halt.members)?;
        run.journal = Journal::new(run.journal.command.clone(), run.with.clock.now());
        Ok(outcome)
    }
}

/// Clears what came with the snapshot and belongs to the old cluster.
pub struct TakeOver(pub String);

impl TakeOver {
    const KIND: &str = "take-over";
}

impl fmt::Display for TakeOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: disarm the alarms that came with the data", self.0)
    }
}

impl Step for TakeOver {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.has_taken(Self::KIND)
    }

    fn is_in_flux(&self) -> bool {
        true
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let refusal = || {
            let message = format!("member {}, which has the new data, does not serve", self.0);
            change::MEMBER_DOWN.finding(
                message,
                format!("start it; if its host is lost, restore again with --without {}", text::shell(&self.0)),
            )
        };
        Vec::from_iter((!gate.state.is_healthy(&self.0)).then(|| refusal().fatal()))
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let state = run.disarm_stale_alarms()?;
        run.break_lock(&state)?;
        currency::note(&mut run.site, &state);
        Local::default().discard(&work_folder(&run.site))?;
        progress::step("  the cluster takes writes again");
        run.save(FileSet::new()).map(|()| Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_above_every_earlier_restore_whatever_the_clock() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = target_revision(at(1_800_000_000), [500].into_iter());
        assert!(target_revision(at(1_800_000_001), [500].into_iter()) > first + 99_000);
        assert!(target_revision(at(0), [500, first].into_iter()) >= first + MARGIN);
        // Clients that hold a revision as a floating-point number keep it exact.
        assert!(target_revision(at(8_000_000_000), [500].into_iter()) < 1 << 53);
    }
}
