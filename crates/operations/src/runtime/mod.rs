//! How a member's host is reached, how etcd is run there, and how its data is moved.

mod apply_program;
mod by_hand;
mod data;
mod data_layout;
mod deployment;
mod error;
mod host_checks;
mod host_lock;
mod member_data;
mod over_ssh;
mod ownership;
pub mod restart_mark;
mod service_manager;
mod static_pod;
pub mod systemd;
mod transport;
mod workshop;

pub use apply_program::ApplyProgram;
pub use by_hand::ByHand;
pub use data_layout::DataLayout;
pub use deployment::{Deployment, FileRole, HostFile, HostOperation, Service, fingerprint};
pub use error::RuntimeError;
pub use host_lock::HostLock;
pub use member_data::{MemberData, Revisions, SeedData, SeedEvidence, SeedOrder, SurvivorCopy};
pub use over_ssh::OverSsh;
pub use ownership::Ownership;
pub use service_manager::Activation;
pub use transport::{Decommissioned, SeenHost, SharedFile, Task, TaskKind, Transport};
