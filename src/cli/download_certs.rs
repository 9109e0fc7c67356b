//! `download-certs`

use std::path::PathBuf;

use clap::ArgGroup;
use observe::kubernetes;
use report::codes::general;
use report::{Failure, Report};

use super::common::{Common, KeySource};
use super::kubeadm::DiscoveryFlags;
use crate::commands::{Mode, download_certs, read_config};

/// Fetch the shared certificates from the kubeadm-certs Secret
///
/// Decrypts and verifies every file, then writes all of them or none, at the paths that the
/// cluster's ConfigMap names.
#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("cluster").args(["server", "config", "discovery_file", "kubeconfig"]).required(true).multiple(true))]
#[command(after_help = "\
Examples:
  kubeadm-etcd download-certs --config join.yaml
  kubeadm-etcd download-certs --kubeconfig admin.conf \\
    --certificate-key-file key
  kubeadm-etcd download-certs api.example.com:6443 --token TOKEN \\
    --certificate-key KEY --discovery-token-ca-cert-hash sha256:HASH")]
pub struct Arguments {
    /// A file with a JoinConfiguration
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    config: Option<PathBuf>,
    /// A kubeconfig with credentials of its own, in place of discovery
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["server", "discovery_file", "token", "discovery_token", "tls_bootstrap_token"]
    )]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    discovery: DiscoveryFlags,
    #[command(flatten)]
    key: KeySource,
    /// Replace files that differ from the cluster's, keeping a backup
    #[arg(long)]
    force: bool,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// kubeadm's own flag, which has no effect here
    #[arg(long, hide = true)]
    control_plane: bool,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let context = common.context();
    let config = arguments
        .config
        .as_ref()
        .map(|path| read_config(path, &context, report))
        .transpose()?;
    let join = config.as_ref().and_then(|config| config.join.as_ref());
    let given_key = arguments.key.read(&context)?;

    let key = given_key
        .or_else(|| join?.certificate_key.clone())
        .ok_or_else(|| {
            general::USAGE.finding(
                "no certificate key is given",
                "add --certificate-key or --certificate-key-file, or set \
                 controlPlane.certificateKey",
            )
        })?;
    let discovery = arguments
        .discovery
        .read(common)?
        .or_else(|| join?.discovery.clone());
    let api = match (&arguments.kubeconfig, discovery) {
        (Some(path), _) => kubernetes::connect(Some(path), &context).await?,
        (None, Some(discovery)) => kubernetes::discover(&discovery, &context).await?,
        (None, None) => {
            let message = "the config has no JoinConfiguration with discovery";
            return Err(general::USAGE
                .finding(message, "give the file that kubeadm join gets")
                .into());
        }
    };
    download_certs::run(
        &api,
        &key,
        &join.map(|join| join.node.clone()).unwrap_or_default(),
        arguments.force,
        Mode::of(arguments.dry_run),
        &context,
        report,
    )
    .await
}
