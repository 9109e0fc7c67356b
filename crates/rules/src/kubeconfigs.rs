//! Rules for a node's kubeconfigs.

use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::PemFile;
use kubeadm_config::certs::{Leaf, load_pair};
use kubeadm_config::pod::ApiServerPod;
use observe::node_certificates::NodeCertificate;
use pki::Certificate;
use report::Finding;
use report::Severity;
use report::codes::{cert, pod};
use report::{Command, Fix};
use text::shell;

use super::certificates::{EXPIRY_NOTICE, expiry};

/// `ca` is the cluster's `ca.crt`. Where it is missing, one is about to be made.
pub fn of_another_ca(trusted: &[PemFile], ca: &PemFile) -> Option<Finding> {
    let own = if ca.is_missing() {
        Vec::new()
    } else {
        ca.certificates().ok()?
    };
    let fits = |roots: &[Certificate]| {
        own.first().is_some_and(|first| {
            own.iter().any(|own| roots.contains(own))
                || (!first.is_self_issued()
                    && pki::verify(&own, roots, &[], first.not_before)
                        .untrusted_issuer()
                        .is_none())
        })
    };
    let foreign: Vec<_> = trusted
        .iter()
        .filter(|file| file.certificates().is_ok_and(|roots| !fits(&roots)))
        .collect();
    let names = text::list(
        foreign
            .iter()
            .filter_map(|file| Some(file.path.file_name()?.display())),
    );
    let other = if ca.is_missing() {
        "the one that will be created".to_owned()
    } else {
        ca.title.clone()
    };
    let message = format!(
        "another CA than {other} is trusted in {names}, and kubeadm refuses such a kubeconfig"
    );
    let paths: Vec<_> = foreign
        .iter()
        .map(|file| shell(file.path.display()))
        .collect();
    let script = format!("mv {} \"$(mktemp -d)\"", paths.join(" "));
    let fix = Fix::by(
        "restore that cluster's CA; or, if that cluster is gone",
        Command::Shell(script),
    );
    Some(
        pod::OTHER_CA
            .finding(message, fix)
            .at(&foreign.first()?.location),
    )
}

/// Checks the client certificate of one of a running node's kubeconfigs. The node itself works
/// without an administrator's.
pub fn client_certificate(
    held: &NodeCertificate,
    pod: &ApiServerPod,
    now: Timestamp,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (chain, _) = load_pair(&held.certificate, &held.key, &mut findings);
    let notice = if held.renews_itself() {
        SignedDuration::ZERO
    } else {
        EXPIRY_NOTICE
    };
    let fault = chain.and_then(|chain| {
        let leaf = chain.first()?;
        if held.is_from_another_ca() {
            let predicate = format!(
                "is signed by {}, and not with the key of {}",
                leaf.issuer, held.ca.title
            );
            return Some((&cert::UNTRUSTED, predicate));
        }
        expiry(leaf, notice, now)
    });
    if let Some((code, predicate)) = fault {
        let name = held.leaf.name();
        let message = format!(
            "the client certificate of {name}, in {}, {predicate}",
            held.certificate.path.display()
        );
        let renewal = pod.command(&["renew", &name, "--restart"]);
        findings.push(
            code.finding(message, renewal)
                .at(&held.certificate.location),
        );
    }
    if matches!(held.leaf, Leaf::Admin | Leaf::SuperAdmin) {
        for finding in &mut findings {
            finding.severity = finding.severity.max(Severity::Warning);
        }
    }
    findings
}
