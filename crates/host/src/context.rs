//! What every command is told besides its own arguments.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use report::{Findings, Skipped};

use super::{Host, Memory};
use crate::files::Batch;

/// This says how far checks may look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// No other file is read, and no network is used.
    ConfigOnly,
    /// No network is used.
    Offline,
    Live,
}

impl Depth {
    /// Lists a check as skipped if it needs more than this.
    pub fn skips(self, needed: Self, check: &str) -> Findings {
        match self {
            _ if self >= needed => Findings::default(),
            Self::ConfigOnly => Findings::skipped(check, "--config-only"),
            _ => {
                let skipped = Skipped {
                    check: check.to_owned(),
                    reason: "--offline".to_owned(),
                    needs_network: true,
                };
                Findings {
                    skipped: vec![skipped],
                    ..Findings::default()
                }
            }
        }
    }
}

/// This says how etcd's members are compared with each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Comparison {
    /// They are compared by what they say of themselves.
    #[default]
    Quick,
    /// They are also compared by a hash, for which each reads all its keys.
    Deep,
}

#[derive(Clone)]
pub struct Context {
    pub host: Rc<dyn Host>,
    pub depth: Depth,
    pub comparison: Comparison,
    /// This is for one endpoint or request.
    pub timeout: Duration,
    /// This is the time that everything is checked at.
    pub now: Timestamp,
    /// These are the proxy variables of our environment, which kubeadm would copy into a manifest.
    pub proxy_variables: Vec<(String, String)>,
}

impl Context {
    /// Returns an offline context, on a host that is all in memory.
    pub fn in_memory(host: Memory, now: Timestamp) -> Self {
        Self {
            host: Rc::new(host),
            depth: Depth::Offline,
            comparison: Comparison::Quick,
            timeout: Duration::ZERO,
            now,
            proxy_variables: Vec::new(),
        }
    }

    /// Returns the same host as it will be once the batch is written.
    pub fn after(&self, batch: &Batch) -> Self {
        Self {
            host: Rc::new(Memory::with(batch, Some(self.host.clone()))),
            ..self.clone()
        }
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at {}", self.depth, self.now)
    }
}
