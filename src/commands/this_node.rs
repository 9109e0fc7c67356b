//! The control-plane node that a command works on: as a config describes it, or as it runs.

use std::path::{Path, PathBuf};

use host::{Context, Depth, Host};
use kubeadm_config::certs::{Ca, PemFile};
use kubeadm_config::kubeadm;
use kubeadm_config::kubeadm::{ClusterConfig, Etcd, NodeFacts};
use kubeadm_config::pod::{ApiServerPod, MANIFEST_PATH};
use kubernetes_client::{Api, StoredConfig};
use observe::kubeconfigs::trusted_cas;
use observe::kubernetes;
use report::codes::general;
use report::{Failure, Finding, Findings, Policy, Report, Verdict};
use rules::drift::CONFIG_MAP;
use rules::kubeconfigs;

use super::CheckedConfig;

pub struct ThisNode {
    pub cluster: ClusterConfig,
    pub facts: NodeFacts,
    pub pod: ApiServerPod,
    /// This is what was read in the place of a config.
    pub sources: Vec<String>,
    /// This is what the policy says of the config, if one was read.
    pub verdict: Verdict,
}

impl ThisNode {
    /// Reads the node. Without a config, it reads the node's manifest, and the ConfigMap if the API
    /// server answers.
    pub async fn read(
        config: Option<&Path>,
        context: &Context,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let Some(path) = config else {
            let pod = own_manifest(context)?;
            let stored = ask_cluster_for_report(None, context, report).await;
            return Ok(Self::running(
                pod,
                stored.as_ref().map(|stored| &stored.cluster),
                context,
            ));
        };
        let CheckedConfig { config, verdict } = CheckedConfig::read(path, context, report)?;
        let cluster = config.require_cluster()?.clone();
        let pod = ApiServerPod::of_config(&cluster, &config.node, context);
        Ok(Self {
            facts: config.node.on(&*context.host),
            cluster,
            pod,
            sources: Vec::new(),
            verdict,
        })
    }

    /// Finds the node as kubeadm's `certs` commands do without a config: on any machine, whatever
    /// the state of the API server. With `has_directory`, the directory of `defaults` is one that
    /// the user named.
    pub async fn or_defaults(
        CheckedConfig {
            config: defaults,
            verdict,
        }: &CheckedConfig,
        has_directory: bool,
        kubeconfig: Option<&Path>,
        context: &Context,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let usual = defaults.require_cluster()?;
        let stored = match read_stored(kubeconfig, context, &report.policy).await {
            Ok(stored) => Some(stored.cluster),
            Err(finding) => {
                report.add(Findings::skipped(CONFIG_MAP, finding.message));
                None
            }
        };
        let manifest = ApiServerPod::on_node(&*context.host).and_then(Result::ok);
        if let Some(pod) = manifest.filter(|pod| !has_directory || pod.may_belong_to(usual)) {
            return Ok(Self {
                verdict: *verdict,
                ..Self::running(pod, stored.as_ref(), context)
            });
        }
        let sources = Vec::from_iter(stored.is_some().then(|| StoredConfig::NAME.to_owned()));
        let mut cluster = stored.unwrap_or_else(|| usual.clone());
        if has_directory {
            cluster.certificates_dir.clone_from(&usual.certificates_dir);
        }
        let pod = ApiServerPod::of_config(&cluster, &defaults.node, context);
        Ok(Self {
            facts: defaults.node.on(&*context.host),
            cluster,
            pod,
            sources,
            verdict: *verdict,
        })
    }

    /// Where the two differ, the manifest tells where the files and etcd are.
    pub fn running(pod: ApiServerPod, stored: Option<&ClusterConfig>, context: &Context) -> Self {
        let sources = sources(&pod, stored.is_some());
        let implied = implied_on_node(&pod, context);
        let cluster = match stored.filter(|stored| pod.may_belong_to(stored)) {
            Some(stored) if stored.has_local_etcd() && pod.uses_etcd_of_its_node() => {
                stored.clone()
            }
            Some(stored) => ClusterConfig {
                etcd: implied.etcd,
                ..stored.clone()
            },
            None => implied,
        };
        Self {
            facts: pod.implied_node(&cluster, &*context.host),
            cluster,
            pod,
            sources,
            verdict: Verdict::Accepted,
        }
    }
}

