//! Reads the kubeadm config of a command: from a file, or from the cluster.

use std::path::Path;

use host::Context;
use kubeadm_config::kubeadm::{self, ClusterConfig, Config};
use kubernetes_client::Api;
use report::{Failure, Findings, Report, Verdict};

/// This is a config, and what the policy says of its own findings. Those are in the report.
pub struct CheckedConfig {
    pub config: Config,
    pub verdict: Verdict,
}

impl CheckedConfig {
    /// Reads a file that is named on the command line.
    pub fn read(path: &Path, context: &Context, report: &mut Report) -> Result<Self, Failure> {
        let (found, config) = kubeadm::read(
            &context.host.named_text(&context.host.find(path))?,
            &report.policy,
        );
        let verdict = report.weigh(found);
        Ok(Self {
            config: config?,
            verdict,
        })
    }

    /// Makes the config that kubeadm's flags stand for.
    pub fn of_flags(flags: &kubeadm::Flags, report: &mut Report) -> Result<Self, Failure> {
        let (found, config): (Findings, _) = flags.config();
        let verdict = report.weigh(found);
        Ok(Self {
            config: config?,
            verdict,
        })
    }

    /// Stops a command that has nothing more to say about a config with errors.
    pub fn accepted(self) -> Result<Config, Failure> {
        self.verdict.require()?;
        Ok(self.config)
    }
}

/// Reads a file that is named on the command line, and stops if it has errors.
pub fn read_config(path: &Path, context: &Context, report: &mut Report) -> Result<Config, Failure> {
    CheckedConfig::read(path, context, report)?.accepted()
}

/// Reads the cluster's own ClusterConfiguration. Of its findings only the errors are ours to
/// report.
pub(super) async fn stored_cluster(
    api: &Api,
    report: &mut Report,
) -> Result<(ClusterConfig, Verdict), Failure> {
    let stored = api.stored_config().await?;
    let (found, cluster) = kubeadm::read_cluster(&stored.source, &report.policy);
    let verdict = report.weigh(found.errors());
    Ok((cluster?, verdict))
}
