//! The checks of an API server's Pod and of its etcd, which `check`, `prepare` and `sync-endpoints` share.

use crate::codes::etcd;
use crate::config::kubeadm::ClusterConfig;
use crate::config::pod::ApiServerPod;
use crate::host::Context;
use crate::observe::external_etcd::ExternalEtcd;
use crate::observe::pod_files::PodFiles;
use crate::report::Findings;
use crate::rules::{external_etcd, pod_files, pod_flags};

/// Whether the API server gets as far as dialling etcd.
pub fn check_pod(cluster: &ClusterConfig, pod: &ApiServerPod, context: &Context) -> Findings {
    let files = pod_files::judge(cluster, pod, &PodFiles::observe(pod, context));
    Findings::from_iter([pod.faults.clone(), pod_flags::judge(pod), files])
}

/// Also returns what was seen of etcd, if the Pod names one and the depth allows a look.
pub async fn check_etcd(
    cluster: &ClusterConfig,
    pod: &ApiServerPod,
    context: &Context,
) -> (Findings, Option<ExternalEtcd>) {
    let Some(external) = &pod.etcd else { return (Findings::default(), None) };
    let facts = ExternalEtcd::observe(cluster, pod, context).await;
    let mut found = external_etcd::judge(pod, external, facts.as_ref(), context.depth, context.now);
    // With an etcd that kubeadm runs, each API server rightly has its own node's member alone.
    found.list.retain(|finding| !cluster.has_local_etcd() || !finding.is(&etcd::MEMBER_UNLISTED));
    (found, facts)
}
