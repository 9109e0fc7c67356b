//! Runs the steps of a procedure: gate, journal, proof, rollback and resume. It names no procedure.
//!
//! `plan` and `gate` are pure. `run` reaches the world only through its [`Surroundings`].

mod calls;
mod gate;
mod plan;
pub mod preflight;
mod run;
mod step;
mod surroundings;

pub use gate::{Gate, first_of};
pub use plan::{Plan, Procedure, Runbook, Situation};
pub use run::{Ending, Run};
pub use step::{Step, Turn, Undo};
pub use surroundings::{LiveCluster, Surroundings, SystemClock};
