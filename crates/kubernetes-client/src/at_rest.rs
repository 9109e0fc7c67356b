//! How the API server encrypts what it stores, and whether a key opens a stored value.

use std::fmt;

use aws_lc_rs::iv::FixedLength;
use aws_lc_rs::{aead, cipher};
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretSlice};

use crate::stored::PROTOBUF_START;

const ENCRYPTED: &str = "k8s:enc:";
/// Anything longer, or not printable, is taken for a part of the value and never shown.
const LONGEST_NAME: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provider {
    AesCbc,
    AesGcm,
    Secretbox,
    KmsV1,
    KmsV2,
}

impl Provider {
    const ALL: [Self; 5] = [
        Self::AesCbc,
        Self::AesGcm,
        Self::Secretbox,
        Self::KmsV1,
        Self::KmsV2,
    ];

    /// Returns its field in a provider config.
    pub fn name(self) -> &'static str {
        match self {
            Self::AesCbc => "aescbc",
            Self::AesGcm => "aesgcm",
            Self::Secretbox => "secretbox",
            Self::KmsV1 | Self::KmsV2 => "kms",
        }
    }

    pub fn is_kms(self) -> bool {
        matches!(self, Self::KmsV1 | Self::KmsV2)
    }

    fn strip(self, value: &[u8]) -> Option<&[u8]> {
        let version = if self == Self::KmsV2 {
            b":v2:"
        } else {
            b":v1:"
        };
        value
            .strip_prefix(ENCRYPTED.as_bytes())?
            .strip_prefix(self.name().as_bytes())?
            .strip_prefix(version)
    }
}

/// This is what the start of a stored value says about it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sealing {
    Plain,
    /// It holds the name of the key, or of the KMS plugin.
    By(Provider, String),
    Unknown,
}

impl Sealing {
    pub fn of(value: &[u8]) -> Self {
        let named = |provider: Provider| {
            let rest = provider.strip(value)?;
            let name = rest.get(
                ..rest
                    .iter()
                    .take(LONGEST_NAME + 1)
                    .position(|byte| *byte == b':')?,
            )?;
            let name = str::from_utf8(name)
                .ok()
                .filter(|name| !name.contains(char::is_control))?;
            Some(Self::By(provider, name.to_owned()))
        };
        if value.starts_with(ENCRYPTED.as_bytes()) {
            Provider::ALL
                .into_iter()
                .find_map(named)
                .unwrap_or(Self::Unknown)
        } else {
            Self::Plain
        }
    }

    /// Returns the key as `PROVIDER:NAME`, or None for a value that is not encrypted.
    pub fn key(&self) -> Option<String> {
        match self {
            Self::Plain => None,
            Self::By(provider, name) => Some(format!("{}:{name}", provider.name())),
            Self::Unknown => Some("unknown".to_owned()),
        }
    }
}

impl fmt::Display for Sealing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.write_str("not encrypted"),
            Self::By(Provider::KmsV1, name) => write!(f, "encrypted by the KMS v1 plugin {name:?}"),
            Self::By(Provider::KmsV2, name) => write!(f, "encrypted by the KMS v2 plugin {name:?}"),
            Self::By(provider, name) => {
                write!(f, "encrypted with the {} key {name:?}", provider.name())
            }
            Self::Unknown => f.write_str("encrypted by a provider that is not known here"),
        }
    }
}

/// The variants go from worst to best. The API server tries each key until one opens the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The value names another provider or key.
    Other,
    WrongSecret,
    /// The name fits. Only its plugin opens what KMS has sealed.
    Untried,
    Opens,
}

/// This is a key of a provider config, or a KMS plugin.
#[derive(Clone, Debug)]
pub struct Key {
    pub provider: Provider,
    pub name: String,
    /// This is empty for KMS.
    pub secret: SecretSlice<u8>,
}

impl Key {
    /// `path` is the value's key in etcd, which aesgcm authenticates.
    pub fn fit(&self, path: &[u8], value: &[u8]) -> Fit {
        match self.sealed_part(value) {
            None => Fit::Other,
            Some(_) if self.provider.is_kms() => Fit::Untried,
            Some(_) if self.open(path, value).is_some() => Fit::Opens,
            Some(_) => Fit::WrongSecret,
        }
    }

