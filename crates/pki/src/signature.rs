//! Checking signatures, with the algorithms that Go accepts.

use aws_lc_rs::signature as aws;
use aws_lc_rs::signature::{UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::prelude::AlgorithmIdentifier;
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::{KeyKind, PublicKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureKind {
    Rsa(Hash),
    RsaPss(Hash),
    Ecdsa(Hash),
    Ed25519,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature was made by another key")]
    Mismatch,
    /// Go refuses it.
    #[error("{0}")]
    Refused(String),
    /// Go can check it, and our library cannot.
    #[error("{0}")]
    Uncheckable(String),
}

impl SignatureKind {
    pub(super) fn of_certificate(algorithm: &AlgorithmIdentifier) -> Result<Self, SignatureError> {
        let refused = |name: &str| Err(SignatureError::Refused(name.to_owned()));
        match algorithm.algorithm.to_id_string().as_str() {
            "1.2.840.113549.1.1.11" => Ok(Self::Rsa(Hash::Sha256)),
            "1.2.840.113549.1.1.12" => Ok(Self::Rsa(Hash::Sha384)),
            "1.2.840.113549.1.1.13" => Ok(Self::Rsa(Hash::Sha512)),
            "1.2.840.10045.4.3.2" => Ok(Self::Ecdsa(Hash::Sha256)),
            "1.2.840.10045.4.3.3" => Ok(Self::Ecdsa(Hash::Sha384)),
            "1.2.840.10045.4.3.4" => Ok(Self::Ecdsa(Hash::Sha512)),
            "1.3.101.112" => Ok(Self::Ed25519),
            "1.2.840.113549.1.1.10" => {
                let parameters = algorithm
                    .parameters
                    .as_ref()
                    .and_then(|any| RsaSsaPssParams::try_from(any).ok());
                let found = parameters.map(|found| {
                    (
                        found.hash_algorithm_oid().to_id_string(),
                        found.salt_length(),
                    )
                });
                match found.as_ref().map(|(hash, salt)| (hash.as_str(), salt)) {
                    Some(("2.16.840.1.101.3.4.2.1", 32)) => Ok(Self::RsaPss(Hash::Sha256)),
                    Some(("2.16.840.1.101.3.4.2.2", 48)) => Ok(Self::RsaPss(Hash::Sha384)),
                    Some(("2.16.840.1.101.3.4.2.3", 64)) => Ok(Self::RsaPss(Hash::Sha512)),
                    _ => refused("RSA-PSS with a salt whose length is not the hash's"),
                }
            }
            "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" | "1.2.840.10045.4.1" => refused("SHA-1"),
            "1.2.840.113549.1.1.4" => refused("MD5"),
            other => refused(&format!("the algorithm {other}")),
        }
    }

    pub fn verify(
        self,
        key: &PublicKey,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), SignatureError> {
        use Hash::{Sha256, Sha384, Sha512};
        let algorithm: &dyn VerificationAlgorithm = match (self, key.kind) {
            (Self::Rsa(Sha256), KeyKind::Rsa(_)) => {
                &aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY
            }
            (Self::Rsa(Sha512), KeyKind::Rsa(_)) => {
                &aws::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY
            }
            (Self::Rsa(_) | Self::RsaPss(_), KeyKind::Rsa(bits @ ..2048)) => {
                return Err(SignatureError::Uncheckable(format!(
                    "a signature of this kind by an RSA-{bits} key"
                )));
            }
            (Self::Rsa(Sha384), KeyKind::Rsa(_)) => &aws::RSA_PKCS1_2048_8192_SHA384,
            (Self::RsaPss(Sha256), KeyKind::Rsa(_)) => &aws::RSA_PSS_2048_8192_SHA256,
            (Self::RsaPss(Sha384), KeyKind::Rsa(_)) => &aws::RSA_PSS_2048_8192_SHA384,
            (Self::RsaPss(Sha512), KeyKind::Rsa(_)) => &aws::RSA_PSS_2048_8192_SHA512,
            (Self::Ecdsa(Sha256), KeyKind::P256) => &aws::ECDSA_P256_SHA256_ASN1,
            (Self::Ecdsa(Sha384), KeyKind::P256) => &aws::ECDSA_P256_SHA384_ASN1,
            (Self::Ecdsa(Sha512), KeyKind::P256) => &aws::ECDSA_P256_SHA512_ASN1,
            (Self::Ecdsa(Sha256), KeyKind::P384) => &aws::ECDSA_P384_SHA256_ASN1,
            (Self::Ecdsa(Sha384), KeyKind::P384) => &aws::ECDSA_P384_SHA384_ASN1,
            (Self::Ecdsa(Sha512), KeyKind::P384) => &aws::ECDSA_P384_SHA512_ASN1,
            (Self::Ecdsa(Sha256), KeyKind::P521) => &aws::ECDSA_P521_SHA256_ASN1,
            (Self::Ecdsa(Sha384), KeyKind::P521) => &aws::ECDSA_P521_SHA384_ASN1,
            (Self::Ecdsa(Sha512), KeyKind::P521) => &aws::ECDSA_P521_SHA512_ASN1,
            (Self::Ed25519, KeyKind::Ed25519) => &aws::ED25519,
            (Self::Ecdsa(_), KeyKind::P224) => {
                return Err(SignatureError::Uncheckable(
                    "a signature by an ECDSA-P224 key".to_owned(),
                ));
            }
            (_, KeyKind::Other) => {
                return Err(SignatureError::Refused(
                    "a key type other than RSA, NIST or Ed25519".into(),
                ));
            }
            _ => return Err(SignatureError::Mismatch),
        };
        UnparsedPublicKey::new(algorithm, &key.bits)
            .verify(message, signature)
            .map_err(|_| SignatureError::Mismatch)
    }
}
