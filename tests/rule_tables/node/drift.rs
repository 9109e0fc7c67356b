//! The three copies of the etcd settings.

use kubeadm_config::kubeadm::NodeConfig;
use kubeadm_config::kubeadm::rewrite;
use kubeadm_config::pod::ApiServerPod;
use rules::drift;

use super::{CONFIG, MANIFEST, Node};
use crate::{Run, reported};

const DRIFT: [&str; 1] = ["warning etcd-settings-drift"];

/// The node's config is the ConfigMap's copy here. `own` has a config file.
fn compare(node: &Node, own: Option<&Node>) -> Run {
    let plan = |node: &Node| {
        let cluster = node.cluster();
        (
            ApiServerPod::of_config(&cluster, &NodeConfig::default(), &node.context()),
            cluster,
        )
    };
    let stored = plan(node);
    let own = own.map(plan);
    let manifest = ApiServerPod::parse(&node.source(MANIFEST)).unwrap();
    reported(drift::check(
        own.as_ref().map(|(pod, cluster)| (cluster, pod)),
        Some((&stored.1, &stored.0)),
        Some(&manifest),
    ))
}

table! { Node::running() => |node| compare(node, None);
    none: [], "the same etcd settings", |_| ();
    another_order: [], "the same etcd settings", |node| {
        node.edit(MANIFEST, "1:2379,https://198.51.100.2", "2:2379,https://198.51.100.1")
    };
    another_endpoint: DRIFT, "will revert the manifest", |node| node.edit(MANIFEST, "100.3", "100.4");
    another_file: DRIFT, "the certFile /etc/etcd-tls/own.crt", |node| node.edit(MANIFEST, "client.crt", "own.crt");
    a_local_etcd_in_the_config: ["error etcd-settings-drift"], "at localhost", |node| node.local_etcd();
    a_prefix_by_hand: DRIFT, "none of its data", |node| node.manifest_flag("--etcd-prefix=/other");
    the_default_prefix_by_hand: [], "the same etcd settings", |node| node.manifest_flag("--etcd-prefix=/registry");
    encryption_by_hand: DRIFT, "unable to decrypt", |node| {
        node.manifest_flag("--encryption-provider-config=/etc/etcd-tls/keys.yaml")
    };
    an_override_in_the_config_alone: DRIFT, "will add it", |node| {
        node.extra_args("etcd-servers-overrides=/events#https://198.51.100.9:2379")
    };
    another_value: DRIFT, "--etcd-compaction-interval differs", |node| {
        node.extra_args("etcd-compaction-interval=1m");
        node.manifest_flag("--etcd-compaction-interval=2m")
    };
    a_mount_by_hand: DRIFT, "will drop that mount", |node| {
        node.extra_args("encryption-provider-config=/srv/keys.yaml");
        node.manifest_flag("--encryption-provider-config=/srv/keys.yaml");
        node.edit(MANIFEST, "  volumes:", "    - {name: keys, mountPath: /srv}\n  volumes:");
        node.append(MANIFEST, "  - {name: keys, hostPath: {path: /srv}}")
    };
}

table! { Node::new() => |own| compare(&Node::running(), Some(own));
    a_config_like_the_clusters: [], "manifest and the kubeadm-config ConfigMap", |_| ();
    a_config_that_was_not_published: DRIFT, "follow the ConfigMap", |own| own.edit(CONFIG, "100.3", "100.4");
    a_config_for_a_local_etcd: ["error cluster-config-mismatch"], "etcd is local", |own| own.local_etcd();
}

#[test]
fn kubeadms_copy_of_the_endpoints_follows_them_and_a_list_of_the_users_own_stays() {
    let rewritten = |http_endpoints: &str| {
        let node = Node::new();
        node.edit(
            CONFIG,
            "    caFile",
            &format!("    httpEndpoints: [{http_endpoints}]\n    caFile"),
        );
        let remaining = ["https://198.51.100.1:2379".parse().unwrap()];
        let wanted = node
            .cluster()
            .external()
            .unwrap()
            .with_endpoints(&remaining);
        rewrite::cluster_configuration(&node.source(CONFIG), &wanted).unwrap()
    };
    let copy =
        "'https://198.51.100.1:2379', 'https://198.51.100.2:2379', 'https://198.51.100.3:2379'";
    assert!(!rewritten(copy).contains("100.3"));
    assert!(rewritten("'http://198.51.100.3:2381'").contains("http://198.51.100.3:2381"));
}
