//! Prepares the node that runs `kubeadm init`.

use kubeadm_config::kubeadm::NodeRole;
use kubeadm_config::pod::ApiServerPod;
use report::{Failure, Findings, Report};

use super::Preparation;
use super::preparation::PlannedNode;
use crate::commands::writing::refuse_replacements;

impl Preparation<'_> {
    /// Every check runs before anything is written, so one run names all faults, and a failure
    /// changes nothing.
    pub(super) async fn prepare_first_node(&self, report: &mut Report) -> Result<(), Failure> {
        // Read the config, and work out the API server that kubeadm will write from it.
        let cluster = self.config.require_cluster()?;
        let mut new_files = self.restored.cloned().unwrap_or_default();
        let pod =
            ApiServerPod::of_config(cluster, &self.config.node, &self.context.after(&new_files));
        let node = PlannedNode {
            role: NodeRole::Init,
            cluster,
            config: &self.config.node,
            pod,
        };
        let mut found = Findings::default();
        let lock = self.lock(cluster, &mut found);
        if !self.force {
            found.add(refuse_replacements(&new_files, self.context)?);
        }

        // See that etcd is external.
        found.add(self.check_that_etcd_is_external(&node));

        // Check the client certificate. One that has just come back from the CA is still only in
        // `new_files`.

        let has_client_certificate =
            self.obtain_client_certificate(&node, &mut new_files, &mut found)?;
        if has_client_certificate {
            let context = self.context.after(&new_files);
            found.add(self.check_files_of_pod(&node, &context));

            // Ask etcd, with that certificate.
            found.add(self.ask_etcd(&node, &context, report).await);
        }
        let verdict = self.config_verdict.and(report.weigh(found));

        // Issue what is missing.
        let missing = self.find_missing_certificates(&node, new_files, verdict, report)?;
        let is_complete = self.issue(&node, missing, lock, report)?;
        if is_complete && has_client_certificate {
            self.say_what_comes_next(NodeRole::Init, report);
        }
        Ok(())
    }
}