    /// Returns the object that a stored value holds, if this key opens it.
    pub fn open(&self, path: &[u8], value: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let sealed = self.sealed_part(value)?;
        let secret = self.secret.expose_secret();
        match self.provider {
            Provider::AesCbc => open_cbc(secret, sealed),
            Provider::AesGcm => open_gcm(secret, path, sealed),
            Provider::Secretbox => open_secretbox(secret, sealed),
            Provider::KmsV1 | Provider::KmsV2 => None,
        }
    }

    /// Tells whether each of the two opens what the other has sealed.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.provider == other.provider
            && self.name == other.name
            && self.secret.expose_secret() == other.secret.expose_secret()
    }

    fn sealed_part<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        self.provider
            .strip(value)?
            .strip_prefix(self.name.as_bytes())?
            .strip_prefix(b":")
    }
}

fn open_gcm(secret: &[u8], path: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let sizes = [&aead::AES_128_GCM, &aead::AES_192_GCM, &aead::AES_256_GCM];
    let key = aead::LessSafeKey::new(
        sizes
            .into_iter()
            .find_map(|size| aead::UnboundKey::new(size, secret).ok())?,
    );
    let (nonce, rest) = sealed.split_first_chunk()?;
    let mut text = Zeroizing::new(rest.to_vec());
    let length = key
        .open_in_place(
            aead::Nonce::assume_unique_for_key(*nonce),
            aead::Aad::from(path),
            &mut text,
        )
        .ok()?
        .len();
    text.truncate(length);
    Some(text)
}

fn open_secretbox(secret: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (nonce, rest) = sealed.split_first_chunk::<24>()?;
    let key = XSalsa20Poly1305::new_from_slice(secret).ok()?;
    key.decrypt(nonce.into(), rest).ok().map(Zeroizing::new)
}

/// CBC proves nothing by itself, so the result must look like an object: protobuf, CBOR or text.
fn open_cbc(secret: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let size = match secret.len() {
        16 => &cipher::AES_128,
        24 => &cipher::AES_192,
        _ => &cipher::AES_256,
    };
    let key = cipher::PaddedBlockDecryptingKey::cbc_pkcs7(
        cipher::UnboundCipherKey::new(size, secret).ok()?,
    )
    .ok()?;
    let (start, rest) = sealed
        .split_first_chunk::<16>()
        .filter(|(_, rest)| !rest.is_empty())?;
    let mut text = Zeroizing::new(rest.to_vec());
    let plain = key
        .decrypt(
            &mut text,
            cipher::DecryptionContext::Iv128(FixedLength::from(start)),
        )
        .ok()?;
    (plain.starts_with(PROTOBUF_START)
        || plain.starts_with(b"\xd9\xd9\xf7")
        || str::from_utf8(plain).is_ok())
    .then(|| Zeroizing::new(plain.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_printable_name_is_taken_from_a_value() {
        let long = format!("k8s:enc:aescbc:v1:{}:", "a".repeat(65));
        for (value, sealing) in [
            (&b"k8s\0object"[..], Sealing::Plain),
            (b"{}", Sealing::Plain),
            (
                b"k8s:enc:aescbc:v1:key 1:\xff:",
                Sealing::By(Provider::AesCbc, "key 1".to_owned()),
            ),
            (
                b"k8s:enc:kms:v2:vault:",
                Sealing::By(Provider::KmsV2, "vault".to_owned()),
            ),
            (b"k8s:enc:aesgcm:v1:\x01\x02:", Sealing::Unknown),
            (b"k8s:enc:rot13:v1:a:", Sealing::Unknown),
            (long.as_bytes(), Sealing::Unknown),
        ] {
            assert_eq!(Sealing::of(value), sealing);
        }
    }

    #[test]
    fn a_value_that_is_cut_short_opens_with_no_key() {
        for provider in [Provider::AesCbc, Provider::AesGcm] {
            let key = Key {
                provider,
                name: "a".to_owned(),
                secret: vec![1; 24].into(),
            };
            for length in 0..50 {
                let value = format!("k8s:enc:{}:v1:a:{}", provider.name(), "x".repeat(length));
                assert_eq!(key.fit(b"/path", value.as_bytes()), Fit::WrongSecret);
            }
        }
    }
}
