//! Making certificates and signing requests, shaped as kubeadm's.
//!
//! rcgen lays each one out. It cannot write a name that repeats an attribute, as corporate CAs do,
//! so the names are then put in as raw bytes and only the result is signed.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SigningKey,
};
use time::OffsetDateTime;

use super::{Certificate, KeyKind, Name, PrivateKey, Problem, PublicKey, San, Usage, verify};
use crate::issue_error::IssueError;

/// This is what a certificate says about its holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub subject: Name,
    pub sans: Vec<San>,
    pub usages: Vec<Usage>,
}

impl Profile {
    pub fn of(certificate: &Certificate) -> Self {
        Self {
            subject: certificate.subject.clone(),
            sans: certificate.sans.clone(),
            usages: certificate.usages.clone().unwrap_or_default(),
        }
    }

    /// Adds the SANs that are not there yet.
    pub fn add_sans(&mut self, sans: impl IntoIterator<Item = San>) {
        let mut present: std::collections::HashSet<_> = self.sans.iter().cloned().collect();
        self.sans
            .extend(sans.into_iter().filter(|san| present.insert(san.clone())));
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    /// Starts five minutes early, as kubeadm's do, for machines whose clocks lag.
    pub fn starting(now: Timestamp, period: SignedDuration) -> Self {
        let shifted = |by| now.saturating_add(by).unwrap_or(now);
        Self {
            not_before: shifted(SignedDuration::from_mins(-5)),
            not_after: shifted(period),
        }
    }
}

/// This is a CA that can sign. The key is the certificate's.
#[derive(Clone, Debug)]
pub struct Authority {
    pub certificate: Certificate,
    pub key: PrivateKey,
}

impl Authority {
    /// Returns a new self-signed CA.
    pub fn create(
        common_name: &str,
        key: PrivateKey,
        validity: Validity,
    ) -> Result<Self, IssueError> {
        let sans = vec![San::Dns(common_name.to_owned())];
        let profile = Profile {
            subject: Name::new(None, common_name),
            sans,
            usages: Vec::new(),
        };
        let mut parameters = dated(parameters(&profile)?, validity)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &key.public.bits);
        parameters.key_identifier_method =
            KeyIdMethod::PreSpecified(digest.as_ref().iter().copied().take(20).collect());
        let draft = parameters.self_signed(&Unsigned(key.pair()?))?;
        let der = sign(
            draft.der(),
            &[(ISSUER, &profile.subject), (SUBJECT, &profile.subject)],
            key.pair()?,
        )?;
        let certificate = Certificate::from_der(&der).map_err(|_| IssueError::Encoding)?;
        certificate
            .check_signature(&certificate)
            .map_err(|_| IssueError::Unverifiable(Problem::SameNameOtherKey))?;
        Ok(Self { certificate, key })
    }

    /// Returns a root's certificate with other dates and a new serial number. Its name, key and
    /// extensions stay.
    pub fn extended(&self, validity: Validity) -> Result<Certificate, IssueError> {
        let body = |der: &[u8]| fields(fields(der)?.first().ok_or(IssueError::Encoding)?);
        let draft = dated(CertificateParams::default(), validity)?
            .self_signed(&Unsigned(self.key.pair()?))?;
        let new = body(draft.der())?;
        let mut old = body(&self.certificate.der)?;
        // A version 1 certificate has no field for its version.
        let shift = usize::from(old.first().and_then(|field| field.first()) != Some(&0xa0));
        for position in [SERIAL, ALGORITHM, DATES] {
            *old.get_mut(position - shift).ok_or(IssueError::Encoding)? =
                new.get(position).ok_or(IssueError::Encoding)?.clone();
        }
        let der = sign_fields(
            &old,
            new.get(ALGORITHM).ok_or(IssueError::Encoding)?,
            self.key.pair()?,
        )?;
        let certificate = Certificate::from_der(&der).map_err(|_| IssueError::Encoding)?;
        certificate
            .check_signature(&certificate)
            .map_err(|_| IssueError::Unverifiable(Problem::SameNameOtherKey))?;
        Ok(certificate)
    }

