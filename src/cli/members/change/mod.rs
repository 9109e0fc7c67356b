//! The `members` commands that make a cluster folder or change a running cluster.

mod adopt;
mod bootstrap;
mod destination;
mod rolling;

use crate::cli::common::Common;
use crate::report::{Finding, Report};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Bootstrap(bootstrap::Arguments),
    Adopt(adopt::Arguments),
    #[command(flatten)]
    Rolling(rolling::Command),
}

impl Command {
    pub async fn run(self, common: &Common, report: &mut Report) -> Result<(), Finding> {
        match self {
            Self::Bootstrap(arguments) => bootstrap::run(&arguments, common, report).await,
            Self::Adopt(arguments) => adopt::run(&arguments, common, report),
            Self::Rolling(command) => command.run(common, report).await,
        }
    }
}
