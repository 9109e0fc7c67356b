//! Certificates for tests, made at run time and without the product's code.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SignatureAlgorithm,
};
use time::{Duration, OffsetDateTime};

/// This is a place that a test writes files to.
pub trait Files {
    /// Writes a private file, and returns its absolute path.
    fn put(&self, path: &str, content: &str) -> String;
}

impl<Wrapper: std::ops::Deref<Target: Files>> Files for Wrapper {
    fn put(&self, path: &str, content: &str) -> String {
        (**self).put(path, content)
    }
}

fn days(count: i64) -> OffsetDateTime {
    OffsetDateTime::now_utc() + Duration::days(count)
}

/// This is a certificate and its key, as PEM.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pair {
    /// Writes `STEM.crt` and `STEM.key`, and returns their absolute paths.
    pub fn write(&self, lab: &impl Files, stem: &str) -> (String, String) {
        (
            lab.put(&format!("{stem}.crt"), &self.certificate),
            lab.put(&format!("{stem}.key"), &self.key),
        )
    }

    /// Appends an intermediate to the certificate.
    pub fn followed_by(self, intermediate: &Ca) -> Self {
        Self {
            certificate: self.certificate + &intermediate.pair.certificate,
            ..self
        }
    }
}

/// This describes a certificate that is still to be signed.
#[derive(Clone)]
pub struct Leaf {
    parameters: CertificateParams,
    algorithm: &'static SignatureAlgorithm,
    /// These days count from the time of the root CA.
    valid_days: std::ops::Range<i64>,
}

impl Leaf {
    fn named(common_name: &str, sans: &[&str], usages: Vec<ExtendedKeyUsagePurpose>) -> Self {
        let mut parameters =
            CertificateParams::new(sans.iter().map(|san| (*san).to_owned()).collect::<Vec<_>>())
                .unwrap();
        parameters.distinguished_name = DistinguishedName::new();
        parameters
            .distinguished_name
            .push(DnType::CommonName, common_name);

        parameters.extended_key_usages = usages;
        Self {
            parameters,
            algorithm: &rcgen::PKCS_ECDSA_P256_SHA256,
            valid_days: -1..365,
        }
    }

    pub fn client(common_name: &str) -> Self {
        Self::named(common_name, &[], vec![ExtendedKeyUsagePurpose::ClientAuth])
    }

    /// Describes a certificate with both usages, as an etcd member needs.
    pub fn server(sans: &[&str]) -> Self {
        Self::named(
            "member",
            sans,
            vec![
                ExtendedKeyUsagePurpose::ServerAuth,
                ExtendedKeyUsagePurpose::ClientAuth,
            ],
        )
    }

    pub fn authority(common_name: &str) -> Self {
        Self::named(common_name, &[], Vec::new())
            .valid(-30, 3650)
            .with(|parameters| {
                parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                parameters.key_usages = vec![
                    KeyUsagePurpose::DigitalSignature,
                    KeyUsagePurpose::KeyCertSign,
                ];
            })
    }

    /// Sets the validity, in days from now.
    pub fn valid(self, from: i64, until: i64) -> Self {
        Self {
            valid_days: from..until,
            ..self
        }
    }

    pub fn usages(self, usages: &[ExtendedKeyUsagePurpose]) -> Self {
        self.with(|parameters| parameters.extended_key_usages = usages.to_vec())
    }

    pub fn key(self, algorithm: &'static SignatureAlgorithm) -> Self {
        Self { algorithm, ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut CertificateParams)) -> Self {
        change(&mut self.parameters);
        self
    }

    /// Signs the certificate. Without a signer it is self-signed.
    pub fn signed_by(self, signer: Option<&Ca>) -> Ca {
        self.sign(
            signer,
            signer.map_or_else(OffsetDateTime::now_utc, |ca| ca.now),
        )
    }

    pub fn self_signed_at(self, now: OffsetDateTime) -> Ca {
        self.sign(None, now)
    }

    fn sign(mut self, signer: Option<&Ca>, now: OffsetDateTime) -> Ca {
        self.parameters.not_before = now + Duration::days(self.valid_days.start);
        self.parameters.not_after = now + Duration::days(self.valid_days.end);
        let key = KeyPair::generate_for(self.algorithm).unwrap();
        let certificate = match signer {
            Some(ca) => self.parameters.signed_by(&key, &ca.issuer),
            None => self.parameters.self_signed(&key),
        };
        let pair = Pair {
            certificate: certificate.unwrap().pem(),
            key: key.serialize_pem(),
        };
        Ca {
            pair,
            issuer: Issuer::new(self.parameters, key),
            now,
        }
    }
}

pub struct Ca {
    pub pair: Pair,
    issuer: Issuer<'static, KeyPair>,
    now: OffsetDateTime,
}

impl Ca {
    pub fn new(common_name: &str) -> Self {
        Leaf::authority(common_name).signed_by(None)
    }

    pub fn pem(&self) -> &str {
        &self.pair.certificate
    }

    /// Returns a DER revocation list with one serial number. etcd does not check who signed it.
    pub fn revocation_list(serial: u64) -> Vec<u8> {
        let revoked = rcgen::RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: days(-1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = rcgen::CertificateRevocationListParams {
            this_update: days(-1),
            next_update: days(9),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        list.signed_by(&Leaf::client("revoker").signed_by(None).issuer)
            .unwrap()
            .der()
            .to_vec()
    }

    pub fn issue(&self, leaf: Leaf) -> Pair {
        leaf.signed_by(Some(self)).pair
    }
}
