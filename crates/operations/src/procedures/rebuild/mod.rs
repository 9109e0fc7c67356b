//! What a restore and a recovery share: one member starts a new cluster, and the others join it
//! empty.

mod build_seed_data;
mod open_cluster;
mod recheck;
mod runbook;
mod save_survivor;
mod start_seed;
mod work_directory;

pub use build_seed_data::SnapshotFile;
pub use recheck::recheck;
pub use runbook::{DataSource, runbook, without_flag};
pub use save_survivor::no_survivor;
