//! One file a command. Each joins the stages: read, observe, check, plan, apply, report.
//!
//! A command hands each stage's findings to the report, and goes on only if the policy accepts
//! them.

pub mod check;
pub mod check_expiration;

mod configs;
pub mod download_certs;
pub mod etcd_access;
pub mod expiry_for_kubeadm;
pub mod generate_csr;
pub mod members;
pub mod prepare;
mod writing;

pub mod renew;
pub mod snapshot;
pub mod sync_endpoints;
pub mod this_node;

pub mod consent;
pub mod upload_certs;

pub use configs::{CheckedConfig, read_config};
pub use writing::{Mode, apply};
