//! Gathers the facts. Nothing is checked here.

pub mod api_clients;
pub mod api_server;
pub mod api_server_access;
mod cluster_state;
mod comparison;
pub mod components;
pub mod encryption;
pub mod expiry;
pub mod external_etcd;
pub mod identity;
mod inconsistency;
pub mod kubeconfigs;
pub mod kubernetes;
pub mod members;
pub mod node_certificates;
pub mod node_pki;
pub mod pod_files;
pub mod pod_log;
pub mod pod_pairs;
mod silence;
pub mod static_pods;
pub mod stored_values;
mod survey;
mod tunnel;
pub mod voters;

pub use cluster_state::{ClusterState, MemberState, PeerCall, Standing, View, leads_to};
pub use inconsistency::{Inconsistency, distinct};
pub use survey::{HEALTH_PREFIX, Reach, Survey, Target};
