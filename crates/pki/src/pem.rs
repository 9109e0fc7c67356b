//! PEM files, found as Go's `encoding/pem` finds them, with a name for each way that Go would find
//! nothing.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Certificate, PrivateKey, PublicKey, go_parser};

/// Each message continues a sentence that starts with the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("is empty")]
    Empty,
    #[error("is binary DER or PKCS #12, not PEM")]
    Der,
    #[error("is saved as UTF-16")]
    Utf16,
    #[error("starts with a byte order mark, which hides its first block from Go")]
    ByteOrderMark,
    #[error("is PEM that was base64-encoded once more, as in a Secret or a kubeconfig")]
    Base64,
    #[error("has a PEM block that Go skips: {0}")]
    Mangled(&'static str),
    #[error("holds no PEM block")]
    NoPem,
    #[error("holds {found}, not {wanted}")]
    WrongKind { found: String, wanted: &'static str },
    #[error("holds {0} among its certificates, and etcd's loader refuses the whole file")]
    ForeignBlock(String),
    #[error("is encrypted with a passphrase")]
    Encrypted,
    #[error("holds a certificate that cannot be parsed: {0}")]
    BadCertificate(String),
    #[error("holds a key that is damaged, or is not RSA, P-256, P-384, P-521 or Ed25519")]
    BadKey,
    #[error("holds a key that Go refuses: {0}")]
    RefusedKey(&'static str),
    #[error(
        "holds a key under a label that does not match its format, so kubeadm and Kubernetes \
         ignore it"
    )]
    MislabelledKey,
}

struct Block {
    label: String,
    der: Vec<u8>,
    has_headers: bool,
}

/// Returns several certificates as one PEM file.
pub fn bundle<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(Certificate::pem).collect()
}

/// Loads a leaf and its intermediates, at least one certificate. Other blocks are skipped.
pub fn load_certificates(file: &[u8]) -> Result<Vec<Certificate>, LoadError> {
    select(file, "a certificate", |label| label == "CERTIFICATE")?
        .iter()
        .map(parse_certificate)
        .collect()
}

/// Loads a file of trusted CAs as etcd's client and server do: every block must be a certificate.
pub fn load_ca_bundle(file: &[u8]) -> Result<Vec<Certificate>, LoadError> {
    let certificates = load_certificates(file)?;
    match blocks(file)
        .0
        .iter()
        .find(|block| block.label != "CERTIFICATE" && parse_certificate(block).is_err())
    {
        Some(foreign) => Err(LoadError::ForeignBlock(describe(&foreign.label))),
        None => Ok(certificates),
    }
}

/// Loads the first private key as Go's TLS does, in any format whatever its label says.
pub fn load_private_key(file: &[u8]) -> Result<PrivateKey, LoadError> {
    parse_key(key_blocks(file)?.first().ok_or(LoadError::BadKey)?)
}

/// Loads the first key that is what its label says, as kubeadm and Kubernetes do for a CA or the
/// service accounts.
pub fn load_signing_key(file: &[u8]) -> Result<PrivateKey, LoadError> {
    let labelled = |block: &Block| {
        parse_key(block).and_then(|key| {
            if key.label() == block.label {
                Ok(key)
            } else {
                Err(LoadError::MislabelledKey)
            }
        })
    };
    let blocks = key_blocks(file)?;
    let mut keys = blocks.iter().map(labelled);
    keys.next()
        .ok_or(LoadError::BadKey)?
        .or_else(|first| keys.flatten().next().ok_or(first))
}

fn key_blocks(file: &[u8]) -> Result<Vec<Block>, LoadError> {
    select(file, "a private key", |label| {
        label == "PRIVATE KEY" || label.ends_with(" PRIVATE KEY")
    })
}

fn parse_key(block: &Block) -> Result<PrivateKey, LoadError> {
    match (
        go_parser::private_key_fault(&block.der),
        PrivateKey::from_der(&block.der),
    ) {
        (None, Some(key)) => Ok(key),
        _ if block.has_headers || block.label.starts_with("ENCRYPTED") => Err(LoadError::Encrypted),
        (Some(fault), _) => Err(LoadError::RefusedKey(fault)),
        (None, None) => Err(LoadError::BadKey),
    }
}

