//! The step that carries a change into the Kubernetes cluster's own record of its etcd.

use std::fmt;

use report::Finding;
use report::codes::{change, cluster};
use text::shell;

use super::Carry;
use super::update_api_server::{POLL, look};
use crate::engine::{Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;

/// An upgrade writes each manifest anew from the ConfigMap, and a join takes its files from the Secret.
pub(super) struct StoreConfig {
    pub carry: Carry,
    /// Whose `admin.conf` is used.
    pub host: String,
}

impl fmt::Display for StoreConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.carry.moves_endpoints() {
            "Kubernetes: update the kubeadm-config ConfigMap"
        } else {
            "Kubernetes: look for a stale kubeadm-certs Secret"
        })
    }
}

impl Step for StoreConfig {
    fn kind(&self) -> &'static str {
        "kubeadm-config"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    /// A change that has taken any step has a snapshot.
    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.snapshot.is_none()
    }

    fn follows_up(&self) -> bool {
        true
    }

    fn precondition(&self, _gate: &Gate) -> Vec<Finding> {
        Vec::new()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (node, clock) = (look(run, &self.host)?, run.with.clock);
        // A load balancer takes a while to notice an API server that is back.
        let deadline = clock.elapsed() + run.with.wait;
        let (action, has_secret) = loop {
            match run.with.control_planes.store(&node, self.carry.moves_endpoints().then_some(&node.settings)) {
                Err(failure) if failure.is(&cluster::UNREACHABLE) && clock.elapsed() < deadline => clock.sleep(POLL),
                other => break other?,
            }
        };
        run.summary.actions.extend(action);
        if has_secret && self.carry != Carry::Endpoints {
            let fix = format!("before the next join, run kubeadm-etcd upload-certs --ssh {}", shell(&self.host));
            run.summary.found.add(
                change::SECRET_STALE
                    .finding("the kubeadm-certs Secret holds the etcd files from before this change", fix),
            );
        }
        Ok(Vec::new())
    }
}
