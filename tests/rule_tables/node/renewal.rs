//! `renew`, up to the write.

use rcgen::ExtendedKeyUsagePurpose::ClientAuth;

use super::{API_SERVER_SANS, CONFIG, Node, api_server, pki};
use crate::machine::Finds;
use crate::{Leaf, Pair, Run};

const RETURNED: &str = "/root/returned.crt";

impl Node {
    fn renew(&self, arguments: &str) -> Run {
        self.json(&format!("renew {arguments} --config {CONFIG} --dry-run"))
    }

    /// Someone else's certificate for the API server's key.
    fn gets_back(&self, Pair { certificate, key }: Pair) {
        self.write(RETURNED, certificate);
        self.write(&pki("apiserver.key"), &key);
        let key = rcgen::KeyPair::from_pem(&key).unwrap();
        let mut old = rcgen::CertificateParams::new(API_SERVER_SANS.map(str::to_owned)).unwrap();
        old.distinguished_name = rcgen::DistinguishedName::new();
        old.distinguished_name
            .push(rcgen::DnType::CommonName, "member");
        old.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
        self.write(&pki("apiserver.crt"), old.self_signed(&key).unwrap().pem());
    }
}

fn install(node: &Node) -> Run {
    node.renew(&format!("apiserver --signed {RETURNED}"))
}

table! { Node::prepared() => install;
    returned_for_another_key: ["error key-mismatch"], "is for another key", |node| {
        node.write(RETURNED, node.ca.issue(api_server()).certificate)
    };
    returned_by_another_ca: ["error cert-untrusted"], "CN=other", |node| {
        node.gets_back(crate::new_ca("other").issue(api_server()))
    };
    returned_without_a_san: ["error cert-san-missing"], "lacks DNS:kubernetes", |node| {
        node.gets_back(node.ca.issue(Leaf::server(&API_SERVER_SANS[1..])))
    };
    returned_without_its_usage: ["error cert-usage"], "serverAuth", |node| {
        node.gets_back(node.ca.issue(api_server().usages(&[ClientAuth])))
    };
    returned_with_another_subject: ["error cert-subject"], "the requested one, \"CN=member\"", |node| {
        let renamed = api_server().with(|it| it.distinguished_name.push(rcgen::DnType::CommonName, "x"));
        node.gets_back(node.ca.issue(renamed))
    };
}

#[test]
fn returned_as_it_was_asked_for() {
    let node = Node::prepared();
    node.gets_back(node.ca.issue(api_server()));
    install(&node).finds(&[]).acts("would-replace");
}

#[test]
fn a_certificate_whose_ca_key_is_elsewhere_may_be_left_out_of_all_while_it_is_valid() {
    let node = Node::prepared();
    node.renew("all")
        .finds(&["warning renew-needs-ca-key"])
        .says("--etcd-ca-key")
        .acts("would-replace");
    node.renew("apiserver-etcd-client")
        .finds(&["error renew-needs-ca-key"])
        .says("it ends at 2031-01-01");
    node.wait_days(366);
    node.renew("all")
        .finds(&["error renew-needs-ca-key"])
        .says("it expired at 2031-01-01");
    node.write("/media/ca.key", &node.etcd_ca.pair.key);
    node.renew("all --etcd-ca-key /media/ca.key")
        .finds(&[])
        .acts("would-replace");
}

#[test]
fn a_keyless_kubernetes_ca_is_asked_by_request() {
    let node = Node::prepared();
    node.remove(&pki("ca.key"));
    let refused = node
        .renew("apiserver")
        .finds(&["error renew-needs-ca-key"])
        .says("--csr-dir");
    assert!(!refused.stdout.contains("--etcd-ca-key"), "{refused}");
    node.renew("apiserver --csr-dir /root/requests")
        .finds(&[])
        .acts("would-create");
}
