//! Back to a snapshot, under a revision so high that every watcher lists again.

use etcd_client::{Id, Member};
use etcd_data::Contents;
use jiff::Timestamp;
use report::codes::snapshot;
use report::{Finding, Location};
use text::shell;

use super::rebuild::{self, DataSource, DataToRestore, SnapshotFile};
use crate::cluster_dir::{Change, ClusterDirectory, Journal, RebuildPhase, SeedOrigin};
use crate::engine::{HostSurvey, Procedure, Run, Runbook, Scope, Situation};

pub struct Restore {
    pub source: SnapshotFile,
    pub contents: Contents,
    /// This says when the snapshot was saved, by its metadata or else by its file's time.
    pub saved: Timestamp,
    pub bytes: u64,
    pub without: Vec<String>,
}

impl Procedure for Restore {
    fn command(&self) -> String {
        format!(
            "restore {}{}",
            shell(self.source.path.display()),
            rebuild::without_flag(&self.without)
        )
    }

    fn continues(&self, last: &Journal) -> bool {
        rebuild::is_same_repair(&last.command, &self.command())
    }

    /// Another file at the same path begins the restore again.
    fn prepare(
        &self,
        _cluster_dir: &mut ClusterDirectory,
        journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        let origin = SeedOrigin::Snapshot {
            checksum: self.source.checksum.clone(),
        };
        let is_same_file = journal
            .rebuild_phase()
            .is_some_and(|phase| phase.seed().is_none_or(|seed| seed.origin == origin));
        if !is_same_file {
            *journal = Journal::new(self.command(), now);
            journal.change = Change::Rebuild(RebuildPhase::Begun);
        }
        Ok(Vec::new())
    }

    fn recheck(&self, run: &mut Run, hosts: &[HostSurvey]) -> Result<(), Finding> {
        rebuild::recheck(run, hosts)
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        let phase = situation
            .journal
            .rebuild_phase()
            .unwrap_or(&RebuildPhase::Begun);
        let mut runbook = Runbook::new();
        if !phase.has_served() {
            runbook = self
                .cautions(situation)
                .into_iter()
                .fold(runbook, Runbook::caution);
        }
        runbook = runbook.then(rebuild::runbook(
            situation,
            DataSource::Snapshot(self.source.clone(), &self.contents),
        )?);
        // The operator has answered these objections if the data has been built.
        if phase.seed().is_none() {
            runbook = runbook.findings(self.too_new(situation)?);
        }
        Ok(runbook)
    }

    fn examine(&self, run: &Run, situation: &Situation) -> Vec<Finding> {
        let data = DataToRestore {
            bytes: self.bytes,
            has_auth: self.contents.has_auth,
            version: self.contents.cluster_version,
            survivors: &[],
        };
        let has_data_built = situation
            .journal
            .rebuild_phase()
            .is_some_and(|phase| phase.seed().is_some());
        let foreign = self
            .other_cluster(situation)
            .filter(|_| !has_data_built && !is_seen_empty(run, situation));
        if let Some(finding) = foreign
            .as_ref()
            .filter(|finding| run.env.policy.fails(finding))
        {
            return vec![finding.clone()];
        }
        let mut findings = rebuild::check_readiness(run, situation, &data)
            .unwrap_or_else(|failure| vec![failure.fatal()]);
        findings.extend(foreign);
        findings
    }

    fn abandon(&self, run: &mut Run) -> Option<Result<String, Finding>> {
        rebuild::abandon_if_possible(run)
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec![
            "You do not need to restart the API servers: they reload their caches by themselves."
                .to_owned(),
        ]
    }

    fn supersedes(&self, _last: &Journal) -> bool {
        true
    }

    fn scope(&self) -> Scope<'_> {
        Scope::AllData {
            without: &self.without,
        }
    }
}

