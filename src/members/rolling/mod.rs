//! Changes to a running cluster, one member at a time.
//!
//! `live` observes. `plan` and `gate` are pure: they say which steps are left, and whether the next one is safe.
//! `runner` takes the steps, and notes the one under way in the `journal`.

mod account;
mod change;
mod gate;
mod goal;
mod hook;
mod journal;
mod live;
mod membership;
mod plan;
mod proposal;
mod restart;
mod runner;
mod snapshot;
mod start;
mod step;

pub use goal::Goal;
pub use hook::Hook;
pub use proposal::Consent;
pub use start::{Request, run};
