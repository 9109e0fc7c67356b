//! What Go's `crypto/x509` refuses to parse, and our libraries load.

use std::collections::HashSet;

use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::prelude::{
    GeneralName, ParsedExtension, SubjectPublicKeyInfo, X509Certificate, X509Extension, X509Name,
};
use yasna::models::ObjectIdentifier;

use super::KeyKind;
use super::constraints::{is_domain, uri_host};
use crate::san::ip_address;

const RSA: &str = "1.2.840.113549.1.1.1";
const ECDSA: &str = "1.2.840.10045.2.1";
const ED25519: &str = "1.3.101.112";

/// Each reason is a clause about the certificate.
pub(super) fn certificate_fault(certificate: &X509Certificate) -> Option<String> {
    if certificate
        .raw_serial()
        .first()
        .is_some_and(|byte| byte & 0x80 != 0)
    {
        return Some("its serial number is negative, which Go refuses from 1.23 on".to_owned());
    }
    let fault = name_fault(certificate.subject())
        .or_else(|| name_fault(certificate.issuer()))
        .or_else(|| public_key_fault(certificate.public_key()))
        .or_else(|| certificate.extensions().iter().find_map(extension_fault))?;
    Some(format!("{fault}, which Go refuses"))
}

fn name_fault(name: &X509Name) -> Option<&'static str> {
    let is_printable = |byte: &u8| byte.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(byte);
    let is_readable = |tag, bytes: &[u8]| match tag {
        Tag::PrintableString => bytes.iter().all(is_printable),
        Tag::NumericString => bytes
            .iter()
            .all(|byte| byte.is_ascii_digit() || *byte == b' '),
        Tag::Utf8String => str::from_utf8(bytes).is_ok(),
        Tag::Ia5String => bytes.is_ascii(),
        Tag::BmpString => bytes.len().is_multiple_of(2),
        _ => tag == Tag::TeletexString,
    };
    let mut values = name
        .iter_attributes()
        .map(|attribute| attribute.attr_value());
    values
        .any(|value| !is_readable(value.tag(), value.data))
        .then_some("its subject or issuer has a value that does not fit its string type")
}

pub(super) fn public_key_fault(info: &SubjectPublicKeyInfo) -> Option<&'static str> {
    let parameters = info.algorithm.parameters.as_ref().map(|any| any.tag());
    let bits = &info.subject_public_key.data;
    match info.algorithm.algorithm.to_id_string().as_str() {
        RSA if parameters != Some(Tag::Null) => Some("its RSA key lacks the NULL parameters"),
        ECDSA if parameters != Some(Tag::Oid) => {
            Some("its key spells out the curve's parameters in place of its name")
        }
        ECDSA if KeyKind::of(info) == KeyKind::Other => {
            Some("its key is on a curve that is not NIST's")
        }
        ECDSA if bits.first() != Some(&4) => Some("its key is a compressed point"),
        ED25519 if parameters.is_some() || bits.len() != 32 => Some("its Ed25519 key is malformed"),
        _ => None,
    }
}

fn extension_fault(extension: &X509Extension) -> Option<&'static str> {
    match (
        extension.oid.to_id_string().as_str(),
        extension.parsed_extension(),
    ) {
        ("2.5.29.14", _) if extension.critical => {
            Some("its subject key identifier is marked critical")
        }
        ("2.5.29.35", _) if extension.critical => {
            Some("its authority key identifier is marked critical")
        }
        ("1.3.6.1.5.5.7.1.1", _) if extension.critical => {
            Some("its authority information access is marked critical")
        }
        (
            "2.5.29.14" | "2.5.29.15" | "2.5.29.17" | "2.5.29.19" | "2.5.29.30" | "2.5.29.37",
            ParsedExtension::ParseError { .. },
        ) => Some("its key identifier, usages, SANs or constraints are malformed"),
        (_, ParsedExtension::SubjectAlternativeName(names)) => {
            names.general_names.iter().find_map(san_fault)
        }
        (_, ParsedExtension::NameConstraints(constraints)) => {
            let lists = [
                &constraints.permitted_subtrees,
                &constraints.excluded_subtrees,
            ];
            let mut bases = lists
                .into_iter()
                .flatten()
                .flatten()
                .map(|subtree| &subtree.base)
                .peekable();
            if bases.peek().is_none() {
                Some("its name constraints are empty")
            } else {
                bases.find_map(constraint_fault)
            }
        }
        (_, ParsedExtension::CertificatePolicies(policies)) => {
            let mut seen = HashSet::new();
            policies
                .iter()
                .any(|policy| !seen.insert(policy.policy_id.as_bytes()))
                .then_some("it lists a policy twice")
        }
        _ => None,
    }
}

