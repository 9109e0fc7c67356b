//! Names and paths that are safe to write into a unit, a file of settings or a directory's name.

use pki::San;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use net::UrlHost;
use serde::{Deserialize, Serialize};

/// Declares a string type that only its `FromStr` can make, also when it is read from JSON.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_text! {
    /// This name is safe as a directory's name, in a unit, and in `initial-cluster`.
    MemberName
}

impl MemberName {
    /// Returns the name of a member's unit, which has the member's name in it where several share a
    /// host.
    pub(super) fn of_unit(member: Option<&Self>) -> Self {
        Self(member.map_or("etcd".to_owned(), |name| format!("etcd-{name}")))
    }
}

impl FromStr for MemberName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_safe = text.len() <= 200
            && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let rule = "a name has up to 200 letters, digits, '-', '_' and '.', and starts with \
                    neither '-' nor '.'";
        is_safe
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| rule.to_owned())
    }
}

checked_text! {
    /// This is an absolute path that systemd takes as it is written.
    PlainPath
}

impl FromStr for PlainPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches('/');
        let is_plain = text.starts_with('/')
            && !text.ends_with(' ')
            && !text.chars().any(|c| c.is_control() || "\\*?[".contains(c));
        let rule =
            r"expected an absolute path other than /, without control characters or any of \ * ? [";
        is_plain
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| rule.to_owned())
    }
}

impl PlainPath {
    /// Returns where etcd's own release is usually unpacked to.
    pub fn usual_etcd() -> Self {
        Self("/usr/local/bin/etcd".to_owned())
    }

    /// systemd refuses a unit whose program has a quotation mark in its path, however it is
    /// written.
    pub fn of_program(text: &str) -> Result<Self, String> {
        if text.contains(['\'', '"']) {
            Err("systemd starts no program with a quotation mark in its path".to_owned())
        } else {
            text.parse()
        }
    }

    /// Returns the same path with `-NAME` at its end.
    pub(super) fn with_suffix(&self, name: &MemberName) -> Self {
        Self(format!("{self}-{name}"))
    }

    pub(super) fn join(&self, relative: &str) -> Self {
        Self(format!("{self}/{relative}"))
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }
}

checked_text! {
    /// This is a host name, a wildcard or an address.
    ExtraSan
}

impl ExtraSan {
    pub(super) fn of(san: &San) -> Option<Self> {
        match san {
            San::Dns(name) => name.parse().ok(),
            San::Ip(address) => Some(Self(address.to_string())),
            San::Email(_) | San::Uri(_) => None,
        }
    }
}

impl FromStr for ExtraSan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (star, rest) = text
            .strip_prefix("*.")
            .map_or(("", text), |rest| ("*.", rest));
        match rest.parse::<UrlHost>() {
            Ok(host) if star.is_empty() || matches!(host, UrlHost::Name(_)) => {
                Ok(Self(format!("{star}{host}")))
            }
            _ => Err(
                "expected a host name, a wildcard such as *.example.com, or an IP address"
                    .to_owned(),
            ),
        }
    }
}
