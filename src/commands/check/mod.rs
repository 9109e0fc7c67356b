//! `check`: the checks of `prepare`, then for a cluster that already runs, its API server, drift and
//! whether a join would work.
//!
//! Start at `inputs.rs`.

mod inputs;
mod join;
mod nodes;
mod running_node;
mod upgrade;

pub use inputs::Check;
pub use nodes::settings_to_compare;
