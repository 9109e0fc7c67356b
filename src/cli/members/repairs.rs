//! `members replace`, `restore` and `recover`

use std::path::PathBuf;

use net::Executor;
use operations::engine::Procedure;
use operations::procedures::{Recover, Replace};
use report::{Failure, Report};

use super::rolling::Flags;
use crate::cli::common::Common;

use crate::commands::members::restore;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Bring a member back empty, after a dead disk or with corrupt data. The others must have a
    /// quorum
    #[command(after_help = "\
Examples:
  kubeadm-etcd members replace b --dir etcd-cluster --ssh
  kubeadm-etcd members replace b=10.0.0.15 --dir etcd-cluster --ssh")]
    Replace {
        /// NAME for the same host, or NAME=HOST[:CLIENT_PORT:PEER_PORT] for another
        #[arg(value_name = "NAME[=HOST]")]
        member: Replace,
        #[command(flatten)]
        flags: Flags,
    },
    /// Get a lost quorum back: by starting members, or else from the survivor with the newest data
    ///
    /// To rebuild, it runs the hosts' own etcd and etcdutl, or else those on this machine's PATH.
    #[command(after_help = "\
Examples:
  kubeadm-etcd members recover --dir etcd-cluster --ssh --dry-run
  kubeadm-etcd members recover --dir etcd-cluster --ssh --without b,c")]
    Recover {
        /// Rebuild even though enough members run, or could be started
        #[arg(long)]
        rebuild: bool,
        /// Rebuild from this member's data, whatever the others hold
        #[arg(long, value_name = "NAME")]
        from: Option<String>,
        #[command(flatten)]
        absent: Absent,
        #[command(flatten)]
        flags: Flags,
    },
    /// Put the cluster back to a snapshot. The API servers and their watchers follow without a
    /// restart
    ///
    /// It runs a host's own etcdutl, or else the one on this machine's PATH.
    #[command(after_help = "\
Examples:
  kubeadm-etcd members restore before-upgrade.db --dir etcd-cluster --ssh
  kubeadm-etcd members restore etcd.db.age --identity key.txt \\
    --dir etcd-cluster --ssh --dry-run")]
    Restore {
        /// From snapshot save, or from etcdctl
        file: PathBuf,

        #[command(flatten)]
        absent: Absent,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(Debug, clap::Args)]
pub struct Absent {
    /// Members whose hosts are lost, and must stay off. A rebuild leaves out no other host
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    without: Vec<String>,
}

impl Command {
    pub fn run(
        self,
        executor: &Executor,
        common: &Common,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let context = common.context();
        let (flags, procedure): (_, Box<dyn Procedure>) = match self {
            Self::Replace { member, flags } => (flags, Box::new(member)),
            Self::Recover {
                rebuild,
                from,
                absent: Absent { without },
                flags,
            } => (
                flags,
                Box::new(Recover {
                    rebuilds: rebuild,
                    without,
                    from,
                }),
            ),
            Self::Restore {
                file,
                absent: Absent { without },
                flags,
            } => {
                return flags.with_change(&context, report, |change, report| {
                    let identities = change.identities_for(&file, &without, &*context.host)?;
                    change.run(
                        &restore::of(&file, identities, without, report)?,
                        executor,
                        &context,
                        report,
                    )
                });
            }
        };
        flags.run(&*procedure, executor, &context, report)
    }
}
