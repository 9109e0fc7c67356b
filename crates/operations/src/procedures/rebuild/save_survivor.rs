//! The step that makes a snapshot from the surviving member with the longest log.
//!
//! `--force-new-cluster` is given only to an etcd on this machine, which works on a copy and takes
//! no call.

use std::path::Path;

use etcd_data::{Identities, Log, Snapshot, Tool};
use host::files::{PartialFile, WriteError};
use report::codes::{change, snapshot};
use report::{Finding, Verb, progress};
use text::Version;

use super::build_seed_data::STILL_STOPPED;
use super::work_directory;
use crate::cluster_dir::{Change, RebuildPhase, StepKind, Survivor};
use crate::engine::{Description, Gate, Rollback, Run, Situation, Step, Turn, first_of};
use crate::procedures::steps::stop_members::may_run;
use crate::runtime::{CopiedDir, Task, TaskKind};

pub(super) struct SaveSurvivor {
    pub among: Vec<String>,
    pub etcd: Tool,
}

struct Candidate<'a> {
    name: &'a str,
    log: Log,
}

pub fn no_survivor(message: &str) -> Finding {
    snapshot::NO_SURVIVOR.finding(
        message,
        "bring back a host that has the data, or run kubeadm-etcd members restore FILE",
    )
}

impl Step for SaveSurvivor {
    fn describe(&self, situation: &Situation) -> Description {
        let choice = if self.among.len() > 1 {
            "the one with the longest log"
        } else {
            "it, with its whole log"
        };
        let action = format!("copy the data to this machine, and save a snapshot of {choice}");
        Description::of_members(StepKind::SaveSurvivor, &self.among, &action)
            .done_if(
                situation
                    .journal
                    .rebuild_phase()
                    .and_then(RebuildPhase::survivor)
                    .is_some(),
            )
            // If the members had to be stopped again, they may have taken writes.
            .following_up()
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let refusal = |name| {
            change::HOST_OCCUPIED.finding(
                format!("member {name} runs again"),
                "stop it, and run the same command again",
            )
        };
        first_of([may_run(&self.among, gate.state)
            .into_iter()
            .map(refusal)
            .collect()])
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let tasks = self.fetch_copies(run, turn)?;
        if !tasks.is_empty() {
            return Ok(tasks);
        }
        let Candidate { name, log } = self.longest_log(run)?;
        let position = log.last;
        let copy = work_directory::survivor(&run.cluster_dir, name);
        progress::step(format!(
            "  replaying the log of {name}, up to entry {}, with {} not yet marked as committed",
            position.index,
            log.undecided()
        ));
        let revision = self.replay(&copy, &log, run)?;
        refuse_if_behind(run, name, revision)?;

        let mut file = PartialFile::start(&run.cluster_dir.path)?;
        etcd_data::seal(&copy.join("member/snap/db"), &mut file)
            .map_err(|error| WriteError::io(&run.cluster_dir.path, error))?;
        let snapshot = run.unused_path("snapshots", ".db")?;
        file.finish(&run.cluster_dir.path.join(&snapshot))?;
        run.summary
            .actions
            .push(Verb::Created.of(run.cluster_dir.path.join(&snapshot).display()));
        run.summary.lines.push(format!(
            "The data is that of {name}, up to revision {revision}."
        ));
        run.journal.change = Change::Rebuild(RebuildPhase::SurvivorSaved {
            survivor: Survivor {
                snapshot,
                log: Some(position),
            },
        });
        Ok(Vec::new())
    }

    /// Copies that the operator has made by hand are kept.
    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        if run.env.transport.is_automatic() {
            let _ = work_directory::discard(&run.cluster_dir);
        }
        Ok(Rollback::Done(STILL_STOPPED.to_owned()))
    }
}

