//! The engine and the procedures, on a cluster, hosts and a clock in memory. Real etcd checks them
//! in `tests/suite`.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod api_servers;
mod calls;
mod cluster;
mod data;
mod defrag;
mod faults;
mod hosts;
mod interrupted_repairs;
mod long_changes;
mod machine;
mod model;
mod operator_disk;
mod repairs;
mod stacked;
mod tables;
mod world;
mod writes;
