//! The control-plane node that a command works on: as a config describes it, or as it runs.

use std::path::{Path, PathBuf};

use host::{Context, Depth, Host};
use kubeadm_config::certs::{Ca, PemFile};
use kubeadm_config::kubeadm::{self, ClusterConfig, Config, Etcd, NodeFacts};
use kubeadm_config::pod::{ApiServerPod, MANIFEST_PATH};
use kubernetes_client::{Api, StoredConfig};
use observe::kubeconfigs::trusted_cas;
use observe::kubernetes;
use report::codes::general;
use report::{Finding, Findings, Policy, Report};
use rules::drift::CONFIG_MAP;
use rules::kubeconfigs;

use super::read_config;

pub struct ThisNode {
    pub cluster: ClusterConfig,
    pub facts: NodeFacts,
    pub pod: ApiServerPod,
    /// What was read in the place of a config.
    pub sources: Vec<String>,
}

impl ThisNode {
    /// Without a config: from the node's manifest, and from the ConfigMap if the API server answers.
    pub async fn read(config: Option<&Path>, context: &Context, report: &mut Report) -> Result<Self, Finding> {
        let Some(path) = config else {
            let pod = own_manifest(context)?;
            let stored = ask_cluster(None, context, report).await;
            return Ok(Self::running(pod, stored.as_ref().map(|stored| &stored.cluster), context));
        };
        let config = read_config(path, context, report)?;
        let cluster = config.require_cluster()?.clone();
        let pod = ApiServerPod::of_config(&cluster, &config.node, context);
        Ok(Self { facts: config.node.on(&*context.host), cluster, pod, sources: Vec::new() })
    }

    /// As kubeadm's `certs` commands find it without a config: on any machine, whatever the state of the API server.
    /// With `has_folder`, the folder of `defaults` is one that the user named.
    pub async fn or_defaults(
        defaults: &Config,
        has_folder: bool,
        kubeconfig: Option<&Path>,
        context: &Context,
        report: &mut Report,
    ) -> Result<Self, Finding> {
        let usual = defaults.require_cluster()?;
        let asked = read_stored(kubeconfig, context, &report.policy).await;
        let stored = asked.map_err(|finding| report.add(Findings::skipped(CONFIG_MAP, finding.message))).ok();
        let stored = stored.map(|stored| stored.cluster);
        let manifest = ApiServerPod::on_node(&*context.host).and_then(Result::ok);
        if let Some(pod) = manifest.filter(|pod| !has_folder || pod.may_belong_to(usual)) {
            return Ok(Self::running(pod, stored.as_ref(), context));
        }
        let sources = Vec::from_iter(stored.is_some().then(|| StoredConfig::NAME.to_owned()));
        let mut cluster = stored.unwrap_or_else(|| usual.clone());
        if has_folder {
            cluster.certificates_dir.clone_from(&usual.certificates_dir);
        }
        let pod = ApiServerPod::of_config(&cluster, &defaults.node, context);
        Ok(Self { facts: defaults.node.on(&*context.host), cluster, pod, sources })
    }

    /// Where the two differ, the manifest tells where the files and etcd are.
    pub fn running(pod: ApiServerPod, stored: Option<&ClusterConfig>, context: &Context) -> Self {
        let (sources, implied) = (sources(&pod, stored.is_some()), implied_on_node(&pod, context));
        let cluster = match stored.filter(|stored| pod.may_belong_to(stored)) {
            Some(stored) if stored.has_local_etcd() && pod.uses_etcd_of_its_node() => stored.clone(),
            Some(stored) => ClusterConfig { etcd: implied.etcd, ..stored.clone() },
            None => implied,
        };
        Self { facts: pod.implied_node(&cluster, &*context.host), cluster, pod, sources }
    }
}

/// An external etcd on the node itself, with files under kubeadm's names, has the flags of a local one. Only the node
/// tells them apart.
fn implied_on_node(pod: &ApiServerPod, context: &Context) -> ClusterConfig {
    let mut implied = pod.implied_config();
    let signs = [Path::new(MANIFEST_PATH).with_file_name("etcd.yaml"), implied.pki_path("etcd/server", "crt")];
    let lacks = |path: &PathBuf| context.depth >= Depth::Offline && !context.host.exists(&context.host.resolve(path));
    if let Some(etcd) = pod.etcd.as_ref().filter(|_| signs.iter().all(lacks)) {
        implied.etcd = Etcd::External(Box::new(etcd.clone()));
    }
    implied
}

pub fn sources(manifest: &ApiServerPod, has_config_map: bool) -> Vec<String> {
    let config_map = has_config_map.then_some(StoredConfig::NAME);
    std::iter::once(manifest.location.file()).chain(config_map).map(str::to_owned).collect()
}

/// For a command that found its input by itself.
pub fn say_what_was_read(sources: &[String], report: &mut Report) {
    if !sources.is_empty() {
        report.add(Findings::passed(format!("read {}", sources.join(" and "))));
        report.set("read", sources);
    }
}

pub fn manifest_path(context: &Context) -> PathBuf {
    context.host.resolve(Path::new(MANIFEST_PATH))
}

/// For a command that was given no config.
pub fn own_manifest(context: &Context) -> Result<ApiServerPod, Finding> {
    ApiServerPod::on_node(&*context.host).unwrap_or_else(|| {
        let message = format!("no config is given, and there is no {}", manifest_path(context).display());
        Err(general::USAGE.finding(message, "run this on a control-plane node, or add --config FILE"))
    })
}

/// The cluster's ConfigMap.
pub struct Stored {
    pub api: Api,
    pub config_map: StoredConfig,
    pub cluster: ClusterConfig,
    /// What kubeadm would refuse in it.
    pub errors: Vec<Finding>,
}

/// A kubeconfig that the user named has to work. The node's own is only tried.
pub async fn ask_cluster(kubeconfig: Option<&Path>, context: &Context, report: &mut Report) -> Option<Stored> {
    if context.depth < Depth::Live {
        report.add(context.depth.skips(Depth::Live, CONFIG_MAP));
        return None;
    }
    let tell = |finding: Finding| {
        if kubeconfig.is_some() { finding.into() } else { Findings::skipped(CONFIG_MAP, finding.message) }
    };
    read_stored(kubeconfig, context, &report.policy).await.map_err(|finding| report.add(tell(finding))).ok()
}

async fn read_stored(kubeconfig: Option<&Path>, context: &Context, policy: &Policy) -> Result<Stored, Finding> {
    let api = kubernetes::connect(kubeconfig, context).await?;
    let config_map = api.stored_config().await?;
    let (found, cluster) = kubeadm::read_cluster(&config_map.source, policy);
    Ok(Stored { api, config_map, cluster: cluster?, errors: found.errors() })
}

/// Those in `/etc/kubernetes` that trust another CA than the cluster's.
pub fn foreign_kubeconfigs(cluster: &ClusterConfig, host: &dyn Host) -> Option<Finding> {
    kubeconfigs::of_another_ca(
        &trusted_cas(host, cluster),
        &PemFile::in_pki(host, cluster, Ca::Kubernetes.stem(), "crt"),
    )
}
