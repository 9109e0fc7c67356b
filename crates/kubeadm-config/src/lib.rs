//! kubeadm's configs and releases, the API server's Pod, and the table of certificates.

pub mod certs;
pub mod encryption;
pub mod kubeadm;
pub mod pod;
