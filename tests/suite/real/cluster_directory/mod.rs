//! Cluster directories and rolling changes, on real etcd.

mod ansible;
mod automation;
mod bastion;
mod by_hand;
mod cluster;
mod control_planes;
mod failures;
mod fixes;
mod format_1;
mod format_2;
mod guides;
mod journey;
mod kills;
mod migrate;
mod neighbours;
mod network;
mod newer_releases;
mod over_ssh;
mod own_layouts;
mod repairs;
mod restart_and_upgrade;
mod secrets_at_rest;
mod set_up;
mod signing;
mod stopped_over_ssh;
mod writer;
