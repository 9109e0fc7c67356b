//! A CA's name constraints.

use ipnet::IpNet;
use x509_parser::extensions::{self, GeneralName, GeneralSubtree};

use super::San;
use crate::san::ip_address;

#[derive(Debug, Default)]
pub(super) struct NameConstraints {
    permitted: Vec<Subtree>,
    excluded: Vec<Subtree>,
    /// Go knows four kinds of name, and refuses a critical extension that lists another.
    pub(super) all_understood: bool,
}

#[derive(Debug)]
enum Subtree {
    Dns(String),
    Ip(IpNet),
    Email(String),
    Uri(String),
}

impl NameConstraints {
    pub(super) fn from_parsed(parsed: &extensions::NameConstraints) -> Self {
        let read = |list: &Option<Vec<GeneralSubtree>>| {
            list.iter().flatten().map(Subtree::read).collect::<Vec<_>>()
        };
        let permitted = read(&parsed.permitted_subtrees);
        let excluded = read(&parsed.excluded_subtrees);
        Self {
            all_understood: permitted.iter().chain(&excluded).all(Option::is_some),
            permitted: permitted.into_iter().flatten().collect(),
            excluded: excluded.into_iter().flatten().collect(),
        }
    }

    pub(super) fn allow(&self, san: &San) -> bool {
        // Under any constraint, Go reads every name, of whatever kind.
        if !(is_readable(san) || self.permitted.is_empty() && self.excluded.is_empty()) {
            return false;
        }
        let mut permitted = self
            .permitted
            .iter()
            .filter_map(|subtree| subtree.contains(san))
            .peekable();
        let is_excluded = |subtree: &Subtree| match subtree {
            // A wildcard may not reach an excluded name either.
            Subtree::Dns(name) if san.covers(&San::Dns(name.clone())) => true,
            _ => subtree.contains(san) == Some(true),
        };
        (permitted.peek().is_none() || permitted.any(|inside| inside))
            && !self.excluded.iter().any(is_excluded)
    }
}

impl Subtree {
    fn read(subtree: &GeneralSubtree) -> Option<Self> {
        match subtree.base {
            GeneralName::DNSName(name) => Some(Self::Dns(name.to_owned())),
            GeneralName::RFC822Name(address) => Some(Self::Email(address.to_owned())),
            GeneralName::URI(host) => Some(Self::Uri(host.to_owned())),
            GeneralName::IPAddress(bytes) => network(bytes).map(Self::Ip),
            _ => None,
        }
    }

    /// Returns None if the subtree is about another kind of name.
    fn contains(&self, san: &San) -> Option<bool> {
        Some(match (self, san) {
            (Self::Dns(domain), San::Dns(name)) => is_within(name, domain),
            (Self::Ip(network), San::Ip(address)) => network.contains(address),
            (Self::Email(mailbox), San::Email(address)) if mailbox.contains('@') => {
                mailbox == address
            }
            (Self::Email(domain), San::Email(address)) => {
                is_within(address.rsplit('@').next()?, domain)
            }
            (Self::Uri(domain), San::Uri(uri)) => is_within(without_port(uri_host(uri)), domain),
            _ => return None,
        })
    }
}

/// Returns an address and its mask.
pub(super) fn network(bytes: &[u8]) -> Option<IpNet> {
    let (address, mask) = bytes.split_at(bytes.len() / 2);
    IpNet::with_netmask(ip_address(address)?, ip_address(mask)?).ok()
}

/// Go's test, which the empty name passes.
pub(super) fn is_domain(name: &str) -> bool {
    name.is_empty()
        || name
            .split('.')
            .all(|label| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_graphic()))
}

/// Returns a URI's host with its port, which is empty if the URI has none.
pub(super) fn uri_host(uri: &str) -> &str {
    let authority = uri
        .split_once(':')
        .and_then(|(_, rest)| rest.strip_prefix("//")?.split(['/', '?', '#']).next());
    authority
        .and_then(|authority| authority.rsplit('@').next())
        .unwrap_or("")
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').map_or(host, |(name, _)| name)
}

fn is_readable(san: &San) -> bool {
    match san {
        San::Dns(name) => is_domain(name),
        San::Ip(_) => true,
        San::Email(address) => address
            .rsplit_once('@')
            .is_some_and(|(user, domain)| !user.is_empty() && is_domain(domain)),
        San::Uri(uri) => {
            let host = without_port(uri_host(uri));
            !host.is_empty() && !host.starts_with('[') && matches!(San::for_host(host), San::Dns(_))
        }
    }
}

/// A leading dot leaves out the domain itself.
fn is_within(name: &str, domain: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let domain = domain.to_ascii_lowercase();
    domain.is_empty()
        || name.strip_suffix(&domain).is_some_and(|head| {
            if domain.starts_with('.') {
                !head.is_empty()
            } else {
                head.is_empty() || head.ends_with('.')
            }
        })
}
