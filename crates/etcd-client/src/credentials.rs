//! What a client shows to etcd, and whom it trusts.

use pki::{Certificate, Identity};
use secrecy::SecretString;

#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub password: SecretString,
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// None means the system's roots.
    pub roots: Option<Vec<Certificate>>,
    pub identity: Option<Identity>,
    pub login: Option<Login>,
}
