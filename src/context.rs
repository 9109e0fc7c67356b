//! What every command is told besides its own arguments.

use std::time::Duration;

use jiff::Timestamp;

use crate::files::Root;
use crate::report::Report;

/// How far checks may look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// No other file, no network.
    ConfigOnly,
    /// No network.
    Offline,
    Live,
}

#[derive(Clone, Debug)]
pub struct Context {
    pub root: Root,
    pub depth: Depth,
    /// For one endpoint or request.
    pub timeout: Duration,
    /// The time that everything is judged at.
    pub now: Timestamp,
}

impl Context {
    /// Whether a check that needs this depth may run. If not, it is listed as skipped.
    pub fn allows(&self, needed: Depth, check: &str, report: &mut Report) -> bool {
        if self.depth < needed {
            report.skip(check, if self.depth == Depth::ConfigOnly { "--config-only" } else { "--offline" });
        }
        self.depth >= needed
    }
}
