//! Changes to a running cluster, one member at a time.
