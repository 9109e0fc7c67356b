//! The URL of a port, by etcd's grammar.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use pki::San;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    Http,
    Https,
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http",
            Self::Https => "https",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UrlHost {
    Ip(IpAddr),
    /// The name is in lower case.
    Name(String),
}

impl UrlHost {
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Ip(address) => address.is_loopback(),
            Self::Name(name) => name == "localhost",
        }
    }

    /// Tells whether it is `0.0.0.0` or `::`.
    pub fn is_unspecified(&self) -> bool {
        matches!(self, Self::Ip(address) if address.is_unspecified())
    }

    /// Returns the SAN that a certificate needs for this host.
    pub fn san(&self) -> San {
        match self {
            Self::Ip(address) => San::Ip(address.to_canonical()),
            Self::Name(name) => San::Dns(name.trim_end_matches('.').to_owned()),
        }
    }
}

/// Takes a name, or an address with or without brackets.
impl FromStr for UrlHost {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        if let Some(inside) = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            return inside
                .parse::<Ipv6Addr>()
                .map(|ip| Self::Ip(ip.into()))
                .map_err(|_| EndpointError::BadAddress);
        }
        if let Ok(address) = text.parse() {
            return Ok(Self::Ip(address));
        }
        let labels = || text.strip_suffix('.').unwrap_or(text).split('.');
        match text
            .chars()
            .find(|c| !c.is_ascii_alphanumeric() && !"-._".contains(*c))
        {
            _ if text.is_empty() => Err(EndpointError::EmptyHost),
            Some(character) => Err(EndpointError::BadCharacter(character)),
            None if text.chars().all(|c| c.is_ascii_digit() || c == '.') => {
                Err(EndpointError::BadAddress)
            }
            None if text.len() > 254 || labels().any(|label| !(1..=63).contains(&label.len())) => {
                Err(EndpointError::BadName)
            }
            None => Ok(Self::Name(text.to_ascii_lowercase())),
        }
    }
}

/// An IPv6 address is shown without brackets.
impl fmt::Display for UrlHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub scheme: Scheme,
    pub host: UrlHost,
    /// This is None if the URL gives none.
    pub port: Option<u16>,
}

/// Each message continues a sentence that starts with the URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    #[error("has no scheme")]
    NoScheme,
    #[error("is a Unix socket")]
    UnixSocket,
    #[error("has a scheme other than http and https")]
    BadScheme,
    #[error("has no host")]
    EmptyHost,
    #[error("has an IPv6 address without brackets")]
    UnbracketedIpv6,
    #[error("has an IP address that is not valid")]
    BadAddress,
    #[error("has a host name with an empty or overlong part")]
    BadName,
    #[error("has the character {0:?}, which a URL cannot have there")]
    BadCharacter(char),
    #[error("has a port that is not a number from 1 to 65535")]
    BadPort,
    #[error("has a path after the port")]
    Path,
    #[error("is several URLs in one")]
    Several,
}

impl Endpoint {
    pub fn new(scheme: Scheme, host: UrlHost, port: u16) -> Self {
        Self {
            scheme,
            host,
            port: Some(port),
        }
    }

    /// gRPC dials 443 when no port is given, whatever the scheme.
    pub fn dial_port(&self) -> u16 {
        self.port.unwrap_or(443)
    }

    pub fn with_scheme(&self, scheme: Scheme) -> Self {
        Self {
            scheme,
            ..self.clone()
        }
    }

    pub fn with_port(&self, port: u16) -> Self {
        Self {
            port: Some(port),
            ..self.clone()
        }
    }

    /// Returns `host:port`.
    pub fn authority(&self) -> String {
        let host = match &self.host {
            UrlHost::Ip(IpAddr::V6(address)) => format!("[{address}]"),
            host => host.to_string(),
        };
        self.port
            .map_or(host.clone(), |port| format!("{host}:{port}"))
    }

    /// Tells whether a URL that etcd reports has this host and port, whatever its scheme.
    pub fn is_address_of(&self, url: &str) -> bool {
        url.parse::<Self>()
            .is_ok_and(|other| (&other.host, other.port) == (&self.host, self.port))
    }
}

/// Returns the best of a port's URLs to call: loopback last, and https before http.
pub fn best_url(urls: impl IntoIterator<Item = Endpoint>) -> Option<Endpoint> {
    urls.into_iter().min_by_key(|url| {
        (
            url.host.is_unspecified(),
            url.host.is_loopback(),
            url.scheme == Scheme::Http,
        )
    })
}

/// One slash may follow the port.
impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        if text.matches("://").count() > 1 && text.contains([',', ' ']) {
            return Err(EndpointError::Several);
        }
        if let Some(character) = text
            .chars()
            .find(|c| !c.is_ascii_graphic() || "\"'\\,".contains(*c))
        {
            return Err(EndpointError::BadCharacter(character));
        }
        // A socket's URL needs no slashes after its scheme.
        if text.split_once(':').is_some_and(|(scheme, _)| {
            ["unix", "unixs"].contains(&scheme.to_ascii_lowercase().as_str())
        }) {
            return Err(EndpointError::UnixSocket);
        }
        let (scheme, rest) = text.split_once("://").ok_or(EndpointError::NoScheme)?;
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            _ => return Err(EndpointError::BadScheme),
        };
        let authority = rest.strip_suffix('/').unwrap_or(rest);
        if authority.contains(['/', '?', '#']) {
            return Err(EndpointError::Path);
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, Some(port)),
            _ => (authority, None),
        };
        if host.contains(':') && !host.starts_with('[') {
            return Err(if host.contains('@') {
                EndpointError::BadCharacter('@')
            } else {
                EndpointError::UnbracketedIpv6
            });
        }
        let number = |port: &str| {
            port.parse()
                .ok()
                .filter(|&number| number != 0 && !port.starts_with('+'))
        };
        let host = host.parse()?;
        Ok(Self {
            scheme,
            host,
            port: port
                .map(|port| number(port).ok_or(EndpointError::BadPort))
                .transpose()?,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority())
    }
}

impl serde::Serialize for Endpoint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
