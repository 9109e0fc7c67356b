//! `members endpoints`

use host::Context;
use report::{Failure, Report};

use super::member_files::Files;
use crate::cli::common::{Common, Output, depth_of};
use crate::commands::members::endpoints;

/// Print the cluster's client URLs, ready for etcdctl --endpoints
///
/// The hosts come from initial-cluster. The scheme and the port come from the member's client
/// settings, never from a peer URL. With -o kubeadm, the etcd.external block of a kubeadm config is
/// printed.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
-o also takes kubeadm.

Examples:
  export ETCDCTL_ENDPOINTS=$(kubeadm-etcd members endpoints /etc/etcd/etcd.env)
  kubeadm-etcd members endpoints /etc/etcd/etcd.env --live -o kubeadm")]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Ask the running cluster, which also knows the members that were added or removed since
    #[arg(long)]
    live: bool,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let files = &arguments.files;
    let context = Context {
        depth: depth_of(!arguments.live),
        ..common.context()
    };
    endpoints::run(
        &files.paths,
        files.options(),
        common.output == Output::Kubeadm,
        &context,
        report,
    )
    .await
}
