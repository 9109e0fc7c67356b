//! `check-expiration`

use super::{CA_FILE, CONFIG, Node, api_server};
use crate::machine::{Finds, Lab};
use crate::{Leaf, Run};

fn of_node(node: &Node) -> Run {
    node.json(&format!("check-expiration --offline --config {CONFIG}"))
}

table! { Node::prepared() => of_node;
    a_leaf_has_ended: ["error cert-expired"], "renew apiserver --config", |node| {
        node.issue("apiserver", api_server().valid(-9, -1))
    };
    the_etcd_client_ends_soon: ["warning cert-expiring"], "renew apiserver-etcd-client", |node| {
        node.client(Leaf::client("client").valid(-9, 29))
    };
    all_leaves_have_ended: ["error cert-expired"], "also expire on that day: apiserver-kubelet-client", |node| node.wait_days(367);
    the_second_ca_of_a_file_has_ended: ["error cert-expired"], "external-etcd-ca#2", |node| {
        node.append(CA_FILE, Leaf::authority("old").valid(-99, -1).self_signed_at(Lab::now()).pem())
    };
}

#[test]
fn the_notice_is_the_users() {
    let node = Node::prepared();
    let within = |span| {
        node.json(&format!(
            "check-expiration --offline --config {CONFIG} --warn-within {span}"
        ))
    };
    assert_eq!(
        within("365d")
            .finds(&[])
            .fields("certificates", "name")
            .len(),
        7
    );
    within("366d").finds(&["warning cert-expiring"]);
}
