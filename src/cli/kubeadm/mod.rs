//! kubeadm's own words for our commands, so that a script works with the program's name swapped.

mod certs;
mod init;
mod join;
mod join_line;
mod words;

pub use join_line::{DiscoveryFlags, JoinLine};
use net::Executor;
use report::{Failure, Report};
pub use words::as_clap_reads_them;

use super::common::Common;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// The phases of kubeadm init that make and share certificates
    #[command(subcommand, after_help = init::EXAMPLES)]
    Init(Box<init::Command>),
    /// The phases of kubeadm join that fetch and make certificates
    #[command(subcommand, after_help = join::EXAMPLES)]
    Join(Box<join::Command>),
    /// kubeadm's commands for a node's certificates
    #[command(subcommand, alias = words::CERTS_ALIAS, after_help = certs::EXAMPLES)]
    Certs(Box<certs::Command>),
}

impl Command {
    pub fn run(
        self,
        executor: &Executor,
        common: &Common,
        report: &mut Report,
    ) -> Result<(), Failure> {
        match self {
            Self::Init(command) => executor.wait(command.run(common, report)),
            Self::Join(command) => executor.wait(command.run(common, report)),
            Self::Certs(command) => executor.wait(command.run(common, report)),
        }
    }

    /// Tells whether it is a spelling of `check-expiration`.
    pub fn checks_expiration(&self) -> bool {
        matches!(self, Self::Certs(command) if matches!(**command, certs::Command::CheckExpiration(_)))
    }
}
