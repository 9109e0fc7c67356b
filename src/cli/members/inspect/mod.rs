//! The `members` commands that only read.

mod check;
mod endpoints;
mod status;

use std::path::PathBuf;

use crate::cli::common::{Common, Output};
use crate::members::settings::{Options, Release};
use crate::report::{Finding, Report};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Check(check::Arguments),
    Endpoints(endpoints::Arguments),
    Status(status::Arguments),
}

impl Command {
    pub fn own_output(&self) -> Option<Output> {
        matches!(self, Self::Endpoints(_)).then_some(Output::Kubeadm)
    }

    pub async fn run(self, common: &Common, report: &mut Report) -> Result<(), Finding> {
        match self {
            Self::Check(arguments) => check::run(&arguments, common, report).await,
            Self::Endpoints(arguments) => return endpoints::run(&arguments, common, report).await,
            Self::Status(arguments) => return status::run(arguments, common, report).await,
        }
        Ok(())
    }
}

/// The members' files, and how to read them.
#[derive(Debug, clap::Args)]
struct Files {
    /// A member's EnvironmentFile, systemd unit, etcd config file, start script, Pod manifest or Compose file; - for standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Read files of variables as a shell that sources them would, not as systemd
    #[arg(long)]
    shell: bool,
    /// The release of etcd to judge the settings for: 3.4, 3.5 or 3.6 [default: the image's, or 3.5]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<Release>,
}

impl Files {
    fn options(&self) -> Options {
        Options { shell: self.shell, release: self.etcd_version }
    }
}
