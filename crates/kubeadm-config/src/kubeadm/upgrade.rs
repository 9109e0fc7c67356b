//! `check --kubernetes-version`: whether kubeadm can take this config to another release.

use report::codes::config;
use report::{Finding, Findings, Location};
use text::Version;

use super::release::KubernetesRelease;
use super::{ClusterConfig, Config, fitness, gates};

impl Config {
    pub fn upgrade_to(&mut self, target: Version) -> Findings {
        match &mut self.cluster {
            Some(cluster) => cluster.upgrade_to(target),
            None => self.require_cluster().err().map(Finding::fatal).into(),
        }
    }
}

impl ClusterConfig {
    /// From here on, every check checks the config as the kubeadm of `target` would: its least
    /// etcd, above all.
    pub fn upgrade_to(&mut self, target: Version) -> Findings {
        let current = self.release;
        let target = KubernetesRelease {
            version: target,
            is_stated: true,
        };
        let stated = self
            .document
            .get("kubernetesVersion")
            .map_or(&self.location, |node| &node.location);
        let mut found = current.distance_to(target, stated);
        found.add(self.api_unread_by(target));
        // What the config's own release refuses has been reported.
        let is_valid_now = |gate: &_| {
            !gates::check(gate, current, self.api).is_some_and(|finding| finding.is_error())
        };
        for gate in gates::listed(&self.document, self.api)
            .iter()
            .filter(|gate| is_valid_now(gate))
        {
            let fix = "remove it here and, with kubectl -n kube-system edit configmap \
                       kubeadm-config, in the cluster";
            found.add(gates::check(gate, target, self.api).map(|finding| finding.with_fix(fix)));
        }
        if target.version.minor != current.version.minor {
            found.add(target.note());
        }
        if !found.has_error() {
            let floor = self
                .external()
                .map(|_| format!(", and needs etcd {} or later", target.least_etcd()));
            found.add(Findings::passed(format!(
                "the kubeadm of {target} accepts this config{}",
                floor.unwrap_or_default()
            )));
        }
        self.release = target;
        found
    }

    fn api_unread_by(&self, target: KubernetesRelease) -> Option<Finding> {
        let written = self.document.get("apiVersion")?;
        let readers = self.api.read_by()?;
        let fix = match target.version.minor {
            minor if minor > *readers.end() => format!(
                "{}, and store it with kubeadm init phase upload-config kubeadm --config FILE",
                fitness::migration(*readers.end())
            ),
            minor if minor < *readers.start() => "use an older apiVersion".to_owned(),
            _ => return None,
        };
        let message = format!("the kubeadm of {target} does not read {}", self.api.name());
        Some(
            config::API_VERSION
                .finding(message, fix)
                .at(&written.location),
        )
    }
}

impl KubernetesRelease {
    /// `stated` is where this release is written.
    pub fn distance_to(self, target: Self, stated: &Location) -> Findings {
        if !self.is_stated {
            let reason = "the config names no kubernetesVersion";
            return Findings::skipped("whether the upgrade skips a minor release", reason);
        }
        let from = self.version.minor;
        let to = target.version.minor;
        let fix = if to > from {
            format!("upgrade to 1.{} first", from.saturating_add(1))
        } else {
            "name the cluster's own release, or a later one".to_owned()
        };
        let message = format!(
            "kubeadm upgrades one minor release at a time, so it cannot go from {self} \
                to {target}"
        );
        (from.abs_diff(to) > 1)
            .then(|| config::UPGRADE_SKEW.finding(message, fix).at(stated))
            .into()
    }
}
