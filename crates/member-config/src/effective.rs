//! The settings that one etcd process ends up with, and etcd's defaults.

use std::borrow::Cow;
use std::collections::BTreeMap;

use net::{Endpoint, Scheme};
use report::{Location, without_secrets};

use super::EtcdRelease;
use super::catalog::{Flag, ValueKind, variable_name};
use super::urls::{Peer, parse_cluster, parse_urls};
use crate::side::Side;
use crate::values::{parse_bool, parse_number};

pub const DEFAULT_CLIENT_URL: &str = "http://localhost:2379";
pub const DEFAULT_PEER_URL: &str = "http://localhost:2380";
/// This is enough for the list of a hundred members.
const LONGEST_SHOWN: usize = 8 << 10;
const DEFAULT_CLUSTER: &str = "default=http://localhost:2380";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Flag,
    Variable,
    ConfigFile,
    Default,
}

/// This is a setting that was given explicitly.
#[derive(Clone, Debug)]
pub struct Setting {
    pub flag: &'static Flag,
    /// This is the value as a flag would take it.
    pub text: String,
    /// This is false if the text holds something that is filled in only when etcd is started.
    pub is_known: bool,
    pub origin: Origin,
    pub location: Location,
}

/// An accessor gives None for a value that cannot be known from the files, or that etcd refuses.
#[derive(Clone, Debug)]
pub struct Settings {
    pub release: EtcdRelease,
    /// This is false if neither the user nor the files name the release.
    pub is_release_stated: bool,
    pub(crate) foreign: Vec<ForeignSetting>,
    /// This tells whether the command line has a flag that this release lacks, at which etcd
    /// exits.
    pub has_unknown_flag: bool,
    pub(super) given: BTreeMap<&'static str, Setting>,
    /// This is false if a source that was not read may give more.
    pub(super) is_complete: bool,
    /// This says how a setting would be added.
    pub(super) style: Origin,
    pub(super) home: Location,
}

impl Settings {
    /// Returns every setting that is given, as etcd gets it.
    pub fn values(&self) -> BTreeMap<String, String> {
        self.given()
            .map(|setting| (setting.flag.name.to_owned(), setting.text.clone()))
            .collect()
    }

    /// Returns the given settings, in the order of their flags' names.
    pub fn given(&self) -> impl Iterator<Item = &Setting> {
        self.given.values()
    }

    pub fn get(&self, flag: &str) -> Option<&Setting> {
        self.given.get(flag)
    }

