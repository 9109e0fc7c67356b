//! What users read, word for word. After a change of wording: `INSTA_UPDATE=always cargo test --lib
//! tests::text`.

use insta::assert_snapshot;

use super::members::{ENV, Member};
use super::node::{CONFIG, MANIFEST, Node, pki};
use super::{Lab, Leaf};

/// As in a terminal.
fn session(lab: &Lab, arguments: &str) -> String {
    let run = lab.run(arguments);
    format!(
        "$ kubeadm-etcd {arguments}\n{}{}[exit {}]",
        run.stderr,
        run.stdout,
        run.status.unwrap()
    )
}

/// With an error and a warning.
fn broken_node() -> Node {
    let node = Node::prepared();
    node.client(Leaf::client("kube-apiserver-etcd-client").valid(-368, -3));
    node.edit(CONFIG, "2:2379", "2:2380");
    node
}

#[test]
fn a_clean_verdict() {
    assert_snapshot!(session(
        &Node::prepared(),
        &format!("check --offline --config {CONFIG}")
    ));
}

#[test]
fn a_diagnosis() {
    assert_snapshot!(session(
        &broken_node(),
        &format!("check --offline --config {CONFIG}")
    ));
}

#[test]
fn a_diagnosis_for_programs() {
    let node = broken_node();
    for format in ["json", "junit", "github"] {
        let arguments = format!("check --offline --config {CONFIG} -o {format}");
        assert_snapshot!(
            format!("a_diagnosis_as_{format}"),
            session(&node, &arguments)
        );
    }
}

#[test]
fn a_waived_error_and_a_strict_warning() {
    let arguments = format!("check --offline --config {CONFIG} --allow cert-expired --strict");
    assert_snapshot!(session(&broken_node(), &arguments));
}

#[test]
fn a_misspelt_key() {
    let node = Node::new();
    node.edit(CONFIG, "caFile", "cafile");
    assert_snapshot!(session(&node, &format!("check --config-only {CONFIG}")));
}

#[test]
fn a_manifest_that_was_edited_by_hand() {
    let node = Node::running();
    node.edit(MANIFEST, "100.3", "100.4");
    assert_snapshot!(session(
        &node,
        &format!("check --offline --config {CONFIG}")
    ));
}

#[test]
fn a_dry_run() {
    let node = Node::prepared();
    node.remove(&pki("apiserver."));
    assert_snapshot!(session(
        &node,
        &format!("prepare --offline --dry-run --config {CONFIG}")
    ));
}

#[test]
fn a_renewal_without_etcds_ca_key() {
    assert_snapshot!(session(
        &Node::prepared(),
        &format!("renew all --dry-run --config {CONFIG}")
    ));
}

#[test]
fn the_expiry_table() {
    assert_snapshot!(session(
        &broken_node(),
        &format!("check-expiration --offline --config {CONFIG}")
    ));
}

#[test]
fn the_expiry_metrics() {
    assert_snapshot!(session(
        &Member::new(),
        "check-expiration --offline -o prometheus"
    ));
}

#[test]
fn a_members_effective_settings() {
    assert_snapshot!(session(
        &Member::new(),
        &format!("members check {ENV} --offline --show-effective")
    ));
}

#[test]
fn a_members_dropped_line() {
    let member = Member::new();
    member.edit(ENV, "ETCD_TRUSTED", "export ETCD_TRUSTED");
    member.set("QUOTA_BACKEND_BYTES=8GB");
    assert_snapshot!(session(
        &member,
        &format!("members check {ENV} --config-only")
    ));
}

#[test]
fn the_endpoints_for_kubeadm() {
    assert_snapshot!(session(
        &Member::new(),
        &format!("members endpoints {ENV} -o kubeadm")
    ));
}

#[test]
fn an_explanation() {
    assert_snapshot!(session(&Lab::default(), "explain etcd-peer-port"));
}
