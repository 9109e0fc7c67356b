//! `check`

use std::path::{Path, PathBuf};

use super::common::{Common, KeySource, RoleName, Scope, role_of};
use crate::codes::general;
use crate::context::Context;
use crate::input;
use crate::kubeadm::{self, Input, Manifest, Role};
use crate::node::Goal;
use crate::node::prepare::Preparation;
use crate::report::{Finding, Report};

/// Say whether the API server will work with this config's etcd; change nothing
///
/// Makes the checks of `prepare`. On a running node it also compares the config with the API server's manifest and the
/// cluster's ConfigMap. With --kubeconfig it says whether a control-plane node could join now.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd check --config kubeadm.yaml
  kubeadm-etcd check --config kubeadm.yaml --kubeconfig /etc/kubernetes/admin.conf
  kubeadm-etcd check --config kubeadm.yaml --offline --at 90d
  kubeadm-etcd check --config-only --strict -o sarif staging.yaml production.yaml")]
pub struct Arguments {
    /// A kubeadm config or a dump of the kubeadm-config ConfigMap; - is standard input. May be repeated
    #[arg(long, value_name = "FILE", required_unless_present = "files")]
    config: Vec<PathBuf>,
    /// More configs
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    scope: Scope,
    /// Also ask the cluster: its ConfigMap, and the Secret that joins need
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The API server's manifest to compare with [default: /etc/kubernetes/manifests/kube-apiserver.yaml]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// What to check for, if a file has documents for both [default: init]
    #[arg(long = "as", value_name = "ROLE")]
    role: Option<RoleName>,
    #[command(flatten)]
    key: KeySource,
}

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let (context, key) = (arguments.scope.context(common), arguments.key.read()?);
    let manifest =
        arguments.manifest.as_ref().map(|path| Manifest::parse(&input::read_named(&context.root.find(path))?));
    let mut manifest = manifest.transpose()?;
    // Each file has a report of its own, so that one file's errors cut no other's checks short.
    let mut configs = Vec::new();
    for path in arguments.config.iter().chain(&arguments.files) {
        let mut own = report.fork();
        match read(path, &context, report, &mut own) {
            Ok(Input::Config(config)) => configs.push((config, own)),
            Ok(Input::Manifest(found)) => manifest = Some(*found),
            Err(finding) => {
                own.stop(finding);
                report.merge(own);
            }
        }
    }
    if configs.is_empty() && !report.failed() {
        return Err(general::USAGE
            .finding("a manifest is only compared with a kubeadm config, and none is given", "add --config FILE"));
    }
    for (config, mut own) in configs {
        if !own.failed() {
            own.pass(format!("{} is a valid kubeadm config", config.location.file()));
        }
        let check = Preparation {
            config: &config,
            context: &context,
            goal: Goal::Judge,
            requests: None,
            kubeconfig: arguments.kubeconfig.as_deref(),
            manifest: manifest.as_ref(),
            certificate_key: key.as_ref(),
            force: false,
        };
        let checked = async { check.run(role_of(&config, arguments.role)?.unwrap_or(Role::Init), &mut own).await };
        if let Err(finding) = checked.await {
            own.stop(finding);
        }
        report.merge(own);
    }
    if !report.failed() {
        report.say("No error was found.");
    }
    Ok(())
}

fn read(path: &Path, context: &Context, report: &mut Report, own: &mut Report) -> Result<Input, Finding> {
    let source = input::read_named(&context.root.find(path))?;
    report.input(source.name());
    kubeadm::read_input(&source, own)
}
