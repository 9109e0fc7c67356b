//! Which snapshots of a directory may go. A good one is never traded for a bad one.

use std::path::Path;

use etcd_client::Id;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use report::Finding;
use report::codes::snapshot;
use serde::{Deserialize, Serialize};

use super::snapshot_store::name_start;
use super::{Metadata, Shelved};

/// Below this many keys, losing half of them says nothing. A new Kubernetes cluster has some hundred.
const FEWEST_KEYS: i64 = 20;

/// A snapshot stays if any of these keeps it. With all at zero, every one stays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub last: usize,
    /// This keeps the last snapshot of so many days that have one, in UTC.
    pub daily: usize,
    pub weekly: usize,
}

/// The cluster has lost data between two snapshots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    /// This is the time of the first snapshot after the loss.
    pub since: Timestamp,
    #[serde(flatten)]
    loss: Loss,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "of", rename_all = "camelCase")]
enum Loss {
    Revision { before: i64, after: i64 },
    Keys { before: i64, after: i64 },
}

impl Setback {
    /// Returns a new setback, or else the one that `earlier` still had.
    pub fn between(earlier: &Metadata, later: &Metadata) -> Option<Self> {
        let loss = match earlier.keys.zip(later.keys) {
            _ if later.revision < earlier.revision => Loss::Revision {
                before: earlier.revision,
                after: later.revision,
            },
            Some((before, after)) if before >= FEWEST_KEYS && after < before / 2 => {
                Loss::Keys { before, after }
            }
            _ => return earlier.setback.clone(),
        };
        Some(Self {
            since: later.time,
            loss,
        })
    }

    pub fn finding(&self, directory: &Path) -> Finding {
        let loss = match self.loss {
            Loss::Revision { before, after } => {
                format!("the revision went back from {before} to {after}")
            }
            Loss::Keys { before, after } => format!("only {after} of {before} keys were left"),
        };
        let message = format!(
            "the cluster has lost data: at {}, {loss}",
            text::moment(self.since)
        );
        let fix = format!(
            "restore the last snapshot from before the loss, with members restore. No older \
             snapshot is pruned until you accept the loss: run snapshot save once with --allow {}",
            snapshot::SETBACK.name
        );
        snapshot::SETBACK
            .finding(message, fix)
            .at(&report::Location::of_file(directory))
    }
}

/// Returns the sound snapshots that `save` has named for a cluster, the newest first.
pub fn history(
    snapshots: &[Shelved],
    cluster: Id,
    now: Timestamp,
) -> impl Iterator<Item = (&Path, &Metadata)> {
    snapshots.iter().filter_map(move |file| {
        let is_named_here = file
            .path
            .file_name()?
            .to_string_lossy()
            .starts_with(&name_start(cluster));
        let metadata = file
            .intact()
            .filter(|metadata| metadata.cluster_id == cluster)?;
        (is_named_here && !file.is_from_the_future(now)).then_some((file.path.as_path(), metadata))
    })
}

impl Retention {
    /// `history` has the newest first, and `saved` is the one that this run has added.
    pub fn outdated<'a>(self, history: &[(&'a Path, &Metadata)], saved: &Path) -> Vec<&'a Path> {
        if self == Self::default() {
            return Vec::new();
        }
        let date = |index: usize| history[index].1.time.to_zoned(TimeZone::UTC).date();
        let week = |index| {
            let date = date(index).iso_week_date();
            (date.year(), date.week())
        };
        let all = || 0..history.len();
        let kept: Vec<_> = all()
            .take(self.last)
            .chain(
                all()
                    .filter(|&index| index == 0 || date(index) != date(index - 1))
                    .take(self.daily),
            )
            .chain(
                all()
                    .filter(|&index| index == 0 || week(index) != week(index - 1))
                    .take(self.weekly),
            )
            // Snapshots without the PKI must not push out the last one that has it.
            .chain(all().find(|&index| history[index].1.pki_sha256.is_some()))
            .collect();

        // Of two runs at once, the earlier must not take the later one's snapshot, or they could
        // leave none.
        let mut older = history
            .iter()
            .enumerate()
            .skip_while(|(_, (path, _))| *path != saved);
        let setback = older
            .next()
            .and_then(|(_, (_, metadata))| metadata.setback.as_ref());
        older
            .filter(|(index, _)| !kept.contains(index))
            .filter(|(_, (_, metadata))| {
                setback.is_none_or(|setback| metadata.time >= setback.since)
            })
            .map(|(_, (path, _))| *path)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved_at(time: &str) -> Metadata {
        let format_1 = serde_json::json!({
            "formatVersion": 1, "time": format!("2030-{time}:00Z"), "clusterId": "1", "member": "a", "etcdVersion": "3.5.30",
            "revision": 100, "bytes": 1, "sha256": "", "encrypted": false, "encryptionKeys": [],
        });
        serde_json::from_value(format_1).unwrap()
    }

    #[test]
    fn each_rule_keeps_the_last_of_its_periods() {
        // 14 January 2030 is a Monday.
        let times = [
            "01-15T09:00",
            "01-15T08:00",
            "01-15T07:00",
            "01-14T23:00",
            "01-14T22:00",
            "01-13T12:00",
            "01-12T12:00",
            "01-01T12:00",
        ];
        let saved = times.map(saved_at);
        let history: Vec<_> = times.iter().map(Path::new).zip(&saved).collect();
        let kept = |last, daily, weekly| {
            let outdated = Retention {
                last,
                daily,
                weekly,
            }
            .outdated(&history, history[0].0);
            Vec::from_iter((0..times.len()).filter(|index| !outdated.contains(&history[*index].0)))
        };
        assert_eq!(kept(2, 0, 0), [0, 1]);
        assert_eq!(kept(0, 3, 0), [0, 3, 5]);
        assert_eq!(kept(0, 0, 3), [0, 5, 7]);
        assert_eq!(kept(2, 2, 2), [0, 1, 3, 5]);
        assert_eq!(kept(0, 0, 0).len(), times.len());
    }
}
