//! A lost quorum: start what is stopped if that is enough, and otherwise rebuild from the survivor with the longest log.

use std::fmt;
use std::path::{Path, PathBuf};

use etcd_data::{Identities, Log, Snapshot, Tool};
use host::files::{PartialFile, WriteError};
use host::{Disk, Local};
use observe::ClusterState;
use report::codes::{change, etcd, snapshot as codes};
use report::{Finding, Severity, Verb, progress};
use text::{Version, shell};

use super::steps::{Halt, Rebuilding, found, halt};
use crate::engine::{DataMoved, Gate, Procedure, Run, Runbook, Situation, Step, Turn, Undo, first_of};
use crate::runtime::{Activation, DataPaths, Task, TaskKind, Visit};
use crate::site::{Journal, Pending};

pub struct Recover {
    /// Even if starting members might be enough.
    pub rebuilds: bool,
    pub without: Vec<String>,
    pub etcdutl: Result<Tool, Finding>,
    pub etcd: Result<Tool, Finding>,
}

impl Procedure for Recover {
    fn command(&self) -> String {
        format!("recover{}{}", if self.rebuilds { " --rebuild" } else { "" }, super::without_flag(&self.without))
    }

    fn runbook(&self, situation @ Situation { journal, state, hosts, .. }: &Situation) -> Result<Runbook, Finding> {
        let pending = journal.pending.as_ref();
        if let Some(begun) = pending.filter(|pending| pending.step == StartStopped::KIND) {
            return Ok(Runbook::stage([StartStopped(begun.members.clone())]));
        }
        let is_begun = journal.is_in_flux || journal.has_taken(found::Found::KIND);
        if state.contact().is_some() && !is_begun {
            return Ok(Runbook::default().finding(still_down(situation)));
        }
        let voters = voters(situation);
        let with_data = hosts.iter().filter(|host| host.absence.is_none() && host.has_data != Some(false));
        let survivors: Vec<_> = with_data.map(|host| host.name.clone()).filter(|name| voters.contains(name)).collect();
        let running = halt::running(&voters, state);
        let stopped: Vec<_> = survivors.iter().filter(|name| !running.contains(name)).cloned().collect();
        let may_be_enough = running.len() + stopped.len() > voters.len() / 2;
        if may_be_enough && !self.rebuilds && !is_begun && pending.is_none() && !journal.has_taken(Halt::KIND) {
            return if stopped.is_empty() {
                Err(enough_run(&running))
            } else {
                Ok(Runbook::stage([StartStopped(stopped)]))
            };
        }
        if survivors.is_empty() && journal.snapshot.is_none() {
            return Err(no_survivor("no host that can be reached has a voter's data"));
        }

        let (rebuilding, etcd) = (Rebuilding::of(situation, &self.etcdutl)?, self.etcd.clone()?);
        let release = situation.state.versions().min();
        let misfits = [etcd].into_iter().chain(self.etcdutl.clone()).filter_map(|tool| tool.fits(release?).err());
        Ok(rebuilding
            .stop_all()
            .then(Runbook::stage([SaveSurvivor { among: survivors, etcd }]))
            .then(rebuilding.build(None))
            .caution("Writes that only the lost members held are gone. The present data is moved aside on each host.")
            .then(rebuilding.start_anew(situation))
            .finding(misfits))
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["The cluster has a quorum. The API servers need no restart.".to_owned()]
    }

    /// Once a new cluster is founded, starting the others with their old data would make two.
    fn supersedes(&self, last: &Journal) -> bool {
        !(last.is_in_flux && last.rebuild.is_some())
    }

    /// It saves the survivor's data itself.
    fn needs_snapshot(&self) -> bool {
        false
    }

    fn data_moved(&self) -> DataMoved {
        DataMoved::Everyones
    }

    fn absentees(&self, _journal: &Journal) -> Option<&[String]> {
        Some(&self.without)
    }
}

/// By a member that answers, or else as the folder last saw them.
fn voters(Situation { site, state, .. }: &Situation) -> Vec<String> {
    let is_former =
        state.clusters().keys().all(|id| site.known.former_cluster_ids.iter().any(|former| former.0 == *id));
    if !state.stored_list().is_empty() && !is_former {
        return state.stored_list().iter().filter(|listed| !listed.is_learner).map(|listed| listed.label()).collect();
    }
    let names = site.members.iter().map(|member| member.name().to_string());
    names.filter(|name| site.known.member_ids.is_empty() || site.known.member_ids.contains_key(name)).collect()
}

