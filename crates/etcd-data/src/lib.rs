//! etcd's data as files: snapshots, what they hold, what is kept beside them, and the way back to a
//! data directory.

mod bolt;
mod contents;
mod data_directory;
mod digest;
mod encryption;
mod evidence;
mod file;
pub mod integrity;
mod live_keys;
mod metadata;
mod programs;
mod retention;
mod snapshot_store;
mod source;
mod wal;

pub use contents::{Contents, KUBERNETES_PREFIX, Tally, with_slash};
pub use data_directory::{Backend, DataDirectory, DataPaths, Effort, RaftSnapshot, Top, V2Content};
pub use digest::digest_at;
pub use encryption::{Identities, NewKey, Recipients, Writer, armored};
pub use evidence::{StoredData, logged_cluster_id, stored_revision};
pub use file::{Snapshot, Values, damaged, seal};
pub use live_keys::Entry;
pub use metadata::{Metadata, PKI_EXTENSION};
pub use programs::{SeedMember, Tool, ToolKind};
pub use retention::{Retention, Setback, history};
pub use snapshot_store::{Shelved, new_name, snapshot_store};
pub use source::Source;
pub use wal::{Log, LogPosition};
