//! `init phase certs NAME`: a preparation of one CA, one certificate or the service account key.

use host::files::Batch;
use kubeadm_config::certs::{Ca, Part};
use kubeadm_config::pod::ApiServerPod;
use report::{Failure, Findings, Report};
use rules::node_pki;

use super::Preparation;

impl Preparation<'_> {
    pub(super) fn prepare_part(&self, part: Part, report: &mut Report) -> Result<(), Failure> {
        let cluster = self.config.require_cluster()?;
        self.config_verdict.require()?;
        if part.ca() == Some(Ca::Etcd) && !cluster.has_local_etcd() {
            report.add(Findings::skipped(part.name(), "etcd is external"));
            return Ok(());
        }
        let mut found = Findings::default();
        let lock = self.lock(cluster, &mut found);

        let host = &*self.context.host;
        let facts = self.config.node.on(host);
        let pod = ApiServerPod::of_config(cluster, &self.config.node, self.context);
        let pki = self.read_pki(host, cluster, None)?;
        let (findings, plan) =
            node_pki::examine_part(&pki, cluster, part, (&facts, &pod), self.context.now);
        found.add(findings);
        let names_the_node = plan
            .cas
            .iter()
            .flat_map(|ca| &ca.leaves)
            .any(|leaf| !leaf.profile.sans.is_empty());
        if names_the_node {
            found.add(facts.shortfall(&self.config.location));
        }
        report.accept(found)?;

        let changes = self.make(cluster, &plan, None, Batch::default())?;
        self.write(&plan, &changes, lock.as_ref(), report)
    }
}
