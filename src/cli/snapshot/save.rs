//! `snapshot save`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use etcd_data::Retention;
use host::Context;
use kubeadm_config::pod::ApiServerPod;
use operations::cluster_dir::DirectoryHandle;
use report::codes::general;
use report::{Failure, Finding, Findings, Report};
use secrecy::SecretString;

use crate::cli::access::AccessFlags;
use crate::cli::age_keys::recipients;
use crate::cli::common::{Common, Output};
use crate::cli::ssh::{Node, OnNode};
use crate::commands::snapshot::pki::PkiSource;
use crate::commands::snapshot::save::{Save, Target};

/// Save a verified snapshot, from a member whose data the others confirm
///
/// Without --config, --dir and etcdctl's flags, it calls the etcd of this node's API server, or
/// this host's member.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd snapshot save /var/backups/etcd/ --keep 48
  kubeadm-etcd snapshot save /var/backups/etcd/ --with-pki \\
    --encrypt-to \"$RECIPIENT\"
  kubeadm-etcd snapshot save before-upgrade.db --dir etcd-cluster
  kubeadm-etcd snapshot save - --encrypt-to \"$RECIPIENT\" \\
    | rclone rcat backups:etcd.db.age")]
pub struct Arguments {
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
    /// Also save what a new control plane needs: the CAs, the keys and kubeadm's config. They come
    /// from this node, from --ssh, or from a control plane that --dir lists
    #[arg(long, requires = "encrypt_to")]
    with_pki: bool,
    /// Encrypt the PKI to this recipient, in place of those of --encrypt-to. May be repeated
    #[arg(
        long,
        value_name = "RECIPIENT",
        value_delimiter = ',',
        requires = "with_pki"
    )]
    encrypt_pki_to: Vec<SecretString>,
    /// The node's directory of kubeadm patches [default: that of --config, or of
    /// /etc/kubernetes/kubeadm.yaml]
    #[arg(long, value_name = "DIR", requires = "with_pki")]
    patches: Option<PathBuf>,
    /// Take it from this member, by name or ID
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    #[command(flatten)]
    access: AccessFlags,
}

pub async fn run(
    OnNode { arguments, node }: &OnNode<Arguments>,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let target = arguments.target(common.output, report)?;
    let data_recipients = recipients(&arguments.encrypt_to, "--encrypt-to")?;
    let pki_recipients = recipients(&arguments.encrypt_pki_to, "--encrypt-pki-to")?;
    let context = node.enter(common, report)?.context();
    let access = arguments.access.open(&context, report).await?;
    let pki = arguments.with_pki.then(|| PkiSource {
        node: arguments.control_plane(node, &context, common, report),
        config: arguments.access.config(),
        patches: arguments.patches.as_deref(),
        recipients: if pki_recipients.is_empty() {
            &data_recipients
        } else {
            &pki_recipients
        },
    });
    Save {
        target,
        recipients: &data_recipients,
        member: arguments.member.as_deref(),
        pki,
        access: &access,
        context: &context,
    }
    .run(report)
    .await
}

impl Arguments {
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
        } else if is_piped && self.with_pki {
            usage(
                "--with-pki writes a second file, so it cannot use standard output",
                "name a directory, and copy that",
            )
        } else if !is_piped && (path.is_dir() || path.to_string_lossy().ends_with('/')) {
            Ok(Target::Directory(path, retention))
        } else if retention != Retention::default() {
            usage(
                "--keep prunes a directory, and none is named",
                "name one, and end the name with /",
            )
        } else if is_piped {
            Ok(Target::StandardOutput)
        } else {
            Ok(Target::File(path))
        }
    }

    /// Returns the node that the PKI comes from. With `--dir` alone, that is the first listed control
    /// plane that answers and has an API server.
    fn control_plane(
        &self,
        node: &Node,
        context: &Context,
        common: &Common,
        report: &mut Report,
    ) -> Result<Context, Finding> {
        let Some(dir) = self.access.dir().filter(|_| !node.is_remote()) else {
            return Ok(context.clone());
        };
        let this_machine = &*context.host;
        let hosts = node.login.hosts(Some((this_machine, dir)))?;
        let mut failure = None;
        for name in DirectoryHandle::open(this_machine, dir)?.control_planes() {
            let reached = hosts
                .reach(name, name)
                .map(|ssh| common.on(Some(ssh)).context())
                .map_err(Finding::from);
            let pod = reached.and_then(|there| {
                Ok(ApiServerPod::on_node(&*there.host)
                    .transpose()?
                    .map(|_| there))
            });
            match pod {
                Ok(Some(there)) => return Ok(there),
                Ok(None) => {}
                Err(finding) => {
                    report.add(Findings::skipped(
                        format!("the PKI of {name}"),
                        finding.message.clone(),
                    ));
                    failure = Some(finding);
                }
            }
        }
        failure.map_or_else(|| Ok(context.clone()), Err)
    }
}
