//! Kubeconfigs that an earlier cluster left on the node.

use kubeadm_config::certs::PemFile;
use pki::Certificate;
use report::Finding;
use report::codes::pod;
use text::shell;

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
        "the one that is yet to be made".to_owned()
    } else {
        ca.title.clone()
    };
    let message = format!(
        "another CA than {other} is trusted in {names}, and kubeadm stops at such a kubeconfig"
    );
    let paths: Vec<_> = foreign
        .iter()
        .map(|file| shell(file.path.display()))
        .collect();
    let fix = format!(
        "restore that cluster's CA; or, if that cluster is gone: mv {} \"$(mktemp -d)\"",
        paths.join(" ")
    );
    Some(
        pod::OTHER_CA
            .finding(message, fix)
            .at(&foreign.first()?.location),
    )
}
