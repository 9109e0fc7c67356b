//! `prepare`, which takes the place of kubeadm's certs phase. `check` and `--dry-run` take the same
//! path, and stop earlier.
//!
//! Start at `first_node.rs`. `joining_node.rs` takes the same steps after it has downloaded the
//! shared files.

mod certificates;
mod etcd;
mod first_node;
mod from_backup;
mod joining_node;
mod preparation;
mod requests;
mod single_part;

pub use from_backup::FromBackup;
pub use joining_node::worker_join;
pub use preparation::{Extent, Preparation};
