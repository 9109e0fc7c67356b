//! Tests of the built program. `offline` needs nothing installed; `real` needs what
//! scripts/fetch-tools brings.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod offline;
#[cfg(feature = "real-programs")]
mod real;
