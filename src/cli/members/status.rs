//! `members status`

use host::Context;
use report::{Failure, Report};

use crate::cli::access::AccessFlags;
use crate::cli::common::{Common, comparison_of};
use crate::commands::members::status;

/// Show each member of a running cluster, and how many more failures it survives
///
/// One endpoint is enough: the others come from the cluster's member list. Without --config, --dir,
/// etcdctl's flags and its ETCDCTL_ variables, it calls the etcd of this node's API server, or this
/// host's member. Also has -o prometheus.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
-o also takes prometheus.

Examples:
  kubeadm-etcd members status --config kubeadm.yaml
  kubeadm-etcd members status --dir etcd-cluster -o prometheus \\
    --output-file etcd.prom
  kubeadm-etcd members status --endpoints https://10.0.0.11:2379 \\
    --cacert ca.crt --cert client.crt --key client.key")]
pub struct Arguments {
    #[command(flatten)]
    access: AccessFlags,
    /// Also compare the members' data by a hash, for which each reads all its keys
    #[arg(long)]
    deep: bool,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    report.watch(common.watch("members status", arguments.access.named()));
    let context = Context {
        comparison: comparison_of(arguments.deep),
        ..common.context()
    };
    let access = arguments.access.open(&context, report).await?;
    status::run(&access, &context, report).await;
    Ok(())
}
