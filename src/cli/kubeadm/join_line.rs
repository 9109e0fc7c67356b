//! The arguments of `kubeadm join`, which stand for a JoinConfiguration.

use std::path::Path;

use host::Context;
use kubeadm_config::kubeadm::{Config, Discovery, Flags, Join, parse_api_server};
use kubernetes_client::{Pin, Token, TokenDiscovery};
use net::Endpoint;
use report::codes::general;
use report::{Failure, Finding, Report, Verdict};
use secrecy::{ExposeSecret, SecretString};

use crate::cli::common::{Common, parse_secret};
use crate::commands::CheckedConfig;

// The command that has these also has `--config`.
#[derive(Debug, clap::Args)]
pub struct DiscoveryFlags {
    /// The API server, for discovery by token
    #[arg(
        value_name = "HOST:PORT",
        value_parser = parse_api_server,
        conflicts_with = "discovery_file"
    )]
    server: Option<Endpoint>,
    /// A kubeconfig that names the cluster: a path or an https URL
    #[arg(long, value_name = "FILE", conflicts_with = "config")]
    discovery_file: Option<String>,
    /// The bootstrap token
    #[arg(long, overrides_with = "token", value_parser = parse_secret, conflicts_with = "config")]
    token: Option<SecretString>,
    /// Another token for discovery alone
    #[arg(
        long,
        value_name = "TOKEN",
        overrides_with = "discovery_token",
        value_parser = parse_secret,
        conflicts_with = "config"
    )]
    discovery_token: Option<SecretString>,
    /// Another token for the requests after discovery
    #[arg(
        long,
        value_name = "TOKEN",
        overrides_with = "tls_bootstrap_token",
        value_parser = parse_secret,
        conflicts_with = "config"
    )]
    tls_bootstrap_token: Option<SecretString>,
    /// The hash of the cluster's CA, as sha256:HEX. May be repeated
    #[arg(long, value_name = "HASH", value_delimiter = ',')]
    discovery_token_ca_cert_hash: Vec<Pin>,
    /// Trust whichever CA the token's signature covers, without a hash
    #[arg(long)]
    discovery_token_unsafe_skip_ca_verification: bool,
}

impl DiscoveryFlags {
    /// Returns None if they name no cluster.
    pub fn read(&self, common: &Common) -> Result<Option<Discovery>, Finding> {
        let both = token("--token", self.token.as_ref())?;
        let first = token("--discovery-token", self.discovery_token.as_ref())?.or(both.clone());
        let later = token("--tls-bootstrap-token", self.tls_bootstrap_token.as_ref())?.or(both);
        let Some(server) = self.server.clone() else {
            return Ok(self.discovery_file.clone().map(|source| Discovery::File {
                source,
                token: later.or(first),
            }));
        };
        let token = first.or(later.clone());
        let token = token.ok_or_else(|| {
            general::USAGE.finding("discovery at HOST:PORT needs a token", "add --token")
        })?;
        let pins = self.discovery_token_ca_cert_hash.clone();
        if pins.is_empty() && !self.discovery_token_unsafe_skip_ca_verification {
            return Err(Discovery::refuse_unpinned());
        }
        let timeout = common.timeout.unwrap_or(TokenDiscovery::DEFAULT_TIMEOUT);
        Ok(Some(Discovery::Token(TokenDiscovery {
            server,
            token,
            later_token: later,
            pins,
            timeout,
        })))
    }
}

fn token(flag: &str, value: Option<&SecretString>) -> Result<Option<Token>, Finding> {
    let token = value.map(|token| token.expose_secret().parse()).transpose();
    token.map_err(|problem| {
        general::USAGE.finding(
            format!("{flag} {problem}"),
            "copy it again from kubeadm token create",
        )
    })
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The arguments of kubeadm join, in place of --config")]
#[command(mut_arg("discovery_token_ca_cert_hash", |flag| flag.conflicts_with("config")))]
#[command(mut_arg("discovery_token_unsafe_skip_ca_verification", |flag| flag.conflicts_with("config")))]
pub struct JoinLine {
    #[command(flatten)]
    discovery: DiscoveryFlags,
    /// Join as a control-plane node. A worker needs nothing from here
    #[arg(long, conflicts_with = "config")]
    control_plane: bool,
    /// This node's address [default: that of its default route]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "config")]
    apiserver_advertise_address: Option<String>,
    /// Its API server's port [default: 6443]
    #[arg(long, value_name = "PORT", conflicts_with = "config")]
    apiserver_bind_port: Option<u16>,
    /// Its name, also beside --config [default: the host's]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    /// The directory of patches for its Pods, also beside --config
    #[arg(long, value_name = "DIR")]
    patches: Option<String>,
    /// kubeadm's own flags, which have no effect here
    #[arg(long, hide = true, aliases = ["ignore-preflight-errors", "skip-phases"])]
    cri_socket: Vec<String>,
}

impl JoinLine {
    /// Returns the file if one is named, and otherwise what the arguments say. The certificate key
    /// is the caller's to read.
    pub fn config(
        &self,
        file: Option<&Path>,
        common: &Common,
        context: &Context,
        report: &mut Report,
    ) -> Result<CheckedConfig, Failure> {
        let flags = Flags {
            advertise_address: self.apiserver_advertise_address.clone(),
            bind_port: self.apiserver_bind_port,
            node_name: self.node_name.clone(),
            patches: self.patches.clone(),
            ..Flags::default()
        };
        let node = flags.node()?;
        if let Some(path) = file {
            let CheckedConfig { config, verdict } = CheckedConfig::read(path, context, report)?;
            return Ok(CheckedConfig {
                config: config.overridden_by(&node),
                verdict,
            });
        }
        let discovery = self.discovery.read(common)?.ok_or_else(|| {
            let fix =
                "add --config FILE, or the arguments of the kubeadm join line, from HOST:PORT on";
            general::USAGE.finding("neither a config nor a cluster is named", fix)
        })?;
        let join = Join {
            location: Flags::location(),
            discovery: Some(discovery),
            is_control_plane: self.control_plane,
            certificate_key: None,
            node,
        };
        Ok(CheckedConfig {
            config: Config::of_join_flags(join),
            verdict: Verdict::Accepted,
        })
    }
}
