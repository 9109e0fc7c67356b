//! Compares the copies of the etcd settings: the config file, the ConfigMap and the API server's manifest.

use super::secret;
use crate::codes::cluster;
use crate::config::kubeadm::{ApiServerManifest, ClusterConfig, External, FileSetting};
use crate::report::{Finding, Findings, Location};
use crate::text;

const SYNC: &str = "put the right values into the config file, then on each control-plane node: kubeadm-etcd sync-endpoints --config FILE";

pub const CONFIG_MAP: &str = "the kubeadm-config ConfigMap";
pub const MANIFEST: &str = "the API server's manifest";

/// `file` names the config.
pub fn judge(
    (file, cluster): (&str, &ClusterConfig),
    stored: Option<&ClusterConfig>,
    manifest: Option<&ApiServerManifest>,
) -> Findings {
    let mut findings = Vec::new();
    match (cluster.external(), stored.map(ClusterConfig::external)) {
        (Some(own), Some(Some(stored))) => findings.extend(compare(
            EtcdSettingsCopy { name: "this config", etcd: own },
            EtcdSettingsCopy { name: CONFIG_MAP, etcd: stored },
            "joins and upgrades follow the ConfigMap",
        )),
        (Some(_), Some(None)) | (None, Some(Some(_))) => {
            findings.extend(stored.and_then(|stored| secret::disagreement(cluster, stored)))
        }
        _ => {}
    }
    let (name, reference) = stored.map_or((file, cluster), |stored| (CONFIG_MAP, stored));
    if let (Some(manifest), Some(reference)) = (manifest, reference.effective_external()) {
        let copies =
            (EtcdSettingsCopy { name: MANIFEST, etcd: &manifest.etcd }, EtcdSettingsCopy { name, etcd: &reference });
        findings.extend(compare(copies.0, copies.1, "the next kubeadm upgrade will revert the manifest"));
    }
    if findings.is_empty() && cluster.external().is_some() && (manifest.is_some() || stored.is_some()) {
        let copies = manifest.map(|_| MANIFEST).into_iter().chain(stored.map(|_| CONFIG_MAP));
        return Findings::passed(format!("the same etcd settings are in {}", copies.collect::<Vec<_>>().join(" and ")));
    }
    findings.into()
}

/// One copy of the settings.
#[derive(Clone, Copy)]
struct EtcdSettingsCopy<'a> {
    name: &'a str,
    etcd: &'a External,
}

/// Findings at the places in `copy` that differ from `reference`.
fn compare(copy: EtcdSettingsCopy, reference: EtcdSettingsCopy, consequence: &str) -> Vec<Finding> {
    let finding = |difference: String, location: &Location| {
        cluster::DRIFT.finding(format!("{difference}; {consequence}"), SYNC).at(location)
    };
    let (ours, theirs) = (copy.etcd.endpoint_set(), reference.etcd.endpoint_set());
    let endpoints = (ours != theirs).then(|| {
        let difference = format!(
            "{} has the endpoints {}, and {} has {}",
            copy.name,
            text::list(&ours),
            reference.name,
            text::list(&theirs)
        );
        finding(difference, &copy.etcd.location)
    });
    let files = FileSetting::ALL.into_iter().filter_map(|setting| {
        let [ours, theirs] = [copy, reference].map(|side| side.etcd.file(setting).map(|path| &path.value));
        let show =
            |path: Option<&std::path::PathBuf>| path.map_or("none".to_owned(), |path| path.display().to_string());
        let difference = format!(
            "{} has the {} {}, and {} has {}",
            copy.name,
            setting.key(),
            show(ours),
            reference.name,
            show(theirs)
        );
        (ours != theirs)
            .then(|| finding(difference, copy.etcd.file(setting).map_or(&copy.etcd.location, |path| &path.location)))
    });
    endpoints.into_iter().chain(files).collect()
}
