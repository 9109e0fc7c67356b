//! The server that each of a node's kubeconfigs calls, and the CA that it trusts.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use host::Host;
use kubeadm_config::certs::{Home, Leaf, PemFile};
use kubeadm_config::kubeadm::{ClusterConfig, KUBERNETES_DIR};
use kubeadm_config::pod::ApiServerPod;
use net::Endpoint;
use report::Located;
use yaml::Node;

/// Each is named by its kubeconfig. There are none on a node that runs from another
/// `certificatesDir`: those are its own.
pub fn trusted_cas(host: &dyn Host, cluster: &ClusterConfig) -> Vec<PemFile> {
    if matches!(ApiServerPod::on_node(host), Some(Ok(own)) if !own.may_belong_to(cluster)) {
        return Vec::new();
    }
    Leaf::at(Home::Kubeconfig)
        .filter_map(|leaf| trusted_ca(host, &host.resolve(&leaf.kubeconfig_path())))
        .collect()
}

/// Returns None if the kubeconfig calls through a proxy, or expects another name than the URL's.
pub(super) fn server(host: &dyn Host, path: &Path) -> Option<Located<Endpoint>> {
    let cluster = current_cluster(host, path)?;
    let is_direct = ["proxy-url", "tls-server-name"]
        .iter()
        .all(|key| cluster.get(key).is_none());
    let Located { value, location } = cluster
        .get("server")?
        .located_text()
        .filter(|_| is_direct)?;
    Some(Located {
        value: value.parse().ok()?,
        location,
    })
}

fn current_cluster(host: &dyn Host, path: &Path) -> Option<Node> {
    let stream = yaml::parse(&host.text_if_present(path).ok()??).ok()?;
    let document = stream.documents.first()?;
    let named = |list: &str, name: &Node| {
        document
            .get(list)?
            .items()
            .iter()
            .find(|item| item.get("name").and_then(Node::text) == name.text())
    };
    let context = named("contexts", document.get("current-context")?)?;
    named("clusters", context.at("context.cluster")?)?
        .get("cluster")
        .cloned()
}

pub(super) fn trusted_ca(host: &dyn Host, path: &Path) -> Option<PemFile> {
    let cluster = current_cluster(host, path)?;
    let text = |key| {
        cluster
            .get(key)
            .and_then(Node::text)
            .filter(|text| !text.is_empty())
    };
    let content = match text("certificate-authority-data") {
        Some(data) => STANDARD.decode(data.replace(['\r', '\n'], "")).ok()?,
        None => host
            .read(&host.resolve(&Path::new(KUBERNETES_DIR).join(text("certificate-authority")?)))
            .ok()?,
    };
    Some(PemFile::in_memory(path, content))
}
