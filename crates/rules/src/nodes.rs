//! What must be the same on all control-plane nodes of a cluster.

use std::collections::BTreeSet;

use kubeadm_config::certs::PemFile;
use kubeadm_config::encryption::EncryptionConfig;
use kubeadm_config::pod::ApiServerPod;
use observe::identity::NodeIdentity;
use report::codes::control_plane::NODES_DIFFER;
use report::{Finding, Findings, Location, Severity};

use super::identity::share_a_key;

/// Clients notice a difference in these, and the cluster still works.
const SHARED_FLAGS: [&str; 2] = ["service-cluster-ip-range", "etcd-servers-overrides"];

pub struct NodeSettings {
    pub host: String,
    pub pod: ApiServerPod,
    pub identity: NodeIdentity,
    /// This is None if the provider config could not be read.
    pub encryption: Option<EncryptionConfig>,
    /// These are the IDs of the etcd clusters that answered.
    pub etcd_clusters: BTreeSet<String>,
}

/// A fault that keeps a node from being compared is in that node's own report.
pub fn compare(nodes: &[NodeSettings]) -> Findings {
    let mut findings = Vec::new();
    for (index, one) in nodes.iter().enumerate() {
        for other in &nodes[index + 1..] {
            findings.extend(differences(one, other));
            findings.extend(refusals(one, other).or_else(|| refusals(other, one)));
            findings.extend(other_claims(one, other).or_else(|| other_claims(other, one)));
            findings.extend(unreadable(one, other).or_else(|| unreadable(other, one)));
        }
    }
    if findings.is_empty() && nodes.len() > 1 {
        let hosts = text::list(nodes.iter().map(|node| &node.host));
        return Findings::passed(format!(
            "{hosts} do not differ in their CAs, token keys, encryption keys or etcd"
        ));
    }
    findings.into()
}

fn on(node: &NodeSettings, place: &Location) -> Location {
    Location::of_file(format!("{}:{}", node.host, place.file()))
}

fn differences(one: &NodeSettings, other: &NodeSettings) -> Vec<Finding> {
    let differ = |what: &str, fix: &str, place: &Location| {
        NODES_DIFFER
            .finding(
                format!("{} and {} have different {what}", one.host, other.host),
                fix,
            )
            .at(&on(other, place))
    };
    let has_other_ca = |file: fn(&NodeIdentity) -> &PemFile| matches!((file(&one.identity).certificates(), file(&other.identity).certificates()), (Ok(ours), Ok(theirs)) if !share_a_key(&ours, &theirs));
    const SAME_FLAG: &str = "give both manifests the value of the cluster's kubeadm-config";
    let manifest = &other.pod.location;

    let mut findings = Vec::new();
    if has_other_ca(|identity| &identity.ca) {
        findings.push(differ(
            "Kubernetes CAs",
            "reset the node with the wrong one, and join it again",
            &other.identity.ca.location,
        ));
    }
    if has_other_ca(|identity| &identity.front_proxy_ca) {
        let fix = "copy front-proxy-ca.crt and its key to the later node, remove its front-proxy-client files, and run prepare";
        findings.push(
            differ(
                "front proxy CAs",
                fix,
                &other.identity.front_proxy_ca.location,
            )
            .with_severity(Severity::Warning),
        );
    }
    if !one.etcd_clusters.is_empty()
        && !other.etcd_clusters.is_empty()
        && one.etcd_clusters.is_disjoint(&other.etcd_clusters)
    {
        findings.push(differ("etcd clusters", SAME_FLAG, manifest));
    }
    if one.pod.etcd_prefix() != other.pod.etcd_prefix() {
        findings.push(differ("values of --etcd-prefix", SAME_FLAG, manifest));
    }
    for flag in SHARED_FLAGS {
        let values = |node: &NodeSettings| {
            node.pod
                .values(flag)
                .map(|value| value.value.clone())
                .collect::<BTreeSet<_>>()
        };
        if values(one) != values(other) {
            findings.push(
                differ(&format!("values of --{flag}"), SAME_FLAG, manifest)
                    .with_severity(Severity::Warning),
            );
        }
    }
    findings
}

fn refusals(signer: &NodeSettings, verifier: &NodeSettings) -> Option<Finding> {
    let is_accepted = verifier
        .identity
        .verifying_key_ids()?
        .contains(&signer.identity.signing_key_id()?);
    let message = format!(
        "{} refuses the service account tokens that {} signs",
        verifier.host, signer.host
    );
    let fix = "copy sa.key and sa.pub from the node that the cluster began with, and restart the other's API server";
    (!is_accepted).then(|| {
        NODES_DIFFER
            .finding(message, fix)
            .at(&on(verifier, &verifier.pod.location))
    })
}

/// A token has its signer's first issuer and its audiences, and the verifier must know both.
fn other_claims(signer: &NodeSettings, verifier: &NodeSettings) -> Option<Finding> {
    const ISSUER: &str = "service-account-issuer";
    let values = |node: &NodeSettings, flag| {
        node.pod
            .values(flag)
            .map(|flag| flag.value.clone())
            .collect::<Vec<_>>()
    };
    let audiences = |node: &NodeSettings| -> BTreeSet<String> {
        let lists = values(node, "api-audiences");
        if lists.is_empty() {
            return values(node, ISSUER).into_iter().collect();
        }
        lists
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::to_owned)
            .collect()
    };
    let flag = if !values(verifier, ISSUER).contains(values(signer, ISSUER).first()?) {
        ISSUER
    } else if audiences(signer).is_disjoint(&audiences(verifier)) {
        "api-audiences"
    } else {
        return None;
    };
    let message = format!(
        "{} refuses the service account tokens that {} signs: they differ in --{flag}",
        verifier.host, signer.host
    );
    let fix = "give both manifests the value of the cluster's kubeadm-config; during a change, list the old and the new value on every node";
    Some(
        NODES_DIFFER
            .finding(message, fix)
            .at(&on(verifier, &verifier.pod.location)),
    )
}

fn unreadable(writer: &NodeSettings, reader: &NodeSettings) -> Option<Finding> {
    let resource = writer
        .encryption
        .as_ref()?
        .unreadable_with(reader.encryption.as_ref()?)?;
    let message = format!(
        "{} cannot read the {resource} that {} stores: their provider configs differ",
        reader.host, writer.host
    );
    let fix = "list every key of both in one provider config, give that to both nodes, and restart their API servers";
    Some(
        NODES_DIFFER
            .finding(message, fix)
            .at(&on(reader, &reader.pod.location)),
    )
}
