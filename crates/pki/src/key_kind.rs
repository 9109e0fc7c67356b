//! The kinds of key that we read, and those that we make.

use std::fmt;
use std::str::FromStr;

use x509_parser::prelude::SubjectPublicKeyInfo;

/// These are the key types that kubeadm makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    #[default]
    Rsa2048,
    Rsa3072,
    Rsa4096,
    EcdsaP256,
    EcdsaP384,
}

impl Algorithm {
    pub const ALL: [Self; 5] = [
        Self::Rsa2048,
        Self::Rsa3072,
        Self::Rsa4096,
        Self::EcdsaP256,
        Self::EcdsaP384,
    ];

    pub fn kind(self) -> KeyKind {
        match self {
            Self::Rsa2048 => KeyKind::Rsa(2048),
            Self::Rsa3072 => KeyKind::Rsa(3072),
            Self::Rsa4096 => KeyKind::Rsa(4096),
            Self::EcdsaP256 => KeyKind::P256,
            Self::EcdsaP384 => KeyKind::P384,
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind().fmt(f)
    }
}

/// It takes kubeadm's names.
impl FromStr for Algorithm {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL
            .into_iter()
            .find(|algorithm| algorithm.to_string() == name);
        found.ok_or_else(|| {
            format!(
                "expected one of {}",
                Self::ALL.map(|algorithm| algorithm.to_string()).join(", ")
            )
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Rsa(usize),
    /// Go checks signatures by it, and makes no handshake with it.
    P224,
    P256,
    P384,
    P521,
    Ed25519,
    Other,
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rsa(bits) => write!(f, "RSA-{bits}"),
            Self::P224 => f.write_str("ECDSA-P224"),
            Self::P256 => f.write_str("ECDSA-P256"),
            Self::P384 => f.write_str("ECDSA-P384"),
            Self::P521 => f.write_str("ECDSA-P521"),
            Self::Ed25519 => f.write_str("Ed25519"),
            Self::Other => f.write_str("an unsupported type"),
        }
    }
}

impl KeyKind {
    pub(super) fn of(info: &SubjectPublicKeyInfo) -> Self {
        let curve = info
            .algorithm
            .parameters
            .as_ref()
            .and_then(|any| any.as_oid().ok())
            .map(|oid| oid.to_id_string());
        match (
            info.parsed(),
            info.algorithm.algorithm.to_id_string().as_str(),
            curve.as_deref(),
        ) {
            (Ok(x509_parser::public_key::PublicKey::RSA(key)), ..) => {
                let mut bytes = key.modulus.iter().skip_while(|&&byte| byte == 0);
                Self::Rsa(
                    bytes.next().map_or(0, |top| top.ilog2() as usize + 1) + 8 * bytes.count(),
                )
            }
            (_, "1.3.101.112", _) => Self::Ed25519,
            (_, _, Some("1.2.840.10045.3.1.7")) => Self::P256,
            (_, _, Some("1.3.132.0.33")) => Self::P224,
            (_, _, Some("1.3.132.0.34")) => Self::P384,
            (_, _, Some("1.3.132.0.35")) => Self::P521,
            _ => Self::Other,
        }
    }
}
