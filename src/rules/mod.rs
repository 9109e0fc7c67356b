//! Facts in, findings out. Nothing here touches a file, a socket, the environment or a clock.

pub mod advice;
pub mod certificates;
pub mod defrag;
pub mod drift;
pub mod encryption;
pub mod endpoint;
pub mod etcd_files;
pub mod expiry;
pub mod external_etcd;
pub mod kubeconfigs;
pub mod live_etcd;
pub mod members;
pub mod membership;
pub mod node_pki;
pub mod one_cluster;
pub mod pod_files;
pub mod pod_flags;
pub mod proxied;
pub mod renewal;
pub mod secret;
pub mod signed;
pub mod snapshot_source;
pub mod space;
pub mod status;
pub mod upgrade;
pub mod voters;
