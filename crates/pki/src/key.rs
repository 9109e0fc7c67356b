//! Public and private keys.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, thread};

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::signature as aws;
use aws_lc_rs::signature::EcdsaKeyPair;
use rcgen::{KeyPair, PublicKeyData, RsaKeySize};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::{IssueError, go_parser};
use crate::key_kind::{Algorithm, KeyKind};
use crate::rsa::{self, inside_pkcs8};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    pub kind: KeyKind,
    /// This is the DER SubjectPublicKeyInfo.
    pub info: Vec<u8>,
    pub(super) bits: Vec<u8>,
}

impl PublicKey {
    pub(super) fn from_der(info: &[u8]) -> Option<Self> {
        let (_, parsed) = SubjectPublicKeyInfo::from_der(info).ok()?;
        go_parser::public_key_fault(&parsed)
            .is_none()
            .then(|| Self::from_parsed(&parsed))
    }

    pub(super) fn from_parsed(info: &SubjectPublicKeyInfo) -> Self {
        Self {
            kind: KeyKind::of(info),
            info: info.raw.to_vec(),
            bits: info.subject_public_key.data.to_vec(),
        }
    }

    pub fn pem(&self) -> String {
        crate::pem_text::encode("PUBLIC KEY", &self.info)
    }
}

/// A key is cheap to clone. Its `Debug` shows only the type.
#[derive(Clone)]
pub struct PrivateKey {
    pub public: PublicKey,
    der: Arc<PrivateKeyDer<'static>>,
    /// An RSA key is loaded at its first use. It is None under 2048 bits, which Go uses and our
    /// library does not.
    pair: Arc<OnceLock<Option<KeyPair>>>,
    /// Loading takes milliseconds, and a check opens dozens of connections.
    tls_signer: Arc<OnceLock<Option<Arc<dyn SigningKey>>>>,
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey({})", self.public.kind)
    }
}

impl PrivateKey {
    /// Like Go, tries each format whatever the PEM label said.
    pub(super) fn from_der(bytes: &[u8]) -> Option<Self> {
        let der = PrivateKeyDer::try_from(bytes.to_vec()).ok()?;
        let (info, pair) = match rsa::public_key_info(&der) {
            Some(info) => (info, OnceLock::new()),
            None => {
                let pair = KeyPair::try_from(&der).ok()?;
                (pair.subject_public_key_info(), OnceLock::from(Some(pair)))
            }
        };
        let public = PublicKey::from_der(&info)?;
        let is_too_weak = matches!(public.kind, KeyKind::Rsa(..1024));
        (!is_too_weak).then(|| Self {
            public,
            der: Arc::new(der),
            tls_signer: Arc::default(),
            pair: Arc::new(pair),
        })
    }

    /// Makes a key in kubeadm's format: PKCS #1 for RSA and SEC 1 for ECDSA.
    pub fn generate(algorithm: Algorithm) -> Result<Self, IssueError> {
        let rsa = |size| {
            let pair = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size)?;
            let der = PrivateKeyDer::Pkcs1(
                inside_pkcs8(pair.serialized_der())
                    .ok_or(IssueError::Encoding)?
                    .into(),
            );
            Ok::<_, IssueError>((pair, der))
        };
        let ecdsa = |curve| {
            let sec1 = EcdsaKeyPair::generate(curve)
                .and_then(|pair| AsDer::<EcPrivateKeyRfc5915Der>::as_der(&pair.private_key()));
            let der = PrivateKeyDer::Sec1(
                sec1.map_err(|_| IssueError::Encoding)?
                    .as_ref()
                    .to_vec()
                    .into(),
            );
            Ok::<_, IssueError>((KeyPair::try_from(&der)?, der))
        };
        let (pair, der) = match algorithm {
            Algorithm::Rsa2048 => rsa(RsaKeySize::_2048),
            Algorithm::Rsa3072 => rsa(RsaKeySize::_3072),
            Algorithm::Rsa4096 => rsa(RsaKeySize::_4096),
            Algorithm::EcdsaP256 => ecdsa(&aws::ECDSA_P256_SHA256_ASN1_SIGNING),
            Algorithm::EcdsaP384 => ecdsa(&aws::ECDSA_P384_SHA384_ASN1_SIGNING),
        }?;
        let public =
            PublicKey::from_der(&pair.subject_public_key_info()).ok_or(IssueError::Encoding)?;
        Ok(Self {
            public,
            der: Arc::new(der),
            tls_signer: Arc::default(),
            pair: Arc::new(OnceLock::from(Some(pair))),
        })
    }

    /// Returns the PEM label of its format.
    pub(super) fn label(&self) -> &'static str {
        match *self.der {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        }
    }

    pub fn pem(&self) -> String {
        crate::pem_text::encode(self.label(), self.der.secret_der())
    }

    pub fn der(&self) -> PrivateKeyDer<'static> {
        self.der.clone_key()
    }

    /// Returns None for a key that our TLS library cannot use.
    pub fn tls_signer(&self) -> Option<Arc<dyn SigningKey>> {
        self.tls_signer
            .get_or_init(|| any_supported_type(&self.der).ok())
            .clone()
    }

    pub fn can_sign(&self) -> bool {
        !matches!(self.public.kind, KeyKind::Rsa(..2048))
    }

    pub(super) fn pair(&self) -> Result<&KeyPair, IssueError> {
        let pair = self.pair.get_or_init(|| KeyPair::try_from(&*self.der).ok());
        pair.as_ref().ok_or(IssueError::WeakKey(self.public.kind))
    }
}

/// Makes keys on every core.
pub fn generate_keys(algorithm: Algorithm, count: usize) -> Result<Vec<PrivateKey>, IssueError> {
    // A thread costs more than an ECDSA key does.
    let cores = match algorithm.kind() {
        KeyKind::Rsa(_) => thread::available_parallelism().map_or(1, NonZero::get),
        _ => 1,
    };
    let started = AtomicUsize::new(0);
    let work = || -> Vec<_> {
        let claim = || {
            (started.fetch_add(1, Ordering::Relaxed) < count)
                .then(|| PrivateKey::generate(algorithm))
        };
        std::iter::from_fn(claim).collect()
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..cores.min(count))
            .flat_map(|_| thread::Builder::new().spawn_scoped(scope, work))
            .collect();
        let own = work();
        let others = helpers.into_iter().flat_map(|helper| {
            helper
                .join()
                .unwrap_or_else(|_| vec![Err(IssueError::Encoding)])
        });
        own.into_iter().chain(others).collect()
    })
}
