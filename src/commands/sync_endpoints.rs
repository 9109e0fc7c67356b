//! `sync-endpoints`: carries a config's `etcd.external` into the ConfigMap and this node's manifest.

use std::path::Path;

use similar::TextDiff;

use super::{Mode, api_server, apply};
use crate::codes::{cluster, config};
use crate::config::kubeadm::{self, ClusterConfig, External, NodeConfig, rewrite};
use crate::config::pod::ApiServerPod;
use crate::files::{self, Backup, Batch, FileMode};
use crate::host::Context;
use crate::kubernetes::{Api, StoredConfig};
use crate::observe::ClusterState;
use crate::observe::external_etcd::{ClientFiles, LiveEtcd};
use crate::report::{Finding, Findings, Location, Report, Verb};
use crate::text;

pub struct EndpointSync<'a> {
    pub cluster: &'a ClusterConfig,
    pub node: &'a NodeConfig,
    pub context: &'a Context,
    pub manifest: &'a Path,
    /// None leaves the ConfigMap alone.
    pub api: Option<&'a Api>,
    pub mode: Mode,
}

const REMAKE: &str = "write it again with kubeadm init phase control-plane apiserver --config FILE";

impl EndpointSync<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Finding> {
        let (context, host) = (self.context, &self.context.host);
        let planned = ApiServerPod::of_config(self.cluster, self.node, context);
        let Some((stated, wanted)) = self.cluster.external().zip(planned.etcd.as_ref()) else {
            return Err(config::ETCD_INVALID
                .finding("the config has no etcd.external to carry over", "add it")
                .at(&self.cluster.location));
        };
        report.add(planned.faults.clone());
        let (found, facts) = api_server::check_etcd(self.cluster, &planned, context).await;
        report.add(found);
        // A kubelet would start a backup in the manifests folder as a second API server. kubeadm keeps its own in tmp/
        // beside it, and a kubelet passes over a name that starts with a dot.
        let folder = crate::site::absolute(self.manifest)?.with_file_name("");
        let backups =
            if folder.ends_with("manifests") { folder.with_file_name("tmp") } else { folder.join(".backups") };
        let lock = self.mode.lock(&backups, report);
        let manifest = self.read_manifest()?;
        let Some(live) = facts.and_then(|facts| facts.live).filter(|_| !report.failed()) else { return Ok(()) };
        report.add(self.other_cluster(&manifest, wanted, &live.state).await);
        let rewritten = rewrite::manifest(&manifest, wanted, &manifest.mounts_lacking(wanted, &planned, &**host))
            .ok_or_else(|| {
                cluster::MANIFEST
                    .finding("the manifest's flags or volumes are not block lists of --flag=value items", REMAKE)
                    .at(&manifest.location)
            })?;
        let config_map = self.plan_config_map(stated, report).await?;
        if report.failed() {
            return Ok(());
        }
        let old_manifest = manifest.location.source();
        let changes =
            config_map.iter().map(|(_, stored, new)| (&stored.source, new)).chain([(old_manifest, &rewritten)]);
        let diff: String = changes
            .map(|(old, new)| {
                TextDiff::from_lines(old.text(), new).unified_diff().header(old.name(), old.name()).to_string()
            })
            .collect();
        report.say_all(diff.lines());
        report.set("diff", &diff);
        let mut batch = Batch::default();
        batch.write(self.manifest, rewritten, FileMode::Kept).backup = Backup::In(backups);
        let changes = host.compare(&batch, context.now)?;
        // First, since a changed manifest restarts the API server.
        if let Some((api, stored, new)) = config_map {
            if self.mode == Mode::Write {
                api.replace_config(&stored, &new).await?;
            }
            report.act([Verb::Replaced.of(StoredConfig::NAME)], self.mode != Mode::Write);
        }
        apply(&changes, lock.as_ref(), context, report)?;
        if diff.is_empty() {
            report.say("Nothing to change.");
        } else if changes.writes().next().is_some() && self.mode == Mode::Write {
            report.say_all([
                "",
                "The kubelet now restarts the API server. Once it is back, run this on the next control-plane node.",
            ]);
        }
        Ok(())
    }

    fn read_manifest(&self) -> Result<ApiServerPod, Finding> {
        let name = self.manifest.display().to_string();
        let bytes = self.context.host.read(self.manifest).map_err(|error| {
            cluster::MANIFEST
                .finding(format!("{name} {error}"), "run this on a control-plane node, or name it with --manifest")
                .at(&Location::of_file(&name))
        })?;
        ApiServerPod::parse(&files::utf8(self.manifest, &bytes)?)
    }

    /// The ConfigMap and its new text, if it has to change.
    async fn plan_config_map(
        &self,
        wanted: &External,
        report: &mut Report,
    ) -> Result<Option<(&Api, StoredConfig, String)>, Finding> {
        let Some(api) = self.api else {
            report.add(Findings::skipped(
                StoredConfig::NAME,
                "--manifest-only; run this again without it once the API server is back",
            ));
            return Ok(None);
        };
        let hint = "if the API server is down because it cannot reach etcd, add --manifest-only";
        let explain = |finding: Finding| {
            if finding.is(&cluster::UNREACHABLE) { Finding { fix: hint.to_owned(), ..finding } } else { finding }
        };
        // The stored section's faults are about to be replaced.
        let stored = api.stored_config().await.map_err(explain)?;
        let cluster = kubeadm::read_cluster(&stored.source, &report.policy).1?;
        if cluster.external().is_some_and(|external| external.is_same_as(wanted)) {
            return Ok(None);
        }
        let new = rewrite::cluster_configuration(&stored.source, wanted).ok_or_else(|| {
            let fix = "move the data first, then publish the whole config: kubeadm init phase upload-config kubeadm --config FILE";
            cluster::CONFIG_MISMATCH.finding("the cluster's kubeadm-config has no etcd.external: its etcd is local", fix).at(&cluster.location)
        })?;
        Ok(Some((api, stored, new)))
    }

    /// Nothing, if the endpoints in use and the wanted ones are shown to be one cluster.
    async fn other_cluster(&self, manifest: &ApiServerPod, wanted: &External, live: &ClusterState) -> Option<Finding> {
        let current = &manifest.etcd_on(&*self.context.host)?;
        let shares_address = |url: &crate::report::Located<String>| {
            live.probes().any(|new| new.outcome.is_ok() && new.endpoint.is_address_of(&url.value))
        };
        if current.written.iter().any(shares_address) {
            return None;
        }
        let old_files = ClientFiles::read(&*self.context.host, current);
        let old = LiveEtcd::observe(manifest, current, &old_files, self.context).await;
        let (old_ids, new_ids) = (old.state.clusters(), live.clusters());
        let ids = |ids: &std::collections::BTreeMap<u64, _>| text::list(ids.keys().map(|id| format!("{id:x}")));
        let message = match old_ids.is_empty() {
            _ if old_ids.keys().any(|id| new_ids.contains_key(id)) => return None,
            true => {
                "none of the endpoints in use answers, so nothing shows that the new ones are the same etcd cluster"
                    .to_owned()
            }
            false => format!(
                "the new endpoints are the etcd cluster {}, and the API server uses {}",
                ids(&new_ids),
                ids(&old_ids)
            ),
        };
        let fix = "correct the endpoints; if the data was moved or restored there, add --allow sync-other-cluster";
        Some(cluster::OTHER_CLUSTER.finding(message, fix).at(&wanted.location))
    }
}
