//! Codes.

codes! {}
