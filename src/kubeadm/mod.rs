//! kubeadm's side: every config version as one model with positions, and its table of certificates.

mod cluster;
mod config;
mod documents;
mod external;
mod fields;
mod join;
mod manifest;
mod node;
mod release;
pub mod rewrite;
mod schema;
mod secrets;
mod shape;
mod table;

pub use cluster::{Cluster, Etcd};
pub use config::{Config, Input, Role, read, read_cluster, read_input};
pub use external::{External, FileSetting};
pub use join::{Discovery, Join, Pin, parse_api_server};
pub use manifest::{MANIFEST_PATH, Manifest};
pub use node::{Node, NodeFacts};

pub use secrets::{CertificateKey, Token};
pub use table::{Ca, Content, Leaf, SharedFile, shared_files};

/// Where kubeadm keeps its kubeconfigs, whatever `certificatesDir` says.
pub const KUBERNETES_DIR: &str = "/etc/kubernetes";
pub const DEFAULT_CERTIFICATES_DIR: &str = "/etc/kubernetes/pki";
