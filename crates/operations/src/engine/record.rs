//! What a run writes into the folder: the journal, the members' previous files, and a snapshot.

use std::path::{Path, PathBuf};

use observe::ClusterState;
use report::{Finding, Verb, progress};

use super::{Run, Step, Turn};
use crate::site::{FileSet, Pending, Site, Stamp, batch_of};

impl Run<'_> {
    /// Writes the note that the step has begun, its files and a copy of the previous ones as one change.
    pub(super) fn begin(&mut self, step: &dyn Step, edited: Site, turn: &Turn) -> Result<(), Finding> {
        let (members, mut previous) = (step.members(), FileSet::new());
        self.may_have_installed.set(turn.is_resumed);
        if let Some(first) = members.first().filter(|_| !turn.is_resumed) {
            let (backup, process_start) = (self.unused_path("backups", ""), self.process(first, turn.state));
            for member in members.iter().filter_map(|name| self.site.member(name)).filter(|_| step.edits_first()) {
                previous.extend(member.files(&self.site.path.join(&backup).join(&**member.name()))?);
            }
            self.journal.pending = Some(Pending { step: step.kind().to_owned(), members, backup, process_start });
        }
        self.journal.is_in_flux = step.is_in_flux();
        if step.edits_first() {
            self.site = edited;
        }
        self.save(previous)
    }

    pub(super) fn end_step(&mut self) -> Result<(), Finding> {
        self.journal.pending = None;
        self.save(FileSet::new())
    }

    pub(super) fn save_snapshot(&mut self, state: &ClusterState, distrusted: Option<&str>) -> Result<(), Finding> {
        let source = state
            .healthy()
            .filter(|member| Some(member.name.as_str()) != distrusted)
            .min_by_key(|member| member.is_leader());
        let Some(source) = source.filter(|_| self.lacks_snapshot()) else { return Ok(()) };
        let relative = self.unused_path("snapshots", ".db");
        let target = self.site.path.join(&relative);
        progress::step(format!("saving a snapshot from {}", source.name));
        self.with.cluster.save_snapshot(source, &self.site.path, &target)?;
        self.summary.actions.push(Verb::Created.of(target.display()));
        self.journal.snapshot = Some(relative);
        self.write(FileSet::new())
    }

    /// Writes the folder, the journal and some more files as one change, which puts every other copy out of date.
    pub fn save(&mut self, more: FileSet) -> Result<(), Finding> {
        let earlier = [self.site.known.stamp.as_ref(), self.stamp.as_ref()];
        self.site.known.stamp =
            Some(Stamp::after(earlier, self.with.clock.now(), self.with.operator, self.procedure.command()));
        self.write(more).map(|()| self.publish_stamp())
    }

    pub(super) fn write(&mut self, mut more: FileSet) -> Result<(), Finding> {
        self.site.settle()?;
        more.extend([self.journal.file(&self.site.path)?]);
        // First, since a CA's certificate can be read without a key, and not beside another's.
        for key in self.site.outdated_ca_keys(&self.on_disk) {
            let ending = format!(".bak-{}", text::stamp(self.with.clock.now()));
            self.with.host.rename(&key, &self.with.host.unused_path(&key, &ending))?;
        }
        let mut batch = self.site.plan_writes(&self.on_disk)?;
        batch.0.extend(batch_of(more).0);
        self.with.host.write(&self.with.host.compare(&batch, self.with.clock.now())?, &self.site.path)?;
        self.on_disk = self.site.files()?;
        Ok(())
    }

    /// Where the step under way keeps a member's previous files.
    pub fn backup_of(&self, name: &str) -> PathBuf {
        self.site
            .path
            .join(self.journal.pending.as_ref().map_or(Path::new("backups"), |pending| &pending.backup))
            .join(name)
    }

    /// Relative to the cluster folder.
    pub fn unused_path(&self, folder: &str, extension: &str) -> PathBuf {
        let stem = self.site.path.join(folder).join(text::stamp(self.with.clock.now()));
        Path::new(folder).iter().chain(self.with.host.unused_path(&stem, extension).file_name()).collect()
    }
}
