//! kubeadm's side: every config version as one model with positions.

mod cluster;
mod config;
mod documents;
mod embedded;
mod external;
mod fields;
mod fitness;
mod flags;
mod gates;
mod join;
mod join_secrets;
mod node;
mod release;
pub mod rewrite;
mod schema;
mod shape;
mod upgrade;
mod yaml_edits;

pub use cluster::{ClusterConfig, Etcd};
pub use config::config_argument;
pub use config::{Config, Input, NodeRole, read, read_cluster, read_input};
pub use external::{External, FileSetting, malformed_endpoint, parse_endpoint};
pub use flags::Flags;
pub use join::{Discovery, Join, parse_api_server};
pub use node::{NodeConfig, NodeFacts};
pub use release::{ApiVersion, KubernetesRelease};

/// This says where kubeadm keeps its kubeconfigs, whatever `certificatesDir` says.
pub const KUBERNETES_DIR: &str = "/etc/kubernetes";
pub const DEFAULT_CERTIFICATES_DIR: &str = "/etc/kubernetes/pki";

/// `members bootstrap --ssh` puts the first node's config here.
pub const USUAL_CONFIG_PATH: &str = "/etc/kubernetes/kubeadm.yaml";
