//! A minor release of etcd.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use report::Finding;
use report::codes::config;
use serde::{Deserialize, Serialize};
use text::Version;

/// The tables have open ends, so a release outside them is checked as the nearest one inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct EtcdRelease {
    major: u32,
    minor: u32,
}

impl EtcdRelease {
    pub const V3_2: Self = Self { major: 3, minor: 2 };
    pub const V3_3: Self = Self { major: 3, minor: 3 };
    pub const V3_4: Self = Self { major: 3, minor: 4 };
    pub const V3_5: Self = Self { major: 3, minor: 5 };
    pub const V3_6: Self = Self { major: 3, minor: 6 };
    pub const V3_7: Self = Self { major: 3, minor: 7 };

    /// These are the releases whose settings are known, the most widely used first.
    pub const SUPPORTED: [Self; 4] = [Self::V3_5, Self::V3_6, Self::V3_4, Self::V3_7];
    /// These are the other releases, the likeliest first.
    pub const NEIGHBOURS: [Self; 5] = [Self::V3_6, Self::V3_4, Self::V3_7, Self::V3_3, ends::V2_3];

    /// The tables were made from the source of these releases.
    const KNOWN: RangeInclusive<Self> = Self::V3_4..=Self::V3_7;

    /// Never fails. Report [`Self::note`] with it.
    pub fn of(version: Version) -> Self {
        Self {
            major: version.major,
            minor: version.minor,
        }
    }

    /// Returns the release of the version at the start of a text, such as `v3.5.9-linux-amd64`.
    pub fn leading(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let version = text
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?
            .trim_end_matches('.')
            .parse()
            .ok()?;
        Some(Self::of(version)).filter(|release| (2..10).contains(&release.major))
    }

    /// Returns the one release that a path or a script names outside its comments, as in
    /// `etcd-v3.5.9` or `ETCD_VER=v3.5.9`.
    pub fn named_in(text: &str) -> Option<Self> {
        const BEFORE: [&str; 5] = [
            "etcd-",
            "etcd_v",
            "etcd_ver=",
            "etcd_version=",
            "etcd/releases/download/",
        ];
        let text = text.to_ascii_lowercase().replace(['"', '\''], "");
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        let rests =
            lines.flat_map(|line| BEFORE.iter().flat_map(|before| line.split(before).skip(1)));
        let mut releases = rests.filter_map(Self::leading);
        releases
            .next()
            .filter(|first| releases.all(|other| other == *first))
    }

    pub fn nearest_known(self) -> Self {
        self.clamp(*Self::KNOWN.start(), *Self::KNOWN.end())
    }

    /// Tells whether it may have settings that the tables lack.
    pub fn is_newer_than_known(self) -> bool {
        self > self.nearest_known()
    }

    /// Returns a note if the release is outside the tables.
    pub fn note(self) -> Option<Finding> {
        let nearest = self.nearest_known();
        let (side, fix) = if self.is_newer_than_known() {
            (
                "newer",
                "read its release notes, or use a newer kubeadm-etcd",
            )
        } else {
            ("older", "upgrade etcd, one minor release at a time")
        };
        let message = format!(
            "etcd {self} is {side} than any release that this version knows, and is checked like \
             {nearest}"
        );
        (self != nearest).then(|| config::RELEASE_UNKNOWN.finding(message, fix))
    }
}

/// These are the releases as the tables write them.
pub(super) mod ends {
    use super::EtcdRelease;

    pub const EVER: EtcdRelease = EtcdRelease { major: 0, minor: 0 };
    pub const V2_3: EtcdRelease = EtcdRelease { major: 2, minor: 3 };
    pub const V3_3: EtcdRelease = EtcdRelease::V3_3;
    pub const V3_4: EtcdRelease = EtcdRelease::V3_4;
    pub const V3_5: EtcdRelease = EtcdRelease::V3_5;
    pub const V3_6: EtcdRelease = EtcdRelease::V3_6;
    pub const V3_7: EtcdRelease = EtcdRelease::V3_7;
    pub const STILL: EtcdRelease = EtcdRelease {
        major: u32::MAX,
        minor: 0,
    };
}

impl Default for EtcdRelease {
    fn default() -> Self {
        Self::V3_5
    }
}

/// Refuses a release that is older than the tables.
impl FromStr for EtcdRelease {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let release = Self::of(text.parse()?);
        let oldest = *Self::KNOWN.start();
        if release < oldest {
            Err(format!("the settings of etcd {oldest} and later are known"))
        } else {
            Ok(release)
        }
    }
}

impl TryFrom<String> for EtcdRelease {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<EtcdRelease> for String {
    fn from(release: EtcdRelease) -> Self {
        release.to_string()
    }
}

impl fmt::Display for EtcdRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
