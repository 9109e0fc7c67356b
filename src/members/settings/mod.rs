//! A member's settings, read as their real reader would.
