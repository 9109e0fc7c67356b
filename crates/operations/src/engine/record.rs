//! What a run writes into the cluster directory: the journal, and the members' previous files.

use std::path::{Path, PathBuf};

use host::HostError;
use observe::ClusterState;
use report::Finding;

use super::Run;
use crate::cluster_dir::{
    Change, ClusterDirectory, FileSet, Journal, Pending, Stamp, StepId, StepTarget, batch_of,
    private_batch_of,
};

impl Run<'_> {
    /// Writes the note that a step has begun, its edited files and a copy of the previous ones, as
    /// one change.
    pub(super) fn begin_step(
        &mut self,
        step: &StepId,
        edited: Option<ClusterDirectory>,
        state: &ClusterState,
    ) -> Result<(), Finding> {
        let is_resumed = self.journal.is_pending(step);
        self.may_have_installed.set(is_resumed);
        let mut previous = FileSet::new();
        if !is_resumed && step.target != StepTarget::Cluster {
            let backup = self.unused_path("backups", "")?;
            let members = step.target.members();
            if edited.is_some() {
                for member in members
                    .iter()
                    .filter_map(|name| self.cluster_dir.member(name))
                {
                    previous.extend(
                        member
                            .files(&self.cluster_dir.path.join(&backup).join(&**member.name()))?,
                    );
                }
            }
            let process_start = members
                .first()
                .and_then(|name| self.process_start(name, state));
            self.journal.pending = Some(Pending {
                step: step.clone(),
                backup,
                process_start,
            });
        }
        if let Some(edited) = edited {
            self.cluster_dir = edited;
        }
        self.save(previous)?;
        self.set_shadow_copies_aside()
    }

    pub(super) fn complete_step(&mut self, step: StepId) -> Result<(), Finding> {
        self.journal.completed.push(step);
        self.end_step()
    }

    pub(super) fn end_step(&mut self) -> Result<(), Finding> {
        self.journal.pending = None;
        self.save(FileSet::new())
    }

    /// Records that the change has reached a new phase, before anything relies on that.
    pub fn checkpoint(&mut self, change: Change) -> Result<(), Finding> {
        self.journal.change = change;
        self.save(FileSet::new())
    }

    /// Writes the cluster directory, the journal and some backups as one change, which puts every
    /// other copy out of date.
    pub fn save(&mut self, backups: FileSet) -> Result<(), Finding> {
        let earlier = [self.cluster_dir.known.stamp.as_ref(), self.stamp.as_ref()];
        let stamp = Stamp::after(
            earlier,
            self.env.clock.now(),
            self.env.operator,
            self.journal.command.clone(),
        );
        self.cluster_dir.known.stamp = Some(stamp);
        self.write(backups)?;
        self.publish_stamp();
        Ok(())
    }

    pub(super) fn write(&mut self, backups: FileSet) -> Result<(), Finding> {
        let host = self.env.host;
        let now = self.env.clock.now();
        self.cluster_dir.encrypt_new_keys()?;
        self.cluster_dir.record_contents();
        // These go first, since a CA's certificate can be read without a key, and not beside
        // another CA's key.
        for key in self.cluster_dir.outdated_ca_keys(&self.on_disk) {
            host.rename_if_present(
                &key,
                &host.unused_path(&key, &format!(".bak-{}", text::stamp(now)))?,
            )?;
        }
        let mut batch = self.cluster_dir.plan_writes(&self.on_disk)?;
        batch.0.extend(
            batch_of(FileSet::from([(
                Journal::path(&self.cluster_dir.path),
                self.journal.text()?,
            )]))
            .0,
        );
        batch.0.extend(private_batch_of(backups).0);
        host.write(&host.compare(&batch, now)?, &self.cluster_dir.path)?;
        self.on_disk = self.cluster_dir.files()?;
        Ok(())
    }

    /// A stale second copy of a member would mislead whoever reads the cluster directory.
    fn set_shadow_copies_aside(&self) -> Result<(), Finding> {
        let aside = self.cluster_dir.path.join("backups/shadow-copies");
        for path in self.cluster_dir.shadow_copies() {
            if self.env.host.exists(&path)? {
                let inside = path.strip_prefix(&self.cluster_dir.path).unwrap_or(&path);
                self.env
                    .host
                    .rename(&path, &self.env.host.unused_path(&aside.join(inside), "")?)?;
            }
        }
        Ok(())
    }

    /// Returns where the step under way keeps a member's previous files.
    pub fn backup_of(&self, name: &str) -> PathBuf {
        let backup = self
            .journal
            .pending
            .as_ref()
            .map_or(Path::new("backups"), |pending| &pending.backup);
        self.cluster_dir.path.join(backup).join(name)
    }

    /// Returns a free path that is named after the time, relative to the cluster directory.
    pub fn unused_path(&self, directory: &str, extension: &str) -> Result<PathBuf, HostError> {
        let stem = self
            .cluster_dir
            .path
            .join(directory)
            .join(text::stamp(self.env.clock.now()));
        Ok(Path::new(directory)
            .iter()
            .chain(self.env.host.unused_path(&stem, extension)?.file_name())
            .collect())
    }
}
