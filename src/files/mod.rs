//! The one place that reads and writes files.

mod batch;
mod lock;
mod read;
mod root;
mod stream;

pub use batch::{Batch, Effect, Mode, WriteError, interrupted};
pub use lock::{Lock, Patience};
pub use read::{ReadError, mode_of, read, read_if_present, read_named};
pub use root::Root;
pub use stream::Stream;
