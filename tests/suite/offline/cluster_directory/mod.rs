//! Cluster directories, with no etcd running.

mod adopt;
mod bootstrap;
