//! `upload-certs`

use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;
use kubernetes_client::CertificateKey;
use observe::kubernetes;
use report::codes::{cluster, general};
use report::{Failure, Findings, Report};

use super::common::{Common, KeySource, parse_timeout};
use crate::commands::read_config;
use crate::commands::upload_certs::Uploader;

/// Put the shared certificates into the kubeadm-certs Secret, for control-plane nodes to join with
///
/// Checks the files and compares the config with the cluster's first. The existing Secret survives
/// any failure.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd upload-certs --config kubeadm.yaml
  kubeadm-etcd upload-certs --from-cluster --print-join-command
  kubeadm-etcd upload-certs --from-cluster --certificate-key-file key \\
    --skip-certificate-key-print")]
pub struct Arguments {
    /// The kubeadm config that this node was set up from
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use the cluster's kubeadm-config ConfigMap in place of --config
    #[arg(long, conflicts_with = "config")]
    from_cluster: bool,
    /// An administrator's kubeconfig [default: /etc/kubernetes/admin.conf]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    key: KeySource,
    /// How long the Secret lasts
    #[arg(long, value_name = "DURATION", default_value = "2h", value_parser = parse_timeout)]
    ttl: Duration,
    /// Do not print the certificate key
    #[arg(long)]
    skip_certificate_key_print: bool,
    /// Also make a join token, and print the whole kubeadm join command
    #[arg(long)]
    print_join_command: bool,
    /// Make every check, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// kubeadm's own flag, which has no effect here
    #[arg(long, hide = true)]
    upload_certs: bool,
}

/// Runs as `init phase upload-certs`. Where kubeadm would assume a local etcd, the cluster is
/// asked.
pub async fn run_as_phase(
    arguments: Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    if !arguments.upload_certs {
        report.add(Findings::skipped(
            "the upload",
            "as with kubeadm, this phase needs --upload-certs",
        ));
        return Ok(());
    }
    run(
        &Arguments {
            from_cluster: arguments.config.is_none(),
            ..arguments
        },
        common,
        report,
    )
    .await
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    if arguments.config.is_none() && !arguments.from_cluster {
        return Err(cluster::CONFIG_REQUIRED
            .finding(
                "upload-certs needs --config: without it the external etcd's files are unknown, \
                 and a Secret that lacks them breaks every join",
                "add --config FILE, or --from-cluster to use the cluster's kubeadm-config \
                 ConfigMap",
            )
            .into());
    }
    let context = common.context();
    let config = arguments
        .config
        .as_ref()
        .map(|path| read_config(path, &context, report))
        .transpose()?;
    let cluster = config
        .as_ref()
        .map(|config| config.require_cluster())
        .transpose()?;
    let key = match arguments
        .key
        .read(&context)?
        .or_else(|| config.as_ref()?.certificate_key.clone())
    {
        Some(key) => key,
        None if arguments.skip_certificate_key_print => {
            let message =
                "a new key that is not printed would leave a Secret that nobody can decrypt";
            return Err(general::USAGE
                .finding(
                    message,
                    "give a key, or leave out --skip-certificate-key-print",
                )
                .into());
        }
        None => CertificateKey::generate()?,
    };
    let uploader = Uploader {
        api: &kubernetes::connect(arguments.kubeconfig.as_deref(), &context).await?,
        context: &context,
        key: &key,
        ttl: SignedDuration::try_from(arguments.ttl).unwrap_or(SignedDuration::MAX),
        print_key: !arguments.skip_certificate_key_print,
        print_join_command: arguments.print_join_command,
        dry_run: arguments.dry_run,
    };
    uploader.run(cluster, report).await
}
