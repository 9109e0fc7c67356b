//! kubeadm's config APIs, and what differs between Kubernetes releases.

use std::fmt;
use std::ops::RangeInclusive;

use report::codes::config;
use report::{Finding, Severity};
use text::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApiVersion {
    V1Alpha1,
    V1Alpha2,
    V1Alpha3,
    V1Beta1,
    V1Beta2,
    V1Beta3,
    V1Beta4,
    V1,
}

impl ApiVersion {
    pub const GROUP: &str = "kubeadm.k8s.io";
    pub const ALL: [Self; 8] = [
        Self::V1Alpha1,
        Self::V1Alpha2,
        Self::V1Alpha3,
        Self::V1Beta1,
        Self::V1Beta2,
        Self::V1Beta3,
        Self::V1Beta4,
        Self::V1,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::V1Alpha1 => "v1alpha1",
            Self::V1Alpha2 => "v1alpha2",
            Self::V1Alpha3 => "v1alpha3",
            Self::V1Beta1 => "v1beta1",
            Self::V1Beta2 => "v1beta2",
            Self::V1Beta3 => "v1beta3",
            Self::V1Beta4 => "v1beta4",
            Self::V1 => "v1",
        }
    }

    /// Returns the minor releases of kubeadm that read this API.
    pub fn read_by(self) -> Option<RangeInclusive<u32>> {
        Some(match self {
            Self::V1Alpha1 => 0..=11,
            Self::V1Alpha2 => 11..=12,
            Self::V1Alpha3 => 12..=14,
            Self::V1Beta1 => 13..=21,
            Self::V1Beta2 => 15..=26,
            Self::V1Beta3 => 22..=36,
            Self::V1Beta4 => 31..=STILL,
            Self::V1 => return None,
        })
    }
}

/// This is the Kubernetes release that a config is for.
#[derive(Clone, Copy, Debug)]
pub struct KubernetesRelease {
    pub version: Version,
    /// This is false if the config names none, and this is a guess.
    pub is_stated: bool,
}

/// The open end of a range of minor releases.
pub(super) const STILL: u32 = u32::MAX;
/// This stands for the last patch of a minor release, where none is named.
const LAST_PATCH: u32 = u32::MAX;

/// This is a minor release of kubeadm, which stands for those up to the next row too.
struct Row {
    minor: u32,
    /// This is the least external etcd that its preflight accepts, from each patch on.
    least_etcd: &'static [(u32, Version)],
    /// This is the patch from which the API server's kubelet client certificate has no group.
    groupless_from: Option<u32>,
}

/// The last row is the newest release that is known.
#[rustfmt::skip]
const RELEASES: &[Row] = {
    const fn etcd(minor: u32, patch: u32) -> Version { Version::new(3, minor, patch) }
    &[
        Row { minor: 0, least_etcd: &[(0, etcd(0, 14))], groupless_from: None },
        Row { minor: 13, least_etcd: &[(0, etcd(2, 18))], groupless_from: None },
        Row { minor: 28, least_etcd: &[(0, etcd(4, 13))], groupless_from: None },
        Row { minor: 31, least_etcd: &[(0, etcd(5, 11)), (14, etcd(5, 24))], groupless_from: None },
        Row { minor: 32, least_etcd: &[(0, etcd(5, 11)), (10, etcd(5, 24))], groupless_from: None },
        Row { minor: 33, least_etcd: &[(0, etcd(5, 11)), (6, etcd(5, 21))], groupless_from: Some(12) },
        Row { minor: 34, least_etcd: &[(0, etcd(5, 21)), (2, etcd(5, 24))], groupless_from: Some(8) },
        Row { minor: 35, least_etcd: &[(0, etcd(5, 24))], groupless_from: Some(5) },
        Row { minor: 36, least_etcd: &[(0, etcd(5, 24))], groupless_from: Some(1) },
        Row { minor: 37, least_etcd: &[(0, etcd(5, 24))], groupless_from: Some(0) },
    ]
};

const NEWEST: u32 = RELEASES[RELEASES.len() - 1].minor;

impl KubernetesRelease {
    /// Returns the newest release that reads the API.
    pub fn assumed(api: ApiVersion) -> Self {
        let minor = api
            .read_by()
            .map_or(NEWEST, |readers| NEWEST.min(*readers.end()));
        Self {
            version: Version::new(1, minor, LAST_PATCH),
            is_stated: false,
        }
    }

    /// Takes `v1.34.3`, and `1.34` for that release's last patch.
    pub fn parse_version(text: &str) -> Result<Version, String> {
        match text.parse() {
            Ok(version @ Version { major: 1, .. }) => Ok(if has_patch(text) {
                version
            } else {
                Version {
                    patch: LAST_PATCH,
                    ..version
                }
            }),
            _ => Err("expected a release of Kubernetes, such as 1.35 or v1.35.2".to_owned()),
        }
    }

    /// Takes `v1.34.3`, and labels such as `stable-1.34` and `ci/latest`.
    pub(super) fn parse(text: &str, api: ApiVersion) -> Option<Self> {
        let text = text
            .strip_prefix("ci/")
            .or_else(|| text.strip_prefix("release/"))
            .unwrap_or(text);
        let stated = |version| Self {
            version,
            is_stated: true,
        };
        let (label, number) = text.split_once('-').unwrap_or((text, ""));
        if !label.is_empty() && label.chars().all(|c| c.is_ascii_lowercase()) {
            return Some(Self::parse_version(number).map_or(Self::assumed(api), stated));
        }
        if has_patch(text) {
            Self::parse_version(text).ok().map(stated)
        } else {
            None
        }
    }

