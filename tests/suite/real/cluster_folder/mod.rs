//! Cluster folders and rolling changes, on real etcd.

mod by_hand;
mod cluster;
mod failures;
mod format_1;
mod journey;
mod kills;
mod network;
mod over_ssh;
mod own_layouts;
mod repairs;
mod set_up;
