//! A TLS client that trusts as Go does, and remembers what the server showed and asked for.

use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use net::UrlHost;
use pki::{Certificate, Hash, Name, San, SignatureError, SignatureKind, Usage, Verdict};
use rustls::client::ResolvesClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{self as provider, kx_group};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::credentials::Credentials;

/// This is what a TLS server revealed, whether or not the connection came about.
#[derive(Clone, Debug, Default)]
pub struct Handshake {
    /// The leaf comes first.
    pub served: Vec<Certificate>,
    /// This is our verdict on `served`.
    pub verdict: Option<Verdict>,
    pub covers_host: bool,
    /// These are the CAs that the server trusts, if it asked for a client certificate.
    pub asked_for: Option<Vec<Name>>,
    /// This tells whether the server chose the protocol that we offered by ALPN.
    pub agreed_on_protocol: bool,
    /// This says why the server's proof of its key could not be checked.
    pub uncheckable: Option<String>,
    /// If no connection came about, this is what the host did at the other of etcd's two usual
    /// ports.
    pub other_port: Option<super::OtherPort>,
    /// If the handshake stalled, this tells whether the port did react to a few bytes.
    pub takes_small_packets: bool,
}

#[derive(Debug)]
pub(super) struct RecordingVerifier {
    roots: Vec<Certificate>,
    pinned: Option<pki::PublicKey>,
    identity: Option<Arc<CertifiedKey>>,
    host: San,
    now: Timestamp,
    seen: Mutex<Handshake>,
}

/// This is Go's order. rustls prefers P-384 to X25519, which costs most releases of etcd a second
/// round trip, and several times the work.
static KEY_EXCHANGES: [&dyn SupportedKxGroup; 4] = [
    kx_group::X25519MLKEM768,
    kx_group::X25519,
    kx_group::SECP256R1,
    kx_group::SECP384R1,
];

const SCHEMES: [(SignatureScheme, SignatureKind); 10] = [
    (
        SignatureScheme::ECDSA_NISTP256_SHA256,
        SignatureKind::Ecdsa(Hash::Sha256),
    ),
    (
        SignatureScheme::ECDSA_NISTP384_SHA384,
        SignatureKind::Ecdsa(Hash::Sha384),
    ),
    (
        SignatureScheme::ECDSA_NISTP521_SHA512,
        SignatureKind::Ecdsa(Hash::Sha512),
    ),
    (SignatureScheme::ED25519, SignatureKind::Ed25519),
    (
        SignatureScheme::RSA_PSS_SHA256,
        SignatureKind::RsaPss(Hash::Sha256),
    ),
    (
        SignatureScheme::RSA_PSS_SHA384,
        SignatureKind::RsaPss(Hash::Sha384),
    ),
    (
        SignatureScheme::RSA_PSS_SHA512,
        SignatureKind::RsaPss(Hash::Sha512),
    ),
    (
        SignatureScheme::RSA_PKCS1_SHA256,
        SignatureKind::Rsa(Hash::Sha256),
    ),
    (
        SignatureScheme::RSA_PKCS1_SHA384,
        SignatureKind::Rsa(Hash::Sha384),
    ),
    (
        SignatureScheme::RSA_PKCS1_SHA512,
        SignatureKind::Rsa(Hash::Sha512),
    ),
];

impl RecordingVerifier {
    pub(super) fn new(credentials: &Credentials, host: &UrlHost, now: Timestamp) -> Arc<Self> {
        // This is built by hand, since rustls's own check refuses version 1 certificates, which Go
        // accepts.
        let identity = credentials.identity.as_ref().and_then(|identity| {
            let chain = identity
                .chain()
                .into_iter()
                .map(|certificate| certificate.der.clone().into())
                .collect();
            Some(Arc::new(CertifiedKey::new(
                chain,
                identity.key.tls_signer()?,
            )))
        });
        let roots = credentials.roots.clone().unwrap_or_else(pki::system_roots);
        Arc::new(Self {
            roots,
            pinned: credentials.pinned.clone(),
            identity,
            host: host.san(),
            now,
            seen: Mutex::default(),
        })
    }

    pub(super) fn config(self: &Arc<Self>, protocol: &[u8]) -> Result<ClientConfig, rustls::Error> {
        let provider = CryptoProvider {
            kx_groups: KEY_EXCHANGES.to_vec(),
            ..provider::default_provider()
        };
        let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        config.alpn_protocols = vec![protocol.to_vec()];
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }

    pub(super) fn seen(&self) -> std::sync::MutexGuard<'_, Handshake> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check_proof(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let certificate =
            Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let (_, scheme) = SCHEMES
            .iter()
            .find(|(name, _)| *name == proof.scheme)
            .ok_or(CertificateError::BadSignature)?;
        scheme
            .verify(&certificate.public_key, message, proof.signature())
            .map_err(|error| {
                if let SignatureError::Uncheckable(what) = error {
                    self.seen().uncheckable = Some(what);
                }
                CertificateError::BadSignature
            })?;
        Ok(HandshakeSignatureValid::assertion())
    }
}

impl ServerCertVerifier for RecordingVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let served = std::iter::once(leaf)
            .chain(intermediates)
            .map(|der| Certificate::from_der(der));
        let served = served
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| CertificateError::BadEncoding)?;
        let verdict = pki::verify(&served, &self.roots, &[Usage::Server], self.now);
        let covers_host = served.first().is_some_and(|leaf| leaf.covers(&self.host));
        let is_pinned = served
            .first()
            .is_some_and(|leaf| Some(&leaf.public_key) == self.pinned.as_ref());
        let trusted = is_pinned || (verdict.is_valid() && covers_host);
        let mut seen = self.seen();
        seen.served = served;
        seen.verdict = Some(verdict);
        seen.covers_host = covers_host;
        // Failing here ends the handshake before our own certificate is sent.
        trusted
            .then(ServerCertVerified::assertion)
            .ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_proof(message, certificate, proof)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_proof(message, certificate, proof)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        SCHEMES.iter().map(|(name, _)| *name).collect()
    }
}

impl ResolvesClientCert for RecordingVerifier {
    fn resolve(
        &self,
        issuers: &[&[u8]],
        _schemes: &[SignatureScheme],
    ) -> Option<Arc<CertifiedKey>> {
        self.seen().asked_for = Some(
            issuers
                .iter()
                .filter_map(|der| Name::from_der(der))
                .collect(),
        );
        self.identity.clone()
    }

    fn has_certs(&self) -> bool {
        self.identity.is_some()
    }
}
