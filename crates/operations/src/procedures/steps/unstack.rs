//! The steps that take a Kubernetes cluster off its stacked etcd.

use std::fmt;

use etcd_client::MemberChange;
use kubeadm_config::certs::{Ca, Leaf, PemFile};
use kubeadm_config::kubeadm::{self, ClusterConfig, rewrite};
use kubernetes_client::StoredConfig;
use observe::ClusterState;
use report::codes::{change, cluster};
use report::{Finding, Policy, Source, Verb};

use super::update_api_server::{look, through_api};
use crate::engine::{Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;
use crate::site::FileSet;

fn parse(text: &str) -> Result<ClusterConfig, Finding> {
    kubeadm::read_cluster(&Source::new(StoredConfig::NAME, text), &Policy::default()).1
}

/// The ConfigMap's text, if its etcd is local and can be made external.
pub fn stacked_config(run: &Run) -> Result<String, Finding> {
    let text = through_api(run, |host| run.with.control_planes.edit_config(host, &|_| Ok(None)))?;
    let config = parse(&text)?;
    if !config.has_local_etcd() {
        let fix = "to move members of an external etcd, use kubeadm-etcd members add and remove";
        return Err(cluster::CONFIG_MISMATCH
            .finding("the cluster's kubeadm-config has no local etcd", fix)
            .at(&config.location));
    }
    external_config(&text, run).map(|_| text)
}

/// With the files that the API servers have.
fn external_config(text: &str, run: &Run) -> Result<String, Finding> {
    let (config, endpoints) = (parse(text)?, run.site.client_endpoints());
    let block = rewrite::etcd_block(&endpoints, &config.certificates_dir, true);
    let is_right = |new: &String| {
        let external = parse(new).ok().and_then(|config| config.external().cloned());
        external.is_some_and(|external| external.endpoints.iter().map(|url| &url.value).eq(&endpoints))
    };
    let new = rewrite::without_argument(&config, "etcd-servers").map(|text| rewrite::with_etcd_block(&text, &block));
    new.filter(is_right).ok_or_else(|| {
        let fix = "write it anew: kubeadm init phase upload-config kubeadm --config FILE";
        cluster::CONFIG_MISMATCH
            .finding("the cluster's kubeadm-config is in a style that cannot be edited", fix)
            .at(&config.location)
    })
}

/// A join and an upgrade go by the ConfigMap alone.
pub enum SwitchConfig {
    ToExternal,
    ToLocal,
}

impl fmt::Display for SwitchConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let section = if matches!(self, Self::ToExternal) { "external" } else { "local" };
        write!(f, "Kubernetes: put etcd.{section} into the kubeadm-config ConfigMap")
    }
}

impl Step for SwitchConfig {
    fn kind(&self) -> &'static str {
        "switch-config"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.has_taken(self.kind())
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let original = run.site.known.migration.as_ref().and_then(|record| record.config.clone());
        let edit = |present: &str| match (self, &original) {
            (Self::ToExternal, _) => external_config(present, run).map(Some),
            (Self::ToLocal, Some(original)) if !parse(present)?.has_local_etcd() => {
                // Someone may have changed another part of it since.
                let is_ours = external_config(original, run)? == present;
                Ok(Some(if is_ours {
                    original.clone()
                } else {
                    rewrite::with_etcd_block(present, &rewrite::etcd_block_of(original))
                }))
            }
            (Self::ToLocal, _) => Ok(None),
        };
        let before = through_api(run, |host| run.with.control_planes.edit_config(host, &edit))?;
        let has_changed = edit(&before)?.is_some_and(|after| after != before);
        run.summary.actions.extend(has_changed.then(|| Verb::Replaced.of(StoredConfig::NAME)));
        Ok(Vec::new())
    }
}

pub struct MoveLeadership;

impl fmt::Display for MoveLeadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("move leadership to an external member")
    }
}

impl Step for MoveLeadership {
    fn kind(&self) -> &'static str {
        "move-leadership"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, Situation { site, state, .. }: &Situation) -> bool {
        state.leader().is_some_and(|leader| !site.is_stacked(&leader.name))
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let has_moved = |state: &ClusterState| state.leader().is_some_and(|leader| !run.site.is_stacked(&leader.name));
        let successor = |state: &ClusterState| state.healthy().find(|member| !run.site.is_stacked(&member.name))?.id();
        run.ask_leader("move leadership to an external member", has_moved, |state| {
            successor(state).map(MemberChange::MoveLeader)
        })
        .map(|_| Vec::new())
    }
}

/// Every key that opens etcd but the API server's own leaves a control plane, for the folder's `backups/`.
pub struct ClearNode(pub String);

impl fmt::Display for ClearNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "control plane {}: take etcd's CA key and its member's keys off it", self.0)
    }
}

impl Step for ClearNode {
    fn kind(&self) -> &'static str {
        "clear-node"
    }

    fn mark(&self) -> String {
        format!("{}:{}", self.kind(), self.0)
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.has_taken(&self.mark())
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (node, host) = (look(run, &self.0)?, run.with.control_planes.host(&self.0)?);
        let Some(config) = node.pod.as_ref().map(|pod| pod.implied_config()) else { return Ok(Vec::new()) };
        let leaves = Ca::Etcd.leaves().filter(|leaf| *leaf != Leaf::EtcdClient);
        let pairs = leaves.flat_map(|leaf| ["crt", "key"].map(|extension| config.pki_path(leaf.stem(), extension)));
        let ca_key = config.pki_path(Ca::Etcd.stem(), "key");
        let key_file = PemFile::read(&*host, &ca_key);
        let is_kept = run.site.ca.as_mut().is_some_and(|ca| {
            ca.take_key(&key_file);
            key_file.private_key().is_ok_and(|key| key.public == ca.certificate.public_key)
        });
        let (backup, mut copies) =
            (run.site.path.join(run.unused_path("backups", "")).join("control-plane"), FileSet::new());
        let files: Vec<_> =
            pairs.chain([ca_key.clone()]).filter(|path| !node.paths.contains(path) && host.exists(path)).collect();
        // The CA's key belongs in ca/ alone.
        for path in files.iter().filter(|path| !(is_kept && **path == ca_key)) {
            let copy = host.text_if_present(path)?.map(|source| source.text().to_owned());
            copies.extend(path.file_name().map(|name| backup.join(name)).zip(copy));
        }
        run.save(copies)?;
        for path in &files {
            host.remove(path)?;
            run.summary.actions.push(Verb::Removed.of(format!("{}:{}", self.0, path.display())));
        }
        Ok(Vec::new())
    }
}

/// It holds etcd's CA key, and lacks the files that a join now asks for.
pub struct DropSecret;

impl fmt::Display for DropSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kubernetes: delete the kubeadm-certs Secret, if there is one")
    }
}

impl Step for DropSecret {
    fn kind(&self) -> &'static str {
        "drop-secret"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.has_taken(self.kind())
    }

    fn precondition(&self, _gate: &Gate) -> Vec<Finding> {
        Vec::new()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if let Some(removal) = through_api(run, |host| run.with.control_planes.delete_secret(host))? {
            let fix = "before the next join, run kubeadm-etcd upload-certs --from-cluster on a control plane";
            run.summary.found.add(
                change::SECRET_STALE.finding("the kubeadm-certs Secret was for a stacked etcd, and is deleted", fix),
            );
            run.summary.actions.push(removal);
        }
        Ok(Vec::new())
    }
}
