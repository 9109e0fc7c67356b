//! `check`

use std::path::PathBuf;

use kubeadm_config::kubeadm::KubernetesRelease;
use report::{Failure, Report};
use text::Version;

use super::common::{Common, KeySource, RoleName, Scope};
use crate::commands::check::Check;

/// Say whether the API server will work with its etcd; change nothing
///
/// With a config, makes the checks of `prepare`. On a running node, and with no argument, it checks
/// the API server's manifest, and compares it with the cluster's ConfigMap. With --kubeconfig it
/// says whether a control-plane node could join now. Also has -o prometheus.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd check
  kubeadm-etcd check --config kubeadm.yaml
  kubeadm-etcd check --config kubeadm.yaml --kubeconfig /etc/kubernetes/admin.conf
  kubeadm-etcd check --config kubeadm.yaml --offline --at 90d
  kubeadm-etcd check --kubernetes-version 1.35 --patches /etc/kubernetes/patches
  kubeadm-etcd check --config-only --strict -o sarif staging.yaml production.yaml")]
pub struct Arguments {
    /// A kubeadm config or a dump of the kubeadm-config ConfigMap; - is standard input. May be
    /// repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// More configs
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    scope: Scope,
    /// Also ask the cluster: its ConfigMap, and the Secret that joins need
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The API server's manifest [default: /etc/kubernetes/manifests/kube-apiserver.yaml]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// What to check for, if a file has documents for both [default: init]
    #[arg(long = "as", value_name = "ROLE")]
    role: Option<RoleName>,
    /// Check an upgrade to this release: its least etcd, its config API, its feature gates and the
    /// Pod that it will write
    #[arg(long, value_name = "VERSION", value_parser = KubernetesRelease::parse_version)]
    kubernetes_version: Option<Version>,
    /// The directory of patches that kubeadm upgrade will get, in place of the config's
    #[arg(long, value_name = "DIR")]
    patches: Option<PathBuf>,
    #[command(flatten)]
    key: KeySource,
}

pub async fn run(
    arguments: Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let Arguments {
        config,
        files,
        scope,
        kubeconfig,
        manifest,
        role,
        kubernetes_version,
        patches,
        key,
    } = arguments;
    let context = scope.context(common);
    let files = [config, files].concat();
    let role = role.map(Into::into);
    report.watch(
        common.watch(
            "check",
            files
                .iter()
                .chain(&manifest)
                .map(|path| path.display().to_string()),
        ),
    );
    report.say_if_clean("No error was found.");
    Check {
        files,
        manifest,
        kubeconfig,
        role,
        kubernetes_version,
        patches,
        certificate_key: key.read(&context)?,
        context,
    }
    .run(report)
    .await
}