fn still_down(Situation { state, .. }: &Situation) -> Vec<Finding> {
    let warning = |name: &String| {
        let fix =
            format!("start it; if its data or its host is lost, run kubeadm-etcd members replace {}", shell(name));
        let message = format!("the cluster has a quorum, and member {name} is not healthy");
        change::MEMBER_DOWN.finding(message, fix).with_severity(Severity::Warning)
    };
    state.members.iter().filter(|member| !member.is_healthy()).map(|member| warning(&member.name)).collect()
}

fn enough_run(running: &[String]) -> Finding {
    etcd::NO_QUORUM.finding(
        format!("enough members run ({}), and they form no quorum, or show none to this machine", text::list(running)),
        "kubeadm-etcd members check --ssh names the cause, and members renew mends expired certificates; if it cannot be \
         mended, add --rebuild",
    )
}

fn no_survivor(message: &str) -> Finding {
    codes::NO_SURVIVOR.finding(message, "bring back a host that has the data, or run kubeadm-etcd members restore FILE")
}

struct StartStopped(Vec<String>);

impl StartStopped {
    const KIND: &str = "start-stopped";
}

impl fmt::Display for StartStopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: start etcd, with the data that it has", text::list(&self.0))
    }
}

impl Step for StartStopped {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        self.0.clone()
    }

    fn is_done(&self, _situation: &Situation) -> bool {
        false
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Repair)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([self.0.iter().filter_map(|name| gate.other_server_at(name)).collect()])
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let running = halt::running(&self.0, turn.state);
        let stopped = self.0.iter().filter(|name| !running.contains(name));
        let mut tasks: Vec<_> =
            stopped.filter_map(|name| run.install(name, Activation::Start).transpose()).collect::<Result<_, _>>()?;
        for task in &mut tasks {
            let condition = format!(
                "if its data is lost, leave it stopped, and add --without {} to this command",
                shell(&task.member.name)
            );
            task.instructions.insert(0, condition);
        }
        if tasks.is_empty() {
            progress::step("  waiting for a quorum; if they cannot start, end this, and add --rebuild");
        }
        if tasks.is_empty() && run.wait_until(run.with.wait, |state| self.unproven(run, state).is_empty()).is_err() {
            let fix = "read etcd's log on their hosts; if they cannot start, add --rebuild to this command";
            return Err(etcd::NO_QUORUM
                .finding(format!("starting {} brought no quorum within --wait", text::list(&self.0)), fix));
        }
        // A quorum is there before the last member is.
        let has_all = |state: &ClusterState| !tasks.is_empty() || self.0.iter().all(|name| state.is_healthy(name));
        if let Err(state) = run.wait_until(run.with.timeout * 3, has_all) {
            let down = self.0.iter().filter(|name| !state.is_healthy(name));
            run.summary.lines.extend(down.map(|name| {
                format!(
                    "Member {name} does not serve yet. If it never does: kubeadm-etcd members replace {}",
                    shell(name)
                )
            }));
        }
        Ok(tasks)
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        let has_quorum = state.healthy().any(|member| run.is_whole(&member.name, state));
        let is_left = run.with.runtime.is_automatic() && !run.has_acted;
        if has_quorum && !is_left { Vec::new() } else { self.members() }
    }

    fn undo(&self, _run: &mut Run) -> Result<Undo, Finding> {
        Ok(Undo::Done("those that were started keep running".to_owned()))
    }
}

/// `--force-new-cluster` is given only to an etcd on this machine, which works on a copy and takes no call.
struct SaveSurvivor {
    among: Vec<String>,
    etcd: Tool,
}

impl SaveSurvivor {
    const KIND: &str = "save-survivor";

    fn copy_of(run: &Run, name: &str) -> PathBuf {
        found::work_folder(&run.site).join("survivors").join(name)
    }

    /// Returns the copies that are left for the user to make.
    fn fetch(&self, run: &Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        if run.with.runtime.is_automatic() || !turn.is_resumed {
            Local::default().discard(&found::work_folder(&run.site))?;
        }
        let mut tasks = Vec::new();
        for member in self.among.iter().filter_map(|name| run.deployment(name)) {
            let copy = Self::copy_of(run, &member.name).join("member");
            if let Some(data) = run.data(&member.name)? {
                progress::step(format!("  copying the data of {}", member.name));
                data.copy_to(&copy)?;
            } else if !copy.exists() {
                let line = |(there, here): (PathBuf, PathBuf)| {
                    format!("copy {}/ to {}/ on this machine", there.display(), here.display())
                };
                let mut instructions: Vec<_> =
                    DataPaths::of(&member).into_iter().flat_map(|data| data.beside(&copy)).map(line).collect();
                instructions.push(format!("if its data is lost, only make the folder {}", copy.display()));
                tasks.push(Task { member, kind: TaskKind::CopyData, instructions });
            }
        }
        Ok(tasks)
    }

