//! `init phase certs NAME`: `prepare` for one CA, one certificate or the service account key.

use host::files::Batch;
use kubeadm_config::certs::{Ca, Part};
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::ApiServerPod;
use observe::node_pki::NodePki;
use report::{Finding, Findings, Report};
use rules::node_pki;

use super::prepare::{Extent, Preparation};

impl Preparation<'_> {
    pub(super) fn part(&self, part: Part, cluster: &ClusterConfig, report: &mut Report) -> Result<(), Finding> {
        if report.failed() {
            return Ok(());
        }
        if part.ca() == Some(Ca::Etcd) && !cluster.has_local_etcd() {
            report.add(Findings::skipped(part.name(), "etcd is external"));
            return Ok(());
        }
        let (host, lock) = (&*self.context.host, self.lock(cluster, report));
        let (node, pod) =
            (self.config.node.on(host), ApiServerPod::of_config(cluster, &self.config.node, self.context));
        let pki = self.as_seen_by(Extent::Part(part), NodePki::read(host, cluster, None));
        let (findings, plan) = node_pki::examine_part(&pki, cluster, part, (&node, &pod), self.context.now);
        report.add(findings);
        let names_the_node = plan.cas.iter().flat_map(|ca| &ca.leaves).any(|leaf| !leaf.profile.sans.is_empty());
        report.add(node.shortfall(&self.config.location).filter(|_| names_the_node));
        if report.failed() {
            return Ok(());
        }
        let changes = self.make(cluster, &plan, None, Batch::default())?;
        self.write(&plan, &changes, lock, report)
    }
}
