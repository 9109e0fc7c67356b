//! `sync-endpoints`

use std::path::PathBuf;

use report::{Failure, Report};

use super::common::Common;
use crate::commands::sync_endpoints::EndpointSync;
use crate::commands::this_node::manifest_path;
use crate::commands::{Mode, read_config};

/// Carry a config's etcd.external, or else etcd's own voters, into the cluster's ConfigMap and this
/// node's API server manifest
///
/// Checks the new settings against the running etcd and shows the difference. Endpoints of another
/// etcd cluster are refused without --allow sync-other-cluster. Run it on each control-plane node
/// in turn.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd sync-endpoints --dry-run
  kubeadm-etcd sync-endpoints --config kubeadm.yaml --dry-run
  kubeadm-etcd sync-endpoints --config kubeadm.yaml
  kubeadm-etcd sync-endpoints --config kubeadm.yaml --manifest-only")]
pub struct Arguments {
    /// The kubeadm config with the new settings [default: the endpoints follow the cluster's
    /// voters]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// An administrator's kubeconfig [default: /etc/kubernetes/admin.conf]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The API server's manifest [default: /etc/kubernetes/manifests/kube-apiserver.yaml]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Leave the ConfigMap alone, for when the API server is down
    #[arg(long, conflicts_with = "kubeconfig")]
    manifest_only: bool,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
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

    let manifest = arguments
        .manifest
        .as_ref()
        .map_or_else(|| manifest_path(&context), |path| context.host.find(path));
    EndpointSync {
        config: config.as_ref(),
        context: &context,
        manifest: &manifest,
        kubeconfig: arguments.kubeconfig.as_deref(),
        manifest_only: arguments.manifest_only,
        mode: Mode::of(arguments.dry_run),
    }
    .run(report)
    .await
}
