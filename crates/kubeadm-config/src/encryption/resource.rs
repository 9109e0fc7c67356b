//! The resources that a provider config names, and where etcd keeps them.

use std::fmt;

/// These are Kubernetes' own resources that are looked at, each with its directory under the
/// prefix. The first two always are.
const BUILT_IN: [(&str, &str); 10] = [
    ("secrets", "secrets"),
    ("configmaps", "configmaps"),
    ("namespaces", "namespaces"),
    ("serviceaccounts", "serviceaccounts"),
    ("pods", "pods"),
    ("nodes", "minions"),
    ("deployments.apps", "deployments"),
    ("daemonsets.apps", "daemonsets"),
    ("jobs.batch", "jobs"),
    ("clusterroles.rbac.authorization.k8s.io", "clusterroles"),
];

/// Either part may be `*`. The core group is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub name: String,
    pub group: String,
}

impl Resource {
    pub fn parse(text: &str) -> Self {
        let (name, group) = text.split_once('.').unwrap_or((text, ""));
        Self {
            name: name.to_owned(),
            group: group.to_owned(),
        }
    }

    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.into_iter().map(|(name, _)| Self::parse(name))
    }

    /// Tells whether clusters encrypt it so often that it is looked at without being named.
    pub fn is_usual(&self) -> bool {
        Self::built_in().take(2).any(|usual| usual == *self)
    }

    /// Returns the wildcards that cover it, the narrower first.
    pub fn wildcards(&self) -> [Self; 2] {
        [self.group.as_str(), "*"].map(|group| Self {
            name: "*".to_owned(),
            group: group.to_owned(),
        })
    }

    /// Returns its directory under the API server's prefix, or None for a wildcard and where it is
    /// not known.
    pub fn directory(&self) -> Option<String> {
        let built_in = BUILT_IN
            .into_iter()
            .find(|(name, _)| Self::parse(name) == *self);
        let is_custom = self.name != "*" && self.group.contains('.');
        built_in
            .map(|(_, directory)| format!("{directory}/"))
            .or(is_custom.then(|| format!("{}/{}/", self.group, self.name)))
    }

    /// Returns why the API server refuses this name, and what to write.
    pub(super) fn objection(text: &str) -> Option<(&'static str, &'static str)> {
        const UNSERVED: [&str; 3] = [
            "apiserveripinfo",
            "serviceipallocations",
            "servicenodeportallocations",
        ];
        let Self { name, group } = Self::parse(text);
        Some(match (name.as_str(), group.as_str()) {
            _ if text.contains(char::is_uppercase) => {
                ("has capital letters", "write it in lower case")
            }
            _ if text == "*" => (
                "is a bare *",
                "write '*.' for the core group, or '*.*' for all",
            ),
            _ if UNSERVED.contains(&text) => ("cannot be encrypted", "remove it"),
            (_, "events.k8s.io") => ("is in the group events.k8s.io", "write events"),
            (_, "extensions") => (
                "is in the group extensions, which is gone",
                "name the resource's present group",
            ),
            (name, "*") if name != "*" => ("has * for its group alone", "name the group"),
            _ => return None,
        })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.name,
            if self.group.is_empty() { "" } else { "." },
            self.group
        )
    }
}
