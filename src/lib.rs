//! A companion to kubeadm for clusters whose etcd is external.
//!
//! The interface is the command line. The library exports only its entry point.
#![deny(missing_docs)]

mod checks;
mod cli;
mod cluster;
mod codes;
mod context;
mod etcd;
mod files;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod input;
mod kubeadm;
mod members;
mod node;
mod pki;
mod proxy;
mod report;
mod words;
mod written;
mod yaml;

pub use cli::run;
