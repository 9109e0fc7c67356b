//! kubeadm's config APIs, and what differs between Kubernetes releases.

use std::fmt;

use crate::text::Version;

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

    /// The minor versions of kubeadm that read this API. An open end is `u32::MAX`.
    pub fn read_by(self) -> std::ops::RangeInclusive<u32> {
        match self {
            Self::V1Alpha1 => 0..=11,
            Self::V1Alpha2 => 11..=12,
            Self::V1Alpha3 => 12..=14,
            Self::V1Beta1 => 13..=21,
            Self::V1Beta2 => 15..=26,
            Self::V1Beta3 => 22..=u32::MAX,
            Self::V1Beta4 => 31..=u32::MAX,
            Self::V1 => 35..=u32::MAX,
        }
    }
}

/// The Kubernetes release that a config is for.
#[derive(Clone, Copy, Debug)]
pub struct KubernetesRelease {
    pub version: Version,
    /// False if the config names none, and this is a guess.
    pub is_stated: bool,
}

/// The newest release whose behaviour was measured.
const NEWEST: Version = Version::new(1, 34, 3);

impl KubernetesRelease {
    pub fn assumed(api: ApiVersion) -> Self {
        Self { version: NEWEST.min(Version::new(1, *api.read_by().end(), NEWEST.patch)), is_stated: false }
    }

    /// Takes `v1.34.3`, and labels such as `stable-1.34` and `ci/latest`.
    pub(super) fn parse(text: &str, api: ApiVersion) -> Option<Self> {
        let text = text.strip_prefix("ci/").or_else(|| text.strip_prefix("release/")).unwrap_or(text);
        let (label, number) = text.split_once('-').unwrap_or((text, ""));
        if !label.is_empty() && label.chars().all(|c| c.is_ascii_lowercase()) {
            let named = number
                .parse()
                .map(|version| Self { version: Version { patch: NEWEST.patch, ..version }, is_stated: true });
            return Some(named.unwrap_or(Self::assumed(api)));
        }
        let has_patch = label.split('+').next().is_some_and(|numbers| numbers.matches('.').count() == 2);
        text.parse().ok().filter(|_| has_patch).map(|version| Self { version, is_stated: true })
    }

    pub fn is_at_least(self, minor: u32) -> bool {
        self.version >= Version::new(1, minor, 0)
    }

    /// The least external etcd that kubeadm's preflight accepts. Between known releases, the earlier one's.
    pub fn least_etcd(self) -> Version {
        match self.version {
            version if version >= NEWEST => Version::new(3, 5, 24),
            _ if self.is_at_least(31) => Version::new(3, 5, 11),
            _ if self.is_at_least(30) => Version::new(3, 4, 13),
            _ if self.is_at_least(13) => Version::new(3, 2, 18),
            _ => Version::new(3, 0, 14),
        }
    }
}

impl fmt::Display for KubernetesRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Kubernetes {}{}",
            self.version,
            if self.is_stated { "" } else { " (assumed, as the config names none)" }
        )
    }
}
