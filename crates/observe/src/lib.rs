//! Gathers the facts. Nothing is checked here.

mod cluster_state;
mod comparison;
pub mod encryption;
pub mod expiry;
pub mod external_etcd;
mod inconsistency;
pub mod kubeconfigs;
pub mod kubernetes;
pub mod members;
pub mod node_certificates;
pub mod node_pki;
pub mod pod_files;
mod silence;
mod survey;
mod tunnel;
pub mod voters;

pub use cluster_state::{ClusterState, MemberState, PeerCall, Standing, View, leads_to};
pub use inconsistency::{Inconsistency, distinct};
pub use survey::{HEALTH_PREFIX, Reach, Survey, Target};
