//! One walk over a snapshot's whole values: which of them a provider config opens, and the ConfigMaps
//! that describe the cluster.

use std::collections::BTreeMap;
use std::ops::ControlFlow::Continue;

use etcd_data::{Snapshot, Values};
use kubeadm_config::encryption::{EncryptionConfig, Resource};
use kubernetes_client::at_rest::{Fit, Sealing};
use kubernetes_client::stored::config_map_data;
use observe::identity::{AUTHENTICATION, CLUSTER_INFO, cluster_cas};
use report::codes::snapshot;
use report::{Finding, Findings, Location};
use rules::identity::share_a_key;

use crate::PkiArchive;

/// Each is a ConfigMap's key, and the entry that holds a document of kubeadm's config.
pub(crate) const KUBEADM_CONFIG: (&str, &str) = (
    "configmaps/kube-system/kubeadm-config",
    "ClusterConfiguration",
);
pub(crate) const KUBELET_CONFIG: (&str, &str) =
    ("configmaps/kube-system/kubelet-config", "kubelet");
pub(crate) const PROXY_CONFIG: (&str, &str) = ("configmaps/kube-system/kube-proxy", "config.conf");
const WANTED: [&str; 5] = [
    KUBEADM_CONFIG.0,
    KUBELET_CONFIG.0,
    PROXY_CONFIG.0,
    CLUSTER_INFO,
    AUTHENTICATION,
];
/// A real cluster has a handful of keys. Damage could make up any number.
const MOST_KEY_NAMES: usize = 64;

#[derive(Default)]
pub(crate) struct Survey {
    pub keys: u64,
    /// This counts the keys under the API server's prefix.
    pub objects: u64,
    pub opened: u64,
    /// Only their plugin opens these values.
    pub sealed_by_kms: u64,
    /// These are the values that stay closed, by what encrypts them, with one of their keys.
    pub closed: BTreeMap<Sealing, (u64, String)>,
    config_maps: BTreeMap<&'static str, BTreeMap<String, String>>,
}

impl Survey {
    /// `prefix` ends in a slash.
    pub fn of(
        snapshot: &mut Snapshot,
        prefix: &str,
        providers: &EncryptionConfig,
    ) -> Result<Self, Finding> {
        let mut survey = Self::default();
        snapshot.walk(Values::Whole, |entry| {
            survey.keys += 1;
            let key = str::from_utf8(entry.key)
                .ok()
                .and_then(|key| key.strip_prefix(prefix));
            if let Some(key) = key {
                survey.objects += 1;
                survey.try_keys(key, entry, providers);
                if let Some(wanted) = WANTED.into_iter().find(|wanted| *wanted == key) {
                    let object =
                        providers.open(&Resource::parse("configmaps"), entry.key, entry.value);
                    survey.config_maps.extend(
                        object.and_then(|object| Some((wanted, config_map_data(&object)?))),
                    );
                }
            }
            Continue(())
        })?;
        Ok(survey)
    }

    fn try_keys(&mut self, key: &str, entry: &etcd_data::Entry, providers: &EncryptionConfig) {
        let sealing = Sealing::of(entry.value);
        if sealing == Sealing::Plain {
            return;
        }
        let resource = Resource::of_any_key(key);
        match providers.fit(&resource, entry.key, entry.value).0 {
            Fit::Opens => self.opened += 1,
            Fit::Untried => self.sealed_by_kms += 1,
            Fit::Other | Fit::WrongSecret => {
                let is_listed =
                    self.closed.len() < MOST_KEY_NAMES || self.closed.contains_key(&sealing);
                let sealing = if is_listed { sealing } else { Sealing::Unknown };
                self.closed
                    .entry(sealing)
                    .or_insert_with(|| (0, key.to_owned()))
                    .0 += 1;
            }
        }
    }

    pub fn entry(&self, (config_map, name): (&str, &str)) -> Option<&str> {
        self.config_maps
            .get(config_map)?
            .get(name)
            .map(String::as_str)
    }

    /// Checks that the archive's CA is the one that the stored cluster publishes.
    pub fn check_ca(&self, archive: &PkiArchive) -> Findings {
        const CHECK: &str = "whether the backup's CA is the cluster's";
        let stored = cluster_cas(
            self.entry((CLUSTER_INFO, "kubeconfig")),
            self.entry((AUTHENTICATION, "client-ca-file")),
        );
        let own = match archive.pki_file("ca.crt").map(|file| file.certificates()) {
            Some(Ok(own)) => own,
            Some(Err(damage)) => return damage.into(),
            None => return mismatch(archive, "the PKI archive has no ca.crt".to_owned()).into(),
        };
        if stored.is_empty() {
            Findings::skipped(
                CHECK,
                "the snapshot has no object with its CA, or none that can be decrypted here",
            )
        } else if share_a_key(&own, &stored) {
            Findings::passed("the backup's CA is the cluster's")
        } else {
            let node = &archive.description.node;
            mismatch(
                archive,
                format!("the CA from {node} is not that of the cluster in the snapshot"),
            )
            .into()
        }
    }

    /// Checks that the archive's provider config opens every encrypted value.
    pub fn check_keys(&self, archive: &PkiArchive) -> Findings {
        let closed = self.closed.iter().map(|(sealing, (count, example))| {
            let values = text::count(*count as usize, "value");
            mismatch(
                archive,
                format!("the backup's keys do not open {values} {sealing}, such as {example}"),
            )
        });
        let mut found = Findings::from(Vec::from_iter(closed));
        if self.closed.is_empty() && self.opened > 0 {
            found.add(Findings::passed(format!(
                "the backup's keys open {}",
                text::count(self.opened as usize, "encrypted value")
            )));
        }
        if self.sealed_by_kms > 0 {
            found.add(Findings::skipped(
                text::count(self.sealed_by_kms as usize, "encrypted value"),
                "only the KMS plugin can decrypt them",
            ));
        }
        found
    }
}

fn mismatch(archive: &PkiArchive, message: String) -> Finding {
    let fix = "run kubeadm-etcd check on a control-plane node of this cluster, and save a new backup from there";
    snapshot::MISMATCH
        .finding(message, fix)
        .at(&Location::of_file(&archive.path))
}
