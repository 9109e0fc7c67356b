//! Subjects and issuers.

use std::fmt;

use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Name};
use yasna::models::ObjectIdentifier;

/// This is a distinguished name. As in Go, two are equal only if their bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    der: Vec<u8>,
    text: String,
    pub common_name: Option<String>,
    pub organizations: Vec<String>,
}

impl Name {
    /// Encodes a name as Go would.
    pub fn new(organization: Option<&str>, common_name: &str) -> Self {
        let attributes = organization
            .map(|value| ("O", 10, value))
            .into_iter()
            .chain([("CN", 3, common_name)]);
        let der = yasna::construct_der(|writer| {
            writer.write_sequence(|writer| {
                for (_, arc, value) in attributes.clone() {
                    writer.next().write_set(|writer| {
                        writer.next().write_sequence(|writer| {
                            writer
                                .next()
                                .write_oid(&ObjectIdentifier::from_slice(&[2, 5, 4, arc]));
                            if value
                                .chars()
                                .all(|c| c.is_ascii_alphanumeric() || " '()+,-./:=?".contains(c))
                            {
                                writer.next().write_printable_string(value);
                            } else {
                                writer.next().write_utf8_string(value);
                            }
                        });
                    });
                }
            });
        });
        Self {
            der,
            text: attributes
                .map(|(label, _, value)| format!("{label}={value}"))
                .collect::<Vec<_>>()
                .join(", "),
            common_name: Some(common_name.to_owned()),
            organizations: organization.into_iter().map(str::to_owned).collect(),
        }
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        X509Name::from_der(der)
            .ok()
            .map(|(_, name)| Self::from_parsed(&name))
    }

    pub(super) fn from_parsed(name: &X509Name) -> Self {
        let value = |attribute: &AttributeTypeAndValue| {
            String::from_utf8_lossy(attribute.as_slice()).into_owned()
        };
        Self {
            der: name.as_raw().to_vec(),
            text: name.to_string(),
            common_name: name.iter_common_name().last().map(value),
            organizations: name.iter_organization().map(value).collect(),
        }
    }

    /// Returns the name without the quotes that `Display` adds.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.text)
    }
}
