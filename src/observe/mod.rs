//! Gathers the facts. Nothing is judged here.

mod cluster_state;
pub mod expiry;
pub mod external_etcd;
pub mod kubernetes;
pub mod members;
pub mod node_certificates;
pub mod node_pki;
pub mod pod_files;
mod tunnel;

pub use cluster_state::{ClusterState, HEALTH_PREFIX, MemberState, PeerCall, Survey, Target};
