//! Certificates and keys: load, verify by the rules of Go's `crypto/x509`, and issue.

mod certificate;
mod constraints;
mod go_parser;
mod issue;
mod issue_error;
mod key;
mod key_kind;
mod name;
mod pem;
mod pem_text;
mod policies;
mod policy_chain;
mod rsa;
mod san;
mod signature;
mod verify;

use aws_lc_rs::rand;
pub use certificate::{Certificate, Usage};
pub use issue::{Authority, Profile, Validity, signing_request};
pub use issue_error::IssueError;
pub use key::{PrivateKey, PublicKey, generate_keys};
pub use key_kind::{Algorithm, KeyKind};
pub use name::Name;
pub use pem::{
    LoadError, bundle, load_ca_bundle, load_certificates, load_private_key, load_public_keys,
    load_signing_key,
};
pub use san::San;
pub use signature::{Hash, SignatureError, SignatureKind};
pub use verify::{ChainFault, MAX_CHAIN_LENGTH, Problem, Verdict, verify};

#[derive(Debug, thiserror::Error)]
#[error("the system's random number generator failed")]
pub struct NoRandomness;

pub fn random_bytes<const LENGTH: usize>() -> Result<[u8; LENGTH], NoRandomness> {
    let mut bytes = [0; LENGTH];
    rand::fill(&mut bytes).map_err(|_| NoRandomness)?;
    Ok(bytes)
}

pub fn sha256(bytes: &[u8]) -> impl AsRef<[u8]> + use<> {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes)
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(sha256(bytes))
}

/// This is a certificate, its intermediates and its key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub leaf: Certificate,
    pub intermediates: Vec<Certificate>,
    pub key: PrivateKey,
}

impl Identity {
    /// Returns None if the chain is empty.
    pub fn new(chain: &[Certificate], key: PrivateKey) -> Option<Self> {
        let (leaf, intermediates) = chain.split_first()?;
        Some(Self {
            leaf: leaf.clone(),
            intermediates: intermediates.to_vec(),
            key,
        })
    }

    pub fn chain(&self) -> Vec<Certificate> {
        std::iter::once(&self.leaf)
            .chain(&self.intermediates)
            .cloned()
            .collect()
    }
}

pub fn system_roots() -> Vec<Certificate> {
    static ROOTS: std::sync::LazyLock<Vec<Certificate>> = std::sync::LazyLock::new(|| {
        rustls_native_certs::load_native_certs()
            .certs
            .iter()
            .flat_map(|der| Certificate::from_der(der))
            .collect()
    });
    ROOTS.clone()
}
