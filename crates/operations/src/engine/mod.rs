//! Runs the steps of a procedure: gate, journal, proof, rollback and resume. It names no procedure.
//!
//! `plan`, `gate` and `currency` are pure. `run` reaches the world only through its [`Surroundings`].

mod api_server;
mod calls;
mod control_planes;
pub mod currency;
mod gate;
mod hosts;
mod lock;
mod plan;
pub mod preflight;
mod record;
mod run;
mod step;
mod surroundings;

pub use api_server::{ApiServer, ClientSettings};
pub use calls::fix_for;
pub use control_planes::ConfigEdit;
pub use control_planes::{ControlPlanes, SshControlPlanes};
pub use gate::{Gate, first_of};
pub use plan::{DataMoved, Plan, Procedure, Runbook, Situation};
pub use run::{Ending, Run};
pub use step::{Step, Turn, Undo};
pub use surroundings::{Clock, Cluster};
pub use surroundings::{LiveCluster, Surroundings, SystemClock};
