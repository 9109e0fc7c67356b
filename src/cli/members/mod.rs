//! `members`: the commands for the etcd hosts.

mod change;
mod inspect;

use super::common::{Common, Output};
use crate::report::{Finding, Report};

/// Check, set up and change the etcd members themselves
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members check /etc/etcd/etcd.env
  kubeadm-etcd members status --config kubeadm.yaml
  kubeadm-etcd members bootstrap --dir lab --in-place --member a=127.0.0.1")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Change(change::Command),
}

impl Arguments {
    pub fn own_output(&self) -> Option<Output> {
        match &self.command {
            Command::Inspect(command) => command.own_output(),
            Command::Change(_) => None,
        }
    }
}

pub async fn run(arguments: Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    match arguments.command {
        Command::Inspect(command) => command.run(common, report).await,
        Command::Change(command) => command.run(common, report).await,
    }
}
