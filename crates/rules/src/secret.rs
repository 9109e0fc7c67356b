//! Rules for the `kubeadm-certs` Secret, and for the config that an upload follows.

use std::collections::BTreeMap;

use kubeadm_config::certs::{Content, PemFile, SharedFile, shared_files};
use kubeadm_config::kubeadm::config_argument;
use kubeadm_config::kubeadm::{ClusterConfig, FileSetting};
use kubernetes_client::{CertificateKey, cipher};
use pki::Certificate;
use report::codes::cluster;
use report::{Finding, Location};

/// This is the fix for every fault of the Secret.
pub const UPLOAD_AGAIN: &str = "upload again, with --config FILE or --from-cluster, and join with \
                                the new key; on a control-plane node, run: kubeadm-etcd \
                                upload-certs --from-cluster";

/// This entry holds the bytes of the API server's provider config, and its name has the entry's
/// format version. kubeadm decrypts it with the others, and writes it nowhere.
pub const PROVIDER_CONFIG_ENTRY: &str = "kubeadm-etcd.v1.encryption-config";

pub fn secret_location() -> Location {
    Location::of_file("Secret kube-system/kubeadm-certs")
}

pub fn secret_missing() -> Finding {
    let message = "there is no kubeadm-certs Secret: it has expired, or was never uploaded";
    cluster::SECRET_MISSING
        .finding(message, UPLOAD_AGAIN)
        .at(&secret_location())
}

pub fn unusable(cause: &Finding) -> Finding {
    let message = format!(
        "a node that joined with the Secret's files would not work: {}",
        cause.message
    );
    cluster::SECRET_UNUSABLE
        .finding(message, UPLOAD_AGAIN)
        .at(&secret_location())
}

/// Decrypts the provider config, which only our own upload adds.
pub fn open_provider_config(
    data: &BTreeMap<String, Vec<u8>>,
    key: &CertificateKey,
) -> Result<Option<Vec<u8>>, Finding> {
    let damaged = || {
        let message =
            format!("the key is right, but the Secret's {PROVIDER_CONFIG_ENTRY} will not decrypt");
        cluster::SECRET_DAMAGED
            .finding(message, UPLOAD_AGAIN)
            .at(&secret_location())
    };
    data.get(PROVIDER_CONFIG_ENTRY)
        .map(|value| cipher::decrypt(key, value).ok_or_else(damaged))
        .transpose()
}

/// Checks what needs no key: that the entries are there which this cluster's joining nodes need.
pub fn check_entries(data: &BTreeMap<String, Vec<u8>>, cluster: &ClusterConfig) -> Option<Finding> {
    let wanted = shared_files(cluster);
    let absent: Vec<_> = wanted
        .iter()
        .map(|file| &file.entry)
        .filter(|entry| !data.contains_key(*entry))
        .collect();
    // An empty key is how a CA that is kept elsewhere is uploaded.
    let is_needed =
        |file: &&SharedFile| file.path.is_some() && !matches!(file.content, Content::CaKey(_));
    let empty: Vec<_> = wanted
        .iter()
        .filter(is_needed)
        .map(|file| &file.entry)
        .filter(|entry| data.get(*entry).is_some_and(Vec::is_empty))
        .collect();
    let (code, message) =
        if cluster.external().is_some() && !absent.is_empty() && data.contains_key("etcd-ca.crt") {
            let message = format!(
                "the Secret was uploaded without --config: it has a local etcd's entries, and \
                 lacks {}",
                text::list(absent)
            );
            (&cluster::SECRET_WITHOUT_CONFIG, message)
        } else if !absent.is_empty() {
            (
                &cluster::SECRET_INCOMPLETE,
                format!("the Secret lacks {}", text::list(absent)),
            )
        } else if !empty.is_empty() {
            (
                &cluster::SECRET_INCOMPLETE,
                format!(
                    "the Secret's {} are empty: the node that uploaded it lacked those files",
                    text::list(empty)
                ),
            )
        } else {
            return None;
        };
    Some(code.finding(message, UPLOAD_AGAIN).at(&secret_location()))
}

