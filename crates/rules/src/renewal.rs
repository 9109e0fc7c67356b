//! Rules for renewing a node's certificate.

use jiff::Timestamp;

use kubeadm_config::certs::PemFile;
use observe::node_certificates::NodeCertificate;
use pki::{Certificate, PrivateKey, Profile};
use report::codes::{cert, cluster};
use report::{Finding, Severity};

use super::certificates::{judge_file, missing_sans};

/// Judges a certificate that was signed elsewhere against what was asked for.
pub fn judge_returned(
    file: &PemFile,
    held: &NodeCertificate,
    key: &PrivateKey,
    profile: &Profile,
    now: Timestamp,
) -> Result<Vec<Finding>, Finding> {
    let (chain, again) = (file.certificates()?, "have the request from --csr-dir signed as it is, with its extensions");
    let Some(leaf) = chain.first().filter(|leaf| leaf.public_key == key.public) else {
        return Err(file.finding(&cert::KEY_MISMATCH, format!("is not a certificate for {}", held.key.title), again));
    };
    // The etcd client's chain is judged with the other etcd files, where etcd has the last word.
    let mut findings = if held.is_external {
        Vec::new()
    } else {
        judge_file((file, &chain), (&held.ca, &held.ca.certificates()?), &profile.usages, again, now)
    };
    let (missing, new, old) = (missing_sans(leaf, &profile.sans), &leaf.subject, &profile.subject);
    findings.extend(
        (!missing.is_empty())
            .then(|| file.finding(&cert::SAN_MISSING, format!("lacks {}", text::list(missing)), again)),
    );
    if (&new.common_name, &new.organizations) != (&old.common_name, &old.organizations) {
        findings.push(file.finding(
            &cert::SUBJECT,
            format!("has the subject {new}, and rights were granted to {old}"),
            again,
        ));
    }
    Ok(findings)
}

/// `renew all` may leave a certificate out only while it is still valid.
pub fn needs_ca(held: &NodeCertificate, old: &Certificate, is_one_of_all: bool, now: Timestamp) -> Finding {
    let (name, has_expired) = (held.leaf.name(), old.not_after < now);
    let by_request = format!(
        "run kubeadm-etcd renew {name} with --csr-dir DIR, have the request signed, then run it with --signed FILE"
    );
    let fix = if held.is_external { format!("add --etcd-ca-key PATH; or {by_request}") } else { by_request };
    let (ends, end) = (if has_expired { "expired" } else { "ends" }, text::moment(old.not_after));
    let finding = held.certificate.finding(
        &cluster::RENEW_NEEDS_CA,
        format!("cannot be renewed without its CA's key; it {ends} at {end}"),
        fix,
    );
    finding.with_severity(if is_one_of_all && !has_expired { Severity::Warning } else { Severity::Error })
}
