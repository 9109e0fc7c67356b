//! A kubeconfig with the names and the server that kubeadm would give it.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pki::{Certificate, Name, PrivateKey};
use yaml::{Node, quote};

use super::Leaf;
use crate::kubeadm::{ClusterConfig, NodeFacts};
use crate::pod::API_SERVER_PORT;

/// `signed` is the user's chain and the CA, once there is a signature. The node comes with its API
/// server's port, if the config states one.
pub fn kubeconfig_text(
    leaf: Leaf,
    (subject, key): (&Name, &PrivateKey),
    signed: Option<(&[Certificate], &Certificate)>,
    cluster: &ClusterConfig,
    (node, port): (&NodeFacts, Option<u16>),
) -> String {
    let port = port.unwrap_or(API_SERVER_PORT);
    let own = node
        .address
        .map(|address| SocketAddr::new(address, port).to_string());
    let shared = cluster.control_plane_endpoint.as_ref().map(|endpoint| {
        let with_port = endpoint
            .value
            .parse()
            .map(|address| SocketAddr::new(address, port).to_string());
        cluster
            .control_plane_address()
            .or(with_port.ok())
            .unwrap_or_else(|| format!("{}:{port}", endpoint.value))
    });
    // These two must follow their own node's API server through an upgrade.
    let is_local = matches!(leaf, Leaf::ControllerManager | Leaf::Scheduler);
    let stated = if is_local { own } else { shared.or(own) };
    let server = stated.unwrap_or_else(|| format!("{}:{port}", node.name));
    let name = cluster
        .document
        .get("clusterName")
        .and_then(Node::text)
        .unwrap_or("kubernetes");
    let user = subject.common_name.as_deref().unwrap_or(leaf.stem());
    let [context, name, user, server] = [
        &format!("{user}@{name}"),
        name,
        user,
        &format!("https://{server}"),
    ]
    .map(quote);
    let line = |field: &str, pem: String| format!("    {field}-data: {}\n", STANDARD.encode(pem));
    let ca = signed.map_or(String::new(), |(_, ca)| {
        line("certificate-authority", ca.pem())
    });
    let chain = signed.map_or(String::new(), |(chain, _)| {
        line("client-certificate", pki::bundle(chain))
    });
    let key = line("client-key", key.pem());
    format!(
        "\
apiVersion: v1
clusters:
- cluster:
{ca}    server: {server}
  name: {name}
contexts:
- context:
    cluster: {name}
    user: {user}
  name: {context}
current-context: {context}
kind: Config
users:
- name: {user}
  user:
{chain}{key}"
    )
}
