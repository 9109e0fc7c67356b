//! `renew`

use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_data::Identities;
use host::{Context, Host};
use jiff::SignedDuration;
use kubeadm_config::certs::{PemFile, RequestDirectory};
use net::Executor;
use operations::cluster_dir::{DirectoryHandle, read_key_file};
use report::codes::general;
use report::{Failure, Finding, Findings, Report, progress};

use super::age_keys::IdentityFlags;
use super::common::{Common, parse_timeout};
use super::nodes::{NodeResult, Nodes, OnNodes, merge};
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
  kubeadm-etcd renew --restart --ssh cp-1,cp-2,cp-3 --etcd-ca-key etcd-ca.key
  kubeadm-etcd renew --restart --ssh --dir etcd-cluster \\
    --if-expires-within 30d
  kubeadm-etcd renew all --config kubeadm.yaml \\
    --etcd-ca-key /media/etcd-ca.key
  kubeadm-etcd renew apiserver --config kubeadm.yaml
  kubeadm-etcd renew apiserver-etcd-client --config kubeadm.yaml \\
    --csr-dir requests
  kubeadm-etcd renew apiserver-etcd-client --config kubeadm.yaml \\
    --signed client.crt")]
pub struct Arguments {
    /// A name that check-expiration lists, or all
    #[arg(default_value = "all")]
    pub(super) name: String,
    /// The kubeadm config that this node was set up from [default: what the API server's manifest
    /// and the ConfigMap say]
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The key of the external etcd's CA, or - for standard input. It is read and never copied
    #[arg(long, value_name = "PATH", conflicts_with_all = ["csr_dir", "signed"])]
    etcd_ca_key: Option<PathBuf>,
    #[command(flatten)]
    identities: IdentityFlags,
    /// That CA's certificate, if it is not in caFile
    #[arg(long, value_name = "PATH", requires = "etcd_ca_key")]
    etcd_ca_cert: Option<PathBuf>,
    /// Only write signing requests, into this directory
    #[arg(long, value_name = "DIR", conflicts_with = "signed")]
    csr_dir: Option<PathBuf>,
    /// Check and install the certificate that came back for a request
    #[arg(long, value_name = "FILE")]
    signed: Option<PathBuf>,
    /// Renew only what expires within this time, such as 30d. It is no error if nothing does
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration, conflicts_with = "signed")]
    if_expires_within: Option<SignedDuration>,
    /// Restart what does not read its new certificate by itself, one node at a time. A node that does
    /// not come back gets its old certificates again
    #[arg(long, conflicts_with = "csr_dir")]
    restart: bool,
    /// With --restart, how long each component may take to come back
    #[arg(long, value_name = "DURATION", default_value = "4m", value_parser = parse_timeout)]
    wait: Duration,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(
    OnNodes { arguments, nodes }: &OnNodes<Arguments>,
    executor: &Executor,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let dir = nodes.dir_of_nodes()?;
    let mode = Mode::of(arguments.dry_run);
    let several = match nodes.enter(common, report)? {
        Nodes::One(common) => return executor.wait(arguments.on_node(None, mode, &common, report)),
        Nodes::Several(several) => several,
    };
    let etcd_ca = dir
        .map(|dir| etcd_ca_of(dir, &arguments.identities.read()?, &*common.context().host))
        .transpose()?
        .flatten();
    let renew = |names: &[String], mode| {
        several.each(names, |_, executor, common, report| {
            executor.wait(arguments.on_node(etcd_ca.as_ref(), mode, common, report))
        })
    };

    // No node is changed unless all can be.
    let trials = renew(&several.names, Mode::DryRun);
    if mode != Mode::Write || trials.iter().any(|trial| trial.value.is_none()) {
        merge(trials, report);
        report.say_all((mode == Mode::Write).then_some("Nothing was changed on any node."));
        return Ok(());
    }
    if !arguments.restart {
        merge(renew(&several.names, mode), report);
        return Ok(());
    }
    let mut results: Vec<NodeResult<()>> = Vec::new();
    for name in &several.names {
        if results.iter().any(|earlier| earlier.value.is_none()) {
            report.add(Findings::skipped(
                name,
                "an earlier node failed, so this one was not changed",
            ));
        } else {
            progress::step(format!("{name}:"));
            results.extend(renew(std::slice::from_ref(name), mode));
        }
    }
    merge(results, report);
    Ok(())
}

/// Returns the certificate and the key of a cluster directory's CA, if it holds that key in plain, or an
/// identity is given for it.
fn etcd_ca_of(
    dir: &Path,
    identities: &Identities,
    host: &dyn Host,
) -> Result<Option<(PemFile, PemFile)>, Finding> {
    let (certificate, path) = DirectoryHandle::open(host, dir)?.ca_files();
    let key = read_key_file(host, &path, identities)?;
    Ok(key.map(|key| (PemFile::read(host, &certificate), key)))
}

impl Arguments {
    async fn on_node(
        &self,
        etcd_ca: Option<&(PemFile, PemFile)>,
        mode: Mode,
        common: &Common,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let context = common.context();
        let node = ThisNode::read(self.config.as_deref(), &context, report).await?;
        let mut renewal = Renewal {
            mode,
            ..self.renewal(&node, Manner::Ours, &context, report)?
        };
        if let (
            Method::Sign {
                etcd_ca_key: None, ..
            },
            Some((certificate, key)),
        ) = (&renewal.method, etcd_ca)
        {
            renewal.method = Method::Sign {
                etcd_ca_key: Some(key.clone()),
                etcd_ca_certificate: Some(certificate.clone()),
            };
        }
        renewal.run(&self.name, report).await
    }

    pub(super) fn renewal<'a>(
        &self,
        node: &'a ThisNode,
        manner: Manner,
        context: &'a Context,
        report: &mut Report,
    ) -> Result<Renewal<'a>, Failure> {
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
        Ok(Renewal {
            node,
            context,
            method,
            manner,
            mode: Mode::of(self.dry_run),
            only_within: self.if_expires_within,
            restart_wait: self.restart.then_some(self.wait),
        })
    }
}
