//! Bootstrap tokens and certificate keys. Neither shows in `Debug`.

use std::str::FromStr;

use pki::{NoRandomness, random_bytes};
use report::Finding;
use report::codes::cluster;
use secrecy::{ExposeSecret, SecretString};

#[derive(Clone, Debug)]
pub struct Token {
    /// This is the public part.
    pub id: String,
    secret: SecretString,
}

const TOKEN_ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";

impl Token {
    pub fn generate() -> Result<Self, NoRandomness> {
        // With 64 bits a character, the remainder's bias is too small to matter.
        let character = |_| {
            Ok(char::from(
                TOKEN_ALPHABET[(u64::from_be_bytes(random_bytes()?) % 36) as usize],
            ))
        };
        let text = |length| {
            (0..length)
                .map(character)
                .collect::<Result<String, NoRandomness>>()
        };
        Ok(Self {
            id: text(6)?,
            secret: text(16)?.into(),
        })
    }

    pub fn expose_secret(&self) -> &str {
        self.secret.expose_secret()
    }

    pub fn expose_whole(&self) -> String {
        format!("{}.{}", self.id, self.expose_secret())
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fits = |part: &str, length| {
            part.len() == length && part.bytes().all(|byte| TOKEN_ALPHABET.contains(&byte))
        };
        match text.split_once('.') {
            Some((id, secret)) if fits(id, 6) && fits(secret, 16) => Ok(Self {
                id: id.to_owned(),
                secret: secret.into(),
            }),
            _ => Err(
                "is not a bootstrap token, which is 6 characters of a-z and 0-9, a dot, and \
                16 more",
            ),
        }
    }
}

/// This is the AES-256 key of the `kubeadm-certs` Secret.
#[derive(Clone)]
pub struct CertificateKey([u8; 32]);

impl CertificateKey {
    pub fn generate() -> Result<Self, NoRandomness> {
        random_bytes().map(Self)
    }

    pub fn expose_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn expose_hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl std::fmt::Debug for CertificateKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CertificateKey")
    }
}

/// The error continues a sentence, and does not repeat the text.
impl FromStr for CertificateKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut key = [0; 32];
        match (hex::decode_to_slice(text, &mut key), text.chars().count()) {
            (Ok(()), _) => Ok(Self(key)),
            (Err(_), 64) => Err("has a character that is not a hex digit".to_owned()),
            (Err(_), length) => Err(format!("has {length} characters, not 64 hex digits")),
        }
    }
}

impl CertificateKey {
    pub fn malformed(name: &str, problem: &str) -> Finding {
        cluster::KEY_MALFORMED.finding(
            format!("{name} {problem}"),
            "copy the last line that kubeadm-etcd upload-certs --config FILE printed; kubeadm \
             certs certificate-key makes a new key",
        )
    }
}
