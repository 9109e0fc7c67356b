//! Single objects out of a snapshot: their names, and the way back through the API server.
//!
//! `reading` takes them out, `plan` holds them against the cluster, and `creation` sends them.

mod creation;
mod definitions;
mod listing;
mod name;
mod plan;
mod printing;
mod reading;
mod remade;
mod step;
mod volumes;

pub use creation::Outcome;
pub use listing::{Listing, MOST_NAMES};
pub use name::{ObjectName, Selection};
pub use plan::{Plan, Planner};
pub use printing::SecretData;
pub use reading::Reader;
pub use step::Step;
