//! The listeners that make etcd exit at its start.

use std::collections::HashSet;

use member_config::{EtcdRelease, Settings, Side};
use net::{Endpoint, Scheme, UrlHost};
use report::Finding;
use report::codes::member;

use crate::members::refusal::refuse;

pub(super) fn listeners(settings: &Settings) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut ports = ListenPorts::default();
    let shares_ports =
        settings.is_on("socket-reuse-port") != Some(false) && settings.has("socket-reuse-port");
    let mut own = HashSet::new();
    for (flag, url) in settings.listeners() {
        let place = settings.place(flag).narrow(&url.to_string());
        if matches!(&url.host, UrlHost::Name(name) if name != "localhost")
            && settings.release >= EtcdRelease::V3_2
        {
            let predicate = format!(
                "has the name {}, and etcd listens only on addresses",
                url.host
            );
            findings.push(
                refuse(
                    &member::VALUE_INVALID,
                    settings,
                    flag,
                    &predicate,
                    "write the host's address, or 0.0.0.0",
                )
                .at(&place),
            );
            continue;
        }
        // The client port serves http and https on one address.
        let key = if flag == "listen-client-urls" {
            url.authority()
        } else {
            url.to_string()
        };
        if own.insert((flag, key))
            && let Some(other) = ports.claim(&url, flag)
            && !shares_ports
        {
            let predicate = format!(
                "has {url}, and {} already takes that port",
                settings.spell(other)
            );
            let fix = "give each listener its own port, and list no address next to 0.0.0.0";
            findings
                .push(refuse(&member::PORT_CONFLICT, settings, flag, &predicate, fix).at(&place));
        }
    }
    findings
}

/// This says who listens where on one host.
pub struct ListenPorts<T> {
    by_address: std::collections::HashMap<(Option<String>, u16), T>,
    by_port: std::collections::HashMap<u16, T>,
}

impl<T> Default for ListenPorts<T> {
    fn default() -> Self {
        Self {
            by_address: Default::default(),
            by_port: Default::default(),
        }
    }
}

impl<T: Copy> ListenPorts<T> {
    /// Returns the earlier owner, if there is one.
    pub fn claim(&mut self, url: &Endpoint, owner: T) -> Option<T> {
        let port = url.dial_port();
        let address = (!url.host.is_unspecified())
            .then(|| url.host.to_string().replace("localhost", "127.0.0.1"));
        let earlier = match &address {
            None => self.by_port.get(&port),
            Some(_) => self
                .by_address
                .get(&(address.clone(), port))
                .or_else(|| self.by_address.get(&(None, port))),
        }
        .copied();
        self.by_address.entry((address, port)).or_insert(owner);
        self.by_port.entry(port).or_insert(owner);
        earlier
    }
}

pub(super) fn missing_pair(settings: &Settings, side: Side) -> Option<Finding> {
    let flags = side.flags();
    let missing: Vec<_> = [flags.certificate, flags.key]
        .into_iter()
        .filter(|flag| settings.lacks(flag))
        .collect();
    let is_automatic = missing.len() == 2 && settings.is_on(flags.auto_tls) != Some(false);
    (settings.serves_tls(side)? && !missing.is_empty() && !is_automatic).then(|| {
        let missing = missing
            .iter()
            .map(|flag| settings.spell(flag))
            .collect::<Vec<_>>()
            .join(" and ");
        let predicate = format!("has an https URL, without {missing}");
        refuse(
            &member::TLS_INCOMPLETE,
            settings,
            flags.listen,
            &predicate,
            format!("set {missing}"),
        )
    })
}

/// These serve with the client port's certificate.
pub(super) fn further_listeners(settings: &Settings) -> Option<Finding> {
    let flags = Side::Client.flags();
    let is_further = |flag: &str| Side::BOTH.iter().all(|side| side.flags().listen != flag);
    let (flag, _) = settings
        .listeners()
        .find(|(flag, url)| is_further(flag) && url.scheme == Scheme::Https)?;
    (settings.lacks(flags.certificate)
        && !settings.is_on(flags.auto_tls)?
        && !settings.serves_tls(Side::Client)?)
    .then(|| {
        let pair = format!(
            "{} and {}",
            settings.spell(flags.certificate),
            settings.spell(flags.key)
        );
        refuse(
            &member::TLS_INCOMPLETE,
            settings,
            flag,
            &format!("has an https URL, without {pair}"),
            format!("write http, or set {pair}"),
        )
    })
}

pub(super) fn unadvertised(settings: &Settings) -> Option<Finding> {
    let listen = Side::Client.flags().listen;
    let advertise = Side::Client.flags().advertise;
    (settings.lacks(advertise) && settings.has(listen) && !settings.has("proxy")).then(|| {
        let name = settings.spell(advertise);
        let fix = format!("set {name} to the URL that clients reach this member at");
        refuse(
            &member::ADVERTISE,
            settings,
            listen,
            &format!("is set without {name}"),
            fix,
        )
    })
}
