//! The commands for the etcd hosts.

pub mod adopt;
pub mod change;
pub mod check;
pub mod defrag;
pub mod endpoints;
pub mod new_directory;
pub mod restore;
pub mod signing;
pub mod status;