impl SaveSurvivor {
    /// Returns the copies that are left for the operator to make.
    fn fetch_copies(&self, run: &Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        if run.env.transport.is_automatic() || !turn.is_resumed {
            work_directory::discard(&run.cluster_dir)?;
        }
        let mut tasks = Vec::new();
        for member in self.among.iter().filter_map(|name| run.deployment(name)) {
            let copy = work_directory::survivor(&run.cluster_dir, &member.name).join("member");
            if let Some(data) = run.data(&member.name)? {
                progress::step(format!("  copying the data of {}", member.name));
                data.copy_to(&copy)?;
            } else if !run.env.host.exists(&copy)? {
                let line = |dir: CopiedDir| {
                    format!(
                        "copy {}/ to {}/ on this machine",
                        dir.on_host.display(),
                        dir.in_copy.display()
                    )
                };
                let mut instructions = Vec::from(member.data_layout()?.copied_to(&copy).map(line));
                instructions.push(format!(
                    "if its data is lost, only make the directory {}",
                    copy.display()
                ));
                tasks.push(Task {
                    member,
                    kind: TaskKind::CopyData,
                    instructions,
                });
            }
        }
        Ok(tasks)
    }

    fn longest_log(&self, run: &mut Run) -> Result<Candidate<'_>, Finding> {
        let mut candidates = Vec::new();
        let mut flaws = Vec::new();
        for name in &self.among {
            match Log::read(&work_directory::survivor(&run.cluster_dir, name).join("member/wal")) {
                Ok(log)
                    if run
                        .cluster_dir
                        .known
                        .cluster_id
                        .is_some_and(|id| id.0 != log.cluster_id) =>
                {
                    flaws.push(format!("{name}: it is another cluster's"))
                }
                Ok(log) => candidates.push(Candidate { name, log }),
                Err(error) => flaws.push(format!("{name}: {error}")),
            }
        }
        if candidates
            .array_windows()
            .any(|[one, other]| one.log.cluster_id != other.log.cluster_id)
        {
            let fix = "name those that do not count with --without";
            return Err(change::DIRECTORY_MISMATCH
                .finding("the survivors hold the data of different clusters", fix));
        }
        run.summary.lines.extend(
            flaws
                .iter()
                .map(|flaw| format!("Not used was the data of {flaw}.")),
        );
        let longest = candidates
            .into_iter()
            .rev()
            .max_by_key(|candidate| candidate.log.last);
        longest.ok_or_else(|| {
            no_survivor(&format!(
                "no survivor's data is of use ({})",
                text::list(flaws)
            ))
        })
    }

    /// Returns the revision of the database, which then holds the whole log.
    fn replay(&self, copy: &Path, log: &Log, run: &Run) -> Result<i64, Finding> {
        let contents =
            || Snapshot::open(&copy.join("member/snap/db"), &Identities::default())?.header();
        let release = contents()?.cluster_version;
        if let Some(release) = release {
            self.etcd.fits(release)?;
        }
        log.commit_all()
            .map_err(|error| WriteError::io(copy, error))?;
        self.etcd.replay(copy, run.env.wait)?;

        let replayed = contents()?;
        let last_entry = log.last.index;
        // Before 3.5 the database notes only the entries that change a key.
        if release >= Some(Version::new(3, 5, 0)) && replayed.applied_index < Some(last_entry) {
            let message =
                format!("etcd did not apply the survivor's log up to its last entry, {last_entry}");
            return Err(snapshot::PROGRAM
                .finding(message, format!("read {}", copy.join("etcd.log").display())));
        }
        Ok(replayed.revision)
    }
}

/// A survivor below a revision that the cluster is known to have reached would lose acknowledged
/// writes.
fn refuse_if_behind(run: &mut Run, name: &str, revision: i64) -> Result<(), Finding> {
    let reached = run.cluster_dir.known.revision;
    if revision >= reached {
        return Ok(());
    }
    let mut behind = no_survivor(&format!(
        "the best survivor, {name}, is at revision {revision}, and the cluster had reached \
         {reached}"
    ));
    behind.fix += &format!("; or pass --allow {}", behind.code.name);
    if run.env.policy.fails(&behind) {
        return Err(behind);
    }
    run.summary.found.add(behind);
    Ok(())
}
