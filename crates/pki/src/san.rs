//! Subject alternative names.

use std::fmt;
use std::net::IpAddr;

use x509_parser::prelude::GeneralName;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum San {
    Dns(String),
    Ip(IpAddr),
    Email(String),
    Uri(String),
}

impl San {
    /// Returns the SAN for a host name or address.
    pub fn for_host(host: &str) -> Self {
        host.parse().map_or_else(
            |_| Self::Dns(host.to_ascii_lowercase()),
            |ip: IpAddr| Self::Ip(ip.to_canonical()),
        )
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self, Self::Ip(address) if address.is_loopback())
            || *self == Self::for_host("localhost")
    }

    /// Tells whether a certificate with this SAN is valid for `wanted`.
    pub fn covers(&self, wanted: &Self) -> bool {
        let (Self::Dns(pattern), Self::Dns(host)) = (self, wanted) else {
            return self == wanted;
        };
        let host = host.strip_suffix('.').unwrap_or(host);
        let by_wildcard = pattern.strip_prefix("*.").zip(host.split_once('.'));
        pattern.eq_ignore_ascii_case(host)
            || by_wildcard.is_some_and(|(suffix, (label, rest))| {
                !label.is_empty() && suffix.eq_ignore_ascii_case(rest)
            })
    }
}

impl fmt::Display for San {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => write!(f, "DNS:{name}"),
            Self::Ip(address) => write!(f, "IP:{address}"),
            Self::Email(address) => write!(f, "email:{address}"),
            Self::Uri(uri) => write!(f, "URI:{uri}"),
        }
    }
}

pub(super) fn san(name: &GeneralName) -> Option<San> {
    match name {
        GeneralName::DNSName(name) => Some(San::Dns((*name).to_owned())),
        GeneralName::RFC822Name(address) => Some(San::Email((*address).to_owned())),
        GeneralName::URI(uri) => Some(San::Uri((*uri).to_owned())),
        GeneralName::IPAddress(bytes) => ip_address(bytes).map(|ip| San::Ip(ip.to_canonical())),
        _ => None,
    }
}

pub(super) fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
