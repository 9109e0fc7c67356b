//! `sync-endpoints`

use std::path::PathBuf;

use super::common::Common;
use crate::commands::sync_endpoints::EndpointSync;
use crate::commands::{Mode, read_config};
use crate::config::pod::MANIFEST_PATH;
use crate::observe::kubernetes;
use crate::report::{Finding, Report};

/// Carry a config's etcd.external into the cluster's ConfigMap and this node's API server manifest
///
/// Checks the new settings against the running etcd and shows the difference. Endpoints of another etcd cluster are
/// refused without --allow sync-other-cluster. Run it on each control-plane node in turn.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd sync-endpoints --config kubeadm.yaml --dry-run
  kubeadm-etcd sync-endpoints --config kubeadm.yaml
  kubeadm-etcd sync-endpoints --config kubeadm.yaml --manifest-only")]
pub struct Arguments {
    /// The kubeadm config with the new settings
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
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

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let context = common.context();
    let config = read_config(&arguments.config, &context, report)?;
    if report.failed() {
        return Ok(());
    }
    let manifest = arguments
        .manifest
        .as_ref()
        .map_or_else(|| context.host.resolve(MANIFEST_PATH.as_ref()), |path| context.host.find(path));
    let api = if arguments.manifest_only {
        None
    } else {
        Some(kubernetes::connect(arguments.kubeconfig.as_deref(), &context).await?)
    };
    let mode = Mode::of(arguments.dry_run);
    EndpointSync {
        cluster: config.require_cluster()?,
        node: &config.node,
        context: &context,
        manifest: &manifest,
        api: api.as_ref(),
        mode,
    }
    .run(report)
    .await
}
