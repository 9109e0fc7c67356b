//! What a preparation is asked to do.

use std::path::Path;

use host::files::{Batch, Lock};
use host::{Context, Depth};
use kubeadm_config::certs::Part;
use kubeadm_config::kubeadm::{ClusterConfig, Config, NodeConfig, NodeRole};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::CertificateKey;
use report::{Failure, Findings, Report, Verdict};

use crate::commands::{CheckedConfig, Mode};

pub struct Preparation<'a> {
    pub config: &'a Config,
    /// A config with errors is still checked as far as it goes, and nothing is written for it.
    pub config_verdict: Verdict,
    pub context: &'a Context,
    pub mode: Mode,
    pub extent: Extent,
    /// This is the directory for signing requests.
    pub requests: Option<&'a Path>,
    pub kubeconfig: Option<&'a Path>,
    /// This tells whether the node has an API server already.
    pub is_running: bool,
    /// This takes the place of the config's key.
    pub certificate_key: Option<&'a CertificateKey>,
    /// This tells whether a download or a backup may replace files.
    pub force: bool,
    /// These files come from a backup.
    pub restored: Option<&'a Batch>,
}

/// This says how much of the work is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// It does all that kubeadm and the API server will need.
    Node,
    /// This is kubeadm's certs phase, after which a script may still bring files and start etcd. It
    /// downloads nothing.
    CertsPhase,
    Part(Part),
}

/// This is the node as kubeadm will set it up.
pub(super) struct PlannedNode<'a> {
    pub role: NodeRole,
    pub cluster: &'a ClusterConfig,
    pub config: &'a NodeConfig,
    pub pod: ApiServerPod,
}

impl<'a> Preparation<'a> {
    /// Returns the preparation of this whole node, with no option.
    pub fn new(
        CheckedConfig { config, verdict }: &'a CheckedConfig,
        context: &'a Context,
        mode: Mode,
    ) -> Self {
        let own_manifest = ApiServerPod::on_node(&*context.host).and_then(Result::ok);
        let is_running = own_manifest
            .zip(config.cluster.as_ref())
            .is_some_and(|(own, cluster)| own.may_belong_to(cluster));
        Self {
            config,
            config_verdict: *verdict,
            context,
            mode,
            extent: Extent::Node,
            requests: None,
            kubeconfig: None,
            is_running,
            certificate_key: None,
            force: false,
            restored: None,
        }
    }

    pub async fn run(&self, role: NodeRole, report: &mut Report) -> Result<(), Failure> {
        match (&self.config.join, role, self.extent) {
            (Some(join), NodeRole::Join, _) => self.prepare_joining_node(join, report).await,
            (_, _, Extent::Part(part)) => self.prepare_part(part, report),
            _ => self.prepare_first_node(report).await,
        }
    }

    /// Keeps other runs out of `certificatesDir` from before it is read until it is written.
    pub(super) fn lock(&self, cluster: &ClusterConfig, found: &mut Findings) -> Option<Lock> {
        if self.context.depth < Depth::Offline || !self.config.is_valid {
            return None;
        }
        self.mode.lock(
            &self.context.host.resolve(&cluster.certificates_dir),
            self.context,
            found,
        )
    }
}
