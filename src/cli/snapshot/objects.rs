//! `snapshot objects` and `restore-objects`

use std::path::PathBuf;

use backup::objects::{SecretData, Selection};
use report::codes::general;
use report::{Failure, Finding, Report};

use crate::cli::age_keys::IdentityFlags;
use crate::cli::common::{Common, Output};
use crate::cli::ssh::OnNode;
use crate::commands::snapshot::objects::{self, Choice};
use crate::commands::snapshot::restore_objects::{Manner, RestoreObjects};

#[derive(Debug, clap::Args)]
struct ChoiceFlags {
    /// From snapshot save, or from etcdctl
    file: PathBuf,
    /// As for kubectl, such as secrets or deployment/web [default: every resource]
    #[arg(value_name = "RESOURCE[/NAME]")]
    target: Option<String>,
    /// Only this namespace [default: all]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    identities: IdentityFlags,
    /// The API server's --etcd-prefix [default: the PKI archive's, or /registry]
    #[arg(long)]
    prefix: Option<String>,
}

impl ChoiceFlags {
    fn read(&self) -> Result<Choice<'_>, Finding> {
        Ok(Choice {
            file: &self.file,
            identities: self.identities.read()?,
            prefix: self.prefix.as_deref(),
            selection: Selection::new(self.target.as_deref(), self.namespace.as_deref()),
        })
    }
}

/// List the Kubernetes objects in a snapshot, without etcd. No value is printed
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd snapshot objects etcd.db -n shop
  kubeadm-etcd snapshot objects etcd.db.age secrets --identity key.txt")]
pub struct ListArguments {
    #[command(flatten)]
    choice: ChoiceFlags,
}

pub fn list(arguments: &ListArguments, report: &mut Report) -> Result<(), Failure> {
    objects::list(&arguments.choice.read()?, report)
}

/// Create those objects of a snapshot that the cluster lacks, through the API server
///
/// It shows a plan first. It makes namespaces and CRDs before what needs them, and leaves out what a
/// controller makes again, unless you name that object.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd snapshot restore-objects etcd.db secret/db -n shop
  kubeadm-etcd snapshot restore-objects etcd.db.age -n shop \\
    --identity key.txt --ssh cp-1
  kubeadm-etcd snapshot restore-objects etcd.db deployment/web -n shop \\
    --dry-run --yaml")]
pub struct RestoreArguments {
    #[command(flatten)]
    choice: ChoiceFlags,
    /// Reach the cluster with this [default: /etc/kubernetes/admin.conf]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Also try the keys in this file, besides the node's and the backup's
    #[arg(long, value_name = "FILE")]
    encryption_provider_config: Option<PathBuf>,
    /// Also replace the chosen objects that exist
    #[arg(long)]
    overwrite: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print the plan's objects as YAML
    #[arg(long, requires = "dry_run")]
    yaml: bool,
    /// With --yaml, also print the data of Secrets
    #[arg(long, requires = "yaml")]
    show_secrets: bool,
}

pub async fn restore(
    OnNode { arguments, node }: &OnNode<RestoreArguments>,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    if arguments.yaml && common.output != Output::Text {
        return Err(general::USAGE
            .finding(
                "the YAML and the report cannot share standard output",
                "leave out -o",
            )
            .into());
    }
    let manner = match (arguments.yaml, arguments.dry_run) {
        (true, _) if arguments.show_secrets => Manner::Print(SecretData::Shown),
        (true, _) => Manner::Print(SecretData::Hidden),
        (_, true) => Manner::DryRun,
        _ => Manner::Write {
            is_confirmed: arguments.yes,
        },
    };
    if arguments.yaml {
        report.reserve_stdout();
    }
    RestoreObjects {
        choice: &arguments.choice.read()?,
        kubeconfig: arguments.kubeconfig.as_deref(),
        provider_config: arguments.encryption_provider_config.as_deref(),
        overwrites: arguments.overwrite,
        manner,
        context: &node.enter(common, report)?.context(),
    }
    .run(report)
    .await
}
