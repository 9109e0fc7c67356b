//! Runs the steps of a procedure: gate, journal, proof, rollback and resume. It names no procedure.
//!
//! `runbook`, `gate` and `staleness` are pure. A [`Run`] reaches the world only through its
//! [`Env`].

mod api_server;
mod calls;
mod cluster;
mod control_planes;
mod env;
mod execution;
mod gate;
mod gate_addresses;
mod host_locks;
mod host_survey;
mod hosts;
mod lock;
mod planning;
pub mod preflight;
mod procedure;
mod proof;
mod record;
mod repair_guards;
mod run;
mod runbook;
mod safety_snapshot;
mod situation;
pub mod staleness;
mod step;

pub use api_server::{ApiServer, ClientSettings};
pub use calls::fix_for;
pub use cluster::{Cluster, LiveCluster};
pub use control_planes::{ConfigEdit, ControlPlanes, SshControlPlanes};
pub use env::Env;
pub use execution::Ending;
pub use gate::{Gate, first_of};
pub use host_survey::{HostState, HostSurvey, has_open_port};
pub use planning::Engine;
pub use procedure::{Procedure, Scope};
pub use repair_guards::{doubt_about_quorum, refuse_later_cluster};
pub use run::{Run, Summary};
pub use runbook::{Plan, PlannedStep, Runbook};
pub use safety_snapshot::snapshot_identities;
pub use situation::Situation;
pub use step::{Description, Proof, Rollback, Step, Turn};
