//! What a host knows of names and addresses.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use host::{Context, Depth, HostError};
use member_config::{MemberConfig, Settings, Side};
use net::UrlHost;
use report::Findings;
use tokio::time::{Instant, timeout_at};

/// A resolver tries each of three name servers twice, for five seconds.
const REMOTE_LOOKUP_TIME: Duration = Duration::from_secs(60);

/// These names come from `/etc/hosts`, and in a live run from the resolver.
#[derive(Default)]
pub struct Names {
    addresses: HashMap<String, Vec<IpAddr>>,
    /// These are reverse lookups.
    names: HashMap<IpAddr, Vec<String>>,
    /// This says why `/etc/hosts` could not be read, or the resolver could not be asked.
    unread: Option<HostError>,
}

impl Names {
    pub fn read(context: &Context) -> Self {
        let mut known = Self::default();
        let mut hosts = Vec::new();
        if context.depth > Depth::ConfigOnly {
            match context.host.system_table("/etc/hosts") {
                Ok(lines) => hosts = lines,
                Err(error) => known.unread = Some(error),
            }
        }
        for line in &hosts {
            let mut words = line
                .split_once('#')
                .map_or(line.as_str(), |(entry, _)| entry)
                .split_whitespace();
            let Some(address) = words.next().and_then(|word| word.parse().ok()) else {
                continue;
            };
            for name in words.map(str::to_ascii_lowercase) {
                known
                    .addresses
                    .entry(name.clone())
                    .or_default()
                    .push(address);
                known.names.entry(address).or_default().push(name);
            }
        }
        known
            .addresses
            .entry("localhost".to_owned())
            .or_insert_with(|| vec![[127, 0, 0, 1].into()]);
        known
    }

    /// Looks all up at once. For a wildcard name, the addresses that are known so far are looked up
    /// in reverse.
    pub async fn look_up(&mut self, hosts: impl Iterator<Item = UrlHost>, context: &Context) {
        if context.depth < Depth::Live {
            return;
        }
        let deadline = Instant::now() + context.timeout;
        let mut forward = HashSet::new();
        let mut wants_reverse = false;
        for host in hosts {
            match host {
                UrlHost::Ip(address) => {
                    drop(self.addresses.insert(address.to_string(), vec![address]))
                }
                UrlHost::Name(name) if name.starts_with("*.") => wants_reverse = true,
                UrlHost::Name(name) if self.addresses.contains_key(&name) => {}
                UrlHost::Name(name) => drop(forward.insert(name)),
            }
        }
        if !context.host.dialer().is_direct() {
            return self.look_up_remotely(forward, wants_reverse, context);
        }
        let resolve = |name: String| async move {
            (
                net::resolve(&UrlHost::Name(name.clone()), deadline).await,
                name,
            )
        };
        for (found, name) in join_all(forward.into_iter().map(resolve)).await {
            self.addresses
                .insert(name, found.into_iter().flatten().collect());
        }
        let unnamed = if wants_reverse {
            self.unnamed()
        } else {
            HashSet::new()
        };
        let reverse = |address| async move {
            let name = timeout_at(
                deadline,
                tokio::task::spawn_blocking(move || dns_lookup::lookup_addr(&address)),
            )
            .await;
            (address, name.into_iter().flatten().flatten().collect())
        };
        self.names
            .extend(join_all(unnamed.into_iter().map(reverse)).await);
    }

    fn look_up_remotely(&mut self, names: HashSet<String>, wants_reverse: bool, context: &Context) {
        // getent ends with status 2 for a name that it does not find.
        let ask = |database: &str, key: String| {
            let script = format!("getent {database} {} || [ $? = 2 ]", text::shell(&key));
            context
                .host
                .run_script(&format!("look up {key}"), &script, REMOTE_LOOKUP_TIME)
        };
        let look_up_all = || {
            for name in names {
                let answer = ask("ahosts", name.clone())?;
                let addresses = answer.split_whitespace().flat_map(str::parse::<IpAddr>);
                self.addresses.insert(name, text::distinct(addresses));
            }
            for address in self.unnamed().into_iter().filter(|_| wants_reverse) {
                let answer = ask("hosts", address.to_string())?;
                self.names.insert(
                    address,
                    answer
                        .split_whitespace()
                        .skip(1)
                        .map(str::to_owned)
                        .collect(),
                );
            }
            Ok(())
        };
        if let Err(error) = look_up_all() {
            self.unread = Some(error);
        }
    }

    fn unnamed(&self) -> HashSet<IpAddr> {
        self.addresses
            .values()
            .flatten()
            .copied()
            .filter(|address| !self.names.contains_key(address))
            .collect()
    }

    pub fn unchecked(&self) -> Findings {
        self.unread
            .iter()
            .map(|error| error.prevents("the names in /etc/hosts and in DNS"))
            .collect()
    }

    /// Returns nothing for a name that is not known.
    pub fn addresses(&self, host: &UrlHost) -> Vec<IpAddr> {
        match host {
            UrlHost::Ip(address) => vec![address.to_canonical()],
            UrlHost::Name(name) => self
                .addresses
                .get(name)
                .into_iter()
                .flatten()
                .copied()
                .collect(),
        }
    }

    pub fn names(&self, address: IpAddr) -> &[String] {
        self.names.get(&address).map_or(&[], Vec::as_slice)
    }

    /// Tells whether the address was looked up in reverse, whatever that found.
    pub fn knows_names_of(&self, address: IpAddr) -> bool {
        self.names.contains_key(&address)
    }

    pub fn is_loopback(&self, host: &UrlHost) -> bool {
        let addresses = self.addresses(host);
        !addresses.is_empty() && addresses.iter().all(IpAddr::is_loopback)
    }
}

/// Returns the hosts that a member advertises, and those of its peers.
pub fn hosts_of(settings: &Settings) -> impl Iterator<Item = UrlHost> {
    let listed = settings.listed_peer_urls();
    Side::BOTH
        .into_iter()
        .flat_map(|side| settings.advertised(side))
        .chain(listed)
        .map(|url| url.host)
}

/// This tells whether a member runs on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    Here,
    Elsewhere,
    Unsure,
}

impl Locality {
    pub fn of(config: &MemberConfig, names: &Names, context: &Context) -> Result<Self, HostError> {
        if context.depth == Depth::ConfigOnly
            || !context.host.is_running()
            || !config.execution.is_on_host_network()
        {
            return Ok(Self::Unsure);
        }
        let settings = &config.intended;
        let peer = settings.advertised(Side::Peer);
        let listened = Side::BOTH
            .into_iter()
            .flat_map(|side| settings.listened(side));
        let addresses = listened
            .chain(peer.clone())
            .flat_map(|url| names.addresses(&url.host));
        let outer: Vec<_> = addresses
            .filter(|address| !address.is_loopback() && !address.is_unspecified())
            .collect();
        for address in &outer {
            if context.host.has_address(*address)? {
                return Ok(Self::Here);
            }
        }
        Ok(if !outer.is_empty() {
            Self::Elsewhere
        } else if peer.iter().any(|url| names.is_loopback(&url.host)) {
            Self::Here
        } else {
            Self::Unsure
        })
    }
}
