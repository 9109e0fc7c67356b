//! One object that a restore writes.

use kubernetes_client::{ObjectPath, Owner, StoredObject, Write, fields};

use super::ObjectName;
use super::definitions::DEFINITIONS;

/// What an object needs comes before it. Webhooks, policies and quotas come last, since they would
/// refuse objects while their servers are still missing. `*` stands for every other resource.
#[rustfmt::skip]
const ORDER: [&str; 20] = [
    "namespaces", DEFINITIONS, "priorityclasses.scheduling.k8s.io", "runtimeclasses.node.k8s.io",
    "storageclasses.storage.k8s.io", "persistentvolumes", "limitranges", "serviceaccounts", "secrets", "configmaps",
    "clusterroles.rbac.authorization.k8s.io", "roles.rbac.authorization.k8s.io", "persistentvolumeclaims", "services",
    "*",
    "resourcequotas", "apiservices.apiregistration.k8s.io", "validatingadmissionpolicybindings.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io", "validatingwebhookconfigurations.admissionregistration.k8s.io",
];

pub struct Step {
    pub name: ObjectName,
    pub write: Write,
    /// This is what else the operator should know of it.
    pub remark: Option<String>,
    pub(super) object: StoredObject,
    /// They are set once every object exists. With an owner's old UID, the garbage collector would
    /// delete the object at once.
    pub(super) owners: Vec<Owner>,
    /// This volume still names the deleted claim, and must first be freed for the new one.
    pub(super) frees_volume: Option<ReleasedVolume>,
}

pub(super) struct ReleasedVolume {
    pub name: ObjectName,
    /// The volume is left alone if it has changed since the plan.
    pub resource_version: serde_json::Value,
}

impl Step {
    /// `present_version` is the `resourceVersion` of the object that it replaces, if any.
    pub(super) fn new(
        name: ObjectName,
        mut object: StoredObject,
        present_version: Option<&str>,
    ) -> Self {
        let owners = object.owners();
        for field in [
            fields::UID,
            fields::RESOURCE_VERSION,
            fields::DELETION_TIME,
            fields::DELETION_GRACE,
            fields::OWNERS,
        ] {
            object.remove(field);
        }
        if let Some(version) = present_version {
            object.set_text(fields::RESOURCE_VERSION, version);
        }
        // A Job's selector holds its old UID, which the API server takes only as a manual one.
        if name.is("jobs.batch") && present_version.is_none() {
            object.set_flag(fields::JOB_MANUAL_SELECTOR);
        }
        let write = if present_version.is_some() {
            Write::Replace
        } else {
            Write::Create
        };
        Self {
            name,
            write,
            remark: None,
            object,
            owners,
            frees_volume: None,
        }
    }

    pub(super) fn path(&self) -> ObjectPath<'_> {
        self.name.path(self.object.api_version())
    }

    pub(super) fn rank(&self) -> Option<usize> {
        let own = ORDER.iter().position(|resource| self.name.is(resource));
        own.or_else(|| ORDER.iter().position(|resource| *resource == "*"))
    }
}
