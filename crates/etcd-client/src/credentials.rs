//! What a client shows to etcd, whom it trusts, and where it calls from.

use net::Dialer;
use pki::{Certificate, Identity, PublicKey};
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
    /// A server that proves this key is trusted, whatever the dates and names of its certificate.
    pub pinned: Option<PublicKey>,
    pub identity: Option<Identity>,
    pub login: Option<Login>,
    /// The address is part of who the caller is, since a peer port checks it against the
    /// certificate.
    pub dialer: Dialer,
}
