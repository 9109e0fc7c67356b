//! A cluster has one CA and one set of service account keys, and a node must have those.

use etcd_client::CallError;
use kubeadm_config::certs::PemFile;
use kubeadm_config::pod::ApiServerPod;
use observe::identity::{NodeIdentity, OtherApiServer, StoredCluster};
use pki::Certificate;
use report::codes::{cert, control_plane};
use report::{Finding, Findings};

pub const CHECK: &str = "whether this node has the CA and the keys of the cluster in etcd";
const COPY: &str =
    "copy ca.crt, ca.key, sa.key and sa.pub from one of its control-plane nodes, or from a backup";
const OTHER_PREFIX: &str = "for a new cluster, add {name: etcd-prefix, value: /NAME} to apiServer.extraArgs, with a name that is not in use";

/// Tells whether two files of CAs have a key in common. During a rotation they need not be equal.
pub fn share_a_key(one: &[Certificate], other: &[Certificate]) -> bool {
    one.iter().any(|ours| {
        other
            .iter()
            .any(|theirs| ours.public_key == theirs.public_key)
    })
}

pub fn check(pod: &ApiServerPod, node: &NodeIdentity, stored: &StoredCluster) -> Findings {
    if let Some(finding) = other_ca(pod, node, stored) {
        return finding.into();
    }
    if node.signing_key.is_missing() {
        let predicate = format!(
            "does not exist, and a new one would invalidate every token of the cluster under {}",
            pod.etcd_prefix()
        );
        return node
            .signing_key
            .finding(&control_plane::IDENTITY, predicate, COPY)
            .into();
    }

    let mut found = if stored.cas.is_empty() {
        Findings::skipped(
            "whether the cluster in etcd has this node's CA",
            "the objects that name its CA cannot be opened here",
        )
    } else {
        Findings::passed(format!(
            "the cluster under {} has this node's CA",
            pod.etcd_prefix()
        ))
    };
    if stored.api_servers.is_empty() {
        found.add(Findings::skipped(
            "whether the cluster has this node's service account key",
            "etcd names no running API server",
        ));
    }
    found.add(
        stored
            .api_servers
            .iter()
            .map(|other| token_keys(node, other))
            .collect::<Findings>(),
    );
    found
}

pub fn unknown(pod: &ApiServerPod, error: &CallError) -> Finding {
    let message = format!(
        "etcd holds keys under {}, and their cluster could not be identified: {error}",
        pod.etcd_prefix()
    );
    control_plane::IDENTITY
        .finding(message, "run this again, with a longer --timeout")
        .at(&pod.location)
}

fn other_ca(pod: &ApiServerPod, node: &NodeIdentity, stored: &StoredCluster) -> Option<Finding> {
    let own = if node.ca.is_missing() {
        Vec::new()
    } else {
        node.ca.certificates().ok()?
    };
    let strangers: Vec<_> = stored
        .api_servers
        .iter()
        .filter(|other| other.has_other_ca)
        .collect();
    let is_ours = !own.is_empty() && (stored.cas.is_empty() || share_a_key(&own, &stored.cas));
    if is_ours && strangers.is_empty() {
        return None;
    }

    let prefix = pod.etcd_prefix();
    let lack = if node.ca.is_missing() {
        "does not exist"
    } else {
        "is not its CA"
    };
    let file = &node.ca.title;
    let running: Vec<_> = if is_ours {
        strangers
    } else {
        stored.api_servers.iter().collect()
    };
    let finding = if running.is_empty() {
        control_plane::IDENTITY.finding(
            format!("etcd holds a cluster under {prefix}, and {file} {lack}"),
            format!("to bring that cluster back, {COPY}; {OTHER_PREFIX}"),
        )
    } else {
        control_plane::PREFIX_IN_USE.finding(
            format!(
                "a cluster is running under {prefix}, with API servers at {}, and {file} {lack}",
                text::list(running.iter().map(|other| &other.url.host))
            ),
            format!("{OTHER_PREFIX}; to join that cluster, {COPY}"),
        )
    };
    Some(finding.at(&node.ca.location))
}

fn token_keys(node: &NodeIdentity, other: &OtherApiServer) -> Findings {
    let url = &other.url;
    match (&other.token_key_ids, node.signing_key_id()) {
        (Err(reason), _) => {
            Findings::skipped(format!("the token keys of the API server at {url}"), reason)
        }
        (Ok(theirs), Some(own)) if !theirs.contains(&own) => {
            let predicate = format!(
                "is not a key of the API server at {url}, so each refuses the other's tokens"
            );
            let fix = "copy sa.key and sa.pub from the control-plane node that the cluster began with, and restart the API server";
            node.signing_key
                .finding(&control_plane::IDENTITY, predicate, fix)
                .into()
        }
        _ => Findings::default(),
    }
}

/// Reports a signing key that no `--service-account-key-file` fits. `checked` is kubeadm's own pair
/// of files, which has a rule of its own.
pub fn unverifiable_tokens(node: &NodeIdentity, checked: &[std::path::PathBuf]) -> Option<Finding> {
    let is_checked = |file: &PemFile| checked.contains(&file.path);
    let is_usual = is_checked(&node.signing_key) && node.verifying_keys.iter().any(is_checked);
    (!is_usual && !node.verifying_key_ids()?.contains(&node.signing_key_id()?)).then(|| {
        node.signing_key.finding(
            &cert::KEY_MISMATCH,
            "matches no --service-account-key-file, so the API server refuses the tokens that it signs",
            "name its public key in another --service-account-key-file",
        )
    })
}
