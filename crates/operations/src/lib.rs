//! Changes to an etcd cluster: the cluster directory, the engine, the procedures, and the ways to reach a host.

pub mod round_trip;
pub mod pod_checks;
pub mod snapshot;
pub mod engine;
pub mod procedures;
pub mod runtime;
pub mod cluster_dir;