/// Loads keys as the API server does for service accounts: from public keys, private keys and
/// certificates alike.
pub fn load_public_keys(file: &[u8]) -> Result<Vec<PublicKey>, LoadError> {
    let blocks = select(file, "a public key", |label| {
        label.ends_with(" KEY") || label == "CERTIFICATE"
    })?;
    let key = |block: &Block| {
        PublicKey::from_der(&block.der)
            .or_else(|| parse_key(block).ok().map(|key| key.public))
            .or_else(|| {
                parse_certificate(block)
                    .ok()
                    .map(|certificate| certificate.public_key.clone())
            })
    };
    Some(blocks.iter().filter_map(key).collect::<Vec<_>>())
        .filter(|keys| !keys.is_empty())
        .ok_or(LoadError::BadKey)
}

fn parse_certificate(block: &Block) -> Result<Certificate, LoadError> {
    Certificate::from_der(&block.der).map_err(LoadError::BadCertificate)
}

fn select(
    file: &[u8],
    wanted: &'static str,
    fits: impl Fn(&str) -> bool,
) -> Result<Vec<Block>, LoadError> {
    if file.starts_with(b"\xef\xbb\xbf-----BEGIN") {
        return Err(LoadError::ByteOrderMark);
    }
    let (blocks, skipped) = blocks(file);
    let other = blocks.first().map(|block| describe(&block.label));
    let selected: Vec<_> = blocks
        .into_iter()
        .filter(|block| fits(&block.label))
        .collect();
    match (skipped, other) {
        _ if !selected.is_empty() => Ok(selected),
        (Some(reason), _) => Err(LoadError::Mangled(reason)),
        (None, Some(found)) => Err(LoadError::WrongKind { found, wanted }),
        (None, None) => Err(match file {
            _ if file.trim_ascii().is_empty() => LoadError::Empty,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'-', 0, b'-', 0, ..] => LoadError::Utf16,
            [0x30, 0x81..=0x83, ..] | [0x30, _, 0x02, 0x01, ..] => LoadError::Der,
            _ if file.starts_with(b"LS0tLS1CRUdJTi") => LoadError::Base64,
            _ => LoadError::NoPem,
        }),
    }
}

fn describe(label: &str) -> String {
    match label {
        "CERTIFICATE" => "a certificate".to_owned(),
        _ if label.ends_with("PRIVATE KEY") => "a private key".to_owned(),
        _ if label.ends_with("REQUEST") => "a certificate signing request".to_owned(),
        _ => format!(
            "a block labelled {}",
            label.chars().take(40).collect::<String>()
        ),
    }
}

/// Returns the blocks that Go reads, and why it skips one, if it does.
fn blocks(file: &[u8]) -> (Vec<Block>, Option<&'static str>) {
    let text = String::from_utf8_lossy(file);
    let mut blocks = Vec::new();
    let mut skipped = None;
    let mut open: Option<(&str, String, bool)> = None;
    for line in text
        .lines()
        .map(|line| line.trim_end_matches([' ', '\t', '\r']))
    {
        let marker = |word: &str| {
            line.strip_prefix(word)?
                .strip_suffix("-----")
                .filter(|label| !label.contains("--"))
        };
        if let Some(label) = marker("-----BEGIN ") {
            open = Some((label, String::new(), false));
        } else if let Some((label, body, has_headers)) =
            open.take_if(|(label, ..)| marker("-----END ") == Some(label))
        {
            match STANDARD.decode(body) {
                Ok(der) => blocks.push(Block {
                    label: label.to_owned(),
                    der,
                    has_headers,
                }),
                Err(_) => skipped = Some("its base64 is damaged"),
            }
        } else if line.contains("-----\r") {
            skipped = Some("its lines end in CR alone");
        } else if line.contains("-----BEGIN") {
            skipped = Some("its BEGIN line is indented, or shares a line with other text");
        } else if let Some((_, body, has_headers)) = &mut open {
            if body.is_empty() && line.contains(':') {
                *has_headers = true;
            } else {
                body.extend(line.chars().filter(|c| !matches!(c, ' ' | '\t')));
            }
        }
    }
    (blocks, skipped.or(open.map(|_| "it has no END line")))
}
