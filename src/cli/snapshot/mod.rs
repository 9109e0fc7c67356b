//! `snapshot`: the commands for backups.

mod objects;
mod save;

use std::path::PathBuf;

use etcd_data::KUBERNETES_PREFIX;
use jiff::SignedDuration;
use net::Executor;
use report::{Failure, Report};

use super::age_keys::IdentityFlags;
use super::common::{Common, Output};
use super::ssh::OnNode;
use crate::commands::snapshot::inspect::Inspected;
use crate::commands::snapshot::list::List;
use crate::commands::snapshot::verify::Verify;

/// Back up etcd and the control plane, verify a backup, and restore objects from it
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd snapshot save /var/backups/etcd/ --keep 48
  kubeadm-etcd snapshot verify /var/backups/etcd
  kubeadm-etcd snapshot restore-objects etcd.db secret/db -n shop

To restore the whole of one: kubeadm-etcd members restore")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Save(Box<OnNode<save::Arguments>>),
    /// Check that a backup is whole, and say what it can bring back
    ///
    /// Without a key it finds a file that is damaged or cut short. With the key it reads the whole
    /// database, and tries the PKI archive on it. With etcd and etcdutl on PATH it also restores it
    /// on trial, under TMPDIR.
    #[command(after_help = "\
-o also takes prometheus.

Examples:
  kubeadm-etcd snapshot verify /var/backups/etcd
  kubeadm-etcd snapshot verify etcd.db.age --identity key.txt")]
    Verify {
        /// A snapshot, or a directory for its newest one
        #[arg(value_name = "FILE|DIR")]
        file: PathBuf,
        #[command(flatten)]
        identities: IdentityFlags,
        /// The API server's --etcd-prefix [default: the PKI archive's, or /registry]
        #[arg(long)]
        prefix: Option<String>,
    },
    /// Show what a snapshot holds, without etcd. No value is printed
    #[command(after_help = "\
Examples:
  kubeadm-etcd snapshot inspect before-upgrade.db
  kubeadm-etcd snapshot inspect etcd.db.age --identity key.txt")]
    Inspect {
        /// From snapshot save, or from etcdctl
        file: PathBuf,
        #[command(flatten)]
        identities: IdentityFlags,
        /// The API server's --etcd-prefix
        #[arg(long, default_value = KUBERNETES_PREFIX)]
        prefix: String,
    },
    /// List the snapshots in a directory, the newest first
    #[command(after_help = "\
-o also takes prometheus.

Examples:
  kubeadm-etcd snapshot list /var/backups/etcd --max-age 2h
  kubeadm-etcd snapshot list /var/backups/etcd -o prometheus")]
    List {
        /// The directory that they were saved in
        dir: PathBuf,
        /// Fail unless one is at most this old, and matches its checksum
        #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
        max_age: Option<SignedDuration>,
    },
    Objects(objects::ListArguments),
    RestoreObjects(Box<OnNode<objects::RestoreArguments>>),
}

impl Arguments {
    pub fn own_output(&self) -> Option<Output> {
        matches!(self.command, Command::List { .. } | Command::Verify { .. })
            .then_some(Output::Prometheus)
    }

    pub fn run(
        self,
        executor: &Executor,
        common: &Common,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let now = common.context().now;
        match self.command {
            Command::Save(call) => executor.wait(save::run(&call, common, report)),
            Command::Verify {
                file,
                identities,
                prefix,
            } => {
                let verify = Verify {
                    target: &file,
                    identities: &identities.read()?,
                    prefix: prefix.as_deref(),
                    now,
                };
                executor.wait(verify.run(report))
            }
            Command::Inspect {
                file,
                identities,
                prefix,
            } => {
                Inspected::read(&file, &identities.read()?, &prefix, report)?.tell(now, report);
                Ok(())
            }
            Command::List { dir, max_age } => List {
                directory: &dir,
                max_age,
            }
            .run(now, report),
            Command::Objects(arguments) => objects::list(&arguments, report),
            Command::RestoreObjects(call) => executor.wait(objects::restore(&call, common, report)),
        }
    }
}
