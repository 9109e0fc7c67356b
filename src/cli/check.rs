//! `check`

use std::path::PathBuf;

use kubeadm_config::kubeadm::KubernetesRelease;
use net::Executor;
use report::Finding;
use report::{Failure, Report};
use text::Version;

use super::common::{Common, KeySource, RoleName, Scope};
use super::nodes::{Nodes, OnNodes, merge};
use crate::commands::check::{Check, settings_to_compare};

/// Say whether the API server will work with its etcd; change nothing
///
/// With a config, makes the checks of `prepare`. On a running node, and with no argument, it checks
/// the API server's manifest and files, asks the API server itself, and compares the manifest with
/// the cluster's ConfigMap. With several nodes it also says where they differ. With --kubeconfig it
/// says whether a control-plane node could join now. Also has -o prometheus.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
-o also takes junit, sarif, github and prometheus.

Examples:
  kubeadm-etcd check
  kubeadm-etcd check --config kubeadm.yaml
  kubeadm-etcd check --config kubeadm.yaml \\
    --kubeconfig /etc/kubernetes/admin.conf
  kubeadm-etcd check --ssh cp-1,cp-2,cp-3
  kubeadm-etcd check --config kubeadm.yaml --offline --at 90d
  kubeadm-etcd check --kubernetes-version 1.35 \\
    --patches /etc/kubernetes/patches
  kubeadm-etcd check --config-only \\
    --strict -o sarif staging.yaml production.yaml")]
pub struct Arguments {
    /// A kubeadm config, a dump of the kubeadm-config ConfigMap or an encryption provider config; - is
    /// standard input. May be repeated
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

pub fn run(
    OnNodes { arguments, nodes }: &OnNodes<Arguments>,
    executor: &Executor,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    nodes.dir_of_nodes()?;
    let named = arguments
        .files()
        .into_iter()
        .chain(arguments.manifest.clone())
        .map(|path| path.display().to_string());
    report.say_if_clean("No error was found.");
    let several = match nodes.enter(common, report)? {
        Nodes::One(common) => {
            report.watch(common.watch("check", named));
            return executor.wait(arguments.check(&common)?.run(report));
        }
        Nodes::Several(several) => several,
    };
    report.watch(common.watch("check", several.names.iter().cloned().chain(named)));
    let results = several.each(&several.names, |name, executor, common, report| {
        let check = arguments.check(common)?;
        let outcome = executor.wait(check.run(report));
        // A node that fails is compared too, since a difference may be the cause.
        let _ = report.conclude(outcome);
        let settings = executor.wait(settings_to_compare(name, &check.context));
        Ok(settings.map_err(|why_not| report.add(why_not)).ok())
    });
    let settings: Vec<_> = merge(results, report).into_iter().flatten().collect();
    report.add(rules::nodes::compare(&settings));
    Ok(())
}

impl Arguments {
    fn files(&self) -> Vec<PathBuf> {
        [self.config.as_slice(), &self.files].concat()
    }

    fn check(&self, common: &Common) -> Result<Check, Finding> {
        let context = self.scope.context(common);
        Ok(Check {
            files: self.files(),
            manifest: self.manifest.clone(),
            kubeconfig: self.kubeconfig.clone(),
            role: self.role.map(Into::into),
            kubernetes_version: self.kubernetes_version,
            patches: self.patches.clone(),
            certificate_key: self.key.read(&context)?,
            context,
        })
    }
}
