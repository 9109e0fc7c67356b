//! The engine and the procedures, on a cluster, hosts and a clock in memory. Real etcd judges them in `tests/suite`.

mod cluster;
mod model;
mod tables;
mod world;
