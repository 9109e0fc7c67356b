//! The engine and the procedures, on a cluster, hosts and a clock in memory. Real etcd checks them
//! in `tests/suite`.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod cluster;
mod model;
mod operator_disk;
mod tables;
mod world;