/// A cluster that was just made for the snapshot has nothing to lose.
fn is_seen_empty(run: &Run, situation: &Situation) -> bool {
    let member = situation.state.healthy_member();
    member.is_some_and(|member| matches!(run.env.cluster.holds_data(member), Ok(false)))
}

impl Restore {
    fn cautions(&self, Situation { state, now, .. }: &Situation) -> Vec<String> {
        let Contents {
            revision, members, ..
        } = &self.contents;
        let age = text::span(now.duration_since(self.saved));
        let keys = text::count(self.contents.keys() as usize, "key");
        let by = if self.source.cluster_id.is_none() {
            ", by its file's time"
        } else {
            ""
        };
        // Revisions count changes only while no restore has come between.
        let same = state
            .members
            .iter()
            .filter(|member| members.iter().any(|saved| Some(saved.id) == member.id()));
        let later = same
            .filter_map(|member| usize::try_from(member.status()?.header.revision - revision).ok())
            .max();
        let changes = later.map_or(String::new(), |count| {
            format!(" ({} so far)", text::count(count, "change"))
        });
        let mut cautions = vec![
            format!(
                "The snapshot is {age} old{by}, from {}. It holds {keys}, at revision {revision}.",
                text::moment(self.saved)
            ),
            format!(
                "EVERYTHING WRITTEN SINCE THEN IS LOST{changes}. The present data is moved aside \
                 on each host."
            ),
            "For some seconds, a controller may act on an object that is gone. To rule that out, stop the controller managers first.".to_owned(),
        ];
        let needed = self.contents.encryption_keys();
        cautions.extend((!needed.is_empty()).then(|| {
            format!(
                "The API servers need these encryption keys: {}.",
                text::list(needed)
            )
        }));
        cautions
    }

    fn too_new(&self, situation: &Situation) -> Result<Option<Finding>, Finding> {
        let saved = self.contents.cluster_version;
        let running = rebuild::seed_version(&rebuild::choose_seed(situation)?, situation, saved)?;
        Ok(saved
            .filter(|saved| saved.minor > running.minor)
            .map(|saved| {
                let message = format!(
                    "the snapshot is from etcd 3.{}, and the members run {running}",
                    saved.minor
                );
                snapshot::PROGRAM.finding(
                    message,
                    "upgrade the members first, or use an older snapshot",
                )
            }))
    }

    fn other_cluster(
        &self,
        Situation {
            cluster_dir, state, ..
        }: &Situation,
    ) -> Option<Finding> {
        let live = state.clusters().into_keys().map(Id);
        let ours: Vec<_> = cluster_dir
            .known
            .cluster_id
            .iter()
            .chain(&cluster_dir.known.former_cluster_ids)
            .copied()
            .chain(live)
            .collect();
        let is_ours = |saved: &Member| {
            let has_address = |url: &String| {
                cluster_dir
                    .members
                    .iter()
                    .any(|member| member.address.peer.is_address_of(url))
            };
            cluster_dir
                .known
                .member_ids
                .values()
                .any(|id| id.0 == saved.id)
                || saved.peer_urls.iter().any(has_address)
        };
        let evidence = match self.source.cluster_id.zip(ours.first()) {
            Some((id, _)) if ours.contains(&id) => return None,
            Some((id, own)) => format!(
                "it is from the cluster {:x}, and this one is {:x}",
                id.0, own.0
            ),
            None if self.contents.members.iter().any(is_ours) => return None,
            None => format!(
                "its members were at {}",
                text::list(
                    self.contents
                        .members
                        .iter()
                        .flat_map(|saved| &saved.peer_urls)
                )
            ),
        };
        let fix = "name the right file and directory; to move that cluster's data here, pass \
                   --allow snapshot-foreign";
        let finding = snapshot::FOREIGN.finding(
            format!("the snapshot is not from this cluster: {evidence}"),
            fix,
        );
        Some(finding.at(&Location::of_file(&self.source.path)))
    }
}
