//! What the endpoints show without a call.

use super::{CONFIG, MANIFEST, Node, pki};
use crate::machine::Finds;

table! { Node::new() => Node::check;
    etcd_is_not_asked: [], "the running etcd", |_| ();
    a_peer_port: ["warning etcd-peer-port"], "write https://198.51.100.2:2379", |node| {
        node.edit(CONFIG, "2:2379", "2:2380")
    };
    another_port: [], "fits its key", |node| node.edit(CONFIG, ":2379", ":4001");
    plain_http: ["warning etcd-plain-http"], "members enable-tls", |node| {
        node.write(CONFIG, node.read(CONFIG).split_once("    caFile").unwrap().0.replace("https", "http"))
    };
    a_peer_port_for_events: ["warning etcd-peer-port"], "198.51.100.9:2380", |node| {
        node.extra_args("etcd-servers-overrides=/events#https://198.51.100.9:2380")
    };
}

table! { Node::running() => Node::check_as_it_runs;
    a_sound_manifest: [], "fits its key", |_| ();
    a_peer_port_in_the_manifest: ["warning etcd-peer-port"], "write https://198.51.100.3:2379", |node| {
        node.edit(MANIFEST, "3:2379", "3:2380")
    };
    an_external_etcd_on_the_node_itself: [], "fits its key", |node| use_the_flags_of_a_local_etcd(node);
    a_local_etcd_without_its_certificates: ["error ca-keyless"], "etcd/server.crt", |node| {
        use_the_flags_of_a_local_etcd(node);
        node.write("/etc/kubernetes/manifests/etcd.yaml", "")
    };
}

fn use_the_flags_of_a_local_etcd(node: &Node) {
    node.edit(
        MANIFEST,
        "198.51.100.1:2379,https://198.51.100.2:2379,https://198.51.100.3",
        "127.0.0.1",
    );
    for (name, usual) in [
        ("ca.crt", "etcd/ca.crt"),
        ("client.crt", "apiserver-etcd-client.crt"),
        ("client.key", "apiserver-etcd-client.key"),
    ] {
        let from = format!("/etc/etcd-tls/{name}");
        let to = pki(usual);
        node.copy(&from, &to);
        node.edit(MANIFEST, &from, &to);
    }
}

#[test]
fn a_config_alone_needs_no_file() {
    let node = Node::new();
    node.remove("/etc/etcd-tls/");
    node.json(&format!("check --config-only {CONFIG}"))
        .finds(&[])
        .lists_check("the etcd client files");
}
