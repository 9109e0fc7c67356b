//! Files and programs on a machine: this one, one behind ssh, or one in memory.

pub mod clock;
mod context;
mod error;
pub mod files;
mod host;
mod local;
mod lookups;
mod memory;
mod process_group;
mod processes;
mod ranges;
mod ssh;
mod tether;

pub use context::{Comparison, Context, Depth};
pub use error::HostError;
pub use host::{DirEntry, Host, Program, Room, Stat};
pub use local::Local;
pub use memory::Memory;
pub use process_group::filter;
pub use processes::Process;
pub use ranges::Ranges;
pub use ssh::{Ssh, SshHosts, SshOptions};
pub use tether::Tether;
