//! Cluster folders, with no etcd running.

mod adopt;
mod apply_over_ssh;
mod bootstrap;
