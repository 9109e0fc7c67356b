//! The checks of an API server's Pod and of its etcd, which every command that reads or changes one
//! shares.

use host::{Context, Depth};
use kubeadm_config::certs::PemFile;
use kubeadm_config::kubeadm::{ClusterConfig, External, FileSetting};
use kubeadm_config::pod::{ApiServerPod, Origin};
use observe::external_etcd::ExternalEtcd;
use observe::identity::{NodeIdentity, StoredCluster};
use observe::pod_files::PodFiles;
use observe::pod_pairs::OwnPair;
use observe::stored_values::StoredValues;
use observe::{ClusterState, encryption as at_rest};
use report::codes::{etcd, member};
use report::{Finding, Findings, Sample, Severity, Source};
use rules::{encryption, external_etcd, gauges, identity, pod_files, pod_flags, pod_pairs};

/// Checks that the API server gets as far as dialling etcd.
pub fn check_pod(cluster: &ClusterConfig, pod: &ApiServerPod, context: &Context) -> Findings {
    let files = pod_files::check(cluster, pod, &PodFiles::observe(pod, context));
    let providers = at_rest::providers(pod, context)
        .map_or_else(|found| found, |config| encryption::plugins(&config, pod));
    let mut found =
        Findings::from_iter([pod.faults.clone(), pod_flags::check(pod), files, providers]);
    if context.depth >= Depth::Offline {
        found.add(check_own_keys(cluster, pod, context));
    }
    if pod.origin != Origin::Manifest {
        found.add(pod_flags::not_checked(cluster, pod));
    }
    found
}

/// Checks the certificates and token keys that the flags take from other files than kubeadm's.
fn check_own_keys(cluster: &ClusterConfig, pod: &ApiServerPod, context: &Context) -> Vec<Finding> {
    let host = &*context.host;
    let mut findings = Vec::new();
    for own in OwnPair::all(cluster, pod, host) {
        let ca = PemFile::in_pki(host, cluster, own.leaf.ca().stem(), "crt");
        findings.extend(pod_pairs::check(&own, &ca, pod, context.now));
    }
    let kubeadms = ["key", "pub"].map(|extension| host.resolve(&cluster.pki_path("sa", extension)));
    findings.extend(identity::unverifiable_tokens(
        &NodeIdentity::read(cluster, pod, host),
        &kubeadms,
    ));
    findings
}

/// Compares the node's CA and token keys with those of the cluster in etcd. Returns None if etcd
/// holds no cluster, or was not read.
pub async fn check_identity(
    cluster: &ClusterConfig,
    pod: &ApiServerPod,
    etcd: &ExternalEtcd,
    context: &Context,
) -> Option<Findings> {
    match StoredCluster::observe(cluster, pod, etcd, context).await {
        Ok(stored) => {
            let stored = stored?;
            Some(identity::check(
                pod,
                &NodeIdentity::read(cluster, pod, &*context.host),
                &stored,
            ))
        }
        // A new CA must not be made for a cluster that we only failed to see.
        Err(error) => Some(identity::unknown(pod, &error).into()),
    }
}

/// Also returns what was seen of etcd, if the Pod names one and the depth allows a look.
pub async fn check_etcd(
    cluster: &ClusterConfig,
    pod: &ApiServerPod,
    context: &Context,
) -> (Findings, Option<ExternalEtcd>) {
    let Some(external) = &pod.etcd else {
        return (Findings::default(), None);
    };
    let facts = ExternalEtcd::observe(cluster, pod, context).await;
    let mut found = external_etcd::check(pod, external, facts.as_ref(), context.depth, context.now);
    // With an etcd that kubeadm runs, each API server rightly has its own node's member alone, and
    // kubeadm upgrades that etcd itself.
    found.list.retain(|finding| {
        !cluster.has_local_etcd()
            || !(finding.is(&etcd::MEMBER_UNLISTED) || finding.is(&etcd::VERSION))
    });
    found.add(check_stored_objects(pod, facts.as_ref(), context).await);
    (found, facts)
}

