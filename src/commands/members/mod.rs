//! The commands for the etcd hosts.

pub mod change;
pub mod check;
pub mod endpoints;
pub mod new_folder;
pub mod status;
