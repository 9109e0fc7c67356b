//! Changes to an etcd cluster: the cluster directory, the engine, the procedures, and the ways to
//! reach a host.

pub mod cluster_dir;
pub mod components;
pub mod engine;
pub mod pod_checks;
pub mod procedures;
pub mod round_trip;
pub mod runtime;
pub mod snapshot;
