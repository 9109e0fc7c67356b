//! This node's name and address: from the config, or else as kubeadm would find them.

use std::net::IpAddr;
use std::path::PathBuf;

use host::{Host, HostError};
use kubernetes_client::CertificateKey;
use pki::San;
use report::codes::config;
use report::{Finding, Located, Location};

use super::fields::{self, Fields, object};
use super::release::ApiVersion;

/// This is what the config says.
#[derive(Clone, Debug, Default)]
pub struct NodeConfig {
    pub(super) name: Option<String>,
    pub address: Option<IpAddr>,
    /// This is the port of the node's API server.
    pub port: Option<u16>,
    /// These are `patches.directory`, as written.
    pub patches_directory: Option<Located<PathBuf>>,
    /// These are the SANs that come from the defaults of flags.
    pub(super) assumed: Vec<San>,
}

#[derive(Clone, Debug)]
pub struct NodeFacts {
    pub name: String,
    /// This is None on a machine with no default route.
    pub address: Option<IpAddr>,
    /// These are the SANs that come from this machine or from defaults, not from the config.
    pub guessed: Vec<San>,
    /// This says why the name or the address could not be read from the machine.
    pub unseen: Option<HostError>,
}

impl NodeConfig {
    pub(super) fn read(fields: &mut Fields, endpoint_path: &str) -> Self {
        let name = |text: &str| fields::dns_name(&text.trim().to_lowercase());
        let name = fields
            .parse("nodeRegistration.name", name)
            .or_else(|| fields.parse("nodeName", name));
        let address = fields.parse(
            &format!("{endpoint_path}.advertiseAddress"),
            advertise_address,
        );
        let port_path = format!("{endpoint_path}.bindPort");
        if let Some(port) = fields
            .node
            .at(&port_path)
            .and_then(|port| port.located_text())
        {
            fields.accept(&port_path, &port, |text| match text.parse::<i32>() {
                Ok(..0 | 65_536..) => object("is not from 1 to 65535", "write 6443"),
                _ => Ok(()),
            });
        }
        fields.parse("nodeRegistration.imagePullPolicy", |text| match text {
            "Always" | "IfNotPresent" | "Never" => Ok(()),
            _ => object(
                "is not a pull policy",
                "write Always, IfNotPresent or Never",
            ),
        });
        fields.parse("nodeRegistration.criSocket", |text| {
            match text.split_once("://") {
                Some(("unix" | "npipe", _)) | None => Ok(()),
                Some(_) => object("is not a Unix socket", "write unix:///PATH"),
            }
        });
        fields.arguments("nodeRegistration.kubeletExtraArgs");
        let patches_directory = if fields.api >= ApiVersion::V1Beta3 {
            fields.text("patches.directory")
        } else {
            None
        };
        Self {
            name: name.map(|name| name.value),
            address: address.map(|address| address.value),
            port: fields
                .node
                .at(&port_path)
                .and_then(|port| port.text()?.parse().ok())
                .filter(|port| *port != 0),
            patches_directory: patches_directory.map(|directory| directory.map(PathBuf::from)),
            assumed: Vec::new(),
        }
    }

    /// Fills in the host name and the default route's address.
    pub fn on(&self, host: &dyn Host) -> NodeFacts {
        self.read_facts(host).unwrap_or_else(NodeFacts::unseen)
    }

    fn read_facts(&self, host: &dyn Host) -> Result<NodeFacts, HostError> {
        let mut guessed = Vec::new();
        let name = match &self.name {
            Some(name) => name.clone(),
            None => {
                let name = host.name()?.trim().to_lowercase();
                guessed.push(San::Dns(name.clone()));
                name
            }
        };
        let mut address = self.address.filter(|address| !address.is_unspecified());
        if address.is_none() {
            address =
                default_route_address(host, self.address.is_some_and(|address| address.is_ipv6()))?;
            guessed.extend(address.map(San::Ip));
        }
        guessed.extend(self.assumed.clone());
        Ok(NodeFacts {
            name,
            address,
            guessed,
            unseen: None,
        })
    }
}

