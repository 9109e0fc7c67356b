//! Puts what `files` wrote, or failed to write, into a report.

use crate::codes::general;
use crate::files::{Batch, Effect, WriteError};
use crate::report::{Finding, Location, Report, Verb};

impl From<WriteError> for Finding {
    fn from(error: WriteError) -> Self {
        match &error {
            WriteError::Io { path, .. } => general::WRITE_FAILED
                .finding(error.to_string(), "make the folder writable, with free space, and run the command again")
                .at(&Location::of_file(path)),
            WriteError::Locked(folder) => general::FOLDER_LOCKED
                .finding(error.to_string(), "wait for the other run to end")
                .at(&Location::of_file(folder)),
        }
    }
}

impl Report {
    /// Lists what a batch did, or under `dry_run` would do.
    pub fn record_batch(&mut self, batch: &Batch, dry_run: bool) {
        for (path, effect) in batch.effects() {
            let verb = match effect {
                Effect::Create => Verb::Created,
                Effect::Replace => Verb::Replaced,
                Effect::Keep => Verb::Reused,
                Effect::Backup => Verb::BackedUp,
            };
            self.act(verb.or_planned(dry_run), path.display());
        }
    }
}
