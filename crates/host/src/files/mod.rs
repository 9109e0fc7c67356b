//! This machine's disk: bounded reads, text, locks, and writes that are whole or absent.

mod batch;
mod commit;
mod lock;
mod new_directories;
mod partial;
mod read;
mod text;
mod write_error;

pub use batch::{Backup, Batch, Changes, Effect, Entry, FileMode};
pub use commit::{commit, interrupted};
pub use lock::{Lock, LockMode};
pub(crate) use partial::create_private;
pub use partial::{PartialFile, remove, rename, replace};
pub use read::{MAX_FILE_BYTES, ReadError, read, read_named};
pub use text::{Encoding, Text, unreadable, utf8};
pub use write_error::WriteError;
