//! The JoinConfiguration.

use std::time::Duration;

use jiff::SignedDuration;
use kubernetes_client::{CertificateKey, Token, TokenDiscovery};
use net::{Endpoint, Scheme};
use report::codes::{cluster, config};
use report::{Finding, Location};

use super::fields::{Fields, object};
use super::release::ApiVersion;
use super::{NodeConfig, fields};
use crate::kubeadm::join_secrets::{certificate_key, token};

#[derive(Clone, Debug)]
pub struct Join {
    pub location: Location,
    /// This is None if it has an error.
    pub discovery: Option<Discovery>,
    pub is_control_plane: bool,
    pub certificate_key: Option<CertificateKey>,
    pub node: NodeConfig,
}

/// This says how a new node finds the cluster and comes to trust it.
#[derive(Clone, Debug)]
pub enum Discovery {
    Token(TokenDiscovery),
    /// A path or an https URL. The token is for a kubeconfig that has no credentials of its own.
    File {
        source: String,
        token: Option<Token>,
    },
}

/// Parses `HOST:PORT`.
pub fn parse_api_server(text: &str) -> Result<Endpoint, &'static str> {
    let endpoint = format!("{}://{text}", Scheme::Https).parse::<Endpoint>();
    endpoint
        .ok()
        .filter(|endpoint| endpoint.port.is_some())
        .ok_or("is not HOST:PORT")
}

impl Discovery {
    pub fn refuse_unpinned() -> Finding {
        cluster::NO_PIN.finding(
            "token discovery has no CA hash, so any server could pretend to be the cluster",
            "give the hash that kubeadm token create --print-join-command prints, as caCertHashes \
             or --discovery-token-ca-cert-hash",
        )
    }
}

impl Join {
    pub fn lacks_discovery(&self) -> Finding {
        config::VALUE
            .finding(
                "the JoinConfiguration has no usable discovery",
                "fix it, or pass --kubeconfig",
            )
            .at(&self.location)
    }

    pub(super) fn read(fields: &mut Fields) -> Self {
        let location = fields
            .node
            .get("kind")
            .unwrap_or(fields.node)
            .location
            .clone();
        fields.parse("caCertPath", |text| {
            if text.ends_with(".crt") {
                fields::absolute_path(text)
            } else {
                object(
                    "does not end in .crt, which kubeadm requires",
                    "write /etc/kubernetes/pki/ca.crt",
                )
            }
        });
        Self {
            discovery: read_discovery(fields, &location),
            is_control_plane: fields.node.get("controlPlane").is_some(),
            certificate_key: certificate_key(fields, "controlPlane.certificateKey"),
            node: NodeConfig::read(fields, "controlPlane.localAPIEndpoint"),
            location,
        }
    }
}

fn read_discovery(fields: &mut Fields, document: &Location) -> Option<Discovery> {
    const BY_TOKEN: &str = "discovery.bootstrapToken";
    let location = fields
        .node
        .entry("discovery")
        .map_or(document, |entry| &entry.key.location)
        .clone();
    let tls_token = fields
        .parse("discovery.tlsBootstrapToken", token)
        .map(|token| token.value);
    let needed: &[&str] = match (fields.node.at(BY_TOKEN), fields.node.at("discovery.file")) {
        (Some(_), None) => &["bootstrapToken.token", "bootstrapToken.apiServerEndpoint"],
        (None, Some(_)) => &["file.kubeConfigPath"],
        _ => {
            fields.add(
                config::VALUE
                    .finding(
                        "discovery needs either bootstrapToken or file",
                        "set exactly one of them",
                    )
                    .at(&location),
            );
            return None;
        }
    };
    for path in needed
        .iter()
        .filter(|path| fields.text(&format!("discovery.{path}")).is_none())
        .collect::<Vec<_>>()
    {
        fields.add(
            config::VALUE
                .finding(format!("discovery.{path} is not set"), "set it")
                .at(&location),
        );
    }
    if fields.node.at(BY_TOKEN).is_none() {
        let source = fields.parse("discovery.file.kubeConfigPath", |text| {
            match text.split_once("://") {
                Some(("https", _)) | None => Ok(text.to_owned()),
                Some(_) => object("is a URL that is not https", "give a path, or an https URL"),
            }
        });
        return Some(Discovery::File {
            source: source?.value,
            token: tls_token,
        });
    }
    let server = fields.parse(&format!("{BY_TOKEN}.apiServerEndpoint"), |text| {
        parse_api_server(text).or_else(|problem| {
            object(
                problem,
                "write the control plane's host and port, with no scheme",
            )
        })
    });
    let token = fields.parse(&format!("{BY_TOKEN}.token"), token);
    let hashes = format!("{BY_TOKEN}.caCertHashes");
    let pins = fields.parse_all(&hashes, |text| {
        text.parse().or_else(|problem: &str| {
            object(
                problem,
                "copy it from kubeadm token create --print-join-command",
            )
        })
    });
    let is_allowed = fields
        .node
        .at(&format!("{BY_TOKEN}.unsafeSkipCAVerification"))
        .and_then(yaml::Node::bool)
        == Some(true);
    if pins.len() < fields.texts(&hashes).len() {
        return None;
    }
    if pins.is_empty() && !is_allowed {
        fields.add(Discovery::refuse_unpinned().at(&location).fatal());
        return None;
    }
    let timeout = discovery_timeout(fields);
    Some(Discovery::Token(TokenDiscovery {
        server: server?.value,
        token: token?.value,
        later_token: tls_token,
        pins,
        timeout,
    }))
}

/// A malformed one is the survey's to report.
fn discovery_timeout(fields: &Fields) -> Duration {
    let path = if fields.api < ApiVersion::V1Beta4 {
        "discovery.timeout"
    } else {
        "timeouts.discovery"
    };
    match fields
        .text(path)
        .and_then(|given| text::parse_go_duration(&given.value))
    {
        Some(given) => given.max(SignedDuration::ZERO).unsigned_abs(),
        None => TokenDiscovery::DEFAULT_TIMEOUT,
    }
}
