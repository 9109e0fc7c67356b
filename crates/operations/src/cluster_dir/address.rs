//! Where a member is reached, and how `NAME=HOST` gets its ports.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZero;
use std::str::FromStr;

use net::{Endpoint, Scheme, UrlHost};
use report::Finding;
use report::codes::general;
use serde::{Deserialize, Serialize};

use super::{Layout, MemberName};

/// This is the distance between the ports of members on one host: 2379, 2389, 2399.
const PORT_STRIDE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports {
    pub client: u16,
    pub peer: u16,
}

/// These are a member's main advertised URLs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberUrls {
    pub client: Endpoint,
    pub peer: Endpoint,
}

impl MemberUrls {
    pub fn ports(&self) -> Ports {
        Ports {
            client: self.client.dial_port(),
            peer: self.peer.dial_port(),
        }
    }
}

/// The user writes this as `NAME=HOST[:CLIENT_PORT[:PEER_PORT]]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MemberSpec {
    pub name: MemberName,
    pub host: UrlHost,
    ports: Option<Ports>,
}

impl MemberSpec {
    /// Tells whether an existing member of this name is the one that is meant.
    pub fn describes(&self, address: &MemberUrls) -> bool {
        [&address.client.host, &address.peer.host].contains(&&self.host)
            && self.ports.is_none_or(|ports| ports == address.ports())
    }

    /// Returns its own ports, or else the first pair from `usual` on that no other member on its
    /// host has.
    pub fn address(
        &self,
        usual: Ports,
        others: &[MemberUrls],
        layout: &Layout,
    ) -> Result<MemberUrls, Finding> {
        let neighbours = others.iter().flat_map(|other| [&other.client, &other.peer]);
        let taken: Vec<_> = neighbours
            .filter(|url| same_machine(&url.host, &self.host, layout))
            .map(Endpoint::dial_port)
            .collect();
        let is_free = |ports: &Ports| {
            ports.client != ports.peer
                && !taken.contains(&ports.client)
                && !taken.contains(&ports.peer)
        };
        let series = (usual.client..=u16::MAX)
            .zip(usual.peer..=u16::MAX)
            .step_by(PORT_STRIDE);
        let ports = match self.ports {
            Some(ports) => Some(ports).filter(is_free),
            None => series
                .map(|(client, peer)| Ports { client, peer })
                .find(is_free),
        };
        let ports = ports.ok_or_else(|| {
            let message = format!(
                "member {} would use a port that is already taken on {}",
                self.name, self.host
            );
            general::USAGE.finding(
                message,
                "give each member on a host two ports of its own: NAME=HOST:CLIENT:PEER",
            )
        })?;
        let url = |port| Endpoint::new(Scheme::Https, self.host.clone(), port);
        Ok(MemberUrls {
            client: url(ports.client),
            peer: url(ports.peer),
        })
    }

    /// Refuses a list that names a member twice.
    pub fn check_distinct(specs: &[Self]) -> Result<(), Finding> {
        let mut seen = std::collections::HashSet::new();
        specs
            .iter()
            .find(|spec| !seen.insert(&spec.name))
            .map_or(Ok(()), |twice| {
                Err(general::USAGE.finding(
                    format!("two members are named {}", twice.name),
                    "give each its own name",
                ))
            })
    }
}

/// Tells whether two members compete for ports.
pub(super) fn same_machine(one: &UrlHost, other: &UrlHost, layout: &Layout) -> bool {
    let one_listens = listen_host(one);
    let other_listens = listen_host(other);
    let everywhere = one_listens.is_unspecified() || other_listens.is_unspecified();
    if everywhere {
        one == other || matches!(layout, Layout::Local { .. })
    } else {
        one_listens == other_listens
    }
}

/// etcd binds only to addresses, so a member known by name listens on all of them.
pub(super) fn listen_host(host: &UrlHost) -> UrlHost {
    match host {
        UrlHost::Ip(_) => host.clone(),
        _ if host.is_loopback() => UrlHost::Ip(IpAddr::V4(Ipv4Addr::LOCALHOST)),
        UrlHost::Name(_) => UrlHost::Ip(IpAddr::V4(Ipv4Addr::UNSPECIFIED)),
    }
}

impl FromStr for MemberSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected NAME=HOST or NAME=HOST:CLIENT_PORT:PEER_PORT, with an IPv6 \
                            address in brackets";
        let (name, place) = text
            .split_once('=')
            .filter(|(_, place)| !place.contains('/'))
            .ok_or(FORM)?;
        let host_end = match place.find(']') {
            Some(bracket) => bracket + 1,
            None if place.parse::<IpAddr>().is_ok() => place.len(),
            None => place.find(':').unwrap_or(place.len()),
        };
        let (host, ports) = place.split_at(host_end);
        let host: UrlHost = host.parse().map_err(|error| format!("the host {error}"))?;
        if host.is_unspecified() {
            return Err(format!(
                "other machines cannot reach {host}: give the member's own name or address"
            ));
        }
        let number = |port: &str| {
            port.parse()
                .map(NonZero::<u16>::get)
                .map_err(|_| "a port is a number from 1 to 65535")
        };
        let ports = match ports.split(':').collect::<Vec<_>>().as_slice() {
            [""] => None,
            ["", client] => Some(Ports {
                client: number(client)?,
                peer: number(client)?.saturating_add(1),
            }),
            ["", client, peer] => Some(Ports {
                client: number(client)?,
                peer: number(peer)?,
            }),
            _ => return Err(FORM.to_owned()),
        };
        Ok(Self {
            name: name.parse()?,
            host,
            ports,
        })
    }
}

impl fmt::Display for MemberSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = Endpoint {
            scheme: Scheme::Https,
            host: self.host.clone(),
            port: None,
        }
        .authority();
        write!(f, "{}={host}", self.name)?;
        self.ports.map_or(Ok(()), |Ports { client, peer }| {
            write!(f, ":{client}:{peer}")
        })
    }
}

impl TryFrom<String> for MemberSpec {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<MemberSpec> for String {
    fn from(spec: MemberSpec) -> Self {
        spec.to_string()
    }
}
