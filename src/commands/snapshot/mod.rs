//! Backups.

pub mod inspect;
pub mod list;
pub mod save;
