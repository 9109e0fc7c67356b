//! The Kubernetes API: kubeconfigs, discovery, kubeadm's ConfigMap, and the Secret with its cipher.

mod api;
pub mod cipher;
mod discovery;
mod kubeconfig;
mod objects;

pub use api::{Api, Caller};
pub use discovery::discover;
pub use kubeconfig::{admin_kubeconfig, connect};
pub use objects::{StoredConfig, Upload};