/// Decrypts every file that the cluster's joiners need.
pub fn open(
    data: &BTreeMap<String, Vec<u8>>,
    cluster: &ClusterConfig,
    key: &CertificateKey,
) -> Result<Vec<(SharedFile, Vec<u8>)>, Finding> {
    if let Some(finding) = check_entries(data, cluster) {
        return Err(finding);
    }
    let mut opened = Vec::new();
    let mut closed = Vec::new();
    for file in shared_files(cluster)
        .into_iter()
        .filter(|file| file.path.is_some())
    {
        match data
            .get(&file.entry)
            .filter(|value| !value.is_empty())
            .map(|value| cipher::decrypt(key, value))
        {
            Some(Some(content)) => opened.push((file, content)),
            Some(None) => closed.push(file.entry),
            None => {}
        }
    }
    let finding = match (opened.is_empty(), closed.is_empty()) {
        (_, true) => return Ok(opened),
        (true, _) => cluster::KEY_WRONG.finding(
            "the certificate key does not open the Secret: it belongs to another upload",
            format!("use the key that the latest upload printed; or {UPLOAD_AGAIN}"),
        ),
        _ => cluster::SECRET_DAMAGED.finding(
            format!(
                "the key is right, but the Secret's {} will not decrypt",
                text::list(closed)
            ),
            UPLOAD_AGAIN,
        ),
    };
    Err(finding.at(&secret_location()))
}

/// Returns the command that stores a config in the ConfigMap.
pub(super) fn publication(config: Option<&ClusterConfig>) -> String {
    let file = config.map_or("FILE", |config| config_argument(&config.location));
    format!(
        "kubeadm init phase upload-config kubeadm --config {}",
        text::shell(file)
    )
}

/// Tells whether an upload by `ours` would fail the joiners, who follow `stored`.
pub fn disagreement(ours: &ClusterConfig, stored: &ClusterConfig) -> Option<Finding> {
    let mode = |cluster: &ClusterConfig| {
        if cluster.external().is_some() {
            "external"
        } else {
            "local"
        }
    };
    let difference = match (ours.external(), stored.external()) {
        (None, None) => return None,
        (Some(ours), Some(stored)) => {
            let setting = FileSetting::ALL
                .into_iter()
                .find(|&setting| ours.file(setting).is_some() != stored.file(setting).is_some())?;
            format!(
                "only one of this config and the cluster's kubeadm-config sets {}",
                setting.key()
            )
        }
        _ => format!(
            "etcd is {} in this config and {} in the cluster's kubeadm-config",
            mode(ours),
            mode(stored)
        ),
    };
    let fix = format!(
        "use the cluster's own config with --from-cluster, or publish this one: {}",
        publication(Some(ours))
    );
    let location = ours
        .external()
        .map_or(&ours.location, |external| &external.location);
    Some(
        cluster::CONFIG_MISMATCH
            .finding(format!("{difference}, which joining nodes follow"), fix)
            .at(location),
    )
}

pub fn no_stable_endpoint(stored: &ClusterConfig) -> Option<Finding> {
    let message =
        "the cluster has no controlPlaneEndpoint, so kubeadm refuses to join a control-plane node";
    let fix = format!(
        "add controlPlaneEndpoint to the config, renew the apiserver certificate, and run {}",
        publication(Some(stored))
    );
    stored.control_plane_endpoint.is_none().then(|| {
        cluster::NO_ENDPOINT
            .finding(message, fix)
            .at(&stored.location)
    })
}

/// Tells whether this node's CA is another than the one that the API server at `server` was
/// verified against.
pub fn foreign_ca(file: &PemFile, server: &str, roots: &[Certificate]) -> Option<Finding> {
    let is_known = |own: &Certificate| {
        roots.iter().any(|root| root.public_key == own.public_key)
            || pki::verify(std::slice::from_ref(own), roots, &[], own.not_before)
                .untrusted_issuer()
                .is_none()
    };
    let is_foreign = !roots.is_empty() && !file.certificates().ok()?.iter().any(is_known);
    let fix = "use the files and the kubeconfig of one cluster";
    is_foreign.then(|| {
        file.finding(
            &cluster::CONFIG_MISMATCH,
            format!("is not the CA of the cluster at {server}"),
            fix,
        )
    })
}