/// Returns the metrics of each etcd that the Pod calls.
pub fn samples(facts: Option<&ExternalEtcd>) -> Vec<Sample> {
    let live = facts.into_iter().flat_map(|facts| {
        facts
            .live
            .iter()
            .chain(facts.overrides.iter().map(|(_, live)| live))
    });
    live.flat_map(|live| gauges::of(&live.state)).collect()
}

/// A Pod without a provider config is checked too, since etcd may hold what another has encrypted.
async fn check_stored_objects(
    pod: &ApiServerPod,
    facts: Option<&ExternalEtcd>,
    context: &Context,
) -> Findings {
    let flag = at_rest::flag(pod);
    let reader = match facts {
        Some(facts) if pod.origin != Origin::UnpatchedConfig => facts.reader(context.timeout).await,
        _ => None,
    };
    let Some(reader) = reader else {
        return match (flag, context.depth) {
            (None, _) => Findings::default(),
            (_, Depth::Live) => Findings::skipped(encryption::STORED, "etcd was not read"),
            (_, depth) => depth.skips(Depth::Live, encryption::STORED),
        };
    };
    let Ok(config) = at_rest::providers(pod, context) else {
        return Findings::skipped(encryption::STORED, "its providers are not known");
    };
    let values = async { StoredValues::observe(pod, &config, reader?, context).await };
    match values.await {
        Ok(values) => encryption::check(
            &config,
            &values,
            flag.map_or(&pod.location, |flag| &flag.location),
        ),
        Err(error) => Findings::skipped(encryption::STORED, error.to_string()),
    }
}

/// This is a manifest that is about to be written.
pub struct NewManifest<'a> {
    pub old: &'a ApiServerPod,
    pub text: &'a str,
    /// This is the part of its etcd settings that has to work now, with the places that those came
    /// from.
    pub etcd: &'a External,
    /// None stands for the config that the manifest implies.
    pub cluster: Option<&'a ClusterConfig>,
    /// This tells whether a file gets new content at the same path.
    pub has_new_content: bool,
}

/// This is what a check of a new manifest has found, and the cluster that its settings lead to.
pub struct Trial {
    pub found: Findings,
    pub cluster: Option<ClusterState>,
}

impl NewManifest<'_> {
    /// Calls etcd as the new Pod will. The context's host must have any new files already, at least
    /// in memory.
    pub async fn try_out(&self, context: &Context) -> Result<Trial, Finding> {
        let mut pod = ApiServerPod::parse(&Source::new(self.old.location.file(), self.text))?;
        pod.etcd = Some(self.etcd.clone());
        // The clusters of --etcd-servers-overrides are affected only by new files.
        if !self.has_new_content
            && self
                .old
                .etcd
                .as_ref()
                .is_some_and(|old| old.has_files_of(self.etcd))
        {
            pod.overrides.clear();
        }
        let mut found = files_not_mounted(&pod, self.etcd, context);
        let cluster = self
            .cluster
            .cloned()
            .unwrap_or_else(|| pod.implied_config());
        let (of_etcd, facts) = check_etcd(&cluster, &pod, context).await;
        found.add(of_etcd);
        // The new manifest may be just what moves the API server away from a member that is down.
        for finding in found
            .list
            .iter_mut()
            .filter(|it| it.is(&etcd::MEMBER_DOWN) || it.is(&member::UNSTARTED))
        {
            finding.severity = Severity::Warning;
        }
        Ok(Trial {
            found,
            cluster: facts.and_then(|facts| facts.live).map(|live| live.state),
        })
    }
}

/// Reports each of etcd's files that the Pod would not see.
pub fn files_not_mounted(pod: &ApiServerPod, etcd: &External, context: &Context) -> Findings {
    let explain = |setting: FileSetting| {
        let file = etcd.file(setting)?;
        let unseen = pod.host_path(Some(&*context.host), &file.value).err()?;
        Some(unseen.explain(pod, &etcd.name_of(setting), file))
    };
    FileSetting::ALL.into_iter().filter_map(explain).collect()
}
