//! `join phase control-plane-prepare download-certs` and `certs`

use std::path::PathBuf;

use kubeadm_config::kubeadm::{Config, Join, NodeRole};
use observe::kubernetes;
use report::codes::general;
use report::{Failure, Finding, Findings, Report};

use super::JoinLine;
use crate::cli::common::{Common, KeySource};
use crate::commands::prepare::{Extent, Preparation, worker_join};
use crate::commands::{Mode, download_certs};

pub const EXAMPLES: &str = "\
Examples:
  kubeadm-etcd join phase control-plane-prepare download-certs \\
    --config join.yaml
  kubeadm-etcd join phase control-plane-prepare certs api.example.com:6443 \\
    --control-plane --token TOKEN \\
    --discovery-token-ca-cert-hash sha256:HASH";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run one phase. The others, and the whole of join, are kubeadm's; prepare takes a whole join
    /// line
    #[command(subcommand, after_help = EXAMPLES)]
    Phase(Phase),
}

#[derive(Debug, clap::Subcommand)]
pub enum Phase {
    /// Prepare a control-plane node's certificates
    #[command(subcommand, after_help = EXAMPLES)]
    ControlPlanePrepare(Step),
}

#[derive(Debug, clap::Subcommand)]
pub enum Step {
    /// Fetch the shared certificates from the kubeadm-certs Secret
    ///
    /// This is download-certs --force. Without a certificate key, nothing is done.
    #[command(args_override_self = true, after_help = EXAMPLES)]
    #[command(mut_arg("certificate_key", |flag| flag.conflicts_with("config")))]
    DownloadCerts {
        #[command(flatten)]
        key: KeySource,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Make this node's own certificates from the shared ones
    ///
    /// This is prepare without the download, and without asking etcd. It never creates a CA.
    #[command(args_override_self = true, after_help = EXAMPLES)]
    Certs(Arguments),
}

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A file with a JoinConfiguration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    line: JoinLine,
}

impl Command {
    pub async fn run(self, common: &Common, report: &mut Report) -> Result<(), Failure> {
        let Self::Phase(Phase::ControlPlanePrepare(step)) = self;
        let (Step::DownloadCerts { arguments, .. } | Step::Certs(arguments)) = &step;
        let context = common.context();
        let checked =
            arguments
                .line
                .config(arguments.config.as_deref(), common, &context, report)?;
        let join = require_join(&checked.config)?;
        let mode = Mode::of(arguments.dry_run);
        let Step::DownloadCerts { key, .. } = &step else {
            let preparation = Preparation {
                extent: Extent::CertsPhase,
                ..Preparation::new(&checked, &context, mode)
            };
            return preparation.run(NodeRole::Join, report).await;
        };

        let key = key.read(&context)?.or(join.certificate_key.clone());
        checked.verdict.require()?;
        if !join.is_control_plane {
            return report.accept(worker_join(join));
        }
        let Some(key) = key else {
            return report.accept(Findings::skipped(
                "downloading the shared files",
                "no certificate key is given",
            ));
        };
        let discovery = join
            .discovery
            .as_ref()
            .ok_or_else(|| join.lacks_discovery())?;
        let api = kubernetes::discover(discovery, &context).await?;
        download_certs::run(&api, &key, &join.node, true, mode, &context, report).await
    }
}

fn require_join(config: &Config) -> Result<&Join, Finding> {
    config.join.as_ref().ok_or_else(|| {
        let finding = general::USAGE.finding(
            "the config has no JoinConfiguration",
            "give the file that kubeadm join gets",
        );
        finding.at(&config.location)
    })
}
