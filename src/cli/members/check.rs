//! `members check`

use super::Files;
use crate::cli::common::{Common, Scope};
use crate::commands::members::check;
use crate::report::{Finding, Report};

/// Check etcd members' settings, their certificates, and the running members against both
///
/// Each file is read as the program that really reads it would. Give several members' files to check them against each
/// other. With no file, this host's systemd unit or static Pod is checked. Nothing is changed.
#[derive(Debug, clap::Args)]
#[command(mut_arg("paths", |files| files.required(false)), after_help = "\
Examples:
  kubeadm-etcd members check
  kubeadm-etcd members check /etc/etcd/etcd.env
  kubeadm-etcd members check /etc/systemd/system/etcd.service --offline --show-effective
  kubeadm-etcd members check hosts/*/etcd.env --config-only -o junit")]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Print the settings that etcd really gets, each with its origin
    #[arg(long)]
    show_effective: bool,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let (files, context) = (&arguments.files, arguments.scope.context(common));
    let paths = if files.paths.is_empty() { &check::own_files(&context, report)? } else { &files.paths };
    check::run(paths, files.options(), arguments.show_effective, &context, report).await;
    Ok(())
}
