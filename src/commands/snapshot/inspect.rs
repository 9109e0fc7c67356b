//! `snapshot inspect`

use std::path::Path;

use etcd_client::Member;
use etcd_data::{Contents, Identities, Metadata, Snapshot, Tally};
use jiff::Timestamp;
use report::{Failure, Findings, Report, Verdict, progress, table};
use serde_json::json;

/// This is a snapshot that was read to its end.
pub struct Inspected {
    pub snapshot: Snapshot,
    pub checksum: Option<String>,
    pub contents: Contents,
    pub metadata: Option<Metadata>,
    /// This is what the policy says of the findings about the file.
    pub verdict: Verdict,
}

impl Inspected {
    pub fn read(
        path: &Path,
        identities: &Identities,
        prefix: &str,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let _waiting = progress::waiting(format!("reading {}", path.display()));
        let mut snapshot = Snapshot::open(path, identities)?;
        let (checksum, contents) = snapshot.verify_during(|snapshot| snapshot.contents(prefix))?;
        let mut found = match &checksum {
            Some(_) => Findings::passed(format!("{} matches its SHA-256", path.display())),
            None => snapshot.unverified().into(),
        };
        let metadata = match Metadata::of(path, checksum.as_ref()) {
            Ok(metadata) => metadata,
            Err(finding) => {
                found.add(finding);
                None
            }
        };
        Ok(Self {
            snapshot,
            checksum,
            contents,
            metadata,
            verdict: report.weigh(found),
        })
    }

    pub fn tell(&self, now: Timestamp, report: &mut Report) {
        report.say_all(
            self.facts(now)
                .into_iter()
                .map(|(label, fact)| format!("{label:<9} {fact}")),
        );
        let row = |((resource, sealing), tally): (
            &(String, kubernetes_client::at_rest::Sealing),
            &Tally,
        )| {
            [
                resource.clone(),
                tally.keys.to_string(),
                text::size(tally.bytes),
                sealing.key().unwrap_or("-".to_owned()),
            ]
        };
        let rows: Vec<_> = self.contents.resources.iter().map(row).collect();
        report.say("");
        report.say_all(table(["RESOURCE", "KEYS", "SIZE", "ENCRYPTED BY"], &rows));
        report.set("snapshot", self.json());
    }

    fn facts(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        let Self {
            snapshot,
            checksum,
            contents,
            metadata,
            ..
        } = self;
        let saved = metadata.as_ref().map(
            |Metadata {
                 time,
                 member,
                 cluster_id,
                 ..
             }| {
                let age = text::span(now.duration_since(*time));
                format!(
                    "{}, {age} ago, from {member} of the cluster {:x}",
                    text::moment(*time),
                    cluster_id.0
                )
            },
        );
        let member = |member: &Member| {
            let role = if member.is_learner { ", a learner" } else { "" };
            (
                "Member",
                format!(
                    "{} ({:x}) at {}{role}",
                    member.label(),
                    member.id,
                    text::list(&member.peer_urls)
                ),
            )
        };
        let encryption = if snapshot.is_encrypted {
            ", encrypted with age"
        } else {
            ""
        };
        let mut facts = Vec::from_iter(saved.map(|saved| ("Saved", saved)));
        facts.extend(checksum.clone().map(|checksum| ("SHA-256", checksum)));
        facts.push((
            "Size",
            format!("{}{encryption}", text::size(snapshot.length)),
        ));
        facts.push((
            "Revision",
            format!(
                "{}, with {}",
                contents.revision,
                text::count(contents.keys() as usize, "key")
            ),
        ));
        facts.extend(
            contents
                .cluster_version
                .map(|version| ("etcd", format!("{}.{}", version.major, version.minor))),
        );
        facts.extend(contents.has_auth.then(|| ("Auth", "on".to_owned())));
        facts.extend(contents.members.iter().map(member));
        facts.push((
            "Alarms",
            text::list(
                contents
                    .alarms
                    .iter()
                    .map(|raised| format!("{} ({:x})", raised.alarm.name(), raised.member_id)),
            ),
        ));
        facts
    }

    fn json(&self) -> serde_json::Value {
        let Self {
            snapshot,
            checksum,
            contents,
            metadata,
            ..
        } = self;
        let member = |member: &Member| {
            json!({
            "name": member.name,
            "id": format!("{:x}", member.id),
            "peerUrls": member.peer_urls,
            "isLearner": member.is_learner})
        };
        let resources = contents.resources.iter().map(|((resource, sealing), Tally { keys, bytes })| {
            json!({"resource": resource, "keys": keys, "bytes": bytes, "encryptedBy": sealing.key()})
        });
        let alarms = contents.alarms.iter().map(
            |raised| json!({"alarm": raised.alarm, "memberId": format!("{:x}", raised.member_id)}),
        );
        json!({
            "path": snapshot.path.display().to_string(),
            "sha256": checksum,
            "encrypted": snapshot.is_encrypted,
            "revision": contents.revision,
            "keys": contents.keys(),
            "clusterVersion": contents.cluster_version.map(|version| version.to_string()),
            "auth": contents.has_auth,
            "members": Vec::from_iter(contents.members.iter().map(member)),
            "alarms": Vec::from_iter(alarms),
            "resources": Vec::from_iter(resources),
            "encryptionKeys": contents.encryption_keys(),
            "metadata": metadata,
        })
    }
}
