//! What `check` compares between several nodes.

use host::{Context, Depth};
use observe::encryption;
use observe::identity::NodeIdentity;
use observe::voters::cluster_ids;
use report::Findings;
use rules::nodes::NodeSettings;

use crate::commands::this_node::own_manifest;

/// The error says why the node is not compared.
pub async fn settings_to_compare(name: &str, context: &Context) -> Result<NodeSettings, Findings> {
    const CHECK: &str = "how it differs from the other nodes";
    if context.depth < Depth::Offline {
        return Err(context.depth.skips(Depth::Offline, CHECK));
    }
    let pod = own_manifest(context)
        .map_err(|_| Findings::skipped(CHECK, "it has no API server manifest that can be read"))?;
    let etcd_clusters = if context.depth == Depth::Live {
        cluster_ids(&pod, context).await
    } else {
        Default::default()
    };
    Ok(NodeSettings {
        host: name.to_owned(),
        identity: NodeIdentity::read(&pod.implied_config(), &pod, &*context.host),
        encryption: encryption::providers(&pod, context).ok(),
        etcd_clusters,
        pod,
    })
}
