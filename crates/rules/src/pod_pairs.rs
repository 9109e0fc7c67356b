//! Rules for the certificates that the API server's flags take from other files than kubeadm's.

use jiff::Timestamp;
use kubeadm_config::certs::{PemFile, load_pair};
use kubeadm_config::pod::ApiServerPod;
use observe::pod_pairs::OwnPair;
use report::{Finding, Fix};

use super::certificates::{EXPIRY_NOTICE, expiry};

/// The pair may be from any CA. A file that is missing has been reported with the Pod's others.
pub fn check(own: &OwnPair, ca: &PemFile, pod: &ApiServerPod, now: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    if own.certificate.is_missing() || own.key.is_missing() {
        return findings;
    }
    let (Some(chain), _) = load_pair(&own.certificate, &own.key, &mut findings) else {
        return findings;
    };

    let roots = ca.certificates().unwrap_or_default();
    let fix: Fix = if pki::verify(&chain, &roots, &[], now)
        .untrusted_issuer()
        .is_none()
    {
        pod.command(&["renew", &own.leaf.name()]).into()
    } else {
        "renew it with its CA; the API server reads the new file by itself".into()
    };
    let ending = chain
        .first()
        .and_then(|leaf| expiry(leaf, EXPIRY_NOTICE, now));
    findings.extend(ending.map(|(code, predicate)| own.certificate.finding(code, predicate, fix)));
    findings
}