    pub fn is_at_least(self, minor: u32) -> bool {
        self.version >= Version::new(1, minor, 0)
    }

    pub fn is_newer_than_known(self) -> bool {
        self.version.minor > NEWEST
    }

    /// Returns a note if the release is newer than the tables.
    pub fn note(self) -> Option<Finding> {
        let message = format!(
            "{self} is newer than any release that this version knows, and is checked as 1.{NEWEST}"
        );
        self.is_newer_than_known().then(|| {
            config::RELEASE_UNKNOWN.finding(
                message,
                "read its release notes, or use a newer kubeadm-etcd",
            )
        })
    }

    /// Returns its row, and the patch to look up there.
    fn row(self) -> (&'static Row, u32) {
        let row = RELEASES
            .iter()
            .rfind(|row| row.minor <= self.version.minor)
            .unwrap_or(&RELEASES[0]);
        (
            row,
            if row.minor == self.version.minor {
                self.version.patch
            } else {
                LAST_PATCH
            },
        )
    }

    pub fn least_etcd(self) -> Version {
        let (row, patch) = self.row();
        row.least_etcd
            .iter()
            .rfind(|(first, _)| *first <= patch)
            .unwrap_or(&row.least_etcd[0])
            .1
    }

    /// Tells whether kubeadm surely gives the kubelet client its rights by name. The older group
    /// works on every release.
    pub fn binds_kubelet_client_by_name(self) -> bool {
        let (row, patch) = self.row();
        let least_patch = if self.version.patch == LAST_PATCH {
            0
        } else {
            patch
        };
        self.is_stated && row.groupless_from.is_some_and(|first| first <= least_patch)
    }

    /// Reports something that only some minor releases of kubeadm have. It is a warning if one of
    /// those may be the reader.
    pub(super) fn lacks(
        self,
        what: &str,
        minors: &RangeInclusive<u32>,
        api: ApiVersion,
    ) -> Option<Finding> {
        let own = self.version.minor;
        let first = *minors.start();
        let last = *minors.end();
        let (history, fix) = match own {
            _ if own > last => (
                format!("was removed after kubeadm 1.{last}"),
                "remove it".to_owned(),
            ),
            _ if own < first => (
                format!("was added in kubeadm 1.{first}"),
                format!("remove it, or use kubeadm 1.{first}"),
            ),
            _ => return None,
        };
        let may_have_it = if self.is_stated {
            // kubeadm also sets up the release before its own.
            own.saturating_add(1) == first
        } else {
            api.read_by()
                .is_some_and(|readers| *readers.start() <= last && first <= *readers.end())
        };
        let finding = config::VALUE.finding(
            format!("{what} {history}, so the kubeadm of {self} refuses it"),
            fix,
        );
        Some(if may_have_it {
            finding.with_severity(Severity::Warning)
        } else {
            finding
        })
    }
}

fn has_patch(version: &str) -> bool {
    version
        .split(['-', '+'])
        .next()
        .is_some_and(|numbers| numbers.matches('.').count() == 2)
}

impl fmt::Display for KubernetesRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version {
            Version {
                major,
                minor,
                patch: LAST_PATCH,
            } => write!(f, "Kubernetes {major}.{minor}"),
            version => write!(f, "Kubernetes {version}"),
        }?;
        f.write_str(if self.is_stated {
            ""
        } else {
            " (assumed, as the config names none)"
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(text: &str) -> KubernetesRelease {
        KubernetesRelease::parse(text, ApiVersion::V1Beta4).unwrap()
    }

    #[test]
    fn the_least_etcd_follows_the_patch() {
        for (least, releases) in [
            ("3.2.18", "v1.18.8 v1.27.16"),
            ("3.4.13", "v1.28.0 v1.29.4 v1.30.14"),
            ("3.5.11", "v1.31.13 v1.32.9 v1.33.5"),
            ("3.5.21", "v1.33.6 v1.34.0 v1.34.1 stable-1.33"),
            (
                "3.5.24",
                "v1.31.14 v1.32.10 v1.34.2 v1.37.0 v1.40.0 stable-1.34 stable",
            ),
        ] {
            for text in releases.split(' ') {
                assert_eq!(release(text).least_etcd().to_string(), least, "{text}");
            }
        }
    }

    #[test]
    fn the_kubelet_client_loses_its_group_only_where_that_is_sure() {
        for text in [
            "v1.33.12",
            "v1.34.8",
            "v1.35.5",
            "v1.36.1",
            "v1.37.0",
            "v1.38.0",
            "stable-1.37",
        ] {
            assert!(release(text).binds_kubelet_client_by_name(), "{text}");
        }
        for text in [
            "v1.32.20",
            "v1.33.11",
            "v1.34.7",
            "v1.35.4",
            "v1.36.0",
            "stable-1.36",
            "stable",
        ] {
            assert!(!release(text).binds_kubelet_client_by_name(), "{text}");
        }
    }
}
