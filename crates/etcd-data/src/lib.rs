//! etcd's data as files: snapshots, what they hold, what is kept beside them, and the way back to a data folder.

mod evidence;
mod bolt;
mod contents;
mod data_folder;
mod encryption;
mod file;
mod metadata;
mod programs;
mod shelf;
mod wal;

pub use contents::{Contents, KUBERNETES_PREFIX, Tally};
pub use data_folder::{Backend, DataFolder, DataPaths, Effort, RaftSnapshot, Top};
pub use encryption::{Identities, Recipients, Writer};
pub use file::{Snapshot, seal};
pub use metadata::Metadata;
pub use programs::{Founder, Tool};
pub use shelf::{Shelved, new_name, outdated, shelf};
pub use wal::Log;
pub use evidence::{logged_cluster_id, stored_revision};
pub use wal::{LogPosition};
