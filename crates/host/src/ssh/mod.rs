//! A machine at the other end of the system's `ssh`. It needs a POSIX shell and coreutils.

mod connection;
mod files;
mod hosts;
mod session;

pub use connection::Ssh;
pub use hosts::SshHosts;
pub use session::SshOptions;
