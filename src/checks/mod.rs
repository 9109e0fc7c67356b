//! Rules by subject. Each turns what was observed into findings.

pub mod certificates;
pub mod endpoint;
