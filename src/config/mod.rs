//! What users write: kubeadm's configs, and etcd members' settings.

pub mod encryption;
pub mod kubeadm;
pub mod member;
pub mod pod;