    fn best(&self, run: &mut Run) -> Result<(&String, Log), Finding> {
        let (known, mut logs, mut flaws) = (&run.site.known, Vec::new(), Vec::new());
        for name in &self.among {
            match Log::read(&Self::copy_of(run, name).join("member/wal")) {
                Ok(log) if known.cluster_id.is_some_and(|id| id.0 != log.cluster_id) => {
                    flaws.push(format!("{name}: it is another cluster's"))
                }
                Ok(log) => logs.push((name, log)),
                Err(error) => flaws.push(format!("{name}: {error}")),
            }
        }
        if logs.array_windows().any(|[(_, one), (_, other)]| one.cluster_id != other.cluster_id) {
            let fix = "name those that do not count with --without";
            return Err(change::FOLDER_MISMATCH.finding("the survivors hold the data of different clusters", fix));
        }
        run.summary.lines.extend(flaws.iter().map(|flaw| format!("Not used was the data of {flaw}.")));
        let best = logs.into_iter().rev().max_by_key(|(_, log)| log.reach);
        best.ok_or_else(|| no_survivor(&format!("no survivor's data is of use ({})", text::list(flaws))))
    }

    /// Gives the revision of the database, which then holds the whole log.
    fn replay(&self, copy: &Path, log: &Log, run: &Run) -> Result<i64, Finding> {
        let contents = || Snapshot::open(&copy.join("member/snap/db"), &Identities::default())?.header();
        let release = contents()?.cluster_version;
        release.map(|release| self.etcd.fits(release)).transpose()?;
        log.commit_all().map_err(|error| WriteError::io(copy, error))?;
        self.etcd.replay(copy, run.with.wait)?;
        let replayed = contents()?;
        // Before 3.5 the database notes only the entries that change a key.
        if release >= Some(Version::new(3, 5, 0)) && replayed.applied_index < Some(log.reach.1) {
            let message = format!("etcd did not apply the survivor's log up to its last entry, {}", log.reach.1);
            return Err(codes::PROGRAM.finding(message, format!("read {}", copy.join("etcd.log").display())));
        }
        Ok(replayed.revision)
    }
}

impl fmt::Display for SaveSurvivor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choice = if self.among.len() > 1 { "the one with the longest log" } else { "it, with its whole log" };
        write!(f, "{}: copy the data to this machine, and save a snapshot of {choice}", text::list(&self.among))
    }
}

impl Step for SaveSurvivor {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn is_pending(&self, pending: &Pending) -> bool {
        pending.step == Self::KIND
    }

    fn members(&self) -> Vec<String> {
        self.among.clone()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.snapshot.is_some()
    }

    /// If the members had to be stopped again, they may have taken writes.
    fn follows_up(&self) -> bool {
        true
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let refusal = |name| {
            change::HOST_OCCUPIED
                .finding(format!("member {name} runs again"), "stop it, and run the same command again")
        };
        first_of([halt::running(&self.among, gate.state).into_iter().map(refusal).collect()])
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let tasks = self.fetch(run, turn)?;
        if !tasks.is_empty() {
            return Ok(tasks);
        }
        let (name, log) = self.best(run)?;
        let (copy, undecided) = (Self::copy_of(run, name), log.undecided());
        progress::step(format!(
            "  replaying the log of {name}, up to entry {}, with {undecided} not yet marked as committed",
            log.reach.1
        ));
        let (revision, seen) = (self.replay(&copy, &log, run)?, run.site.known.revision);
        if revision < seen {
            let message =
                format!("the best survivor, {name}, is at revision {revision}, and the cluster had reached {seen}");
            let behind = no_survivor(&message);
            let behind = Finding { fix: format!("{}; or pass --allow {}", behind.fix, behind.code.name), ..behind };
            if run.with.policy.fails(&behind) {
                return Err(behind);
            }
            run.summary.found.add(behind);
        }
        let mut file = PartialFile::start(&run.site.path)?;
        etcd_data::seal(&copy.join("member/snap/db"), &mut file)
            .map_err(|error| WriteError::io(&run.site.path, error))?;
        let relative = run.unused_path("snapshots", ".db");
        let path = run.site.path.join(&relative);
        file.finish(&path)?;
        run.summary.actions.push(Verb::Created.of(path.display()));
        run.summary.lines.push(format!("The data is that of {name}, up to revision {revision}."));
        (run.journal.snapshot, run.journal.rebuild) = (Some(relative), None);
        Ok(Vec::new())
    }

    fn unproven(&self, run: &Run, _state: &ClusterState) -> Vec<String> {
        if run.has_acted { Vec::new() } else { self.members() }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        if run.with.runtime.is_automatic() {
            let _ = Local::default().discard(&found::work_folder(&run.site));
        }
        Ok(Undo::Done("the members stay stopped, with their data as it was".to_owned()))
    }
}
