//! Converts a `change.json` of format 2, which names its steps in free text and keeps its state in
//! flags.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{RebuildPhase, Seed, SeedOrigin, StepId, StepKind, StepTarget, Survivor};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Journal {
    command: String,
    started: i64,
    finished: bool,
    snapshot: Option<PathBuf>,
    superseded: Vec<String>,
    pending: Option<Pending>,
    /// Each is `KIND` or `KIND:NAME`.
    #[serde(default)]
    taken: Vec<String>,
    #[serde(default)]
    is_in_flux: bool,
    #[serde(default)]
    replaces_expired_ca: bool,
    rebuild: Option<Rebuild>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pending {
    step: String,
    members: Vec<String>,
    backup: PathBuf,
    process_start: Option<String>,
}

#[derive(Deserialize)]
struct Rebuild {
    founder: String,
    revision: i64,
    checksum: Option<String>,
}

/// Returns the same journal in format 3.
pub(super) fn upgrade(json: Value) -> serde_json::Result<Value> {
    let old: Journal = serde_json::from_value(json)?;
    let mut completed = Vec::new();
    for mark in &old.taken {
        let mut parts = mark.splitn(2, ':').map(str::to_owned);
        completed.push(step_id(&parts.next().unwrap_or_default(), parts.collect())?);
    }
    let pending = match &old.pending {
        Some(Pending {
            step,
            members,
            backup,
            process_start,
        }) => {
            json!({"step": step_id(step, members.clone())?, "backup": backup, "processStart": process_start})
        }
        None => Value::Null,
    };
    let change = match rebuild_phase(&old) {
        Some(phase) => {
            let mut change = serde_json::to_value(phase)?;
            change["kind"] = "rebuild".into();
            change
        }
        None if old.replaces_expired_ca => {
            json!({"kind": "expired-ca", "superseded": old.superseded})
        }
        None if !old.superseded.is_empty() => {
            json!({"kind": "renewal", "superseded": old.superseded})
        }
        None => json!({"kind": "rolling"}),
    };
    Ok(json!({
        "formatVersion": 3,
        "command": old.command,
        "started": old.started,
        "finished": old.finished,
        "snapshot": if is_recovery(&old) { None } else { old.snapshot.as_ref() },
        "change": change,
        "completed": completed,
        "pending": pending,
    }))
}

fn is_recovery(old: &Journal) -> bool {
    old.command.starts_with("recover")
}

fn rebuild_phase(old: &Journal) -> Option<RebuildPhase> {
    if !is_recovery(old) && !old.command.starts_with("restore") {
        return None;
    }
    // A recovery saved no snapshot but the survivor's.
    let survivor = old.snapshot.clone().map(|snapshot| Survivor {
        snapshot,
        log: None,
    });
    let Some(Rebuild {
        founder,
        revision,
        checksum,
    }) = &old.rebuild
    else {
        return Some(survivor.map_or(RebuildPhase::Begun, |survivor| {
            RebuildPhase::SurvivorSaved { survivor }
        }));
    };
    let origin = survivor.map_or(
        SeedOrigin::Snapshot {
            checksum: checksum.clone(),
        },
        SeedOrigin::Survivor,
    );
    let seed = Seed {
        member: founder.clone(),
        revision: *revision,
        cluster_id: None,
        origin,
    };
    let has_taken = |kind: &str| old.taken.iter().any(|taken| taken == kind);
    Some(if has_taken("take-over") {
        RebuildPhase::Rejoining { seed }
    } else if has_taken("found") {
        RebuildPhase::Serving { seed }
    } else if old.is_in_flux {
        RebuildPhase::Swapping { seed }
    } else {
        RebuildPhase::Staged { seed }
    })
}

fn step_id(name: &str, mut names: Vec<String>) -> serde_json::Result<StepId> {
    use StepKind::*;
    let kind = match name {
        "kubeadm-file" => PlaceConfig,
        "control-plane" => UpdateClientFiles,
        "api-server" => UpdateApiServer,
        "kubeadm-config" => UpdateConfigMap,
        "clear-node" => RemoveEtcdKeys,
        "drop-secret" => DeleteSecret,
        "others-agree" => CompareOthers,
        "take-out" => LeaveCluster,
        "disarm" => DisarmAlarms,
        "halt" => StopMembers,
        "build-data" => BuildSeedData,
        "found" => StartSeed,
        "take-over" => OpenCluster,
        unchanged => serde_json::from_value(unchanged.into())?,
    };
    let target = match kind {
        Start | RenewExpired | ReplaceExpiredCa | StartStopped | StopMembers | SaveSurvivor => {
            StepTarget::Members(names)
        }
        UpdateApiServer | RemoveEtcdKeys => names
            .pop()
            .map_or(StepTarget::Cluster, StepTarget::ControlPlane),
        _ => names.pop().map_or(StepTarget::Cluster, StepTarget::Member),
    };
    Ok(StepId { kind, target })
}
