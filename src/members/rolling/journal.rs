//! `change.json`: what the running cluster cannot tell the next run about the latest change.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Goal;
use super::step::Step;
use crate::codes::change;
use crate::etcd::Identity;
use crate::files::{Batch, Mode};
use crate::members::folder::Contents;
use crate::members::settings::Side;
use crate::pki;
use crate::report::Finding;
use crate::words::DAY;

const FILE: &str = "change.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub goal: Goal,
    /// In seconds since 1970.
    started: i64,
    pub finished: bool,
    /// Relative to the cluster folder.
    pub snapshot: Option<PathBuf>,
    pub superseded: Superseded,
    pub pending: Option<Pending>,
}

/// A step that was begun and has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub step: Step,
    /// Where the member's previous files are kept, relative to the cluster folder.
    pub backup: PathBuf,
    /// When the member's process had started, as it reported before the step.
    pub process_start: Option<String>,
}

/// The fingerprints of the certificates that a renewal is to replace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Superseded(Vec<String>);

impl Superseded {
    fn add(&mut self, contents: &Contents, is_due: impl Fn(&Identity) -> bool) {
        let members = contents.members.iter().flat_map(|member| Side::BOTH.map(|side| member.pair(side)));
        let pairs = members.chain([contents.control_plane.client.as_ref()]).flatten();
        self.0.extend(pairs.filter(|pair| is_due(pair)).map(fingerprint));
    }

    pub fn holds(&self, pair: &Identity) -> bool {
        self.0.contains(&fingerprint(pair))
    }
}

fn fingerprint(pair: &Identity) -> String {
    pair.chain.first().map(|leaf| pki::sha256_hex(&leaf.der)).unwrap_or_default()
}

impl Journal {
    pub fn read(cluster_folder: &Path) -> Result<Option<Self>, Finding> {
        let Some(source) = crate::input::read_if_present(&cluster_folder.join(FILE))? else { return Ok(None) };
        serde_json::from_str(source.text()).map(Some).map_err(|error| {
            let fix = "delete it, then run the last change again: it goes on from what the members show";
            change::FOLDER_INVALID.finding(format!("{} is damaged: {error}", source.name()), fix).at(&source.whole())
        })
    }

    /// Goes on with an unfinished run of the same command, or starts afresh.
    pub fn for_goal(goal: &Goal, last: Option<&Self>, contents: &Contents, now: Timestamp) -> Result<Self, Finding> {
        // A member that is stuck half way can always be removed.
        let gives_up = |step: &Step| matches!(goal, Goal::Remove(name) if step.concerns(name));
        // An old snapshot is no snapshot of this change.
        let is_recent = |last: &Self| now.as_second().saturating_sub(last.started) < DAY.as_secs();
        match last {
            Some(last) if last.goal == *goal && !last.finished && (last.pending.is_some() || is_recent(last)) => {
                let mut journal = last.clone();
                journal.superseded.add(contents, |pair| pair.chain.iter().take(1).any(|leaf| leaf.not_after < now));
                Ok(journal)
            }
            Some(Self { goal: other, pending: Some(Pending { step, .. }), .. }) if !gives_up(step) => {
                Err(change::OUT_OF_ORDER.finding(
                    format!("another change stopped in the middle of a step ({step})"),
                    format!("finish it with {other}, or add --undo to that to take the step back"),
                ))
            }
            _ => {
                let mut superseded = Superseded::default();
                superseded.add(contents, |_| *goal == Goal::Renew);
                Ok(Self {
                    goal: goal.clone(),
                    started: now.as_second(),
                    finished: false,
                    snapshot: None,
                    superseded,
                    pending: None,
                })
            }
        }
    }

    pub fn pending_step(&self) -> Option<&Step> {
        self.pending.as_ref().map(|pending| &pending.step)
    }

    pub fn plan_write(&self, batch: &mut Batch, cluster_folder: &Path) {
        let text = serde_json::to_string_pretty(self).unwrap_or_default() + "\n";
        batch.write(cluster_folder.join(FILE), text, Mode::Public);
    }
}
