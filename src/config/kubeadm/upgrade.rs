//! `check --kubernetes-version`: whether kubeadm can take this config to another release.

use super::Config;
use super::release::KubernetesRelease;
use crate::report::Findings;
use crate::text::Version;

impl Config {
    /// From here on, every check judges the config as the kubeadm of `target` would.
    pub fn upgrade_to(&mut self, target: Version) -> Findings {
        if let Err(finding) = self.require_cluster() {
            return finding.fatal().into();
        }
        if let Some(cluster) = &mut self.cluster {
            cluster.release = KubernetesRelease { version: target, is_stated: true };
        }
        Findings::default()
    }
}
