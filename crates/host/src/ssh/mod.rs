//! A machine at the other end of the system's `ssh`. It needs a POSIX shell and coreutils.

mod connection;
mod files;
mod hosts;
mod processes;
mod session;

pub use connection::Ssh;
pub use hosts::SshHosts;
pub use processes::Process;
pub use session::SshOptions;
