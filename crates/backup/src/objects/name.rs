//! What a key in etcd says of its object, and which objects the user means.

use std::fmt;

use kubeadm_config::encryption::Resource;
use kubernetes_client::ObjectPath;
use report::Finding;
use report::codes::snapshot;

/// These directories under the prefix hold the API server's own records, which are no objects.
const INTERNAL: [&str; 3] = ["ranges", "masterleases", "peerserverleases"];

#[rustfmt::skip]
const SHORT_NAMES: [(&str, &str); 22] = [
    ("cm", "configmaps"), ("cj", "cronjobs"), ("crd", "customresourcedefinitions"), ("crds", "customresourcedefinitions"),
    ("deploy", "deployments"), ("ds", "daemonsets"), ("ep", "endpoints"), ("hpa", "horizontalpodautoscalers"),
    ("ing", "ingresses"), ("netpol", "networkpolicies"), ("no", "nodes"), ("ns", "namespaces"),
    ("pdb", "poddisruptionbudgets"), ("po", "pods"), ("pv", "persistentvolumes"), ("pvc", "persistentvolumeclaims"),
    ("quota", "resourcequotas"), ("rs", "replicasets"), ("sa", "serviceaccounts"), ("sc", "storageclasses"),
    ("sts", "statefulsets"), ("svc", "services"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectName {
    pub resource: Resource,
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectName {
    /// `prefix` ends in a slash. Returns None for a key that holds no object.
    pub(super) fn of_key(key: &[u8], prefix: &str) -> Option<Self> {
        let path = str::from_utf8(key).ok()?.strip_prefix(prefix)?;
        let (first, rest) = path
            .split_once('/')
            .filter(|(first, _)| !INTERNAL.contains(first))?;
        let has_two_directories = first.contains('.') || first == "services";
        let rest = if has_two_directories {
            rest.split_once('/')?.1
        } else {
            rest
        };
        let (namespace, name) = rest
            .split_once('/')
            .map_or((None, rest), |(namespace, name)| (Some(namespace), name));
        (!name.contains('/')).then(|| Self {
            resource: Resource::of_any_key(path),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        })
    }

    pub(super) fn new(resource: &str, namespace: Option<&str>, name: &str) -> Self {
        Self {
            resource: Resource::parse(resource),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        }
    }

    /// `resource` has its group, as in `jobs.batch`.
    pub(super) fn is(&self, resource: &str) -> bool {
        let (name, group) = resource.split_once('.').unwrap_or((resource, ""));
        self.resource.name == name && self.resource.group == group
    }

    pub(super) fn path<'a>(&'a self, api_version: &'a str) -> ObjectPath<'a> {
        ObjectPath {
            api_version,
            resource: &self.resource.name,
            namespace: self.namespace.as_deref(),
            name: &self.name,
        }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource, self.name)?;
        self.namespace
            .iter()
            .try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

/// The default is every object.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    resource: Option<Resource>,
    name: Option<String>,
    namespace: Option<String>,
}

impl Selection {
    /// `target` is `RESOURCE` or `RESOURCE/NAME`, as for kubectl.
    pub fn new(target: Option<&str>, namespace: Option<&str>) -> Self {
        let parts = target.map(|target| {
            target
                .split_once('/')
                .map_or((target, None), |(resource, name)| (resource, Some(name)))
        });
        Self {
            resource: parts.map(|(resource, _)| Resource::parse(&resource.to_lowercase())),
            name: parts.and_then(|(_, name)| name).map(str::to_owned),
            namespace: namespace.map(str::to_owned),
        }
    }

    /// An object that is named is restored even if a controller would make it again.
    pub(super) fn names_an_object(&self) -> bool {
        self.name.is_some()
    }

    pub(super) fn holds(&self, object: &ObjectName) -> bool {
        let namespace = if object.is("namespaces") {
            Some(&object.name)
        } else {
            object.namespace.as_ref()
        };
        // As with kubectl, -n does not hide a resource without namespaces that is asked for.
        let has_namespace =
            |wanted: &String| namespace.map_or(self.resource.is_some(), |own| own == wanted);
        self.resource
            .as_ref()
            .is_none_or(|wanted| means(wanted, &object.resource))
            && self
                .name
                .as_ref()
                .is_none_or(|wanted| *wanted == object.name)
            && self.namespace.as_ref().is_none_or(has_namespace)
    }

    pub fn is_everything(&self) -> bool {
        self.resource.is_none() && self.namespace.is_none()
    }

    pub fn nothing_found(&self, prefix: &str) -> Finding {
        let resource = self
            .resource
            .as_ref()
            .map_or("object".to_owned(), ToString::to_string);
        let name = self
            .name
            .as_ref()
            .map_or(String::new(), |name| format!("/{name}"));
        let place = self
            .namespace
            .as_ref()
            .map_or(format!("under {prefix}"), |namespace| {
                format!("in the namespace {namespace}")
            });
        let fix = if self.is_everything() {
            "pass the API server's --etcd-prefix as --prefix; snapshot inspect shows what the file holds"
        } else {
            "see what it holds with kubeadm-etcd snapshot objects, or use an older snapshot"
        };
        snapshot::NO_OBJECT.finding(format!("the snapshot has no {resource}{name} {place}"), fix)
    }
}

fn means(wanted: &Resource, resource: &Resource) -> bool {
    let (word, plural) = (wanted.name.as_str(), resource.name.as_str());
    let is_singular = matches!(plural.strip_prefix(word), Some("" | "s" | "es"))
        || word
            .strip_suffix('y')
            .is_some_and(|stem| plural.strip_prefix(stem) == Some("ies"));
    (is_singular || SHORT_NAMES.contains(&(word, plural)))
        && (wanted.group.is_empty() || wanted.group == resource.group)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(key: &str) -> Option<ObjectName> {
        ObjectName::of_key(format!("/registry/{key}").as_bytes(), "/registry/")
    }

    #[test]
    fn a_key_tells_the_resource_the_namespace_and_the_name() {
        for (key, name) in [
            ("secrets/shop/db", Some("secrets/db in shop")),
            ("services/specs/shop/web", Some("services/web in shop")),
            ("services/endpoints/shop/web", Some("endpoints/web in shop")),
            ("minions/node-1", Some("nodes/node-1")),
            ("example.test/widgets/one", Some("widgets.example.test/one")),
            (
                "example.test/widgets/shop/one",
                Some("widgets.example.test/one in shop"),
            ),
            (
                "leasecandidates/shop/one",
                Some("leasecandidates/one in shop"),
            ),
            ("masterleases/192.0.2.1", None),
            ("health", None),
        ] {
            assert_eq!(named(key).map(|name| name.to_string()).as_deref(), name);
        }
    }

    #[test]
    fn a_selection_takes_the_words_of_kubectl() {
        for (target, namespace, key, is_held) in [
            (Some("Secret/db"), None, "secrets/shop/db", true),
            (Some("secrets/db"), Some("other"), "secrets/shop/db", false),
            (Some("deploy"), None, "deployments/shop/web", true),
            (
                Some("deployments.example.test"),
                None,
                "deployments/shop/web",
                false,
            ),
            (
                Some("networkpolicy"),
                None,
                "networkpolicies/shop/web",
                true,
            ),
            (Some("ingress"), None, "ingress/shop/web", true),
            (Some("role"), None, "rolebindings/shop/web", false),
            (Some("pv"), Some("shop"), "persistentvolumes/disk", true),
            (None, Some("shop"), "persistentvolumes/disk", false),
            (None, Some("shop"), "namespaces/shop", true),
            (None, Some("shop"), "namespaces/other", false),
        ] {
            assert_eq!(
                Selection::new(target, namespace).holds(&named(key).unwrap()),
                is_held,
                "{target:?} {key}"
            );
        }
    }
}
