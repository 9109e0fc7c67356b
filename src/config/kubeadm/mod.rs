//! kubeadm's side: every config version as one model with positions.

mod cluster;
mod config;
mod documents;
mod external;
mod fields;
mod fitness;
mod join;
mod manifest;
mod node;
mod release;
pub mod rewrite;
mod schema;
mod shape;
mod upgrade;

pub use cluster::{ClusterConfig, Etcd};
pub use config::{Config, Input, NodeRole, read, read_cluster, read_input};
pub use external::{External, FileSetting};
pub use join::{Discovery, Join, parse_api_server};
pub use manifest::{ApiServerManifest, MANIFEST_PATH};
pub use node::{NodeConfig, NodeFacts};

/// Where kubeadm keeps its kubeconfigs, whatever `certificatesDir` says.
pub const KUBERNETES_DIR: &str = "/etc/kubernetes";
pub const DEFAULT_CERTIFICATES_DIR: &str = "/etc/kubernetes/pki";
