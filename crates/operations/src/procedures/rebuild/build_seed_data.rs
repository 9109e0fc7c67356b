//! The step that builds a new cluster's data from a snapshot, and puts it beside the seed member's
//! old data.

use std::path::PathBuf;

use etcd_client::Id;
use etcd_data::{Identities, SeedMember};
use jiff::Timestamp;
use member_config::Side;
use report::Finding;
use text::Version;

use super::abandon::abandon;
use super::stop_cluster::StopCluster;
use super::work_directory;
use crate::cluster_dir::{Change, RebuildPhase, Seed, SeedOrigin, StepKind};
use crate::engine::{Description, Gate, Rollback, Run, Situation, Step, Turn};
use crate::procedures::next_steps;
use crate::runtime::{HostOperation, SeedOrder, Task};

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
    /// The seed member runs this version. Once the data is built, it no longer has to be known.
    pub version: Result<Version, Finding>,
    /// The snapshot or some member's data has reached this revision.
    pub highest_revision: i64,
    pub stop: StopCluster,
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
        .on_hosts(HostOperation::Prepare)
    }

    /// Nothing is built for a cluster whose members then cannot be stopped.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        self.stop.precondition(gate)
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (file, origin) = self.source(run)?;
        let shown = turn
            .state
            .members
            .iter()
            .filter_map(|member| Some(member.status()?.header.revision));
        let revision = target_revision(
            run.env.clock.now(),
            shown.chain([self.highest_revision, run.cluster_dir.known.revision]),
        );
        let advertised = run
            .cluster_dir
            .member(&self.seed)
            .map_or_else(Vec::new, |member| member.advertised(Side::Peer));
        let order = SeedOrder {
            snapshot: &file.path,
            identities: &file.identities,
            member: SeedMember {
                name: self.seed.clone(),
                peer_urls: advertised.iter().map(ToString::to_string).collect(),
                token: hex::encode(pki::random_bytes::<16>()?),
            },
            revision,
            version: self.version.clone()?,
        };
        work_directory::discard(run)?;
        let data = run.required_data(&self.seed)?;
        let cluster_id = data
            .stage(&order, &work_directory::path(run))
            .inspect_err(|_| drop(data.discard_staged()))?;
        work_directory::discard(run)?;
        // Until it is opened, the new data counts as no part of the cluster. So no later command
        // serves it by mistake.
        run.cluster_dir.known.note_former(Some(Id(cluster_id)));
        let seed = Seed {
            member: self.seed.clone(),
            revision,
            cluster_id: Some(Id(cluster_id)),
            origin,
        };
        run.journal.change = Change::Rebuild(RebuildPhase::Staged { seed });
        Ok(Vec::new())
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        abandon(run)
    }
}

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
        let file = SnapshotFile {
            path: run.cluster_dir.path.join(&survivor.snapshot),
            identities: run.snapshot_identities()?,
            checksum: None,
            cluster_id: None,
        };
        Ok((file, SeedOrigin::Survivor(survivor.clone())))
    }
}

/// Every watcher must find its revision compacted. One that finds it again, or still ahead, keeps a
/// stale cache.
///
/// The revision leaves the clock only if it must. A later repair may not see this cluster, and then
/// has only the clock to go by.
fn target_revision(now: Timestamp, seen: impl Iterator<Item = i64>) -> i64 {
    let by_clock = now.as_second().saturating_mul(REVISIONS_A_SECOND);
    seen.max()
        .filter(|highest| *highest >= by_clock)
        .map_or(by_clock, |highest| highest.saturating_add(MARGIN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_above_every_earlier_restore_whatever_the_clock() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = target_revision(at(1_800_000_000), [500].into_iter());
        assert!(target_revision(at(1_800_000_001), [500].into_iter()) > first + 99_000);
        assert_eq!(
            target_revision(at(1_800_000_060), [first + 500].into_iter()),
            first + 60 * REVISIONS_A_SECOND
        );
        assert!(target_revision(at(0), [500, first].into_iter()) >= first + MARGIN);
        // Clients that hold a revision as a floating-point number keep it exact.
        assert!(target_revision(at(8_000_000_000), [500].into_iter()) < 1 << 53);
    }
}
