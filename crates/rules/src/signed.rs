//! Rules for a certificate that someone else has signed, against the request for it.

use jiff::Timestamp;
use kubeadm_config::certs::{PemFile, Request};
use pki::{Certificate, Identity, San};
use report::codes::cert;
use report::{Finding, Severity};

use super::certificates::check_file;

/// Returns the CA that a returned chain names as its issuer, where any of `cas` may sign.
pub fn likely_signer(mut cas: Vec<Certificate>, file: &PemFile) -> Vec<Certificate> {
    let chain = file.certificates().unwrap_or_default();
    cas.sort_by_key(|ca| {
        !chain
            .iter()
            .any(|certificate| certificate.issuer == ca.subject)
    });
    cas.truncate(1);
    cas
}

/// `all` are the requests of the same round. The identity is valid unless a finding is an error. A
/// request without a CA leaves the chain to the caller.
pub fn check(
    file: &PemFile,
    request: &Request,
    all: &[Request],
    now: Timestamp,
) -> Result<(Identity, Vec<Finding>), Finding> {
    let Request {
        name,
        profile,
        key,
        cas,
        ..
    } = request;
    let chain = file.certificates()?;
    let again = format!("have {name}.csr signed as it is, with its SANs and usages");
    let Some(leaf) = chain
        .iter()
        .find(|certificate| certificate.public_key == key.public)
        .cloned()
    else {
        let is_for = |other: &&Request| {
            chain
                .iter()
                .any(|certificate| certificate.public_key == other.key.public)
        };
        let predicate = match all.iter().find(is_for) {
            Some(other) => format!(
                "answers the wrong request: it is for {}.csr, and not for {name}.csr",
                other.name
            ),
            None => {
                format!("answers the wrong request: it is for another key than that of {name}.csr")
            }
        };
        return Err(file.finding(&cert::KEY_MISMATCH, predicate, again).fatal());
    };
    // Signers return the chain in any order, and with or without its root.
    let mut intermediates: Vec<Certificate> = Vec::new();
    for ca in chain
        .iter()
        .chain(cas)
        .filter(|ca| **ca != leaf && !ca.is_self_issued())
    {
        if !intermediates.contains(ca) {
            intermediates.push(ca.clone());
        }
    }
    let identity = Identity {
        leaf,
        intermediates,
        key: key.clone(),
    };

    let ca_file = file.clone().titled("the CA's file".to_owned());
    let mut findings = match cas.first() {
        Some(ca) => check_file(
            (file, &identity.chain()),
            (&ca_file, std::slice::from_ref(ca)),
            &profile.usages,
            &again,
            now,
        ),
        None => Vec::new(),
    };
    let dropped = profile
        .sans
        .iter()
        .filter(|san| !identity.leaf.sans.contains(san));
    // Many CAs refuse these, and only tools on the member's own host call it by them.
    let (local, needed): (Vec<&San>, Vec<&San>) = dropped.partition(|san| san.is_loopback());
    let lacks = |sans: &[&San]| {
        let predicate = format!("lacks {}, which the signer has dropped", text::list(sans));
        (!sans.is_empty()).then(|| file.finding(&cert::SAN_MISSING, predicate, again.as_str()))
    };
    findings.extend(lacks(&needed).map(Finding::fatal));
    findings.extend(lacks(&local).map(|finding| finding.with_severity(Severity::Warning)));
    let new = &identity.leaf.subject;
    let asked = &profile.subject;
    if new.common_name != asked.common_name
        || asked
            .organizations
            .iter()
            .any(|it| !new.organizations.contains(it))
    {
        let predicate =
            format!("has the subject {new}, but its rights depend on the requested one, {asked}");
        findings.push(file.finding(&cert::SUBJECT, predicate, again.as_str()));
    }
    Ok((identity, findings))
}
