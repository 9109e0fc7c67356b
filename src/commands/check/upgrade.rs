//! The checks that `check --kubernetes-version` adds on a running node.

use host::{Context, Depth};
use kubeadm_config::kubeadm::KubernetesRelease;
use kubeadm_config::pod::ApiServerPod;
use observe::voters::cluster_ids;
use operations::pod_checks;
use report::codes::cluster;
use report::{Command, Finding, Findings, Fix, Severity};
use rules::drift::Planned;

/// Returns the little that a manifest alone tells.
pub fn without_config(manifest: &ApiServerPod, target: KubernetesRelease) -> Findings {
    let mut found = manifest.release.distance_to(target, &manifest.location);
    found.add(target.note());
    found.add(Findings::skipped(
        format!("whether the kubeadm of {target} accepts the config"),
        "no config was read",
    ));
    found
}

/// The Pod that the upgrade will write from the ConfigMap has to work, as the running one does.
pub async fn check_next_pod(
    (stored, next): Planned<'_>,
    running: Option<&ApiServerPod>,
    context: &Context,
) -> Findings {
    let mut found = pod_checks::check_pod(stored, next, context);
    if running.is_none_or(|running| !running.calls_etcd_as(next, context)) {
        found.add(pod_checks::check_etcd(stored, next, context).await.0);
    }
    for finding in &mut found.list {
        finding.message.insert_str(0, "after the upgrade, ");
    }
    if let Some(running) = running {
        found.add(other_cluster(running, next, context).await);
    }
    found
}

/// An etcd that the cluster has left may well still answer.
pub async fn other_cluster(
    running: &ApiServerPod,
    next: &ApiServerPod,
    context: &Context,
) -> Option<Finding> {
    let (now, then) = running.etcd.as_ref().zip(next.etcd.as_ref())?;
    if context.depth < Depth::Live || !now.endpoint_set().is_disjoint(&then.endpoint_set()) {
        return None;
    }
    let (ours, theirs) = tokio::join!(cluster_ids(running, context), cluster_ids(next, context));
    let message = format!(
        "the upgrade will move the API server from the etcd cluster {} to {}, which holds other \
         data",
        text::list(&ours),
        text::list(&theirs)
    );
    let finding = cluster::DRIFT.finding(
        message,
        Fix::by(
            "store the endpoints in use",
            Command::own(["sync-endpoints"]),
        ),
    );
    let is_other = !ours.is_empty() && !theirs.is_empty() && ours.is_disjoint(&theirs);
    is_other.then(|| finding.at(&then.location).with_severity(Severity::Error))
}
