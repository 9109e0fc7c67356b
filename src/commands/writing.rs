//! Where a command that can write stops, and how it locks and writes.

use std::path::Path;

use host::Context;
use host::files::{self, Batch, Changes, Lock, LockMode};
use report::codes::{cert, cluster};
use report::{Failure, Finding, Findings, Location, Report, progress};

/// This says where a command stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Check,
    /// It also lists what would be written.
    DryRun,
    Write,
}

impl Mode {
    pub fn of(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Write }
    }

    /// Locks a directory before it is observed, if it is going to be written. A failure is one
    /// finding among the others.
    pub(super) fn lock(
        self,
        directory: &Path,
        context: &Context,
        found: &mut Findings,
    ) -> Option<Lock> {
        if self != Self::Write {
            if files::interrupted(directory) {
                let message = format!(
                    "a run was killed while it wrote {}, so some files are not in place yet",
                    directory.display()
                );
                found.add(
                    cert::INTERRUPTED
                        .finding(message, "run that command again")
                        .at(&Location::of_file(directory)),
                );
            }
            return None;
        }
        let _waiting = progress::waiting(format!("locking {}", directory.display()));
        match context.host.lock(directory, LockMode::Wait) {
            Ok(lock) => Some(lock),
            Err(error) => {
                found.add(Finding::from(error).fatal());
                None
            }
        }
    }
}

/// Writes the changes if the directory was locked for them, and lists what was or would be written.
pub fn apply(
    changes: &Changes,
    lock: Option<&Lock>,
    context: &Context,
    report: &mut Report,
) -> Result<(), Failure> {
    if let Some(lock) = lock {
        context.host.write(changes, lock.directory())?;
    }
    report.act(changes.actions(), lock.is_none());
    Ok(())
}

/// Reports each of the cluster's files that would replace another one on the node.
pub(super) fn refuse_replacements(
    batch: &Batch,
    context: &Context,
) -> Result<Vec<Finding>, Finding> {
    let changes = context.host.compare(batch, context.now)?;
    let refusal = |path: &Path| {
        let message = format!("{} exists, and differs from the cluster's", path.display());
        cluster::FILE_DIFFERS
            .finding(message, "add --force to replace it and keep a backup")
            .at(&Location::of_file(path))
            .fatal()
    };
    Ok(changes.replaced().map(refusal).collect())
}
