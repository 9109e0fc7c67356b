//! Rules for renewing a node's certificate.

use jiff::Timestamp;
use observe::node_certificates::NodeCertificate;
use pki::Certificate;
use report::codes::cluster;
use report::{Finding, Severity};

/// `renew all` may leave a certificate out only while it is still valid.
pub fn needs_ca(
    held: &NodeCertificate,
    old: &Certificate,
    is_one_of_all: bool,
    now: Timestamp,
) -> Finding {
    let name = held.leaf.name();
    let has_expired = old.not_after < now;
    let by_request = format!(
        "run kubeadm-etcd renew {name} with --csr-dir DIR, have the request signed, then run it \
         with --signed FILE"
    );
    let fix = if held.is_external {
        format!("add --etcd-ca-key PATH; or {by_request}")
    } else {
        by_request
    };
    let ends = if has_expired { "expired" } else { "ends" };
    let end = text::moment(old.not_after);
    let finding = held.certificate.finding(
        &cluster::RENEW_NEEDS_CA,
        format!("cannot be renewed without its CA's key; it {ends} at {end}"),
        fix,
    );
    finding.with_severity(if is_one_of_all && !has_expired {
        Severity::Warning
    } else {
        Severity::Error
    })
}
