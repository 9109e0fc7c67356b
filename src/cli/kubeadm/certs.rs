//! `certs certificate-key`, `check-expiration`, `renew` and `generate-csr`

use std::path::PathBuf;

use host::Context;
use kubeadm_config::kubeadm::{ClusterConfig, Flags, KUBERNETES_DIR};
use kubernetes_client::CertificateKey;
use report::{Failure, Report};

use crate::cli::common::Common;
use crate::cli::renew;
use crate::commands::renew::Manner;
use crate::commands::this_node::ThisNode;
use crate::commands::{CheckedConfig, expiry_for_kubeadm, generate_csr, read_config};

pub const EXAMPLES: &str = "\
Examples:
  kubeadm-etcd certs certificate-key
  kubeadm-etcd certs check-expiration
  kubeadm-etcd certs renew all
  kubeadm-etcd certs generate-csr --config kubeadm.yaml --cert-dir out/pki \\
    --kubeconfig-dir out";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print a new key for the kubeadm-certs Secret
    #[command(after_help = EXAMPLES)]
    CertificateKey,
    /// List when each of this node's certificates ends, in kubeadm's columns
    ///
    /// An external etcd's client certificate and CA are listed too. One that has expired is a
    /// warning here, and an error for kubeadm-etcd check-expiration.
    #[command(args_override_self = true, after_help = EXAMPLES)]
    CheckExpiration(Expiration),
    /// Renew a certificate of this node, or all
    ///
    /// This is renew, but it adds no SAN, and passes over a certificate that the node does not
    /// have.
    #[command(args_override_self = true, after_help = EXAMPLES)]
    #[command(mut_arg("name", |name| name.default_value(None).required(true)))]
    Renew {
        #[command(flatten)]
        arguments: renew::Arguments,
        #[command(flatten)]
        node: NodeFlags,
    },
    /// Make a key and a signing request for each certificate and kubeconfig, where kubeadm keeps
    /// them
    ///
    /// prepare --csr-dir asks only for what the node lacks, and also checks and installs the
    /// answers.
    #[command(args_override_self = true, after_help = EXAMPLES)]
    GenerateCsr(Requests),
}

#[derive(Debug, clap::Args)]
pub struct NodeFlags {
    /// Where the certificates are kept, if no config says [default: the API server's directory, or
    /// /etc/kubernetes/pki]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<String>,
    /// To try the cluster's ConfigMap with, if no config is given [default:
    /// /etc/kubernetes/admin.conf]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Expiration {
    /// The kubeadm config that this node was set up from
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    node: NodeFlags,
}

#[derive(Debug, clap::Args)]
pub struct Requests {
    /// The kubeadm config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the certificates' keys and requests go [default: the config's certificatesDir]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// Where the kubeconfigs and their requests go
    #[arg(long, value_name = "DIR", default_value = KUBERNETES_DIR)]
    kubeconfig_dir: PathBuf,
}

impl Command {
    pub async fn run(self, common: &Common, report: &mut Report) -> Result<(), Failure> {
        let context = common.context();
        match self {
            Self::CertificateKey => {
                let key = CertificateKey::generate()?.expose_hex();
                report.reserve_stdout();
                report.set("certificateKey", &key);
                report.say(key);
                Ok(())
            }
            Self::CheckExpiration(Expiration { config, node }) => {
                report.reserve_stdout();
                let node = node.read(config.as_ref(), &context, report).await?;
                expiry_for_kubeadm::run(&node, &context, report).await;
                Ok(())
            }
            Self::Renew { arguments, node } => {
                let node = node
                    .read(arguments.config.as_ref(), &context, report)
                    .await?;
                arguments
                    .renewal(&node, Manner::Kubeadms, &context, report)?
                    .run(&arguments.name, report)
                    .await
            }
            Self::GenerateCsr(arguments) => arguments.run(&context, report),
        }
    }
}

impl NodeFlags {
    /// As in kubeadm, a config wins over both flags.
    async fn read(
        self,
        config: Option<&PathBuf>,
        context: &Context,
        report: &mut Report,
    ) -> Result<ThisNode, Failure> {
        if let Some(path) = config {
            return ThisNode::read(Some(path), context, report).await;
        }
        let has_directory = self.cert_dir.is_some();
        let defaults = CheckedConfig::of_flags(
            &Flags {
                certificates_dir: self.cert_dir,
                ..Flags::default()
            },
            report,
        )?;
        ThisNode::or_defaults(
            &defaults,
            has_directory,
            self.kubeconfig.as_deref(),
            context,
            report,
        )
        .await
    }
}

impl Requests {
    fn run(self, context: &Context, report: &mut Report) -> Result<(), Failure> {
        let config = match &self.config {
            Some(path) => read_config(path, context, report)?,
            None => CheckedConfig::of_flags(&Flags::default(), report)?.accepted()?,
        };
        let stated = config.require_cluster()?.clone();
        let cluster = ClusterConfig {
            certificates_dir: self.cert_dir.unwrap_or(stated.certificates_dir),
            ..stated
        };
        generate_csr::run(
            &cluster,
            &config.node,
            &self.kubeconfig_dir,
            context,
            report,
        )
    }
}
