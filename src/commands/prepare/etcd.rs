//! The checks of a preparation that concern etcd.

use host::{Context, Depth};
use kubeadm_config::certs::{Ca, PemFile};
use kubeadm_config::kubeadm::{Etcd, NodeRole};
use observe::external_etcd::ExternalEtcd;
use operations::pod_checks;
use report::codes::{cert, config, pod, snapshot};
use report::{Findings, Report, Severity};
use rules::identity;
use rules::live_etcd::LiveRules;

use super::preparation::PlannedNode;
use super::{Extent, Preparation};
use crate::commands::Mode;

impl Preparation<'_> {
    /// A local etcd is no error. Its certificates are then made too, as kubeadm would.
    pub(super) fn check_that_etcd_is_external(
        &self,
        PlannedNode { cluster, pod, .. }: &PlannedNode,
    ) -> Findings {
        match (&pod.etcd, &cluster.etcd) {
            (None, Etcd::Local { .. }) => {
                let message = "etcd is local, so its certificates are made here too";
                config::LOCAL_ETCD
                    .finding(message, "for an external etcd, add etcd.external")
                    .at(&cluster.location)
                    .into()
            }
            (None, _) => Findings::skipped(
                "the etcd client files and the running etcd",
                "the etcd section has errors",
            ),
            (Some(_), _) if self.mode == Mode::Check || cluster.has_local_etcd() => {
                Findings::default()
            }
            (Some(_), _) => {
                let local_only = "etcd/ca, etcd/server, etcd/peer, etcd/healthcheck-client and \
                                  apiserver-etcd-client";
                Findings::skipped(local_only, "etcd is external")
            }
        }
    }

    /// Checks that the API server will find the client certificate and its other files, and accept
    /// its flags.
    pub(super) fn check_files_of_pod(&self, node: &PlannedNode, context: &Context) -> Findings {
        self.for_extent(pod_checks::check_pod(
            node.cluster,
            &node.pod,
            &self.within_extent(context),
        ))
    }

    /// Checks the client certificate against its CA, and calls every endpoint with it as the API
    /// server will.
    pub(super) async fn ask_etcd(
        &self,
        node: &PlannedNode<'_>,
        context: &Context,
        report: &mut Report,
    ) -> Findings {
        let (found, etcd) =
            pod_checks::check_etcd(node.cluster, &node.pod, &self.within_extent(context)).await;
        report.measure(pod_checks::samples(etcd.as_ref()));
        let mut found = self.for_extent(found);

        if let Some(etcd) = &etcd {
            found.add(self.check_identity(node, etcd, context).await);
        }
        found
    }

    /// Checks that the node gets the CA and the keys of the cluster that etcd holds, if it holds one.
    async fn check_identity(
        &self,
        node: &PlannedNode<'_>,
        etcd: &ExternalEtcd,
        context: &Context,
    ) -> Findings {
        let is_new_cluster =
            node.role == NodeRole::Init && self.kubeconfig.is_none() && !self.is_running;
        let makes_ca = node.role == NodeRole::Init && self.mode != Mode::Check && !self.is_running;
        let lacks_ca = PemFile::in_pki(&*context.host, node.cluster, Ca::Kubernetes.stem(), "crt")
            .is_missing();
        if lacks_ca && !is_new_cluster && !makes_ca {
            return Findings::skipped(identity::CHECK, "this machine has no ca.crt");
        }
        if let Some(found) =
            pod_checks::check_identity(node.cluster, &node.pod, etcd, context).await
        {
            return found;
        }
        match (&node.pod.etcd, &etcd.live) {
            (_, Some(_)) if self.restored.is_some() && etcd.was_read() => {
                let message = format!(
                    "etcd holds no cluster under {}, so kubeadm init would start an empty one",
                    node.pod.etcd_prefix()
                );
                snapshot::NOT_RESTORED
                    .finding(
                        message,
                        "before kubeadm init, run kubeadm-etcd members restore with the snapshot",
                    )
                    .into()
            }
            (Some(external), Some(live)) if is_new_cluster => LiveRules {
                pod: &node.pod,
                external,
                live,
            }
            .leftover_data()
            .into(),
            _ => Findings::default(),
        }
    }

    /// A script may start etcd only after kubeadm's certs phase, so that phase uses no network.
    fn within_extent(&self, context: &Context) -> Context {
        let depth = if self.extent == Extent::Node {
            context.depth
        } else {
            Depth::Offline
        };
        Context {
            depth,
            ..context.clone()
        }
    }

    /// A script may also bring etcd's files only after that phase.
    fn for_extent(&self, mut found: Findings) -> Findings {
        if self.extent == Extent::Node {
            return found;
        }
        for finding in found
            .list
            .iter_mut()
            .filter(|finding| finding.is(&cert::FILE_MISSING) || finding.is(&pod::FILE_MISSING))
        {
            finding.severity = Severity::Warning;
        }
        for skipped in found
            .skipped
            .iter_mut()
            .filter(|skipped| skipped.needs_network)
        {
            skipped.reason = "this phase does not ask etcd; prepare and check do".to_owned();
        }
        found
    }
}
