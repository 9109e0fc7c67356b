//! Rules by subject. Each turns what was observed into findings.

pub mod certificates;
pub mod disk;
pub mod drift;
pub mod endpoint;
pub mod etcd_files;
pub mod etcd_live;
pub mod node_pki;
pub mod secret;