    /// Signs a leaf, and verifies it against this CA. Dates are the caller's to check.
    pub fn issue(
        &self,
        profile: &Profile,
        key: &PublicKey,
        validity: Validity,
    ) -> Result<Certificate, IssueError> {
        let mut parameters = dated(parameters(profile)?, validity)?;
        // rcgen's own CA:FALSE would bring a subject key identifier, which kubeadm's leaves lack.
        let mut not_a_ca = CustomExtension::from_oid_content(&[2, 5, 29, 19], vec![0x30, 0]);
        not_a_ca.set_criticality(true);
        parameters.custom_extensions.push(not_a_ca);
        let mut issuer = CertificateParams::default();
        if let Some(id) = &self.certificate.key_id {
            issuer.key_identifier_method = KeyIdMethod::PreSpecified(id.clone());
            parameters.use_authority_key_identifier_extension = true;
        }
        let signer = self.key.pair()?;
        let draft = parameters.signed_by(
            &Certified::new(key)?,
            &Issuer::new(issuer, Unsigned(signer)),
        )?;
        let der = sign(
            draft.der(),
            &[
                (ISSUER, &self.certificate.subject),
                (SUBJECT, &profile.subject),
            ],
            signer,
        )?;
        let leaf = Certificate::from_der(&der).map_err(|_| IssueError::Encoding)?;
        let presented = [leaf.clone()];
        let roots = [self.certificate.clone()];
        let mut problems = verify(&presented, &roots, &profile.usages, validity.not_before)
            .faults
            .into_iter()
            .map(|fault| fault.problem);
        match problems.find(|problem| !matches!(problem, Problem::Expired | Problem::NotYetValid)) {
            None => Ok(leaf),
            Some(Problem::NameNotAllowed(san)) => Err(IssueError::NameNotAllowed(san)),
            Some(Problem::MissingUsage(usage)) => Err(IssueError::UsageNotAllowed(usage)),
            Some(problem) => Err(IssueError::Unverifiable(problem)),
        }
    }
}

/// Returns a PEM certificate signing request. `earlier` is returned as it is if it asks for the
/// same, as ECDSA never signs twice alike.
pub fn signing_request(
    profile: &Profile,
    key: &PrivateKey,
    earlier: Option<&[u8]>,
) -> Result<Vec<u8>, IssueError> {
    let draft = parameters(profile)?.serialize_request(&Unsigned(key.pair()?))?;
    let der = sign(
        draft.der(),
        &[(REQUEST_SUBJECT, &profile.subject)],
        key.pair()?,
    )?;
    let body = |der: &[u8]| fields(der).ok()?.into_iter().next();
    let asks_the_same =
        |file: &&[u8]| ::pem::parse(file).is_ok_and(|block| body(block.contents()) == body(&der));
    Ok(earlier.filter(asks_the_same).map_or_else(
        || crate::pem_text::encode("CERTIFICATE REQUEST", &der).into(),
        <[u8]>::to_vec,
    ))
}

fn parameters(profile: &Profile) -> Result<CertificateParams, IssueError> {
    let san = |san: &San| {
        Ok(match san {
            San::Dns(name) => SanType::DnsName(name.as_str().try_into()?),
            San::Ip(address) => SanType::IpAddress(*address),
            San::Email(address) => SanType::Rfc822Name(address.as_str().try_into()?),
            San::Uri(uri) => SanType::URI(uri.as_str().try_into()?),
        })
    };
    let usage = |usage: &Usage| match usage {
        Usage::Server => ExtendedKeyUsagePurpose::ServerAuth,
        Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
    };
    // Go writes names before addresses.
    let mut sans: Vec<_> = profile.sans.iter().collect();
    sans.sort_by_key(|san| !matches!(san, San::Dns(_)));
    let mut parameters = CertificateParams::default();
    parameters.subject_alt_names = sans
        .into_iter()
        .map(san)
        .collect::<Result<_, IssueError>>()?;
    parameters.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyEncipherment,
    ];
    parameters.extended_key_usages = profile.usages.iter().map(usage).collect();
    Ok(parameters)
}

