//! The checks of an API server's Pod and of its etcd, which `check`, `prepare` and `sync-endpoints` share.

use host::{Context, Depth};
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::{ApiServerPod, Origin};
use observe::encryption as at_rest;
use observe::external_etcd::ExternalEtcd;
use observe::pod_files::PodFiles;
use report::codes::etcd;
use report::{Findings, Sample};
use rules::{encryption, external_etcd, gauges, pod_files, pod_flags};

/// Whether the API server gets as far as dialling etcd.
pub fn check_pod(cluster: &ClusterConfig, pod: &ApiServerPod, context: &Context) -> Findings {
    let files = pod_files::judge(cluster, pod, &PodFiles::observe(pod, context));
    let providers = at_rest::providers(pod, context).map_or_else(|found| found, |config| encryption::plugins(&config));
    Findings::from_iter([pod.faults.clone(), pod_flags::judge(pod), files, providers])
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
    // With an etcd that kubeadm runs, each API server rightly has its own node's member alone, and kubeadm
    // upgrades that etcd itself.
    found.list.retain(|finding| {
        !cluster.has_local_etcd() || !(finding.is(&etcd::MEMBER_UNLISTED) || finding.is(&etcd::VERSION))
    });
    found.add(check_stored_objects(pod, facts.as_ref(), context).await);
    (found, facts)
}

/// Of each etcd that the Pod calls.
pub fn samples(facts: Option<&ExternalEtcd>) -> Vec<Sample> {
    let live =
        facts.into_iter().flat_map(|facts| facts.live.iter().chain(facts.overrides.iter().map(|(_, live)| live)));
    live.flat_map(|live| gauges::of(&live.state)).collect()
}

/// A Pod without a provider config is judged too, since etcd may hold what another has encrypted.
async fn check_stored_objects(pod: &ApiServerPod, facts: Option<&ExternalEtcd>, context: &Context) -> Findings {
    let flag = at_rest::flag(pod);
    let Some(reader) = facts.and_then(at_rest::reader).filter(|_| pod.origin != Origin::UnpatchedConfig) else {
        return match (flag, context.depth) {
            (None, _) => Findings::default(),
            (_, Depth::Live) => Findings::skipped(encryption::STORED, "etcd was not read"),
            (_, depth) => depth.skips(Depth::Live, encryption::STORED),
        };
    };
    let Ok(config) = at_rest::providers(pod, context) else {
        return Findings::skipped(encryption::STORED, "its providers are not known");
    };
    match at_rest::sample(pod, &config, reader, context).await {
        Ok(samples) => encryption::judge(&config, &samples, flag.map_or(&pod.location, |flag| &flag.location)),
        Err(error) => Findings::skipped(encryption::STORED, error.to_string()),
    }
}
