//! The API server's command line, and its flags that bear on etcd, by release.

use std::ops::RangeInclusive;

use report::codes::pod;
use report::{Findings, Located};

#[derive(Clone)]
pub struct Flag {
    /// The name has no dashes before it.
    pub name: String,
    pub value: Located<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlagType {
    Text,
    /// The items have commas between them. A repeat adds to the list.
    List,
    Bool,
    Integer,
    Duration,
    /// This is a duration that no request can meet if it is negative.
    Timeout,
    /// The value is one of these, or empty.
    Choice(&'static [&'static str]),
}

pub struct StorageFlag {
    pub name: &'static str,
    pub kind: FlagType,
    /// These are the minor versions of Kubernetes that have it.
    pub releases: RangeInclusive<u32>,
}

const fn flag(name: &'static str, kind: FlagType, first: u32, last: u32) -> StorageFlag {
    StorageFlag {
        name,
        kind,
        releases: first..=last,
    }
}

pub static STORAGE_FLAGS: [StorageFlag; 25] = {
    use FlagType::{Bool, Choice, Duration, Integer, List, Text, Timeout};
    const NOW: u32 = u32::MAX;
    const MEDIA_TYPES: &[&str] = &[
        "application/vnd.kubernetes.protobuf",
        "application/json",
        "application/yaml",
    ];
    [
        flag("default-watch-cache-size", Integer, 0, NOW),
        flag("delete-collection-workers", Integer, 0, NOW),
        flag("deserialization-cache-size", Integer, 0, 23),
        flag("encryption-provider-config", Text, 13, NOW),
        flag("encryption-provider-config-automatic-reload", Bool, 26, NOW),
        flag("etcd-cafile", Text, 0, NOW),
        flag("etcd-certfile", Text, 0, NOW),
        flag("etcd-compaction-interval", Duration, 0, NOW),
        flag("etcd-count-metric-poll-period", Duration, 10, NOW),
        flag("etcd-db-metric-poll-interval", Duration, 19, NOW),
        flag("etcd-healthcheck-timeout", Timeout, 20, NOW),
        flag("etcd-keyfile", Text, 0, NOW),
        flag("etcd-prefix", Text, 0, NOW),
        flag("etcd-quorum-read", Bool, 0, 12),
        flag("etcd-readycheck-timeout", Timeout, 25, NOW),
        flag("etcd-servers", List, 0, NOW),
        flag("etcd-servers-overrides", List, 0, NOW),
        flag("experimental-encryption-provider-config", Text, 0, 23),
        flag("lease-reuse-duration-seconds", Integer, 18, NOW),
        flag("storage-backend", Choice(&["etcd3"]), 0, NOW),
        flag("storage-initialization-timeout", Duration, 31, NOW),
        flag("storage-media-type", Choice(MEDIA_TYPES), 0, NOW),
        flag("storage-versions", Text, 0, 13),
        flag("watch-cache", Bool, 0, NOW),
        flag("watch-cache-sizes", List, 0, NOW),
    ]
};

impl StorageFlag {
    pub fn named(name: &str) -> Option<&'static Self> {
        STORAGE_FLAGS.iter().find(|flag| flag.name == name)
    }
}

/// Reads flags as Go's pflag does. No message repeats a word, which may be a secret.
pub(super) fn parse(words: &[Located<String>], found: &mut Findings) -> Vec<Flag> {
    let mut flags = Vec::new();
    let mut words = words
        .iter()
        .filter(|word| !word.value.is_empty())
        .peekable();
    while let Some(word) = words.next() {
        let mut refuse = |message: &str, fix: &str| {
            found.add(pod::FLAG.finding(message, fix).at(&word.location))
        };
        let Some(text) = word.value.strip_prefix("--") else {
            match word.value.strip_prefix("-v") {
                Some("") => drop(words.next()),
                Some(_) => {}
                None => refuse(
                    "the API server accepts only flags, and this item is not a flag",
                    "write it as --NAME=VALUE",
                ),
            }
            continue;
        };
        let (name, value) = text
            .split_once('=')
            .map_or((text, None), |(name, value)| (name, Some(value)));
        if name.starts_with('-') {
            refuse(
                "this flag has too many dashes, so the API server stops",
                "in extraArgs, write the name without dashes",
            );
            continue;
        }
        if name.contains(char::is_whitespace) {
            refuse(
                "this flag has a space in its name, so the API server stops",
                "write it as --NAME=VALUE",
            );
            continue;
        }
        let name = name.replace('_', "-");
        let kind = StorageFlag::named(&name).map(|known| known.kind);
        let takes_next = |next: &&Located<String>| {
            kind.map_or(!next.value.starts_with('-'), |kind| kind != FlagType::Bool)
        };
        let value = value
            .map(|value| Located::new(value.to_owned(), &word.location))
            .or_else(|| words.next_if(takes_next).cloned());
        if value.is_none() && kind.is_some_and(|kind| kind != FlagType::Bool) {
            refuse(
                "this flag has no value, so the API server stops",
                "write it as --NAME=VALUE",
            );
            continue;
        }
        flags.push(Flag {
            name,
            value: value.unwrap_or_else(|| Located::new("true".to_owned(), &word.location)),
        });
    }
    flags
}

/// Returns the pieces of a value, each with its own place where the file spells the value as it is.
pub(super) fn split(text: &Located<String>, separator: char) -> Vec<Located<String>> {
    let place = text.location.narrow(&text.value);
    let mut start = place
        .bytes()
        .filter(|bytes| place.source().text().get(bytes.clone()) == Some(&text.value))
        .map(|bytes| bytes.start);
    let piece = |piece: &str| {
        let own = start.map(|start| place.source().locate(start..start + piece.len()));
        start = start.map(|start| start + piece.len() + separator.len_utf8());
        Located::new(piece.to_owned(), own.as_ref().unwrap_or(&place))
    };
    text.value.split(separator).map(piece).collect()
}
