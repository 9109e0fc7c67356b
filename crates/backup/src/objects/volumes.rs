//! Gives a restored claim its volume back, where that still has the data.

use kubernetes_client::{Api, StoredObject, fields};
use report::Finding;
use report::codes::snapshot;

use super::ObjectName;
use super::step::{ReleasedVolume, Step};

/// With these, the controller takes the new claim for a bound one that has lost its volume.
const BINDING_ANNOTATIONS: [&str; 2] = [
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
];

pub(super) enum Reunion {
    /// The volume is in the cluster.
    Kept,
    /// Only its object is gone, and this creates it again.
    Recreated(Box<Step>),
    Impossible(Finding),
}

pub(super) fn volume_of(name: &ObjectName, claim: &StoredObject) -> Option<ObjectName> {
    let volume = claim
        .text(fields::CLAIM_VOLUME)
        .filter(|_| name.is("persistentvolumeclaims"))?;
    Some(ObjectName::new("persistentvolumes", None, &volume))
}

pub(super) fn is_retained(volume: &StoredObject) -> bool {
    volume.text(fields::VOLUME_POLICY).as_deref() == Some("Retain")
}

/// `saved` is the volume as the snapshot has it.
pub(super) async fn reunite(
    claim: &mut Step,
    volume: ObjectName,
    saved: Option<&StoredObject>,
    api: &Api,
) -> Result<Reunion, Finding> {
    for annotation in BINDING_ANNOTATIONS {
        claim.object.remove_annotation(annotation);
    }
    let remark = Some(format!("it gets the volume {} back", volume.name));
    let obstacle = match (api.object(volume.path("v1")).await?, saved) {
        (Some(present), _) => {
            let holder = &present["spec"]["claimRef"];
            let is_its_own = holder["name"] == claim.name.name
                && holder["namespace"].as_str() == claim.name.namespace.as_deref();
            let is_released = !holder["uid"].is_null();
            if !holder.is_null() && !is_its_own {
                let [name, namespace] =
                    ["name", "namespace"].map(|field| holder[field].as_str().unwrap_or_default());
                format!("now belongs to the claim {name} in {namespace}")
            } else if !present["metadata"]["deletionTimestamp"].is_null()
                || (is_released && present["spec"]["persistentVolumeReclaimPolicy"] != "Retain")
            {
                "is being deleted".to_owned()
            } else {
                claim.remark = remark;
                let resource_version = present["metadata"]["resourceVersion"].clone();
                claim.frees_volume = is_released.then_some(ReleasedVolume {
                    name: volume,
                    resource_version,
                });
                return Ok(Reunion::Kept);
            }
        }
        (None, Some(saved)) if is_retained(saved) => {
            claim.remark = remark;
            let mut step = Step::new(volume, saved.clone(), None);
            step.object.remove(fields::VOLUME_CLAIM_UID);
            step.object.remove(fields::VOLUME_CLAIM_VERSION);
            step.remark = Some("its storage must still exist".to_owned());
            return Ok(Reunion::Recreated(Box::new(step)));
        }
        (None, Some(_)) => "is gone, and its reclaim policy was not Retain".to_owned(),
        (None, None) => "is neither in the cluster nor readable in the snapshot".to_owned(),
    };
    claim.object.remove(fields::CLAIM_VOLUME);
    claim.remark = Some("it asks for a new, empty volume".to_owned());
    Ok(Reunion::Impossible(snapshot::VOLUME_LOST.finding(
        format!(
            "{} does not get its data back: its volume {} {obstacle}",
            claim.name, volume.name
        ),
        "restore the volume's data from a backup of the storage",
    )))
}
