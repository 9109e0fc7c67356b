//! kubeadm's own words for our commands, so that a script works with the program's name swapped.

mod certs;

use super::common::Common;
use crate::net::Executor;
use crate::report::{Finding, Report};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    #[command(alias = "certificates")]
    Certs(certs::Arguments),
}

impl Command {
    pub fn run(self, _executor: &Executor, _common: &Common, report: &mut Report) -> Result<(), Finding> {
        match self {
            Self::Certs(arguments) => arguments.run(report),
        }
    }

    /// Whether it is a spelling of `check-expiration`.
    pub fn checks_expiration(&self) -> bool {
        false
    }
}
