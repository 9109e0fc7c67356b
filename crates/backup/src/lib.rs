//! A backup as Kubernetes needs it: the control plane's files beside a snapshot, the proof that the
//! two fit, and single objects out of a snapshot.

mod archive;
mod collection;
mod new_node;
pub mod objects;
mod survey;
mod trial_restore;
mod verification;

pub use archive::PkiArchive;
pub use collection::{Collected, ControlPlane};
pub use new_node::{CONFIG_PATH, NewNode};
pub use verification::{Verification, Verified};
