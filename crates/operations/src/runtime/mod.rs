//! How a member's host is reached, how etcd is run there, and how its data is moved.

mod apply_program;
mod by_hand;
mod data;
mod deployment;
mod error;
mod host_checks;
mod over_ssh;
pub mod restart_mark;
mod service_manager;
mod static_pod;
pub mod systemd;
mod transport;

pub use apply_program::ApplyProgram;
pub use by_hand::ByHand;
pub use data::{CopiedDir, DataLayout, MemberData, SeedData, SeedEvidence};
pub use deployment::{Deployment, FileRole, HostFile, HostOperation, Service, fingerprint};
pub use error::RuntimeError;
pub use over_ssh::OverSsh;
pub use service_manager::Activation;
pub use transport::{DataPresence, Decommissioned, Task, TaskKind, Transport};
