//! What etcd and systemd work out from a member's settings at its start.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use net::Endpoint;

use crate::{Execution, Settings};

const LISTENERS: [&str; 4] = [
    "listen-peer-urls",
    "listen-client-urls",
    "listen-client-http-urls",
    "listen-metrics-urls",
];

impl Settings {
    /// Returns each known URL that etcd listens on, with its setting, in the order in which it
    /// opens them.
    pub fn listeners(&self) -> impl Iterator<Item = (&'static str, Endpoint)> {
        LISTENERS.into_iter().flat_map(|flag| {
            self.known_urls(flag)
                .into_iter()
                .map(move |url| (flag, url))
        })
    }
}

impl Execution {
    /// Returns the values of one key of the unit's service. An empty one clears the earlier ones.
    pub fn service_values(&self, key: &str) -> impl Iterator<Item = &str> {
        let values: Vec<_> = self
            .service
            .iter()
            .filter(|(own, _)| own == key)
            .map(|(_, value)| value.as_str())
            .collect();
        let first = values
            .iter()
            .rposition(|value| value.is_empty())
            .map_or(0, |cleared| cleared + 1);
        values.into_iter().skip(first)
    }

    /// Tells whether the unit may make directories, change their owners or mount them before etcd
    /// runs.
    pub fn is_prepared(&self) -> bool {
        [
            "ExecStartPre",
            "StateDirectory",
            "LogsDirectory",
            "RuntimeDirectory",
            "RootDirectory",
            "RootImage",
            "BindPaths",
        ]
        .iter()
        .any(|key| self.service_values(key).next().is_some())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct InitialIds {
    pub member: u64,
    pub cluster: u64,
}

/// Returns the IDs that a member of a new cluster works out. They depend on the URLs as they are
/// written.
pub fn initial_ids(settings: &Settings) -> Option<InitialIds> {
    let hash = |bytes: &[u8]| {
        digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes)
            .as_ref()
            .first_chunk()
            .copied()
            .map(u64::from_be_bytes)
    };
    let list = settings.text("initial-cluster")?;
    let token = settings.text("initial-cluster-token")?;
    let id = |name: &str| {
        let entries = list.split(',').filter_map(|entry| entry.split_once('='));
        let mut urls: Vec<_> = entries
            .filter(|(own, _)| *own == name)
            .map(|(_, url)| url.trim())
            .collect();
        urls.sort_unstable();
        hash((urls.concat() + &token).as_bytes())
    };
    let mut ids: Vec<_> = settings
        .peers()
        .map(|peer| id(&peer.name))
        .collect::<Option<_>>()?;
    ids.sort_unstable();
    let all_ids: Vec<_> = ids.iter().flat_map(|id| id.to_be_bytes()).collect();
    Some(InitialIds {
        member: id(&settings.name()?)?,
        cluster: hash(&all_ids)?,
    })
}

/// Returns one option of an `auth-token` of the form `jwt,KEY=VALUE,...`.
pub fn jwt_option<'a>(token: &'a str, key: &str) -> Option<&'a str> {
    let mut options = token
        .strip_prefix("jwt,")?
        .split(',')
        .filter_map(|option| option.split_once('='));
    options
        .find(|(own, value)| *own == key && !value.is_empty())
        .map(|(_, value)| value)
}

pub fn jwt_key_files(token: &str) -> impl Iterator<Item = &str> {
    ["pub-key", "priv-key"]
        .into_iter()
        .filter_map(|key| jwt_option(token, key))
}
