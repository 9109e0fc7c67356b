//! What a restore and a recovery share: one member starts a new cluster, and the others join it
//! empty.

mod abandon;
mod build_seed_data;
mod choose_survivor;
mod left_out;
mod open_cluster;
mod readiness;
mod recheck;
mod runbook;
mod save_survivor;
mod seed;
mod start_seed;
mod stop_cluster;
mod work_directory;

pub use abandon::abandon_if_possible;
pub use build_seed_data::SnapshotFile;
pub use choose_survivor::no_survivor;
pub use readiness::{DataToRestore, check_readiness};
pub use recheck::{begin_anew, recheck};
pub use runbook::{DataSource, is_same_repair, runbook, without_flag};
pub use seed::{choose_seed, seed_version};
