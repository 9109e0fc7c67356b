//! Cluster folders, with no etcd running.

mod adopt;
mod bootstrap;
