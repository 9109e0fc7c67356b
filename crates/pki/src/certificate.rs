//! An X.509 certificate, parsed once into what Go looks at.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use x509_parser::prelude::{ASN1Time, FromDer, ParsedExtension, X509Certificate, X509Version};

use super::constraints::NameConstraints;
use super::policies::Policies;
use super::signature::{SignatureError, SignatureKind};
use super::{Name, PublicKey};
use crate::san::{San, san};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Server => "serverAuth",
            Self::Client => "clientAuth",
        })
    }
}

/// A certificate is cheap to clone.
#[derive(Clone, Debug)]
pub struct Certificate(Arc<Fields>);

#[derive(Debug)]
pub struct Fields {
    pub der: Vec<u8>,
    pub subject: Name,
    pub issuer: Name,
    pub public_key: PublicKey,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub sans: Vec<San>,
    /// This is None if every usage is allowed.
    pub usages: Option<Vec<Usage>>,
    /// Basic constraints say CA:TRUE.
    pub is_ca: bool,
    pub is_version_3: bool,
    pub(super) path_length: Option<u32>,
    /// This is false if key usage is present without keyCertSign.
    pub(super) may_sign_certificates: bool,
    pub(super) key_id: Option<Vec<u8>>,
    pub(super) name_constraints: NameConstraints,
    pub(super) policies: Policies,
    pub(super) unhandled_critical: Option<String>,
    signed_part: Vec<u8>,
    signature: Vec<u8>,
    scheme: Result<SignatureKind, SignatureError>,
}

impl Deref for Certificate {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.der == other.der
    }
}

impl Eq for Certificate {}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self, String> {
        let (_, parsed) = X509Certificate::from_der(der).map_err(|error| error.to_string())?;
        // x509-parser passes over faults in the unsigned outer part, and Go does not.
        let envelope = yasna::parse_der(der, |reader| {
            reader.read_sequence(|reader| {
                Ok((
                    reader.next().read_der()?,
                    reader.next().read_der()?,
                    reader.next().read_bitvec_bytes()?,
                ))
            })
        });
        let repeats_algorithm = |body: &[u8], algorithm: &[u8]| {
            body.windows(algorithm.len()).any(|part| part == algorithm)
        };
        if !envelope.is_ok_and(|(body, algorithm, (_, bits))| {
            bits % 8 == 0 && repeats_algorithm(&body, &algorithm)
        }) {
            return Err("its outer structure is damaged".to_owned());
        }
        if let Some(fault) = super::go_parser::certificate_fault(&parsed) {
            return Err(fault);
        }
        parsed
            .extensions_map()
            .map_err(|_| "an extension appears twice")?;
        let time =
            |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        let mut fields = Fields {
            der: der.to_vec(),
            subject: Name::from_parsed(parsed.subject()),
            issuer: Name::from_parsed(parsed.issuer()),
            public_key: PublicKey::from_parsed(parsed.public_key()),
            not_before: time(parsed.validity().not_before),
            not_after: time(parsed.validity().not_after),
            sans: Vec::new(),
            usages: None,
            is_ca: false,
            is_version_3: parsed.version() == X509Version::V3,
            path_length: None,
            may_sign_certificates: true,
            key_id: None,
            name_constraints: NameConstraints::default(),
            policies: Policies::default(),
            unhandled_critical: None,
            signed_part: parsed.tbs_certificate.as_ref().to_vec(),
            signature: parsed.signature_value.data.to_vec(),
            scheme: SignatureKind::of_certificate(&parsed.signature_algorithm),
        };
        for extension in parsed.extensions() {
            if !fields.take_in(extension.parsed_extension()) && extension.critical {
                fields.unhandled_critical = Some(extension.oid.to_id_string());
            }
        }
        Ok(Self(Arc::new(fields)))
    }

    pub fn pem(&self) -> String {
        crate::pem_text::encode("CERTIFICATE", &self.der)
    }

    /// Tells whether the SANs cover a host. As in Go, the common name does not count.
    pub fn covers(&self, wanted: &San) -> bool {
        self.sans.iter().any(|san| san.covers(wanted))
    }

    pub fn allows(&self, usage: Usage) -> bool {
        self.usages
            .as_ref()
            .is_none_or(|usages| usages.contains(&usage))
    }

    pub fn is_self_issued(&self) -> bool {
        self.subject == self.issuer
    }

    /// Tells whether Go lets this certificate sign others when it is the trust anchor.
    pub fn can_be_root(&self) -> bool {
        (self.is_ca || !self.is_version_3) && self.may_sign_certificates
    }

    pub(super) fn check_signature(&self, issuer: &Self) -> Result<(), SignatureError> {
        self.scheme
            .clone()?
            .verify(&issuer.public_key, &self.signed_part, &self.signature)
    }
}

impl Fields {
    /// Returns whether Go understands the extension.
    fn take_in(&mut self, extension: &ParsedExtension) -> bool {
        match extension {
            ParsedExtension::BasicConstraints(constraints) => {
                self.is_ca = constraints.ca;
                self.path_length = constraints.path_len_constraint;
            }
            ParsedExtension::KeyUsage(usage) => {
                self.may_sign_certificates = usage.flags == 0 || usage.key_cert_sign()
            }
            ParsedExtension::ExtendedKeyUsage(usage) if !usage.any => {
                let listed = [
                    (usage.server_auth, Usage::Server),
                    (usage.client_auth, Usage::Client),
                ];
                self.usages = Some(
                    listed
                        .into_iter()
                        .filter_map(|(listed, usage)| listed.then_some(usage))
                        .collect(),
                );
            }
            ParsedExtension::SubjectAlternativeName(names) => {
                self.sans = names.general_names.iter().filter_map(san).collect();
                return !self.sans.is_empty();
            }
            ParsedExtension::SubjectKeyIdentifier(id) => self.key_id = Some(id.0.to_vec()),
            ParsedExtension::NameConstraints(constraints) => {
                self.name_constraints = NameConstraints::from_parsed(constraints);
                return self.name_constraints.all_understood;
            }
            ParsedExtension::CertificatePolicies(_)
            | ParsedExtension::InhibitAnyPolicy(_)
            | ParsedExtension::PolicyConstraints(_)
            | ParsedExtension::PolicyMappings(_) => self.policies.take_in(extension),
            ParsedExtension::ExtendedKeyUsage(_) | ParsedExtension::CRLDistributionPoints(_) => {}
            _ => return false,
        }
        true
    }
}
