//! The Kubernetes API: kubeconfigs, discovery, kubeadm's ConfigMap, and the Secret with its cipher.

mod any_object;
mod api;
pub mod at_rest;
pub mod cipher;
mod discovery;
mod join_findings;
mod kubeconfig;
mod objects;
mod protobuf;
mod secrets;
pub mod stored;
mod stored_object;
mod transport;

pub use any_object::{ObjectPath, Rejection, Write};
pub use api::{Api, Credential};
pub use discovery::{Pin, TokenDiscovery};
pub use kubeconfig::Reader;
pub use objects::{StoredConfig, Upload};
pub use secrets::{CertificateKey, Token};
pub use stored_object::{Field, Owner, StoredObject, fields};
pub use transport::Reach;
