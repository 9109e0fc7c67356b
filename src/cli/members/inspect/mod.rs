//! The `members` commands that only read.

use crate::cli::common::{Common, Output};
use crate::report::{Finding, Report};

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn own_output(&self) -> Option<Output> {
        None
    }

    pub async fn run(self, _common: &Common, _report: &mut Report) -> Result<(), Finding> {
        match self {}
    }
}
