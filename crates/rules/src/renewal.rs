//! Rules for renewing a node's certificate.

use etcd_client::Fault;
use jiff::Timestamp;
use observe::external_etcd::ExternalEtcd;
use observe::node_certificates::NodeCertificate;
use pki::Certificate;
use report::Findings;
use report::codes::cluster;
use report::codes::etcd;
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

/// `etcd` was called with the new client certificate. One from the old one's issuer is as good as
/// that was, so it may be written while etcd is down.
pub fn of_trial(old: &NodeCertificate, etcd: &ExternalEtcd) -> Findings {
    const CHECK: &str = "whether etcd accepts the new client certificate";
    let clusters = etcd
        .live
        .iter()
        .chain(etcd.overrides.iter().map(|(_, live)| live));
    let probes: Vec<_> = clusters.flat_map(|live| live.state.probes()).collect();
    let new = etcd.files.chain.as_ref().and_then(|chain| chain.first());
    let Some((old_leaf, new)) = old.leaf_certificate().zip(new) else {
        return Findings::default();
    };
    let fix = format!(
        "sign it with the CA that etcd trusts for clients, which was {}: give its files to --etcd-ca-key and --etcd-ca-cert",
        old_leaf.issuer
    );
    let refusal = |predicate: String| {
        old.certificate
            .finding(&etcd::CLIENT_REJECTED, predicate, &fix)
            .into()
    };
    if let Some(probe) = probes
        .iter()
        .find(|probe| matches!(probe.outcome, Err(Fault::ClientRefused(_))))
    {
        return refusal(format!(
            "is not replaced: {} refuses the new certificate, which is from {}",
            probe.endpoint, new.issuer
        ));
    }
    if probes.iter().any(|probe| probe.outcome.is_ok()) {
        return Findings::passed("etcd accepts the new client certificate");
    }
    // Two CAs often have the same name.
    let is_of_ca_file = |leaf: &Certificate| {
        pki::verify(
            std::slice::from_ref(leaf),
            etcd.files.roots(),
            &[],
            leaf.not_before,
        )
        .untrusted_issuer()
        .is_none()
    };
    if new.issuer == old_leaf.issuer && is_of_ca_file(new) == is_of_ca_file(&old_leaf) {
        return Findings::skipped(
            CHECK,
            "no endpoint answers, and its issuer is the old one's",
        );
    }
    refusal(format!(
        "is not replaced: the new certificate is from another CA, {}, and no endpoint answers to try it",
        new.issuer
    ))
}
