//! Cluster folders and rolling changes.
