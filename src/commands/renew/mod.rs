//! `renew`: new certificates for the keys that a node already has.
//!
//! Keeping the key changes one file a certificate, so a running program never meets a pair that
//! does not match. Start at `renewal.rs`.

mod issuing;
mod renewal;
mod restart;

pub use issuing::{Manner, Method};
pub use renewal::Renewal;
