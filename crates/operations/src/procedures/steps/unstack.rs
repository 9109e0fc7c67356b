//! The steps that take a Kubernetes cluster off its stacked etcd.

use etcd_client::MemberChange;
use kubeadm_config::certs::{Ca, Leaf, PemFile};
use kubeadm_config::kubeadm::rewrite;
use kubernetes_client::StoredConfig;
use observe::ClusterState;
use report::codes::{change, cluster};
use report::{Finding, Verb};

use super::control_plane_access::{look, parse_config_map, through_api};
use crate::cluster_dir::{FileSet, StepKind, StepTarget};
use crate::engine::{Description, Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;

/// Returns the ConfigMap's text, if its etcd is local and can be made external.
pub fn stacked_config(run: &Run) -> Result<String, Finding> {
    let text = through_api(run, |host| {
        run.env.control_planes.edit_config(host, &|_| Ok(None))
    })?;
    let config = parse_config_map(&text)?;
    if !config.has_local_etcd() {
        let fix = "to move members of an external etcd, use kubeadm-etcd members add and remove";
        return Err(cluster::CONFIG_MISMATCH
            .finding("the cluster's kubeadm-config has no local etcd", fix)
            .at(&config.location));
    }
    external_config(&text, run).map(|_| text)
}

/// Returns the ConfigMap's text with an external etcd, under the file names that the API servers
/// have already.
fn external_config(text: &str, run: &Run) -> Result<String, Finding> {
    let config = parse_config_map(text)?;
    let endpoints = run.cluster_dir.client_endpoints();
    let block = rewrite::etcd_block(&endpoints, &config.certificates_dir, true);
    let is_right = |new: &String| {
        let external = parse_config_map(new)
            .ok()
            .and_then(|config| config.external().cloned());
        external.is_some_and(|external| {
            external
                .endpoints
                .iter()
                .map(|url| &url.value)
                .eq(&endpoints)
        })
    };
    let new = rewrite::without_argument(&config, "etcd-servers")
        .map(|text| rewrite::with_etcd_block(&text, &block));
    new.filter(is_right).ok_or_else(|| {
        let fix = "write it again: kubeadm init phase upload-config kubeadm --config FILE";
        cluster::CONFIG_MISMATCH
            .finding(
                "the cluster's kubeadm-config is in a style that cannot be edited",
                fix,
            )
            .at(&config.location)
    })
}

/// A join and an upgrade go by the ConfigMap alone.
pub enum SwitchConfig {
    ToExternal,
    ToLocal,
}

impl Step for SwitchConfig {
    fn describe(&self, situation: &Situation) -> Description {
        let section = if matches!(self, Self::ToExternal) {
            "external"
        } else {
            "local"
        };
        Description::of_cluster(
            StepKind::SwitchConfig,
            format!("Kubernetes: put etcd.{section} into the kubeadm-config ConfigMap"),
        )
        .done_if(situation.journal.has_completed(StepKind::SwitchConfig))
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let original = run
            .cluster_dir
            .known
            .migration
            .as_ref()
            .and_then(|record| record.config.clone());
        let edit = |present: &str| match (self, &original) {
            (Self::ToExternal, _) => external_config(present, run).map(Some),
            (Self::ToLocal, Some(original)) if !parse_config_map(present)?.has_local_etcd() => {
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
        let before = through_api(run, |host| run.env.control_planes.edit_config(host, &edit))?;
        let has_changed = edit(&before)?.is_some_and(|after| after != before);
        run.summary
            .actions
            .extend(has_changed.then(|| Verb::Replaced.of(StoredConfig::NAME)));
        Ok(Vec::new())
    }
}

pub struct MoveLeadership;

impl Step for MoveLeadership {
    fn describe(
        &self,
        Situation {
            cluster_dir, state, ..
        }: &Situation,
    ) -> Description {
        Description::of_cluster(
            StepKind::MoveLeadership,
            "move leadership to an external member",
        )
        .done_if(
            state
                .leader()
                .is_some_and(|leader| !cluster_dir.is_stacked(&leader.name)),
        )
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let has_moved = |state: &ClusterState| {
            state
                .leader()
                .is_some_and(|leader| !run.cluster_dir.is_stacked(&leader.name))
        };
        let successor = |state: &ClusterState| {
            state
                .healthy()
                .find(|member| !run.cluster_dir.is_stacked(&member.name))?
                .id()
        };
        run.ask_leader(
            "move leadership to an external member",
            has_moved,
            |state| successor(state).map(MemberChange::MoveLeader),
        )
        .map(|_| Vec::new())
    }
}

/// Every key that opens etcd but the API server's own leaves a control plane, for the directory's
/// `backups/`.
pub struct RemoveEtcdKeys(pub String);

impl Step for RemoveEtcdKeys {
    fn describe(&self, situation: &Situation) -> Description {
        let summary = format!(
            "control plane {}: remove etcd's CA key and its member's keys",
            self.0
        );
        let step = Description::new(
            StepKind::RemoveEtcdKeys,
            StepTarget::ControlPlane(self.0.clone()),
            summary,
        );
        let is_done = situation.journal.completed.contains(&step.id);
        step.done_if(is_done)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let node = look(run, &self.0)?;
        let host = run.env.control_planes.host(&self.0)?;
        let Some(config) = node.pod.as_ref().map(|pod| pod.implied_config()) else {
            return Ok(Vec::new());
        };
        let ca_key = config.pki_path(Ca::Etcd.stem(), "key");
        let key_file = PemFile::read(&*host, &ca_key);
        let mut is_ca_key_kept = false;
        if let Some(ca) = &mut run.cluster_dir.ca {
            ca.take_key(&key_file);
            is_ca_key_kept = key_file
                .private_key()
                .is_ok_and(|key| key.public == ca.certificate.public_key);
        }

        let leaves = Ca::Etcd.leaves().filter(|leaf| *leaf != Leaf::EtcdClient);
        let pairs = leaves.flat_map(|leaf| {
            ["crt", "key"].map(|extension| config.pki_path(leaf.stem(), extension))
        });
        let backup = run.backup_of("control-plane");
        let mut present = Vec::new();
        let mut copies = FileSet::new();
        for path in pairs
            .chain([ca_key.clone()])
            .filter(|path| !node.paths.contains(path))
        {
            let Some(source) = host.text_if_present(&path)? else {
                continue;
            };
            // The CA's key belongs in ca/ alone.
            if !(is_ca_key_kept && path == ca_key) {
                copies.insert(
                    backup.join(path.file_name().unwrap_or_default()),
                    source.text().to_owned(),
                );
            }
            present.push(path);
        }
        run.save(copies)?;
        for path in present {
            host.remove(&path)?;
            run.summary
                .actions
                .push(Verb::Removed.of(format!("{}:{}", self.0, path.display())));
        }
        Ok(Vec::new())
    }
}

/// The Secret holds etcd's CA key, and lacks the files that a join now asks for.
pub struct DeleteSecret;

impl Step for DeleteSecret {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::DeleteSecret,
            "Kubernetes: delete the kubeadm-certs Secret, if there is one",
        )
        .done_if(situation.journal.has_completed(StepKind::DeleteSecret))
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if let Some(removal) = through_api(run, |host| run.env.control_planes.delete_secret(host))?
        {
            let fix = "before the next join, run kubeadm-etcd upload-certs --from-cluster on a \
                       control plane";
            run.summary.found.add(change::SECRET_STALE.finding(
                "the kubeadm-certs Secret was for a stacked etcd, and is deleted",
                fix,
            ));
            run.summary.actions.push(removal);
        }
        Ok(Vec::new())
    }
}
