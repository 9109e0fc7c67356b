//! The etcd hosts: their settings, the cluster folder, and rolling changes.

pub mod checks;
pub mod folder;
pub mod rolling;
pub mod settings;
