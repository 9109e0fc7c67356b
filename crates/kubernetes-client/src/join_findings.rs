//! Why the cluster refuses a node that wants to join.

use report::Finding;
use report::codes::cluster;

pub(super) const NEW_TOKEN: &str =
    "on a control-plane node, run: kubeadm-etcd upload-certs --from-cluster --print-join-command";

pub(super) fn bad_cluster_info(predicate: &str) -> Finding {
    let fix = "on a control-plane node, run: kubeadm init phase bootstrap-token --config FILE";
    cluster::CLUSTER_INFO.finding(
        format!("the ConfigMap kube-public/cluster-info {predicate}"),
        fix,
    )
}

pub(super) fn token_expired(message: &str) -> Finding {
    cluster::TOKEN_EXPIRED.finding(message, NEW_TOKEN)
}

/// `object` is the name or path of what was refused.
pub(super) fn rbac_missing(object: &str, detail: &str) -> Finding {
    let (source, command) = if object.ends_with(SECRET_NAME) {
        ("an upload", "kubeadm-etcd upload-certs --from-cluster")
    } else {
        (
            "kubeadm init",
            "kubeadm init phase upload-config kubeadm --config FILE",
        )
    };
    cluster::RBAC.finding(
        format!("a join token lacks a right that {source} grants: {detail}"),
        format!("on a control-plane node, run: {command}"),
    )
}

pub(super) const SECRET_NAME: &str = "kubeadm-certs";
