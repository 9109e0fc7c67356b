//! The Kubernetes API: kubeconfigs, discovery, kubeadm's ConfigMap, and the Secret with its cipher.

mod api;
pub mod at_rest;
pub mod cipher;
mod discovery;
mod join_findings;
mod kubeconfig;
mod objects;
mod secrets;
pub mod stored;
mod transport;

pub use api::{Api, Credential};
pub use discovery::{Pin, TokenDiscovery};
pub use kubeconfig::Reader;
pub use objects::{StoredConfig, Upload};
pub use secrets::{CertificateKey, Token};
pub use transport::Reach;
