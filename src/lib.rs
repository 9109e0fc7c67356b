//! A companion to kubeadm for clusters whose etcd is external.
//!
//! The interface is the command line. What this library exports is for the program and its tests,
//! and may change at any time. docs/development/architecture.md describes the crates below it.

mod cli;
pub mod commands;

pub use cli::{check_syntax, run, run_on};
