//! The bootstrap token and the certificate key in a config.

use kubernetes_client::{CertificateKey, Token};
use report::Located;

use super::fields::{Fields, Objection, object};

const NEW_TOKEN: &str = "copy it again from kubeadm token create";

pub(super) fn token(text: &str) -> Result<Token, Objection> {
    text.parse()
        .or_else(|problem: &str| object(problem, NEW_TOKEN))
}

pub(super) fn certificate_key(fields: &mut Fields, path: &str) -> Option<CertificateKey> {
    let Located { value, location } = fields.text(path)?;
    match value.parse() {
        Ok(key) => Some(key),
        Err(problem) => {
            fields.add(CertificateKey::malformed(path, &problem).at(&location));
            None
        }
    }
}
