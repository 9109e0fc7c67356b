//! The procedures of a control-plane node: each observes, judges, plans, and only then writes.

pub mod download;
mod etcd;
pub mod expiry;
mod holdings;
mod issue;
pub mod prepare;
pub mod renew;
mod running;
pub mod sync;
pub mod upload;

use crate::cluster::{Api, StoredConfig};
use crate::codes::cert;
use crate::files::{self, Batch, Lock, Patience};
use crate::kubeadm::{self, Cluster};
use crate::pki::NoRandomness;
use crate::report::{Finding, Location, Report, progress};

/// Where a procedure stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Judge,
    /// Also list what would be written.
    DryRun,
    Write,
}

impl Goal {
    pub fn of(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Write }
    }

    /// Locks a folder before it is observed, if it is going to be written.
    fn lock(self, folder: &std::path::Path, report: &mut Report) -> Option<Lock> {
        if self == Self::Write {
            let _waiting = progress::waiting(format!("locking {}", folder.display()));
            return Lock::acquire(folder, Patience::Wait).map_err(|error| report.stop(error.into())).ok();
        }
        if files::interrupted(folder) {
            let message =
                format!("a run was killed while it wrote {}, so some files are not in place yet", folder.display());
            report.add(cert::INTERRUPTED.finding(message, "run that command again").at(&Location::of_file(folder)));
        }
        None
    }
}

/// Writes a batch if the folder was locked for it, and lists what was or would be written.
fn apply(batch: &Batch, lock: Option<&Lock>, report: &mut Report) -> Result<(), Finding> {
    lock.map(|lock| batch.commit(lock)).transpose()?;
    report.record_batch(batch, lock.is_none());
    Ok(())
}

/// The cluster's own ClusterConfiguration. Of its findings only the errors are ours to report.
async fn stored_cluster(api: &Api, report: &mut Report) -> Result<(StoredConfig, Cluster), Finding> {
    let stored = api.stored_config().await?;
    let mut reading = report.fork();
    let cluster = kubeadm::read_cluster(&stored.source, &mut reading);
    report.add_all(reading.findings().iter().filter(|finding| finding.is_error()).cloned());
    Ok((stored, cluster?))
}

impl From<NoRandomness> for Finding {
    fn from(error: NoRandomness) -> Self {
        cert::ISSUE_FAILED.finding(error.to_string(), "check that getrandom(2) or /dev/urandom works here")
    }
}
