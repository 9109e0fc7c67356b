//! Rules for `caFile`, `certFile` and `keyFile`.

use etcd_client::Fault;
use jiff::Timestamp;
use kubeadm_config::certs::PemFile;
use observe::external_etcd::{ClientFiles, ExternalEtcd};
use pki::{Certificate, Usage};
use report::codes::cert;
use report::{Command, Fix};
use report::{Finding, Severity};
use text::shell;

use super::certificates::check_file;

/// The running etcd has the last word on the client's chain: errors become warnings where it shows
/// that they do not matter.
pub fn check(
    etcd @ ExternalEtcd { files, live, .. }: &ExternalEtcd,
    now: Timestamp,
) -> Vec<Finding> {
    let probes = || live.iter().flat_map(|live| live.state.probes());
    let accepted: Vec<_> = probes().filter(|probe| probe.outcome.is_ok()).collect();
    let refused = probes().any(|probe| matches!(probe.outcome, Err(Fault::ClientRefused(_))));
    let is_never_asked = accepted
        .iter()
        .all(|probe| probe.handshake.asked_for.is_none());
    let settle = |finding: &Finding| {
        let reason = match finding {
            _ if accepted.is_empty() || refused || !finding.is_error() => return finding.clone(),
            _ if is_never_asked => "etcd asks for no client certificate",
            _ if finding.is(&cert::UNTRUSTED) => {
                "etcd accepts it, so it trusts a separate CA for clients"
            }
            _ => return finding.clone(),
        };
        Finding {
            message: format!("{}; {reason}", finding.message),
            ..finding.clone()
        }
        .with_severity(Severity::Warning)
    };
    of_loading(files)
        .into_iter()
        .chain(of_chain(etcd, now).iter().map(settle))
        .collect()
}

pub fn of_loading(files: &ClientFiles) -> Vec<Finding> {
    let weak = files.files[2]
        .as_ref()
        .zip(files.key.as_ref().filter(|key| !key.can_sign()))
        .map(|(file, key)| {
            let predicate = format!(
                "is an {} key, which cannot be tried against etcd here",
                key.public.kind
            );
            file.finding(
                &cert::UNCHECKABLE,
                predicate,
                "issue a pair with a key of 2048 bits or more",
            )
        });
    files.faults.iter().cloned().chain(weak).collect()
}

pub fn of_chain(
    ExternalEtcd { files, renewal, .. }: &ExternalEtcd,
    now: Timestamp,
) -> Vec<Finding> {
    let ([Some(ca), Some(certificate), _], Some(chain)) = (&files.files, &files.chain) else {
        return Vec::new();
    };
    let mut findings = check_file(
        (certificate, chain),
        (ca, files.roots()),
        &[Usage::Client],
        Fix::run(renewal.clone().with_blank("--etcd-ca-key", "PATH"))
            + "; if someone else signs, pass --csr-dir DIR in place of the key",
        now,
    );
    findings.retain(|finding| files.has_usable_roots() || !finding.is(&cert::UNTRUSTED));
    findings
}

/// Tells whether a file holds the key of one of these CAs. A loader takes only a file's first key, so
/// each block is tried by itself.
pub fn holds_key_of(content: &[u8], authorities: &[Certificate]) -> bool {
    String::from_utf8_lossy(content)
        .split("-----BEGIN")
        .flat_map(|block| pki::load_private_key(format!("-----BEGIN{block}").as_bytes()))
        .any(|key| authorities.iter().any(|ca| ca.public_key == key.public))
}

pub fn ca_keys_on_node(etcd: &ExternalEtcd) -> Vec<Finding> {
    let found = etcd.key_files.iter().filter(|(_, file)| {
        file.bytes()
            .is_ok_and(|content| holds_key_of(content, etcd.files.roots()))
    });
    let finding = |(is_shared, file): &(bool, PemFile)| {
        if *is_shared {
            file.finding(
                &cert::ETCD_CA_KEY,
                "signs for etcd too, so every Kubernetes client certificate opens etcd",
                "give etcd a CA of its own",
            )
        } else {
            file.finding(
                &cert::ETCD_CA_KEY,
                "is the key of etcd's CA, which no control-plane node needs",
                Fix::by(
                    "make sure that it is kept elsewhere, then",
                    Command::Shell(format!("rm {}", shell(file.path.display()))),
                ),
            )
        }
    };
    found.map(finding).collect()
}
