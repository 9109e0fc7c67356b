//! `download-certs`

use std::path::PathBuf;

use clap::ArgGroup;
use secrecy::{ExposeSecret, SecretString};

use super::common::{Common, KeySource, parse_secret};
use crate::codes::general;
use crate::commands::{Mode, download_certs, read_config};
use crate::config::kubeadm::{Discovery, parse_api_server};
use crate::kubernetes::{Pin, Token, TokenDiscovery};
use crate::net::Endpoint;
use crate::observe::kubernetes;
use crate::report::{Finding, Report};

/// Fetch the shared certificates from the kubeadm-certs Secret
///
/// Decrypts and verifies every file, then writes all of them or none, at the paths that the cluster's ConfigMap names.
#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("cluster").required(true).multiple(true), after_help = "\
Examples:
  kubeadm-etcd download-certs --config join.yaml
  kubeadm-etcd download-certs --kubeconfig admin.conf --certificate-key-file key
  kubeadm-etcd download-certs api.example.com:6443 --token TOKEN --certificate-key KEY \\
    --discovery-token-ca-cert-hash sha256:HASH")]
pub struct Arguments {
    /// The API server, for discovery by token
    #[arg(value_name = "HOST:PORT", group = "cluster", value_parser = parse_api_server, conflicts_with_all = ["config", "discovery_file", "kubeconfig"])]
    server: Option<Endpoint>,
    /// A file with a JoinConfiguration
    #[arg(long, value_name = "FILE", group = "cluster", conflicts_with = "discovery_file")]
    config: Option<PathBuf>,
    /// A kubeconfig that names the cluster: a path or an https URL
    #[arg(long, value_name = "FILE", group = "cluster", conflicts_with = "kubeconfig")]
    discovery_file: Option<String>,
    /// A kubeconfig with credentials of its own, in place of discovery
    #[arg(long, value_name = "FILE", group = "cluster")]
    kubeconfig: Option<PathBuf>,
    /// The bootstrap token
    #[arg(long, visible_aliases = ["discovery-token", "tls-bootstrap-token"], overrides_with = "token", value_parser = parse_secret, conflicts_with_all = ["config", "kubeconfig"])]
    token: Option<SecretString>,
    /// The hash of the cluster's CA, as sha256:HEX. May be repeated
    #[arg(long, value_name = "HASH", value_delimiter = ',')]
    discovery_token_ca_cert_hash: Vec<Pin>,
    /// Trust whichever CA the token's signature covers, without a hash
    #[arg(long)]
    discovery_token_unsafe_skip_ca_verification: bool,
    #[command(flatten)]
    key: KeySource,
    /// Replace files that differ from the cluster's, keeping a backup
    #[arg(long)]
    force: bool,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// kubeadm's own flag, which has no effect here
    #[arg(long, hide = true)]
    control_plane: bool,
}

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let context = common.context();
    let config = arguments.config.as_ref().map(|path| read_config(path, &context, report)).transpose()?;
    let join = config.as_ref().and_then(|config| config.join.as_ref());
    let given_key = arguments.key.read(&context)?;
    if report.failed() {
        return Ok(());
    }
    let key = given_key.or_else(|| join?.certificate_key.clone()).ok_or_else(|| {
        general::USAGE.finding(
            "no certificate key is given",
            "add --certificate-key or --certificate-key-file, or set controlPlane.certificateKey",
        )
    })?;
    let api = match (&arguments.kubeconfig, join.and_then(|join| join.discovery.clone())) {
        (Some(path), _) => kubernetes::connect(Some(path), &context).await?,
        (None, Some(discovery)) => kubernetes::discover(&discovery, &context).await?,
        (None, None) => kubernetes::discover(&arguments.discovery(common)?, &context).await?,
    };
    download_certs::run(&api, &key, arguments.force, Mode::of(arguments.dry_run), &context, report).await
}

impl Arguments {
    fn discovery(&self, common: &Common) -> Result<Discovery, Finding> {
        let token = self.token.as_ref().map(|token| token.expose_secret().parse::<Token>()).transpose();
        let token = token.map_err(|problem| {
            general::USAGE.finding(format!("--token {problem}"), "copy it again from kubeadm token create")
        })?;
        let pins = self.discovery_token_ca_cert_hash.clone();
        match (&self.discovery_file, &self.server, token) {
            (Some(source), _, token) => Ok(Discovery::File { source: source.clone(), token }),
            (None, Some(_), Some(_)) if pins.is_empty() && !self.discovery_token_unsafe_skip_ca_verification => {
                Err(Discovery::refuse_unpinned())
            }
            (None, Some(server), Some(token)) => {
                let timeout = common.timeout.unwrap_or(TokenDiscovery::DEFAULT_TIMEOUT);
                Ok(Discovery::Token(TokenDiscovery { server: server.clone(), token, later_token: None, pins, timeout }))
            }
            (None, Some(_), None) => Err(general::USAGE.finding("discovery at HOST:PORT needs a token", "add --token")),
            (None, None, _) => Err(general::USAGE
                .finding("the config has no JoinConfiguration with discovery", "give the file that kubeadm join gets")),
        }
    }
}
