//! This node's name and address: from the config, or else as kubeadm would find them.

use std::net::IpAddr;

use super::fields::{self, Fields, object};
use crate::codes::config;
use crate::host::Host;
use crate::pki::San;
use crate::report::{Finding, Location};

/// What the config says.
#[derive(Clone, Debug, Default)]
pub struct NodeConfig {
    name: Option<String>,
    address: Option<IpAddr>,
}

#[derive(Clone, Debug)]
pub struct NodeFacts {
    pub name: String,
    /// None on a machine with no default route.
    pub address: Option<IpAddr>,
    /// The SANs that come from this machine, not from the config.
    pub guessed: Vec<San>,
}

impl NodeConfig {
    pub(super) fn read(fields: &mut Fields, endpoint_path: &str) -> Self {
        let name = |text: &str| fields::dns_name(&text.trim().to_lowercase());
        let name = fields.parse("nodeRegistration.name", name).or_else(|| fields.parse("nodeName", name));
        let address = fields.parse(&format!("{endpoint_path}.advertiseAddress"), advertise_address);
        let port_path = format!("{endpoint_path}.bindPort");
        if let Some(port) = fields.node.at(&port_path).and_then(|port| port.located_text()) {
            fields.accept(&port_path, &port, |text| match text.parse::<i32>() {
                Ok(..0 | 65_536..) => object("is not from 1 to 65535", "write 6443"),
                _ => Ok(()),
            });
        }
        fields.parse("nodeRegistration.imagePullPolicy", |text| match text {
            "Always" | "IfNotPresent" | "Never" => Ok(()),
            _ => object("is not a pull policy", "write Always, IfNotPresent or Never"),
        });
        fields.parse("nodeRegistration.criSocket", |text| match text.split_once("://") {
            Some(("unix" | "npipe", _)) | None => Ok(()),
            Some(_) => object("is not a Unix socket", "write unix:///PATH"),
        });
        fields.arguments("nodeRegistration.kubeletExtraArgs");
        Self { name: name.map(|name| name.value), address: address.map(|address| address.value) }
    }

    /// Fills in the host name and the default route's address.
    pub fn on(&self, host: &dyn Host) -> NodeFacts {
        let name = self.name.clone().unwrap_or_else(|| host.name().trim().to_lowercase());
        let stated = self.address.filter(|address| !address.is_unspecified());
        let address =
            stated.or_else(|| default_route_address(host, self.address.is_some_and(|address| address.is_ipv6())));
        let guessed_name = self.name.is_none().then(|| San::Dns(name.clone()));
        let guessed = guessed_name.into_iter().chain(address.filter(|_| stated.is_none()).map(San::Ip)).collect();
        NodeFacts { name, address, guessed }
    }
}

impl NodeFacts {
    /// Why kubeadm could not make this node's certificates.
    pub fn shortfall(&self, config: &Location) -> Option<Finding> {
        let (message, fix) = match (self.address, fields::dns_name(&self.name)) {
            (None, _) => (
                "no advertise address is set, and this machine has no default route".to_owned(),
                "set localAPIEndpoint.advertiseAddress",
            ),
            (_, Err(_)) => (
                format!("no node name is set, and the host name {} is not a valid one", self.name),
                "set nodeRegistration.name",
            ),
            _ => return None,
        };
        Some(config::VALUE.finding(message, fix).at(config))
    }
}

fn advertise_address(text: &str) -> Result<IpAddr, fields::Objection> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => {
            object("is a loopback address, which kubeadm refuses", "use an address that other nodes can reach")
        }
        Ok(address) => Ok(address.to_canonical()),
        Err(_) => object(
            "is not an IP address",
            "write this node's address, with no port; a name belongs in controlPlaneEndpoint",
        ),
    }
}

/// Only the default route leads to the ranges that are set aside for documentation.
fn default_route_address(host: &dyn Host, prefer_ipv6: bool) -> Option<IpAddr> {
    let mut far_away = [IpAddr::from([198, 51, 100, 1]), IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 1])];
    far_away.rotate_left(usize::from(prefer_ipv6));
    far_away.into_iter().filter_map(|address| host.source_for(address)).find(|address| !address.is_loopback())
}
