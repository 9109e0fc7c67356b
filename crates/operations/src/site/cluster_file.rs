//! `cluster.json`: the format's version, and the choices that later commands must repeat.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use host::SshOptions;
use net::UrlHost;
use pki::Algorithm;
use report::codes::change;
use report::{Finding, Source};

use super::Site;

pub(super) const FILE: &str = "cluster.json";
/// Raised when an older release would misread a folder. A field that it may ignore needs no new version.
/// Format 2 has members in their own layout, a CA for the peer port alone, or control planes. Others stay format 1.
const FORMAT_VERSION: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFile {
    format_version: u64,
    #[serde(flatten)]
    pub options: SiteOptions,
    pub members: Vec<Placement>,
    /// The hosts of the API servers that use the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub control_planes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh: Option<SshOptions>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// Fields that a later release wrote. They are written back as they were, and count for no comparison.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Unknown(serde_json::Map<String, serde_json::Value>);

impl PartialEq for Unknown {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SiteOptions {
    pub layout: Layout,
    pub etcd_binary: PlainPath,
    /// None for root.
    pub service_user: Option<MemberName>,
    #[serde(with = "as_text")]
    pub algorithm: Algorithm,
    pub validity_hours: u32,
    pub ca_validity_hours: u32,
    /// For every server certificate, such as a load balancer's name.
    pub extra_sans: Vec<ExtraSan>,
}

/// Where the paths that we write into configs lead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Layout {
    /// Into the cluster folder itself, which was at this path.
    #[serde(rename = "in-place")]
    Local {
        dir: PlainPath,
        #[serde(flatten)]
        unknown: Unknown,
    },
    Installed {
        install_dir: PlainPath,
        data_dir: PlainPath,
        certificates_dir: PlainPath,
        #[serde(flatten)]
        unknown: Unknown,
    },
}

/// Where a member's files go on its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub name: MemberName,
    pub install_dir: PlainPath,
    /// The name of its systemd unit, without `.service`.
    pub unit: MemberName,
    #[serde(flatten)]
    unknown: Unknown,
}

impl ClusterFile {
    pub(super) fn of(site: &Site) -> Self {
        let Site { options, control_planes, ssh, unknown, .. } = site.clone();
        let is_plain = site.peer_ca.is_none()
            && control_planes.is_empty()
            && site.members.iter().all(|member| member.own_layout.is_none());
        let members = site.members.iter().map(|member| member.placement.clone()).collect();
        Self {
            format_version: if is_plain { 1 } else { FORMAT_VERSION },
            options,
            members,
            control_planes,
            ssh,
            unknown,
        }
    }

    pub(super) fn parse(source: &Arc<Source>) -> Result<Self, Finding> {
        let damaged = |what: &dyn fmt::Display| {
            let message = format!("{} is damaged: {what}", source.name());
            change::FOLDER_INVALID.finding(message, "fix it, or restore it from a copy").at(&source.whole())
        };
        refuse_newer(source, FORMAT_VERSION)?;
        let cluster_file: Self = serde_json::from_str(source.text()).map_err(|error| {
            let line: usize =
                source.text().split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let at = line + error.column().saturating_sub(1);
            damaged(&error).at(&source.locate(at..at + 1))
        })?;
        let names: std::collections::HashSet<_> = cluster_file.members.iter().map(|member| &member.name).collect();
        if names.is_empty() || names.len() < cluster_file.members.len() {
            return Err(damaged(&"it must list each member once"));
        }
        Ok(cluster_file)
    }
}

/// Returns the format of one of the folder's JSON files, if it states one that this release reads.
pub(super) fn refuse_newer(source: &Arc<Source>, newest: u64) -> Result<Option<u64>, Finding> {
    let json = serde_json::from_str::<serde_json::Value>(source.text()).ok();
    match json.and_then(|json| json["formatVersion"].as_u64()) {
        Some(version) if version > newest => {
            let message = format!("{} has format {version}, and this release reads up to {newest}", source.name());
            Err(change::FOLDER_TOO_NEW.finding(message, "use a newer kubeadm-etcd").at(&source.whole()))
        }
        version => Ok(version),
    }
}

pub(super) fn json_text(value: &impl Serialize) -> Result<String, Finding> {
    let text = serde_json::to_string_pretty(value);
    Ok(text.map_err(|error| change::FOLDER_INVALID.finding(error.to_string(), "use paths that are valid UTF-8"))?
        + "\n")
}

impl SiteOptions {
    pub fn validity(&self) -> SignedDuration {
        SignedDuration::from_hours(self.validity_hours.into())
    }

    pub fn ca_validity(&self) -> SignedDuration {
        SignedDuration::from_hours(self.ca_validity_hours.into())
    }
}

impl Layout {
    /// A member that joins another on its host gets a folder and a unit with its own name.
    pub(super) fn place(&self, name: &MemberName, shares_host: bool) -> Placement {
        let own_name = shares_host || matches!(self, Self::Local { .. });
        let suffix = if own_name { format!("-{name}") } else { String::new() };
        let install_dir = match self {
            Self::Local { dir, .. } => dir.join(&format!("members/{name}")),
            Self::Installed { install_dir, .. } => PlainPath(format!("{install_dir}{suffix}")),
        };
        Placement {
            name: name.clone(),
            install_dir,
            unit: MemberName(format!("etcd{suffix}")),
            unknown: Unknown::default(),
        }
    }

    pub fn data_dir(&self, name: &MemberName) -> PlainPath {
        match self {
            Self::Local { dir, .. } => dir.join(&format!("data/{name}")),
            Self::Installed { data_dir, .. } => data_dir.join(&name.0),
        }
    }

    pub fn certificates_dir(&self) -> PlainPath {
        match self {
            Self::Local { dir, .. } => dir.join("control-plane/pki"),
            Self::Installed { certificates_dir, .. } => certificates_dir.clone(),
        }
    }
}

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
    /// Safe as a folder's name, in a unit, and in `initial-cluster`.
    MemberName
}

impl FromStr for MemberName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_safe = text.len() <= 200
            && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let rule = "a name has up to 200 letters, digits, '-', '_' and '.', and starts with neither '-' nor '.'";
        is_safe.then(|| Self(text.to_owned())).ok_or_else(|| rule.to_owned())
    }
}

checked_text! {
    /// An absolute path that systemd takes as it is written.
    PlainPath
}

impl FromStr for PlainPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches('/');
        let is_plain = text.starts_with('/')
            && !text.ends_with(' ')
            && !text.chars().any(|c| c.is_control() || "\\*?[".contains(c));
        let rule = r"expected an absolute path other than /, without control characters or any of \ * ? [";
        is_plain.then(|| Self(text.to_owned())).ok_or_else(|| rule.to_owned())
    }
}

impl PlainPath {
    /// Where etcd's own release is usually unpacked to.
    pub fn usual_etcd() -> Self {
        Self("/usr/local/bin/etcd".to_owned())
    }

    pub(super) fn join(&self, relative: &str) -> Self {
        Self(format!("{self}/{relative}"))
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }
}

checked_text! {
    /// A host name, a wildcard or an address.
    ExtraSan
}

impl FromStr for ExtraSan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (star, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
        match rest.parse::<UrlHost>() {
            Ok(host) if star.is_empty() || matches!(host, UrlHost::Name(_)) => Ok(Self(format!("{star}{host}"))),
            _ => Err("expected a host name, a wildcard such as *.example.com, or an IP address".to_owned()),
        }
    }
}

pub(super) mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