fn san_fault(name: &GeneralName) -> Option<&'static str> {
    const NOT_ASCII: &str = "it has a SAN that is not ASCII";
    match name {
        GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text)
            if !text.is_ascii() =>
        {
            Some(NOT_ASCII)
        }
        GeneralName::Invalid(Tag(1 | 2 | 6), _) => Some(NOT_ASCII),
        GeneralName::URI(uri) => {
            (!is_domain(uri_host(uri))).then_some("it has a URI SAN whose host has an empty label")
        }
        GeneralName::IPAddress(bytes) => ip_address(bytes)
            .is_none()
            .then_some("it has an IP SAN that is not an address"),
        _ => None,
    }
}

fn constraint_fault(base: &GeneralName) -> Option<&'static str> {
    let is_parent = |text: &str| text != "." && is_domain(text.strip_prefix('.').unwrap_or(text));
    let is_valid = match *base {
        GeneralName::DNSName(domain) => is_parent(domain),
        GeneralName::RFC822Name(address) => address
            .rsplit_once('@')
            .map_or_else(|| is_parent(address), |(_, domain)| is_domain(domain)),
        GeneralName::URI(host) => is_parent(host) && host.parse::<std::net::IpAddr>().is_err(),
        GeneralName::IPAddress(bytes) => super::constraints::network(bytes).is_some(),
        _ => true,
    };
    (!is_valid).then_some(
        "it has a name constraint that is not a network, or a domain with an empty label or a \
         dot at its end",
    )
}

/// Each reason is a clause about a private key in PKCS #8 or SEC 1.
pub(super) fn private_key_fault(der: &[u8]) -> Option<&'static str> {
    const UNNAMED_CURVE: &str =
        "it spells out its curve's parameters, or lacks them, in place of the curve's name";
    let parts = |der: &[u8]| {
        yasna::parse_der(der, |reader| {
            reader.collect_sequence_of(|part| part.read_der())
        })
        .ok()
    };
    let oid = |der: &[u8]| {
        yasna::parse_der(der, |reader| reader.read_oid())
            .ok()
            .as_ref()
            .map(ObjectIdentifier::to_string)
    };
    let names_curve = |sec1: &[u8]| {
        let is_name = |part: &Vec<u8>| {
            yasna::parse_der(part, |reader| {
                reader.read_tagged(yasna::Tag::context(0), |inner| inner.read_oid())
            })
            .is_ok()
        };
        parts(sec1).is_some_and(|parts| parts.iter().any(is_name))
    };
    let outer = parts(der)?;
    let Some(algorithm) = parts(outer.get(1)?) else {
        let is_sec1 = yasna::parse_der(outer.get(1)?, |reader| reader.read_bytes()).is_ok();
        return (is_sec1 && !names_curve(der)).then_some(UNNAMED_CURVE);
    };
    match oid(algorithm.first()?)?.as_str() {
        RSA | ED25519 => None,
        ECDSA => {
            let inner = yasna::parse_der(outer.get(2)?, |reader| reader.read_bytes()).ok()?;
            (algorithm.get(1).and_then(|curve| oid(curve)).is_none() && !names_curve(&inner))
                .then_some(UNNAMED_CURVE)
        }
        _ => Some("its type is not plain RSA, ECDSA or Ed25519"),
    }
}
