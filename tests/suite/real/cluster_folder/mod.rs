//! Cluster folders and rolling changes, on real etcd.

mod by_hand;
mod cluster;
mod failures;
mod format_1;
mod journey;
mod kills;
mod set_up;
