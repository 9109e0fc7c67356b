//! The `members` commands that make a cluster folder or change a running cluster.

mod bootstrap;
mod destination;

use crate::cli::common::Common;
use crate::report::{Finding, Report};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Bootstrap(bootstrap::Arguments),
}

impl Command {
    pub async fn run(self, common: &Common, report: &mut Report) -> Result<(), Finding> {
        match self {
            Self::Bootstrap(arguments) => bootstrap::run(&arguments, common, report),
        }
    }
}
