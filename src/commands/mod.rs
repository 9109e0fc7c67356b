//! One file a command. Each joins the stages: read, observe, judge, plan, apply, report.
//!
//! A command returns `Err` when it cannot go on, and adds to the report what it can go on from.

mod api_server;
pub mod check;
pub mod check_expiration;
pub mod download_certs;
pub mod etcd_access;
pub mod expiry_for_kubeadm;
pub mod generate_csr;
pub mod members;
pub mod prepare;
mod prepare_part;
mod prepare_requests;
pub mod renew;
pub mod snapshot;
pub mod sync_endpoints;
pub mod this_node;
mod upgrade;
pub mod upload_certs;

use std::path::Path;

use host::Context;
use host::files::{self, Changes, Lock, LockMode};
use kubeadm_config::kubeadm::{self, ClusterConfig, Config};
use kubernetes_client::{Api, StoredConfig};
use report::codes::cert;
use report::{Finding, Location, Report, progress};

/// Where a command stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Judge,
    /// Also list what would be written.
    DryRun,
    Write,
}

impl Mode {
    pub fn of(dry_run: bool) -> Self {
        if dry_run { Self::DryRun } else { Self::Write }
    }

    /// Locks a folder before it is observed, if it is going to be written.
    fn lock(self, folder: &Path, context: &Context, report: &mut Report) -> Option<Lock> {
        if self == Self::Write {
            let _waiting = progress::waiting(format!("locking {}", folder.display()));
            return context
                .host
                .lock(folder, LockMode::Wait)
                .map_err(|error| report.add(Finding::from(error).fatal()))
                .ok();
        }
        if files::interrupted(folder) {
            let message =
                format!("a run was killed while it wrote {}, so some files are not in place yet", folder.display());
            report.add(cert::INTERRUPTED.finding(message, "run that command again").at(&Location::of_file(folder)));
        }
        None
    }
}

/// Writes the changes if the folder was locked for them, and lists what was or would be written.
pub fn apply(changes: &Changes, lock: Option<&Lock>, context: &Context, report: &mut Report) -> Result<(), Finding> {
    lock.map(|lock| context.host.write(changes, lock.folder())).transpose()?;
    report.act(changes.actions(), lock.is_none());
    Ok(())
}

/// Reads a kubeadm config that is named on the command line.
pub fn read_config(path: &Path, context: &Context, report: &mut Report) -> Result<Config, Finding> {
    let (found, config) = kubeadm::read(&context.host.named_text(&context.host.find(path))?, &report.policy);
    report.add(found);
    config
}

/// The cluster's own ClusterConfiguration. Of its findings only the errors are ours to report.
async fn stored_cluster(api: &Api, report: &mut Report) -> Result<(StoredConfig, ClusterConfig), Finding> {
    let stored = api.stored_config().await?;
    let (found, cluster) = kubeadm::read_cluster(&stored.source, &report.policy);
    report.add(found.errors());
    Ok((stored, cluster?))
}
