//! `members`: the commands for the etcd hosts.

mod adopt;
mod bootstrap;
mod check;
mod defrag;
mod encrypt;
mod endpoints;
mod history;
mod lifecycle;
mod member_files;
mod new_directory;
mod repairs;
mod rolling;
mod signer_flags;
mod status;

use net::Executor;
use report::{Failure, Report};

use super::common::{Common, Output};
use super::ssh::OnNode;

/// Check, set up, change and repair the etcd members themselves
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
    Check(check::Arguments),
    Endpoints(OnNode<endpoints::Arguments>),
    Status(OnNode<status::Arguments>),
    Bootstrap(bootstrap::Arguments),
    Adopt(adopt::Arguments),
    Encrypt(encrypt::Arguments),
    History(history::Arguments),
    #[command(flatten)]
    Rolling(rolling::Command),
    #[command(flatten)]
    Lifecycle(lifecycle::Command),
    Defrag(OnNode<defrag::Arguments>),
    #[command(flatten)]
    Repair(repairs::Command),
}

impl Arguments {
    pub fn own_output(&self) -> Option<Output> {
        match self.command {
            Command::Endpoints(_) => Some(Output::Kubeadm),
            Command::Status(_) => Some(Output::Prometheus),
            _ => None,
        }
    }
}

pub fn run(
    arguments: Arguments,
    executor: &Executor,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    match arguments.command {
        Command::Check(arguments) => executor.wait(check::run(&arguments, common, report)),
        Command::Endpoints(OnNode { arguments, node }) => executor.wait(endpoints::run(
            &arguments,
            &node.enter(common, report)?,
            report,
        )),
        Command::Status(OnNode { arguments, node }) => executor.wait(status::run(
            &arguments,
            &node.enter(common, report)?,
            report,
        )),
        Command::Bootstrap(arguments) => bootstrap::run(&arguments, executor, common, report),
        Command::Adopt(arguments) => executor.wait(adopt::run(&arguments, common, report)),
        Command::Encrypt(arguments) => encrypt::run(&arguments, common, report),
        Command::History(arguments) => history::run(&arguments, common, report),
        Command::Rolling(command) => command.run(executor, common, report),
        Command::Lifecycle(command) => command.run(executor, common, report),
        Command::Defrag(OnNode { arguments, node }) => {
            defrag::run(&arguments, executor, &node.enter(common, report)?, report)
        }
        Command::Repair(command) => command.run(executor, common, report),
    }
}
