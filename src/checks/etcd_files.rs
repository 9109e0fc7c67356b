//! Rules for `caFile`, `certFile` and `keyFile`.

use std::path::PathBuf;

use jiff::Timestamp;

use super::certificates::{PemFile, judge_file, load_pair};
use super::disk::Disk;
use crate::codes::cert;
use crate::etcd::{Credentials, Identity, Probe};
use crate::kubeadm::{Ca, Cluster, External, FileSetting};
use crate::pki::{Certificate, Usage};
use crate::report::{Finding, Severity};
use crate::words::shell;

pub const RENEWAL: &str =
    "kubeadm-etcd renew apiserver-etcd-client --config FILE, with --etcd-ca-key PATH or --csr-dir DIR";

pub struct EtcdFiles {
    /// With whatever loaded. Its roots are empty if `caFile` did not.
    pub credentials: Credentials,
    /// False if a pair is configured and we cannot present it.
    pub has_usable_pair: bool,
    /// Faults of the client's chain, which the running etcd has the last word on.
    pub chain_findings: Vec<Finding>,
    pub other_findings: Vec<Finding>,
}

impl EtcdFiles {
    pub fn examine(external: &External, disk: Disk, now: Timestamp) -> Self {
        let [ca_file, certificate_file, key_file] = FileSetting::ALL.map(|setting| disk.external(external, setting));
        let (mut findings, mut chain_findings) = (Vec::new(), Vec::new());
        let roots =
            ca_file.as_ref().map(|file| file.ca_bundle().map_err(|finding| findings.push(finding)).unwrap_or_default());
        let mut identity = None;
        if let (Some(certificate_file), Some(key_file)) = (&certificate_file, &key_file) {
            let (chain, key) = load_pair(certificate_file, key_file, &mut findings);
            if let (Some(chain), Some(ca_file), Some(roots)) = (&chain, &ca_file, &roots) {
                chain_findings =
                    judge_file((certificate_file, chain), (ca_file, roots), &[Usage::Client], RENEWAL, now);
                chain_findings.retain(|finding| !roots.is_empty() || !finding.is(&cert::UNTRUSTED));
            }
            if let Some(weak) = key.as_ref().filter(|key| !key.can_sign()) {
                let predicate = format!("is an {} key, which cannot be tried against etcd here", weak.public.kind);
                findings.push(key_file.finding(
                    &cert::UNCHECKABLE,
                    predicate,
                    "issue a pair with a key of 2048 bits or more",
                ));
            }
            identity = chain.zip(key.filter(|key| key.can_sign())).map(|(chain, key)| Identity { chain, key });
        }
        Self {
            has_usable_pair: identity.is_some() || (certificate_file.is_none() && key_file.is_none()),
            credentials: Credentials { roots, identity, login: None },
            chain_findings,
            other_findings: findings,
        }
    }

    pub fn has_usable_roots(&self) -> bool {
        self.credentials.roots.as_ref().is_none_or(|roots| !roots.is_empty())
    }

    /// Whether only the running etcd can say if the client certificate will do.
    pub fn needs_etcd(&self) -> bool {
        self.chain_findings.iter().any(|finding| finding.is(&cert::UNTRUSTED))
    }

    /// The findings, with errors turned into warnings where the running etcd has shown that they do not matter.
    pub fn findings(&self, probes: &[Probe]) -> Vec<Finding> {
        let accepted: Vec<_> = probes.iter().filter(|probe| probe.outcome.is_ok()).collect();
        let refused = probes.iter().any(|probe| matches!(probe.outcome, Err(crate::etcd::Fault::ClientRefused(_))));
        let is_never_asked = accepted.iter().all(|probe| probe.handshake.asked_for.is_none());
        let settle = |finding: &Finding| {
            let reason = match finding {
                _ if accepted.is_empty() || refused || !finding.is_error() => return finding.clone(),
                _ if is_never_asked => "etcd asks for no client certificate",
                _ if finding.is(&cert::UNTRUSTED) => "etcd accepts it, so it trusts a separate CA for clients",
                _ => return finding.clone(),
            };
            Finding { message: format!("{}; {reason}", finding.message), ..finding.clone() }
                .with_severity(Severity::Warning)
        };
        self.other_findings.iter().cloned().chain(self.chain_findings.iter().map(settle)).collect()
    }
}

/// Whether a file holds the key of one of these CAs.
pub fn holds_key_of(file: &PemFile, authorities: &[Certificate]) -> bool {
    file.private_key().is_ok_and(|key| authorities.iter().any(|ca| ca.public_key == key.public))
}

/// Looks for the etcd CA's key under the names that kubeadm, openssl and cfssl users give it.
pub fn ca_keys_on_node(cluster: &Cluster, external: &External, roots: &[Certificate], disk: Disk) -> Vec<Finding> {
    let Some(ca) = external.file(FileSetting::Ca).map(|path| &path.value) else { return Vec::new() };
    let stem = ca.file_stem().unwrap_or_default().to_string_lossy();
    let shared = cluster.pki_path(Ca::Kubernetes.stem(), "key");
    let mut candidates: Vec<PathBuf> = vec![
        ca.with_extension("key"),
        ca.with_file_name(format!("{stem}-key.pem")),
        cluster.pki_path(Ca::Etcd.stem(), "key"),
    ];
    candidates.extend(["ca.key", "ca-key.pem"].map(|name| ca.with_file_name(name)));
    if disk
        .pki(cluster, Ca::Kubernetes.stem(), "crt")
        .certificates()
        .is_ok_and(|own| own.iter().any(|own| roots.contains(own)))
    {
        candidates.push(shared.clone());
    }
    candidates.sort();
    candidates.dedup();
    let found = candidates
        .into_iter()
        .map(|path| (path == shared, disk.pem(&path)))
        .filter(|(_, file)| holds_key_of(file, roots));
    let finding = |(is_shared, file): (bool, PemFile)| match is_shared {
        true => file.finding(
            &cert::ETCD_CA_KEY,
            "signs for etcd too, so every Kubernetes client certificate opens etcd",
            "give etcd a CA of its own",
        ),
        false => file.finding(
            &cert::ETCD_CA_KEY,
            "is the key of etcd's CA, which no control-plane node needs",
            format!("make sure that it is kept elsewhere, then: rm {}", shell(file.path.display())),
        ),
    };
    found.map(finding).collect()
}