fn dated(
    mut parameters: CertificateParams,
    validity: Validity,
) -> Result<CertificateParams, IssueError> {
    let time = |time: Timestamp| {
        OffsetDateTime::from_unix_timestamp(time.as_second()).map_err(|_| IssueError::Encoding)
    };
    parameters.not_before = time(validity.not_before)?;
    parameters.not_after = time(validity.not_after)?;
    parameters.serial_number = Some(
        (u64::from_be_bytes(super::random_bytes()?) >> 1)
            .max(1)
            .into(),
    );
    Ok(parameters)
}

/// These are positions within the signed part of a version 3 certificate, and of a request.
const SERIAL: usize = 1;
const ALGORITHM: usize = 2;
const ISSUER: usize = 3;
const DATES: usize = 4;
const SUBJECT: usize = 5;
const REQUEST_SUBJECT: usize = 1;

/// Returns the parts of a DER sequence.
fn fields(der: &[u8]) -> Result<Vec<Vec<u8>>, IssueError> {
    yasna::parse_der(der, |reader| {
        reader.collect_sequence_of(|reader| reader.read_der())
    })
    .map_err(|_| IssueError::Encoding)
}

/// Puts the names into a draft and signs it.
fn sign(draft: &[u8], names: &[(usize, &Name)], key: &KeyPair) -> Result<Vec<u8>, IssueError> {
    let Ok([body, algorithm, _]) = <[Vec<u8>; 3]>::try_from(fields(draft)?) else {
        return Err(IssueError::Encoding);
    };
    let mut body = fields(&body)?;
    for (position, name) in names {
        *body.get_mut(*position).ok_or(IssueError::Encoding)? = name.der().to_vec();
    }
    sign_fields(&body, &algorithm, key)
}

fn sign_fields(body: &[Vec<u8>], algorithm: &[u8], key: &KeyPair) -> Result<Vec<u8>, IssueError> {
    let body = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| body.iter().for_each(|field| writer.next().write_der(field)))
    });
    let signature = key.sign(&body)?;
    Ok(yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            writer.next().write_der(&body);
            writer.next().write_der(algorithm);
            writer
                .next()
                .write_bitvec_bytes(&signature, signature.len() * 8);
        });
    }))
}

/// Stands in for a key while rcgen lays out a draft.
struct Unsigned<'a>(&'a KeyPair);

impl PublicKeyData for Unsigned<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for Unsigned<'_> {
    fn sign(&self, _message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(vec![0])
    }
}

/// This is the key that a certificate is made for, in rcgen's terms.
struct Certified<'a>(&'a [u8], &'static rcgen::SignatureAlgorithm);

impl<'a> Certified<'a> {
    fn new(key: &'a PublicKey) -> Result<Self, IssueError> {
        let algorithm = match key.kind {
            KeyKind::Rsa(_) => &rcgen::PKCS_RSA_SHA256,
            KeyKind::P256 => &rcgen::PKCS_ECDSA_P256_SHA256,
            KeyKind::P384 => &rcgen::PKCS_ECDSA_P384_SHA384,
            KeyKind::P521 => &rcgen::PKCS_ECDSA_P521_SHA512,
            KeyKind::Ed25519 => &rcgen::PKCS_ED25519,
            KeyKind::P224 | KeyKind::Other => return Err(IssueError::Encoding),
        };
        Ok(Self(&key.bits, algorithm))
    }
}

impl PublicKeyData for Certified<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.1
    }
}
