//! Backups.

pub mod inspect;
pub mod list;
pub mod objects;
pub mod pki;
pub mod restore_objects;
pub mod save;
pub mod verify;