impl NodeFacts {
    pub(crate) fn unseen(error: HostError) -> Self {
        Self {
            name: String::new(),
            address: None,
            guessed: Vec::new(),
            unseen: Some(error),
        }
    }

    /// Returns why kubeadm could not make this node's certificates.
    pub fn shortfall(&self, config: &Location) -> Option<Finding> {
        if let Some(error) = &self.unseen {
            return Some(Finding::from(error.clone()).fatal());
        }
        let (message, fix) = match (self.address, fields::dns_name(&self.name)) {
            (None, _) => (
                "no advertise address is set, and this machine has no default route".to_owned(),
                "set localAPIEndpoint.advertiseAddress, or without a config \
                 --apiserver-advertise-address",
            ),
            (_, Err(_)) => (
                format!(
                    "no node name is set, and the host name {} is not a valid one",
                    self.name
                ),
                "set nodeRegistration.name",
            ),
            _ => return None,
        };
        Some(config::VALUE.finding(message, fix).at(config))
    }
}

pub(super) fn read_init(fields: &mut Fields) -> (NodeConfig, Option<CertificateKey>) {
    for node in fields
        .node
        .get("bootstrapTokens")
        .map_or(&[][..], yaml::Node::items)
    {
        let mut item = Fields {
            node,
            api: fields.api,
            found: fields.found,
        };
        item.parse("token", crate::kubeadm::join_secrets::token);
        item.parse_all("usages", |text| match text {
            "signing" | "authentication" => Ok(()),
            _ => object(
                "has an item that is not a token usage",
                "write signing or authentication",
            ),
        });
        let is_group_name = |name: &str| {
            let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
            name.len() <= 256
                && name.ends_with(is_plain)
                && name.chars().all(|c| is_plain(c) || ":-".contains(c))
        };
        item.parse_all("groups", |text| {
            if text
                .strip_prefix("system:bootstrappers:")
                .is_some_and(is_group_name)
            {
                Ok(())
            } else {
                object(
                    "has an item that is not a bootstrap group",
                    "write system:bootstrappers: and a name in lower case",
                )
            }
        });
        // A token without groups gets the default one.
        let usages = item.texts("usages");
        if let Some(first) = usages.first()
            && usages.iter().all(|usage| usage.value == "signing")
        {
            item.accept("usages", first, |_| {
                object::<()>(
                    "lacks authentication, which the token's groups need",
                    "add authentication",
                )
            });
        }
        if node.get("ttl").is_some() {
            item.parse("expires", |_| {
                object::<()>(
                    "is set together with ttl, which kubeadm refuses",
                    "keep one of them",
                )
            });
        }
    }
    let endpoint_path = match fields.api {
        ApiVersion::V1Alpha1 | ApiVersion::V1Alpha2 => "api",
        ApiVersion::V1Alpha3 => "apiEndpoint",
        _ => "localAPIEndpoint",
    };
    (
        NodeConfig::read(fields, endpoint_path),
        crate::kubeadm::join_secrets::certificate_key(fields, "certificateKey"),
    )
}

fn advertise_address(text: &str) -> Result<IpAddr, fields::Objection> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => object(
            "is a loopback address, which kubeadm refuses",
            "use an address that other nodes can reach",
        ),
        Ok(address) if !address.is_unspecified() && !net::is_global_unicast(address) => object(
            "is a link-local, multicast or broadcast address, which kubeadm refuses",
            "use an address that other nodes can reach",
        ),
        Ok(address) => Ok(address.to_canonical()),
        Err(_) => object(
            "is not an IP address",
            "write this node's address, with no port; a name belongs in controlPlaneEndpoint",
        ),
    }
}

/// IPv4 comes first, unless the config asks for any IPv6 address with `::`.
fn default_route_address(host: &dyn Host, prefer_ipv6: bool) -> Result<Option<IpAddr>, HostError> {
    Ok(host
        .default_route_addresses()?
        .into_iter()
        .min_by_key(|address| address.is_ipv6() != prefer_ipv6))
}
