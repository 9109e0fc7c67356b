//! What a control-plane node has in `certificatesDir`.

use std::path::PathBuf;

use host::{Host, HostError};
use kubeadm_config::certs::{Ca, Home, Leaf, PemFile, RequestDirectory};
use kubeadm_config::kubeadm::{ClusterConfig, NodeRole};
use kubeadm_config::pod::ApiServerPod;

use super::pod_pairs::OwnPair;

/// This is the certificate's file, and the key's.
pub type PairFiles = [PemFile; 2];

pub struct NodePki {
    pub cas: Vec<CaFiles>,
    /// This is `sa.pub` and `sa.key`.
    pub service_account: PairFiles,
    /// Only the kubeconfigs that exist are here.
    pub kubeconfigs: Vec<Leaf>,
    /// This is the file that shows that the node is in a cluster.
    pub sign_of_cluster: Option<PathBuf>,
    /// An API server runs from these files, and trusts every CA of a bundle. kubeadm takes only the
    /// first.
    pub is_in_use: bool,
}

pub struct CaFiles {
    pub ca: Ca,
    pub files: PairFiles,
    pub leaves: Vec<LeafFiles>,
}

pub struct LeafFiles {
    pub leaf: Leaf,
    pub files: PairFiles,
    /// These are its files in the directory of signing requests, if there is one.
    pub requested: Option<PairFiles>,
}

impl NodePki {
    pub fn read(
        host: &dyn Host,
        cluster: &ClusterConfig,
        requests: Option<&RequestDirectory>,
    ) -> Result<Self, HostError> {
        let pair = |stem: &str| {
            ["crt", "key"].map(|extension| PemFile::in_pki(host, cluster, stem, extension))
        };
        let leaf = |leaf: Leaf| {
            let requested = requests.map(|directory| {
                ["crt", "key"]
                    .map(|extension| PemFile::read(host, &directory.file(leaf, extension)))
            });
            LeafFiles {
                leaf,
                files: pair(leaf.stem()),
                requested,
            }
        };
        let mut kubeconfigs = Vec::new();
        let mut sign_of_cluster = None;
        for leaf in Leaf::at(Home::Kubeconfig) {
            let path = host.resolve(&leaf.kubeconfig_path());
            if host.exists(&path)? {
                kubeconfigs.push(leaf);
                if leaf == Leaf::Kubelet {
                    sign_of_cluster = Some(path);
                }
            }
        }
        Ok(Self {
            cas: Ca::all_of(cluster)
                .iter()
                .map(|&ca| CaFiles {
                    ca,
                    files: pair(ca.stem()),
                    leaves: ca.leaves().map(leaf).collect(),
                })
                .collect(),
            service_account: ["pub", "key"]
                .map(|extension| PemFile::in_pki(host, cluster, "sa", extension)),
            kubeconfigs,
            sign_of_cluster,
            is_in_use: false,
        })
    }

    /// Leaves out the certificates for which the running Pod has others.
    pub fn used_by(mut self, pod: &ApiServerPod, cluster: &ClusterConfig, host: &dyn Host) -> Self {
        let replaced = OwnPair::all(cluster, pod, host);
        for ca in &mut self.cas {
            ca.leaves
                .retain(|files| replaced.iter().all(|own| own.leaf != files.leaf));
        }
        Self {
            is_in_use: true,
            ..self
        }
    }

    /// Returns the missing kubeconfigs that kubeadm demands of this node if it lacks the Kubernetes
    /// CA's key.
    pub fn absent_kubeconfigs(&self, role: NodeRole, cluster: &ClusterConfig) -> Vec<Leaf> {
        Leaf::kubeconfigs_for(role, cluster)
            .filter(|leaf| !self.kubeconfigs.contains(leaf))
            .collect()
    }
}
