//! What is found in `certificatesDir`.

use rcgen::ExtendedKeyUsagePurpose::ClientAuth;

use super::{API_SERVER_SANS, CONFIG, Node, api_server, ca_for_corp_test, pki};
use crate::Leaf;
use crate::machine::Lab;

table! { Node::prepared() => Node::check;
    complete: [], "is complete and valid", |_| ();
    no_leaf: [], "would write 2 files", |node| node.remove(&pki("apiserver."));
    a_key_without_its_leaf: [], "would write 1 file", |node| node.remove(&pki("apiserver.crt"));
    no_public_key: [], "would write 1 file", |node| node.remove(&pki("sa.pub"));

    a_leaf_without_its_key: ["error pki-incomplete"], "its certificate does", |node| node.remove(&pki("apiserver.key"));
    a_ca_key_alone: ["error pki-incomplete"], "its key exists", |node| node.remove(&pki("ca.crt"));
    leaves_without_their_ca: ["error pki-incomplete"], "which it signed", |node| node.remove(&pki("ca."));
    a_public_key_alone: ["error pki-incomplete"], "invalidate every service account token", |node| {
        node.remove(&pki("sa.key"))
    };
    a_leaf_with_another_key: ["error key-mismatch"], "apiserver.key", |node| {
        node.copy(&pki("sa.key"), &pki("apiserver.key"))
    };
    a_ca_with_another_key: ["error key-mismatch"], "ca.key", |node| node.copy(&pki("sa.key"), &pki("ca.key"));
    another_service_account_key: ["error key-mismatch"], "refuse the tokens", |node| {
        node.copy(&pki("apiserver.key"), &pki("sa.key"))
    };
    a_key_that_is_none: ["error file-format"], "ca.key", |node| node.write(&pki("ca.key"), "garbage");
    a_leaf_for_a_ca: ["error cert-chain-invalid"], "lacks CA:TRUE", |node| node.issue("ca", Leaf::client("leaf"));

    a_new_san: ["error cert-san-missing"], "lacks DNS:new.example.test", |node| {
        node.api_server("certSANs: [new.example.test]")
    };
    a_new_san_under_a_wildcard: [], "is complete and valid", |node| {
        node.api_server("certSANs: [new.example.test]");
        node.issue("apiserver", Leaf::server(&[&API_SERVER_SANS[..], &["*.example.test"]].concat()))
    };
    a_guessed_name: ["warning cert-san-missing"], "the config does not state", |node| {
        node.edit(CONFIG, "nodeRegistration: {name: node-1}\n", "")
    };
    a_leaf_of_the_other_ca: ["error cert-untrusted"], "run prepare again", |node| {
        node.proxy_ca.issue(api_server()).write(node, &pki("apiserver"))
    };
    an_expired_leaf: ["error cert-expired"], "renew apiserver", |node| {
        node.issue("apiserver", api_server().valid(-9, -1))
    };
    a_server_for_clients_only: ["error cert-usage"], "serverAuth", |node| {
        node.issue("apiserver", api_server().usages(&[ClientAuth]))
    };
    a_proxy_client_of_another_name: ["error cert-subject"], "CN=someone", |node| {
        node.proxy_ca.issue(Leaf::client("someone")).write(node, &pki("front-proxy-client"))
    };
    a_proxy_client_of_an_allowed_name: [], "is complete and valid", |node| {
        node.extra_args("requestheader-allowed-names=other,someone");
        node.proxy_ca.issue(Leaf::client("someone")).write(node, &pki("front-proxy-client"))
    };
    a_kubelet_client_without_rights: ["warning cert-subject"], "CN=someone", |node| {
        node.issue("apiserver-kubelet-client", Leaf::client("someone"))
    };
    an_ed25519_key: ["error cert-algorithm"], "Ed25519", |node| {
        node.issue("apiserver", api_server().key(&rcgen::PKCS_ED25519))
    };
    a_key_of_another_kind: ["warning cert-algorithm"], "asks for ECDSA-P256", |node| {
        node.issue("apiserver", api_server().key(&rcgen::PKCS_ECDSA_P384_SHA384))
    };

    a_keyless_proxy_ca: [], "is complete and valid", |node| node.remove(&pki("front-proxy-ca.key"));
    a_keyless_ca: ["error ca-keyless-kubeconfig"], "admin.conf", |node| node.remove(&pki("ca.key"));
    a_keyless_ca_and_no_leaf: ["error ca-keyless"], "--csr-dir", |node| {
        node.remove(&pki("front-proxy-ca.key"));
        node.remove(&pki("front-proxy-client."))
    };
}

table! { Node::new() => Node::check;
    nothing_yet: [], "would write 12 files", |_| ();
    nothing_on_a_node_in_a_cluster: ["error pki-incomplete"; 3], "already in a cluster", |node| {
        node.write("/etc/kubernetes/kubelet.conf", "")
    };
    an_expired_ca: ["error cert-expired"], "the CA \"CN=old\"", |node| {
        Leaf::authority("old").valid(-99, -1).self_signed_at(Lab::now()).pair.write(node, &pki("ca"))
    };
    a_ca_that_may_not_sign_the_names: ["error cert-issue-failed"], "do not allow DNS:kubernetes", |node| {
        ca_for_corp_test().self_signed_at(Lab::now()).pair.write(node, &pki("ca"))
    };
}