/// An external etcd on the node itself, with files under kubeadm's names, has the flags of a local
/// one. Only the node tells them apart.
fn implied_on_node(pod: &ApiServerPod, context: &Context) -> ClusterConfig {
    let mut implied = pod.implied_config();
    let signs = [
        Path::new(MANIFEST_PATH).with_file_name("etcd.yaml"),
        implied.pki_path("etcd/server", "crt"),
    ];
    let lacks = |path: &PathBuf| {
        context.depth >= Depth::Offline && context.host.is_absent(&context.host.resolve(path))
    };
    if let Some(etcd) = &pod.etcd
        && signs.iter().all(lacks)
    {
        implied.etcd = Etcd::External(Box::new(etcd.clone()));
    }
    implied
}

pub fn sources(manifest: &ApiServerPod, has_config_map: bool) -> Vec<String> {
    let config_map = has_config_map.then_some(StoredConfig::NAME);
    std::iter::once(manifest.location.file())
        .chain(config_map)
        .map(str::to_owned)
        .collect()
}

/// Says which input a command has found by itself.
pub fn say_what_was_read(sources: &[String], report: &mut Report) {
    if !sources.is_empty() {
        report.add(Findings::passed(format!("read {}", sources.join(" and "))));
        report.set("read", sources);
    }
}

pub fn manifest_path(context: &Context) -> PathBuf {
    context.host.resolve(Path::new(MANIFEST_PATH))
}

/// Finds the manifest for a command that was given no config.
pub fn own_manifest(context: &Context) -> Result<ApiServerPod, Finding> {
    ApiServerPod::on_node(&*context.host).unwrap_or_else(|| {
        let message = format!(
            "no config is given, and there is no {}",
            manifest_path(context).display()
        );
        Err(general::USAGE.finding(
            message,
            "run this on a control-plane node, or add --config FILE",
        ))
    })
}

/// This is the cluster's ConfigMap.
pub struct Stored {
    pub api: Api,
    pub config_map: StoredConfig,
    pub cluster: ClusterConfig,
    /// This is what kubeadm would refuse in it.
    pub errors: Vec<Finding>,
}

/// A kubeconfig that the user named has to work, so its failure is an error. The node's own is only
/// tried.
pub async fn ask_cluster(
    kubeconfig: Option<&Path>,
    context: &Context,
    policy: &Policy,
) -> Result<Stored, Findings> {
    if context.depth < Depth::Live {
        return Err(context.depth.skips(Depth::Live, CONFIG_MAP));
    }
    read_stored(kubeconfig, context, policy)
        .await
        .map_err(|finding| match kubeconfig {
            Some(_) => finding.into(),
            None => Findings::skipped(CONFIG_MAP, finding.message),
        })
}

/// Does the same for a command that only reads, and tells the report why there is no answer.
pub async fn ask_cluster_for_report(
    kubeconfig: Option<&Path>,
    context: &Context,
    report: &mut Report,
) -> Option<Stored> {
    match ask_cluster(kubeconfig, context, &report.policy).await {
        Ok(stored) => Some(stored),
        Err(why_not) => {
            report.add(why_not);
            None
        }
    }
}

async fn read_stored(
    kubeconfig: Option<&Path>,
    context: &Context,
    policy: &Policy,
) -> Result<Stored, Finding> {
    let api = kubernetes::connect(kubeconfig, context).await?;
    let config_map = api.stored_config().await?;
    let (found, cluster) = kubeadm::read_cluster(&config_map.source, policy);
    Ok(Stored {
        api,
        config_map,
        cluster: cluster?,
        errors: found.errors(),
    })
}

/// Reports the kubeconfigs in `/etc/kubernetes` that trust another CA than the cluster's.
pub fn foreign_kubeconfigs(cluster: &ClusterConfig, host: &dyn Host) -> Option<Finding> {
    kubeconfigs::of_another_ca(
        &trusted_cas(host, cluster),
        &PemFile::in_pki(host, cluster, Ca::Kubernetes.stem(), "crt"),
    )
}
