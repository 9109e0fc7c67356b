//! Which objects a restore leaves out, unless the user names them.

use kubernetes_client::{StoredObject, fields};

use super::ObjectName;
use super::reading::Objects;

/// These describe the present moment, and Kubernetes keeps them up by itself.
#[rustfmt::skip]
const TRANSIENT: [&str; 11] = [
    "events", "nodes", "leases.coordination.k8s.io", "csinodes.storage.k8s.io", "volumeattachments.storage.k8s.io",
    "csistoragecapacities.storage.k8s.io", "certificatesigningrequests.certificates.k8s.io", "ipaddresses.networking.k8s.io",
    "resourceslices.resource.k8s.io", "storageversions.internal.apiserver.k8s.io", "leasecandidates",
];
pub(super) const BY_KUBERNETES: &str = "Kubernetes makes them again";

pub(super) fn is_transient(name: &ObjectName) -> bool {
    TRANSIENT.iter().any(|resource| name.is(resource))
}

/// The reason reads as one for several objects. `others` are the objects that were chosen with it.
pub(super) fn reason_to_leave_out(
    name: &ObjectName,
    object: &StoredObject,
    others: &Objects,
) -> Option<&'static str> {
    // No controller can make a password or a volume's data again.
    let holds_data =
        name.is("secrets") || name.is("persistentvolumeclaims") || name.is("persistentvolumes");
    let has_ended = (name.is("jobs.batch") && object.has(fields::JOB_COMPLETION_TIME))
        || (name.is("pods")
            && matches!(
                object.text(fields::POD_PHASE).as_deref(),
                Some("Succeeded" | "Failed")
            ));
    if object.has(fields::DELETION_TIME) {
        Some("they were being deleted when the snapshot was saved")
    } else if !holds_data && object.owners().iter().any(|owner| owner.controller) {
        Some("their controllers create them again")
    } else if has_ended {
        Some("they had finished, and would run again")
    } else if name.is("persistentvolumes") && !super::volumes::is_retained(object) {
        Some("their storage is deleted with them")
    } else {
        is_made_by_kubernetes(name, object, others).then_some(BY_KUBERNETES)
    }
}

fn is_made_by_kubernetes(name: &ObjectName, object: &StoredObject, others: &Objects) -> bool {
    if name.is("endpoints") {
        let service = others.get(&ObjectName::new(
            "services",
            name.namespace.as_deref(),
            &name.name,
        ));
        return matches!(service, Some(Ok(service)) if service.has(fields::SERVICE_SELECTOR));
    }
    let has_settings = || {
        [
            fields::ANNOTATIONS,
            fields::ACCOUNT_PULL_SECRETS,
            fields::ACCOUNT_AUTOMOUNT,
        ]
        .iter()
        .any(|field| object.has(field))
    };
    (name.is("configmaps") && name.name == "kube-root-ca.crt")
        || (name.is("serviceaccounts") && name.name == "default" && !has_settings())
}
