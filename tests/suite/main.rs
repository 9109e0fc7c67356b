//! Tests of the built program. `offline` needs nothing installed; `real` needs what scripts/fetch-tools brings.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

#[cfg_attr(not(feature = "real-programs"), allow(dead_code, unused_imports))]
mod lab;
mod offline;
#[cfg(feature = "real-programs")]
mod real;
