//! A companion to kubeadm for clusters whose etcd is external.
//!
//! The interface is the command line. The library exports only its entry point. docs/architecture.md has the layers.
#![deny(missing_docs)]

mod certs;
mod cli;
mod codes;
mod commands;
mod config;
mod engine;
mod etcd;
mod files;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod kubernetes;
mod net;
mod observe;
mod pki;
mod procedures;
mod report;
mod rules;
mod runtime;
mod site;
mod snapshot;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

pub use cli::run;
