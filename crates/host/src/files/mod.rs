//! This machine's disk: bounded reads, text, locks, and writes that are whole or absent.

mod batch;
mod commit;
mod lock;
mod partial;
mod read;
mod text;

pub use batch::{Backup, Batch, Changes, Effect, Entry, FileMode};
pub use commit::{WriteError, commit, interrupted};
pub use lock::{Lock, LockMode};
pub use partial::{PartialFile, remove, rename, replace};
pub use read::{MAX_FILE_BYTES, ReadError, read, read_named};
pub use text::{Encoding, Text, unreadable, utf8};
