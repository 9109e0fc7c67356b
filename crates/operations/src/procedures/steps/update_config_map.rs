//! The step that carries a change into the Kubernetes cluster's own record of its etcd.

use kubeadm_config::kubeadm::{ClusterConfig, External, NodeConfig};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::StoredConfig;
use net::Endpoint;
use report::codes::change;
use report::{Command, Finding, Findings, Fix, Severity, Verb};
use rules::voters::fits_config_map;
use text::shell;

use super::control_plane_access::{look, parse_config_map, through_any};
use super::{ApiServerUpdate, Leaving};
use crate::cluster_dir::{Membership, StepKind};
use crate::engine::{ClientSettings, Description, Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;

/// An upgrade writes each manifest again from the ConfigMap, and a join takes its files from the
/// Secret.
pub(super) struct UpdateConfigMap {
    pub update: ApiServerUpdate,
    /// This is the control plane whose `admin.conf` is used.
    pub host: String,
}

impl Step for UpdateConfigMap {
    fn describe(
        &self,
        Situation {
            cluster_dir,
            journal,
            state,
            ..
        }: &Situation,
    ) -> Description {
        let summary = if self.update.moves_endpoints() {
            "Kubernetes: update the kubeadm-config ConfigMap"
        } else {
            "Kubernetes: look for a stale kubeadm-certs Secret"
        };
        let is_done = match &self.update {
            ApiServerUpdate::AwayFrom(Leaving { name, .. }) => {
                cluster_dir.member(name).is_none() && state.find(name, cluster_dir).is_none()
            }
            // The step is quick and can be repeated, so any change that has begun takes it.
            _ => !journal.has_begun(),
        };
        Description::of_cluster(StepKind::UpdateConfigMap, summary)
            .done_if(is_done)
            .following_up()
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        match &self.update {
            ApiServerUpdate::AwayFrom(leaving) => gate.can_remove(&leaving.name),
            _ => Vec::new(),
        }
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if !run.wait_for_api_server(&self.host)? {
            run.skip(Findings::skipped(
                StoredConfig::NAME,
                "no API server is ready",
            ));
            return Ok(Vec::new());
        }
        if self.update.moves_endpoints() {
            self.store_endpoints(run)?;
        }
        let hosts = std::slice::from_ref(&self.host);
        if self.update.moves_files()
            && through_any(run, hosts, |host| run.env.control_planes.has_secret(host))?
        {
            let fix = Fix::from("before the next join, run ")
                + Command::Line(format!(
                    "kubeadm-etcd upload-certs --from-cluster --ssh {}",
                    shell(&self.host)
                ));
            run.summary.found.add(change::SECRET_STALE.finding(
                "the kubeadm-certs Secret holds the etcd files from before this change",
                fix,
            ));
        }
        Ok(Vec::new())
    }
}

impl UpdateConfigMap {
    /// The new list follows from the ConfigMap's own, and never from one node's.
    fn store_endpoints(&self, run: &mut Run) -> Result<(), Finding> {
        let node = look(run, &self.host)?;
        let edit = |text: &str| {
            let config = parse_config_map(text)?;
            let Some(section) = config.external() else {
                return Ok(None);
            };
            let stored = endpoints_of(section);
            let pod = pod_of(&config);
            let overrides =
                self.update
                    .new_overrides(&pod.override_lists(), None, &run.cluster_dir);
            let endpoints = self.update.new_endpoints(&stored, None, &run.cluster_dir);
            let mut new_text = None;
            if fits_config_map(&stored, &endpoints)
                && !self
                    .update
                    .is_for_override(&stored, &pod.override_lists(), &run.cluster_dir)
            {
                new_text = config.with_etcd(&node.section_for(
                    section,
                    &ClientSettings {
                        endpoints,
                        ..node.settings.clone()
                    },
                ))?;
            }
            let new_text = pod.with_overrides(new_text.as_deref().unwrap_or(text), &overrides);
            Ok((new_text != text).then_some(new_text))
        };
        let before = through_any(run, std::slice::from_ref(&self.host), |host| {
            run.env.control_planes.edit_config(host, &edit)
        })?;

        if edit(&before)?.is_some() {
            run.summary
                .actions
                .push(Verb::Replaced.of(StoredConfig::NAME));
        }
        let config = parse_config_map(&before)?;
        if let Some(stored) = config.external().map(endpoints_of)
            && !self.update.is_for_override(
                &stored,
                &pod_of(&config).override_lists(),
                &run.cluster_dir,
            )
            && !self.update.lists_members(&stored, None, &run.cluster_dir)
        {
            run.summary
                .found
                .add(left_as_it_is(StoredConfig::NAME, &stored));
        }
        Ok(())
    }
}

fn pod_of(config: &ClusterConfig) -> ApiServerPod {
    ApiServerPod::generate(config, &NodeConfig::default(), None, &[])
}

fn endpoints_of(section: &External) -> Vec<Endpoint> {
    section
        .endpoints
        .iter()
        .map(|url| url.value.clone())
        .collect()
}

/// Tells the operator of a list that we cannot keep in step with the members.
pub(super) fn left_as_it_is(owner: &str, endpoints: &[Endpoint]) -> Finding {
    let message = format!(
        "{owner} keeps its endpoints, since none is a member's own address: {}",
        text::list(endpoints)
    );
    let fix = "if a load balancer or another name is in front of the members, update that yourself";
    change::API_SERVER_BEHIND
        .finding(message, fix)
        .with_severity(Severity::Note)
}
