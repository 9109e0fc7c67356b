//! The `members` commands that make a cluster folder or change a running cluster.

use crate::cli::common::Common;
use crate::report::{Finding, Report};

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _common: &Common, _report: &mut Report) -> Result<(), Finding> {
        match self {}
    }
}