    /// Returns the value, or else etcd's default. Returns nothing if it has none that matters here.
    pub fn text(&self, flag: &str) -> Option<Cow<'_, str>> {
        match self.get(flag) {
            // etcd cannot tell its default from the same text written out.
            Some(setting) if flag == "initial-cluster" && setting.text == DEFAULT_CLUSTER => {
                self.own_cluster()
            }
            Some(setting) if setting.text.is_empty() && ["name", "data-dir"].contains(&flag) => {
                self.default(flag)
            }
            Some(setting) => setting.is_known.then_some(Cow::Borrowed(&setting.text)),
            None if self.is_complete => self.default(flag),
            None => None,
        }
    }

    fn default(&self, flag: &str) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(match flag {
            "name" => "default",
            "data-dir" => return Some(format!("{}.etcd", self.name()?).into()),
            "listen-client-urls" => DEFAULT_CLIENT_URL,
            "listen-peer-urls" => DEFAULT_PEER_URL,
            "advertise-client-urls"
                if self.style != Origin::ConfigFile && self.has("listen-client-urls") =>
            {
                ""
            }
            // etcd then advertises the address of the machine's default route.
            "advertise-client-urls" if self.listens_everywhere(Side::Client) => return None,
            "initial-advertise-peer-urls" if self.listens_everywhere(Side::Peer) => return None,
            "advertise-client-urls" => DEFAULT_CLIENT_URL,
            "initial-advertise-peer-urls" => DEFAULT_PEER_URL,
            "initial-cluster" if self.uses_discovery() => return None,
            "initial-cluster" => return self.own_cluster(),
            "initial-cluster-state" => "new",
            "initial-cluster-token" => "etcd-cluster",
            "heartbeat-interval" => "100",
            "election-timeout" => "1000",
            "quota-backend-bytes" => "0",
            _ if Flag::named(flag)?.kind == ValueKind::Bool => "false",
            _ => "",
        }))
    }

    fn own_cluster(&self) -> Option<Cow<'_, str>> {
        let name = self.name()?;
        let urls = self.text(Side::Peer.flags().advertise)?;
        if name == "default" {
            return Some(DEFAULT_CLUSTER.into());
        }
        Some(
            urls.split(',')
                .map(|url| format!("{name}={url}"))
                .collect::<Vec<_>>()
                .join(",")
                .into(),
        )
    }

    fn listens_everywhere(&self, side: Side) -> bool {
        self.listen(side).is_none_or(|urls| {
            urls.first()
                .is_some_and(|url| url.host.to_string() == "0.0.0.0")
        })
    }

    pub fn uses_discovery(&self) -> bool {
        ["discovery", "discovery-srv", "discovery-endpoints"]
            .iter()
            .any(|flag| self.has(flag))
    }

    /// Tells whether it was given, and is not empty.
    pub fn has(&self, flag: &str) -> bool {
        self.get(flag)
            .is_some_and(|setting| !setting.text.is_empty())
    }

    /// Tells whether it is certainly unset.
    pub fn lacks(&self, flag: &str) -> bool {
        self.text(flag).is_some_and(|text| text.is_empty())
    }

    pub fn is_on(&self, flag: &str) -> Option<bool> {
        parse_bool(&self.text(flag)?)
    }

    pub fn number(&self, flag: &str) -> Option<i128> {
        parse_number(&self.text(flag)?)
    }

    /// Returns the items of a list. Before 3.5 a filter for callers' names is one name, commas and
    /// all.
    pub fn items(&self, flag: &str) -> Option<Vec<String>> {
        let text = self.text(flag)?;
        let is_one = flag.contains("-allowed-") && self.release <= EtcdRelease::V3_4;
        Some(
            text.split(|c| c == ',' && !is_one)
                .filter(|item| !item.is_empty())
                .map(str::to_owned)
                .collect(),
        )
    }

    pub fn urls(&self, flag: &str) -> Option<Vec<Endpoint>> {
        parse_urls(&self.text(flag)?).ok()
    }

    pub fn name(&self) -> Option<String> {
        self.text("name").map(Cow::into_owned)
    }

    pub fn listen(&self, side: Side) -> Option<Vec<Endpoint>> {
        self.urls(side.flags().listen)
    }

    pub fn advertise(&self, side: Side) -> Option<Vec<Endpoint>> {
        self.urls(side.flags().advertise)
    }

    /// Returns the URLs, and none if they are not known.
    pub fn known_urls(&self, flag: &str) -> Vec<Endpoint> {
        self.urls(flag).into_iter().flatten().collect()
    }

    pub fn listened(&self, side: Side) -> Vec<Endpoint> {
        self.known_urls(side.flags().listen)
    }

    pub fn advertised(&self, side: Side) -> Vec<Endpoint> {
        self.known_urls(side.flags().advertise)
    }

    /// Returns the members of `initial-cluster`, as far as it is known.
    pub fn peers(&self) -> impl Iterator<Item = Peer> + use<> {
        self.initial_cluster().into_iter().flatten()
    }

    pub fn initial_cluster(&self) -> Option<Vec<Peer>> {
        parse_cluster(&self.text("initial-cluster")?).ok()
    }

    /// Returns every URL in `initial-cluster`. Returns None if the list is not known.
    pub fn listed_peer_urls(&self) -> impl Iterator<Item = Endpoint> {
        self.peers().flat_map(|peer| peer.urls)
    }

    /// Tells whether the member joins a running cluster, and so takes no part in founding it.
    pub fn joins(&self) -> bool {
        self.text("initial-cluster-state")
            .is_some_and(|state| state == "existing")
    }

    /// Tells whether it is certainly its cluster's only member.
    pub fn is_alone(&self) -> bool {
        self.initial_cluster().is_some_and(|peers| peers.len() == 1)
    }

    pub fn is_v2_proxy(&self) -> bool {
        self.text("proxy")
            .is_some_and(|mode| !["", "off"].contains(&&*mode))
    }

    pub fn serves_tls(&self, side: Side) -> Option<bool> {
        let over_sockets = self.text(side.flags().listen)?.contains("unixs:");
        Some(
            over_sockets
                || self
                    .listen(side)?
                    .iter()
                    .any(|url| url.scheme == Scheme::Https),
        )
    }

    /// A trusted CA alone makes etcd demand a certificate, and so does the switch alone.
    pub fn demands_certificate(&self, side: Side) -> Option<bool> {
        let flags = side.flags();
        if self.has(flags.ca) || self.has_old_ca(side) {
            Some(true)
        } else {
            self.text(flags.ca)
                .and(self.is_on(flags.demands_certificate))
        }
    }

    /// Up to 3.3, `ca-file` does the job of the trusted CA and of the switch.
    pub fn has_old_ca(&self, side: Side) -> bool {
        self.has(if side == Side::Client {
            "ca-file"
        } else {
            "peer-ca-file"
        })
    }

    /// Returns where a setting is written, or else the member's file.
    pub fn place(&self, flag: &str) -> &Location {
        self.get(flag)
            .map_or(&self.home, |setting| &setting.location)
    }

    /// Returns a setting's name as the user writes it.
    pub fn spell(&self, flag: &str) -> String {
        self.get(flag)
            .map_or(self.style, |setting| setting.origin)
            .spell(flag)
    }
}

impl Origin {
    pub fn spell(self, flag: &str) -> String {
        match self {
            Self::Flag | Self::Default => format!("--{flag}"),
            Self::Variable => variable_name(flag),
            Self::ConfigFile => super::keys::key_of(flag),
        }
    }
}

impl Setting {
    /// Returns the value, fit to print.
    pub fn shown(&self) -> String {
        let mut text = if self.flag.kind == ValueKind::Secret {
            "(hidden)".to_owned()
        } else {
            shown(&self.text)
        };
        self.location.source().hide_secrets(&mut text);
        text
    }
}

/// Leaves out secrets, and whatever other lines an open quote has pulled in.
pub fn shown(text: &str) -> String {
    let first = text.split('\n').next().unwrap_or_default();
    let safe = without_secrets(first);
    let more = if first.len() < text.len() || safe.len() > LONGEST_SHOWN {
        "..."
    } else {
        ""
    };
    format!("{}{more}", &safe[..safe.floor_char_boundary(LONGEST_SHOWN)])
}

/// This is a setting that the release in use lacks, and another release has.
#[derive(Clone, Debug)]
pub struct ForeignSetting {
    pub flag: &'static Flag,
    pub origin: Origin,
    pub location: Location,
}
