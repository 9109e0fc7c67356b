//! The resources that a provider config names, and where etcd keeps them.

use std::fmt;

/// These are the directories of Kubernetes' own resources under the prefix, by group.
#[rustfmt::skip]
const BUILT_IN: [(&str, &[&str]); 17] = [
    ("", &["configmaps", "controllers", "events", "limitranges", "minions", "namespaces",
        "persistentvolumeclaims", "persistentvolumes", "pods", "podtemplates", "resourcequotas",
        "secrets", "serviceaccounts", "services"]),
    ("admissionregistration.k8s.io", &["mutatingadmissionpolicies",
        "mutatingadmissionpolicybindings", "mutatingwebhookconfigurations",
        "validatingadmissionpolicies", "validatingadmissionpolicybindings",
        "validatingwebhookconfigurations"]),
    ("apps", &["controllerrevisions", "daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("autoscaling", &["horizontalpodautoscalers"]),
    ("batch", &["cronjobs", "jobs"]),
    ("certificates.k8s.io", &["certificatesigningrequests", "clustertrustbundles"]),
    ("coordination.k8s.io", &["leases"]),
    ("discovery.k8s.io", &["endpointslices"]),
    ("flowcontrol.apiserver.k8s.io", &["flowschemas", "prioritylevelconfigurations"]),
    ("internal.apiserver.k8s.io", &["storageversions"]),
    ("networking.k8s.io", &["ingress", "ingressclasses", "ipaddresses", "networkpolicies",
        "servicecidrs"]),
    ("node.k8s.io", &["runtimeclasses"]),
    ("policy", &["poddisruptionbudgets"]),
    ("rbac.authorization.k8s.io", &["clusterrolebindings", "clusterroles", "rolebindings", "roles"]),
    ("resource.k8s.io", &["deviceclasses", "resourceclaims", "resourceclaimtemplates",
        "resourceslices"]),
    ("scheduling.k8s.io", &["priorityclasses"]),
    ("storage.k8s.io", &["csidrivers", "csinodes", "csistoragecapacities", "storageclasses",
        "volumeattachments", "volumeattributesclasses"]),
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

    /// Returns the wildcards that cover it, the narrower first.
    pub fn wildcards(&self) -> [Self; 2] {
        [self.group.as_str(), "*"].map(|group| Self {
            name: "*".to_owned(),
            group: group.to_owned(),
        })
    }

    /// Returns the resource of a key, given without the API server's prefix. Returns None for a key
    /// that no known resource has, such as the API server's own records and the remains of a removed
    /// API.
    pub fn of_key(key: &str) -> Option<Self> {
        let mut parts = key.split('/');
        let (first, second) = (parts.next()?, parts.next()?);
        let (name, group) = if first.contains('.') {
            (second, first)
        } else {
            let (group, _) = BUILT_IN
                .iter()
                .find(|(_, directories)| directories.contains(&first))?;
            let name = match (first, second) {
                ("services", "endpoints") => "endpoints",
                ("minions", _) => "nodes",
                ("controllers", _) => "replicationcontrollers",
                ("ingress", _) => "ingresses",
                _ => first,
            };
            (name, *group)
        };
        Some(Self {
            name: name.to_owned(),
            group: group.to_owned(),
        })
    }

    /// Like [`Self::of_key`], but takes an unknown directory for a resource that a later Kubernetes has
    /// added, and that is stored under its own name.
    pub fn of_any_key(key: &str) -> Self {
        Self::of_key(key).unwrap_or_else(|| Self::parse(key.split('/').next().unwrap_or(key)))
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
            (name, "*") if name != "*" => {
                ("has * as its group, but not as its name", "name the group")
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_built_in_group_with_dots_is_not_stored_like_a_custom_one() {
        let of = |key| Resource::of_key(key).unwrap();
        assert!(of("ingress/default/web") == Resource::parse("ingresses.networking.k8s.io"));
        assert!(of("example.test/widgets/default/one") == Resource::parse("widgets.example.test"));
    }
}
