//! The cluster folder.
