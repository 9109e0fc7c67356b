//! `snapshot save`, `inspect` and `list`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use etcd_data::{Identities, KUBERNETES_PREFIX, Recipients, Retention};
use host::Context;
use jiff::SignedDuration;
use net::Executor;
use report::codes::general;
use report::{Failure, Finding, Report};
use secrecy::{ExposeSecret, SecretString};

use super::access::AccessFlags;
use super::common::{Common, Output};
use super::ssh::OnNode;
use crate::commands::snapshot::inspect::Inspected;
use crate::commands::snapshot::list::List;
use crate::commands::snapshot::save::{Save, Target};

/// Back etcd up, and see what the backups hold
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd snapshot save /var/backups/etcd/ --keep 48
  kubeadm-etcd snapshot list /var/backups/etcd --max-age 2h

To restore one: kubeadm-etcd members restore")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Save a verified snapshot, from a member whose data the others confirm
    ///
    /// Without --config, --dir and etcdctl's flags, it calls the etcd of this node's API server, or
    /// this host's member.
    #[command(after_help = "\
Examples:
  kubeadm-etcd snapshot save /var/backups/etcd/ --keep 48
  kubeadm-etcd snapshot save before-upgrade.db --dir etcd-cluster
  kubeadm-etcd snapshot save - --encrypt-to \"$RECIPIENT\" | rclone rcat backups:etcd.db.age")]
    Save(Box<OnNode<SaveArguments>>),
    /// Verify a snapshot and show what it holds, without etcd. No value is printed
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
Examples:
  kubeadm-etcd snapshot list /var/backups/etcd --max-age 2h
  kubeadm-etcd snapshot list /var/backups/etcd -o prometheus")]
    List {
        /// The directory that they were saved in
        dir: PathBuf,
        /// Fail unless one is at most this old
        #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
        max_age: Option<SignedDuration>,
    },
}

#[derive(Debug, clap::Args)]
struct SaveArguments {
    /// A new file on this machine; a directory, which ends in / unless it exists; or - for
    /// standard output
    #[arg(value_name = "FILE|DIR|-")]
    target: PathBuf,
    /// After a good save, remove all but this many of the snapshots that were saved into DIR from
    /// this cluster
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Also keep the last snapshot of each of this many days, in UTC
    #[arg(long, value_name = "N")]
    keep_daily: Option<NonZeroUsize>,
    /// Also keep the last snapshot of each of this many weeks
    #[arg(long, value_name = "N")]
    keep_weekly: Option<NonZeroUsize>,
    /// Encrypt it to this age recipient, age1... May be repeated
    #[arg(long, value_name = "RECIPIENT", value_delimiter = ',')]
    encrypt_to: Vec<SecretString>,
    /// Take it from this member, by name or ID
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    #[command(flatten)]
    access: AccessFlags,
}

#[derive(Debug, clap::Args)]
pub struct IdentityFlags {
    /// An age identity file, for a snapshot that was saved with --encrypt-to; - for standard
    /// input. May be repeated
    #[arg(short, long, value_name = "FILE")]
    identity: Vec<PathBuf>,
}

impl IdentityFlags {
    pub fn read(&self, context: &Context) -> Result<Identities, Finding> {
        let mut identities = Identities::default();
        self.identity
            .iter()
            .try_for_each(|path| identities.add(&*context.host.named_text(path)?))?;
        Ok(identities)
    }
}

impl Arguments {
    pub fn own_output(&self) -> Option<Output> {
        matches!(self.command, Command::List { .. }).then_some(Output::Prometheus)
    }

    pub fn run(
        self,
        executor: &Executor,
        common: &Common,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let context = common.context();
        match self.command {
            Command::Save(save) => {
                let target = save.arguments.target(common.output, report)?;
                executor.wait(save.arguments.run(
                    target,
                    &save.node.enter(common, report)?.context(),
                    report,
                ))
            }
            Command::Inspect {
                file,
                identities,
                prefix,
            } => {
                Inspected::read(&file, &identities.read(&context)?, &prefix, report)?
                    .tell(context.now, report);
                Ok(())
            }
            Command::List { dir, max_age } => List {
                directory: &dir,
                max_age,
            }
            .run(context.now, report),
        }
    }
}

impl SaveArguments {
    fn target(&self, output: Output, report: &mut Report) -> Result<Target, Failure> {
        let path = self.target.clone();
        let is_piped = self.target == Path::new("-");
        if is_piped {
            report.reserve_stdout();
        }
        let count = |flag: Option<NonZeroUsize>| flag.map_or(0, NonZeroUsize::get);
        let retention = Retention {
            last: count(self.keep),
            daily: count(self.keep_daily),
            weekly: count(self.keep_weekly),
        };
        let usage = |message, fix| Err(general::USAGE.finding(message, fix).into());
        if is_piped && output != Output::Text {
            usage(
                "the snapshot and the report cannot share standard output",
                "leave out -o",
            )
        } else if !is_piped && (path.is_dir() || path.to_string_lossy().ends_with('/')) {
            Ok(Target::Directory(path, retention))
        } else if retention != Retention::default() {
            usage(
                "--keep prunes a directory, and none is named",
                "name one, with a / at its end",
            )
        } else if is_piped {
            Ok(Target::StandardOutput)
        } else {
            Ok(Target::File(path))
        }
    }

    async fn run(
        &self,
        target: Target,
        context: &Context,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let recipients = Recipients::parse(&Vec::from_iter(
            self.encrypt_to.iter().map(ExposeSecret::expose_secret),
        ))?;
        let access = self.access.open(context, report).await?;
        Save {
            target,
            recipients: &recipients,
            member: self.member.as_deref(),
            access: &access,
            context,
        }
        .run(report)
        .await
    }
}
