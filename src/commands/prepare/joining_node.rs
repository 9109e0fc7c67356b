//! Prepares a node that runs `kubeadm join --control-plane`. Its settings and its CAs come from the
//! cluster.

use host::Depth;
use host::files::Batch;
use kubeadm_config::certs::{Ca, PemFile};
use kubeadm_config::kubeadm::{ClusterConfig, Join, NodeRole};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::Api;
use observe::kubernetes;
use report::codes::{config, general};
use report::{Failure, Finding, Findings, Report};
use rules::secret;

use super::preparation::PlannedNode;
use super::{Extent, Preparation};
use crate::commands::Mode;
use crate::commands::configs::stored_cluster;
use crate::commands::download_certs::Download;

pub fn worker_join(join: &Join) -> Finding {
    let message = "this joins a worker, which needs no certificates from here";
    let fix = "for a control-plane node, add controlPlane, or without a config --control-plane";
    config::WORKER_JOIN.finding(message, fix).at(&join.location)
}

impl Preparation<'_> {
    pub(super) async fn prepare_joining_node(
        &self,
        join: &Join,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let Some(api) = self.connect(join, report).await? else {
            return self.config_verdict.require();
        };

        // Read the cluster's config, and download the files that all control planes share.
        let (cluster, stored_verdict) = stored_cluster(&api, report).await?;
        let verdict = stored_verdict.and(report.weigh(secret::no_stable_endpoint(&cluster)));
        let mut found = Findings::default();
        let lock = self.lock(&cluster, &mut found);
        let new_files = self.download(join, &api, &cluster, &mut found).await?;
        let context = self.context.after(&new_files);
        let mut pod = ApiServerPod::of_config(&cluster, &join.node, &context);
        pod.is_join = true;
        let node = PlannedNode {
            role: NodeRole::Join,
            cluster: &cluster,
            config: &join.node,
            pod,
        };

        // Make the checks of a first node, on those files.
        found.add(self.check_that_etcd_is_external(&node));
        found.add(self.check_files_of_pod(&node, &context));
        found.add(self.ask_etcd(&node, &context, report).await);
        let ca = PemFile::in_pki(&*context.host, &cluster, Ca::Kubernetes.stem(), "crt");
        found.add(secret::foreign_ca(&ca, &api.server, &api.roots));
        let verdict = self.config_verdict.and(verdict).and(report.weigh(found));

        // Issue what is missing.
        let missing = self.find_missing_certificates(&node, new_files, verdict, report)?;
        if self.issue(&node, missing, lock, report)? {
            self.say_what_comes_next(NodeRole::Join, report);
        }
        Ok(())
    }

    /// Returns None if there is nothing to ask the cluster for. The report then says why.
    async fn connect(&self, join: &Join, report: &mut Report) -> Result<Option<Api>, Failure> {
        if !join.is_control_plane {
            report.accept(worker_join(join))?;
            return Ok(None);
        }
        if self.context.depth < Depth::Live {
            report.add(
                self.context
                    .depth
                    .skips(Depth::Live, "the cluster, its Secret and its etcd"),
            );
            if self.mode == Mode::Check {
                return Ok(None);
            }
            let message = "a join cannot be prepared offline: its settings come from the cluster";
            return Err(general::USAGE
                .finding(message, "leave out --offline")
                .into());
        }
        if !self.config.is_valid {
            return Ok(None);
        }
        Ok(Some(match (self.kubeconfig, &join.discovery) {
            (Some(path), _) => kubernetes::connect(Some(path), self.context).await?,
            (None, Some(discovery)) => kubernetes::discover(discovery, self.context).await?,
            (None, None) => return Err(join.lacks_discovery().into()),
        }))
    }

    async fn download(
        &self,
        join: &Join,
        api: &Api,
        cluster: &ClusterConfig,
        found: &mut Findings,
    ) -> Result<Batch, Finding> {
        if self.extent != Extent::Node {
            return Ok(Batch::default());
        }
        let Some(key) = self.certificate_key.or(join.certificate_key.as_ref()) else {
            found.add(Findings::skipped(
                "downloading the shared files",
                "no certificate key is given, so they must be in place",
            ));
            return Ok(Batch::default());
        };
        Download {
            api,
            cluster,
            node: &join.node,
            context: self.context,
            force: self.force,
        }
        .plan(key, found)
        .await
    }
}
