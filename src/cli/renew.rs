//! `renew`

use std::path::PathBuf;

use host::Context;
use kubeadm_config::certs::{PemFile, RequestDirectory};
use report::codes::general;
use report::{Failure, Report};

use super::common::Common;
use crate::commands::Mode;
use crate::commands::renew::{Manner, Method, Renewal};
use crate::commands::this_node::{ThisNode, say_what_was_read};

/// Renew a certificate of this control-plane node, the external etcd's client certificate included
///
/// Keeps the key, subject, SANs and usages, adds SANs that the config has gained, and backs the old
/// file up. The API server need not be running.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd renew --dry-run
  kubeadm-etcd renew all --config kubeadm.yaml --etcd-ca-key /media/etcd-ca.key
  kubeadm-etcd renew apiserver --config kubeadm.yaml
  kubeadm-etcd renew apiserver-etcd-client --config kubeadm.yaml --csr-dir requests
  kubeadm-etcd renew apiserver-etcd-client --config kubeadm.yaml --signed client.crt")]
pub struct Arguments {
    /// A name that check-expiration lists, or all
    #[arg(default_value = "all")]
    name: String,
    /// The kubeadm config that this node was set up from [default: what the API server's manifest
    /// and the ConfigMap say]
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The key of the external etcd's CA, or - for standard input. It is read and never copied
    #[arg(long, value_name = "PATH", conflicts_with_all = ["csr_dir", "signed"])]
    etcd_ca_key: Option<PathBuf>,
    /// That CA's certificate, if it is not in caFile
    #[arg(long, value_name = "PATH", requires = "etcd_ca_key")]
    etcd_ca_cert: Option<PathBuf>,
    /// Only write signing requests, into this directory
    #[arg(long, value_name = "DIR", conflicts_with = "signed")]
    csr_dir: Option<PathBuf>,
    /// Check and install the certificate that came back for a request
    #[arg(long, value_name = "FILE")]
    signed: Option<PathBuf>,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let context = common.context();
    let node = ThisNode::read(arguments.config.as_deref(), &context, report).await?;
    arguments.renew(&node, Manner::Ours, &context, report).await
}

impl Arguments {
    pub(super) async fn renew(
        &self,
        node: &ThisNode,
        manner: Manner,
        context: &Context,
        report: &mut Report,
    ) -> Result<(), Failure> {
        if self.name == "all" && self.signed.is_some() {
            return Err(general::USAGE
                .finding(
                    "--signed installs one certificate",
                    "name it in place of all",
                )
                .into());
        }
        say_what_was_read(&node.sources, report);
        let host = &*context.host;
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| PemFile::named(host, path))
                .transpose()
        };
        let method = match (&self.csr_dir, read(&self.signed)?) {
            (Some(directory), _) => Method::Request(RequestDirectory::read(host, directory)?),
            (None, Some(file)) => Method::Install(file),
            (None, None) => Method::Sign {
                etcd_ca_key: read(&self.etcd_ca_key)?,
                etcd_ca_certificate: read(&self.etcd_ca_cert)?,
            },
        };
        node.verdict.require()?;
        Renewal {
            node,
            context,
            method,
            manner,
            mode: Mode::of(self.dry_run),
        }
        .run(&self.name, report)
        .await
    }
}
