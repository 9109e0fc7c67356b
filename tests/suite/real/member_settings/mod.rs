//! `members check`, `endpoints` and `status`.
