//! The API server's certificates that its flags take from other files than kubeadm's.

use host::Host;
use kubeadm_config::certs::{Leaf, PemFile};
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::ApiServerPod;

/// Each has the flags of its certificate and of its key.
const PAIRS: [(Leaf, [&str; 2]); 3] = [
    (Leaf::ApiServer, ["tls-cert-file", "tls-private-key-file"]),
    (
        Leaf::KubeletClient,
        ["kubelet-client-certificate", "kubelet-client-key"],
    ),
    (
        Leaf::FrontProxyClient,
        ["proxy-client-cert-file", "proxy-client-key-file"],
    ),
];

pub struct OwnPair {
    /// The pair takes the place of this certificate of kubeadm's.
    pub leaf: Leaf,
    pub certificate: PemFile,
    pub key: PemFile,
}

impl OwnPair {
    pub fn all(cluster: &ClusterConfig, pod: &ApiServerPod, host: &dyn Host) -> Vec<Self> {
        PAIRS
            .iter()
            .filter_map(|(leaf, _)| Self::of(*leaf, cluster, pod, host))
            .collect()
    }

    /// Returns None where the Pod has kubeadm's own file, or none.
    pub fn of(
        leaf: Leaf,
        cluster: &ClusterConfig,
        pod: &ApiServerPod,
        host: &dyn Host,
    ) -> Option<Self> {
        let (_, flags) = PAIRS.iter().find(|(own, _)| *own == leaf)?;
        let read = |flag: &str| {
            let value = pod.flag(flag)?;
            Some(
                PemFile::read(host, &pod.file_of(value, host)?)
                    .named_by(&format!("--{flag}"), &value.location),
            )
        };
        let usual = cluster.pki_path(leaf.stem(), "crt");
        if usual == std::path::Path::new(&pod.flag(flags[0])?.value) {
            return None;
        }
        let certificate = read(flags[0]).filter(|file| file.path != host.resolve(&usual))?;
        Some(Self {
            leaf,
            certificate,
            key: read(flags[1])?,
        })
    }
}
