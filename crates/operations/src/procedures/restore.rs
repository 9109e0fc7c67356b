//! Back to a snapshot, under a revision so high that every watcher lists again.

use jiff::Timestamp;

use etcd_client::{Id, Member};
use etcd_data::{Contents, Tool};
use report::codes::snapshot;
use report::{Finding, Location};
use text::shell;

use super::steps::{Rebuilding, Source};
use crate::engine::{DataMoved, Procedure, Runbook, Situation};
use crate::site::{Journal, Site};

pub struct Restore {
    /// Verified, and with an absolute path.
    pub source: Source,
    pub contents: Contents,
    /// By its metadata, or else by its file.
    pub saved: Timestamp,
    pub etcdutl: Result<Tool, Finding>,
    pub without: Vec<String>,
}

impl Procedure for Restore {
    fn command(&self) -> String {
        format!("restore {}{}", shell(self.source.path.display()), super::without_flag(&self.without))
    }

    fn prepare(&self, _site: &mut Site, journal: &mut Journal, now: Timestamp) -> Result<Vec<Finding>, Finding> {
        if journal.rebuild.as_ref().is_some_and(|begun| begun.checksum != self.source.checksum) {
            *journal = Journal::new(self.command(), now);
        }
        Ok(Vec::new())
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        let rebuilding = Rebuilding::of(situation, &self.etcdutl)?;
        let runbook = rebuilding
            .build(Some(self.source.clone()))
            .then(rebuilding.stop_all())
            .then(rebuilding.start_anew(situation));
        let is_begun = situation.journal.rebuild.is_some();
        let objections =
            [self.misfit(situation), self.foreignness(situation)].into_iter().flatten().filter(|_| !is_begun);
        let cautions =
            self.cautions(situation).into_iter().filter(|_| !situation.journal.has_taken(super::steps::Found::KIND));
        Ok(cautions.fold(Runbook::default(), Runbook::caution).then(runbook).finding(objections))
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec![
            "The API servers need no restart: their watchers find the old revisions compacted, and list again."
                .to_owned(),
        ]
    }

    fn supersedes(&self, _last: &Journal) -> bool {
        true
    }

    /// The data that it replaces is moved aside, and the cluster may be in no state to give one.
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

impl Restore {
    fn cautions(&self, Situation { state, now, .. }: &Situation) -> Vec<String> {
        let Contents { revision, members, .. } = &self.contents;
        let (age, keys) =
            (text::span(now.duration_since(self.saved)), text::count(self.contents.keys() as usize, "key"));
        let by = if self.source.cluster_id.is_none() { ", by its file's time" } else { "" };
        // Revisions count changes only while no restore has come between.
        let same = state.members.iter().filter(|member| members.iter().any(|saved| Some(saved.id) == member.id()));
        let later = same.filter_map(|member| usize::try_from(member.status()?.header.revision - revision).ok()).max();
        let changes = later.map_or(String::new(), |count| format!(" ({} so far)", text::count(count, "change")));
        let mut cautions = vec![
            format!(
                "The snapshot is {age} old{by}, from {}. It holds {keys}, at revision {revision}.",
                text::moment(self.saved)
            ),
            format!(
                "EVERYTHING WRITTEN SINCE THEN IS LOST to the cluster{changes}. The present data is moved aside on each host."
            ),
        ];
        let needed = self.contents.encryption_keys();
        cautions.extend(
            (!needed.is_empty())
                .then(|| format!("The API servers need these encryption keys: {}.", text::list(needed))),
        );
        cautions
    }

    fn misfit(&self, situation: &Situation) -> Option<Finding> {
        let (saved, running) = (self.contents.cluster_version, situation.state.versions().min());
        if let Some((saved, running)) = saved.zip(running).filter(|(saved, running)| saved.minor > running.minor) {
            let message = format!("the snapshot is from etcd 3.{}, and the members run {running}", saved.minor);
            return Some(snapshot::PROGRAM.finding(message, "upgrade the members first, or take an older snapshot"));
        }
        self.etcdutl.as_ref().ok()?.fits(running.or(saved)?).err()
    }

    fn foreignness(&self, Situation { site, state, .. }: &Situation) -> Option<Finding> {
        let live = state.clusters().into_keys().map(Id);
        let ours: Vec<_> =
            site.known.cluster_id.iter().chain(&site.known.former_cluster_ids).copied().chain(live).collect();
        let is_ours = |saved: &Member| {
            let has_address = |url: &String| site.members.iter().any(|member| member.address.peer.is_address_of(url));
            site.known.member_ids.values().any(|id| id.0 == saved.id) || saved.peer_urls.iter().any(has_address)
        };
        let evidence = match self.source.cluster_id.filter(|_| !ours.is_empty()) {
            Some(id) if ours.contains(&id) => return None,
            Some(id) => format!("it is of the cluster {:x}, and this one is {:x}", id.0, ours.first()?.0),
            None if self.contents.members.iter().any(is_ours) => return None,
            None => format!(
                "its members were at {}",
                text::list(self.contents.members.iter().flat_map(|saved| &saved.peer_urls))
            ),
        };
        let fix = "name the right file and folder; to move that cluster's data here, pass --allow snapshot-foreign";
        let finding = snapshot::FOREIGN.finding(format!("the snapshot is not of this cluster: {evidence}"), fix);
        Some(finding.at(&Location::of_file(&self.source.path)))
    }
}
