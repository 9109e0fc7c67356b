//! The step that builds a new cluster's data from a snapshot, and puts it beside the seed member's
//! old data.

use std::path::PathBuf;

use etcd_client::Id;
use etcd_data::{Identities, Log, SeedMember, Snapshot, Tool};
use host::files::{self, PartialFile, WriteError};
use host::{Host, Local};
use jiff::Timestamp;
use member_config::Side;
use observe::ClusterState;
use report::codes::etcd;
use report::{Finding, progress};

use super::work_directory;
use crate::cluster_dir::{Change, RebuildPhase, Seed, SeedOrigin, StepKind};
use crate::engine::{Description, Gate, Rollback, Run, Situation, Step, Turn};
use crate::procedures::next_steps;
use crate::procedures::steps::StopMembers;
use crate::runtime::{HostOperation, Task};

/// No cluster takes this many writes in a second, so the clock gives a revision above all earlier
/// ones, without any state.
const REVISIONS_A_SECOND: i64 = 100_000;
/// In case the clock is behind, this leaves room above a revision that was seen, for the writes
/// after it.
const MARGIN: i64 = 1_000_000_000;

/// This is a snapshot that has been verified.
#[derive(Clone)]
pub struct SnapshotFile {
    /// This path is absolute.
    pub path: PathBuf,
    pub identities: Identities,
    pub checksum: Option<String>,
    /// Only a snapshot with metadata tells its cluster.
    pub cluster_id: Option<Id>,
}

pub(super) struct BuildSeedData {
    pub seed: String,
    /// None stands for the snapshot that this change has made from a survivor.
    pub file: Option<SnapshotFile>,
    pub etcdutl: Tool,
    pub stop: StopMembers,
}

impl Step for BuildSeedData {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_member(
            StepKind::BuildSeedData,
            &self.seed,
            "build new data from the snapshot, and put it beside the old",
        )
        .done_if(
            situation
                .journal
                .rebuild_phase()
                .and_then(RebuildPhase::seed)
                .is_some(),
        )
        .following_up()
        .on_hosts(HostOperation::Prepare)
    }

    /// Nothing is built for a cluster whose members then cannot be stopped.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        self.stop.precondition(gate)
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (file, origin) = self.source(run)?;
        let revision = self.build(&file, run, turn.state)?;
        let built = work_directory::built(&run.cluster_dir);
        let log = Log::read(&built.join("wal")).map_err(|error| WriteError::io(&built, error))?;
        if let Some(data) = run.data(&self.seed)? {
            progress::step(format!("  copying it to the host of {}", self.seed));
            data.stage(&built)?;
            work_directory::discard(&run.cluster_dir)?;
        }
        run.cluster_dir.known.note_former(file.cluster_id);
        let seed = Seed {
            member: self.seed.clone(),
            revision,
            cluster_id: Some(Id(log.cluster_id)),
            origin,
        };
        run.journal.change = Change::Rebuild(RebuildPhase::Staged { seed });
        Ok(Vec::new())
    }

    /// The copies take only room, so a failure to remove them is not worth hiding the first failure
    /// for.
    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        let _ = work_directory::discard(&run.cluster_dir);
        if let Ok(Some(data)) = run.data(&self.seed) {
            let _ = data.discard_staged();
        }
        let standing = if run.journal.has_completed(StepKind::StopMembers) {
            STILL_STOPPED
        } else {
            "no member was touched"
        };
        Ok(Rollback::Done(standing.to_owned()))
    }
}

/// Says how things stand after a failure between the stop and the swap.
pub(super) const STILL_STOPPED: &str = "the members stay stopped and disabled, with their data as \
                                        it was; run this command again to go on, or start and \
                                        enable them yourself";

impl BuildSeedData {
    fn source(&self, run: &Run) -> Result<(SnapshotFile, SeedOrigin), Finding> {
        if let Some(file) = &self.file {
            return Ok((
                file.clone(),
                SeedOrigin::Snapshot {
                    checksum: file.checksum.clone(),
                },
            ));
        }
        let saved = run.journal.rebuild_phase().and_then(RebuildPhase::survivor);
        let survivor =
            saved.ok_or_else(|| next_steps::first_run("recover", "no snapshot was saved"))?;
        let path = run.cluster_dir.path.join(&survivor.snapshot);
        let file = SnapshotFile {
            path,
            identities: Identities::default(),
            checksum: None,
            cluster_id: None,
        };
        Ok((file, SeedOrigin::Survivor(survivor.clone())))
    }

    /// Builds the data in the work directory, and returns the revision that it starts at.
    fn build(&self, file: &SnapshotFile, run: &Run, state: &ClusterState) -> Result<i64, Finding> {
        let mut snapshot = Snapshot::open(&file.path, &file.identities)?;
        let contents = snapshot.header()?;
        if contents.has_auth && run.env.login.is_none() && run.env.policy.fails(&locked_out()) {
            return Err(locked_out());
        }
        let shown = state
            .members
            .iter()
            .filter_map(|member| Some(member.status()?.header.revision));
        let revision = target_revision(
            run.env.clock.now(),
            shown.chain([contents.revision, run.cluster_dir.known.revision]),
        );

        let directory = work_directory::path(&run.cluster_dir);
        let failed = |error| WriteError::io(&directory, error);
        work_directory::discard(&run.cluster_dir)?;
        Local::default().create_private_dir(&directory)?;
        // Each run has a directory of its own, since an etcdutl may outlive a run that was killed.
        let scratch = tempfile::tempdir_in(&directory).map_err(failed)?;
        let mut decrypted = PartialFile::start(&directory)?;
        if snapshot.is_encrypted {
            snapshot.copy_to(&mut decrypted).map_err(failed)?;
        }
        let plain = if snapshot.is_encrypted {
            decrypted.path()
        } else {
            &file.path
        };

        let advertised = run
            .cluster_dir
            .member(&self.seed)
            .map_or_else(Vec::new, |member| member.advertised(Side::Peer));
        let token = hex::encode(pki::random_bytes::<16>()?);
        let member = SeedMember {
            name: &self.seed,
            peer_urls: advertised.iter().map(ToString::to_string).collect(),
            token: &token,
        };
        let data = scratch.path().join("data");
        self.etcdutl.restore(
            plain,
            snapshot.has_checksum(),
            &member,
            revision.saturating_sub(contents.last_row),
            &data,
        )?;
        files::rename(
            &data.join("member"),
            &work_directory::built(&run.cluster_dir),
        )?;
        Ok(revision)
    }
}

fn locked_out() -> Finding {
    etcd::AUTH_DENIED.finding(
        "etcd's auth is on in this data, and would hide the new cluster from us",
        "pass --user root, with the password that it then had in ETCDCTL_PASSWORD; or, if the \
         directory's client certificate has the root role, --allow etcd-auth-denied",
    )
}

/// Every watcher must find its revision compacted. One that finds it again, or still ahead, keeps a
/// stale cache.
fn target_revision(now: Timestamp, seen: impl Iterator<Item = i64>) -> i64 {
    seen.map(|revision| revision.saturating_add(MARGIN))
        .fold(now.as_second().saturating_mul(REVISIONS_A_SECOND), i64::max)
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
