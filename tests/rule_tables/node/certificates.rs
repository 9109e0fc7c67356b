//! Chains, by way of the API server's client certificate for etcd.

use rcgen::ExtendedKeyUsagePurpose::{Any, ServerAuth};
use rcgen::{BasicConstraints, CustomExtension, IsCa};

use super::{CA_FILE, Node, ca_for_corp_test};
use crate::machine::Lab;
use crate::{Ca, Leaf};

fn client() -> Leaf {
    Leaf::client("client")
}

fn issuing() -> Leaf {
    Leaf::authority("issuing")
}

impl Node {
    /// The client's certificate comes from an intermediate, which is appended to it.
    fn client_below(&self, intermediate: Leaf, leaf: Leaf) {
        let issuer = intermediate.signed_by(Some(&self.etcd_ca));
        self.client_pair(issuer.issue(leaf).followed_by(&issuer));
    }

    /// Replaces the CA and the client's pair.
    fn with_root(&self, root: Leaf) -> Ca {
        let root = root.self_signed_at(Lab::now());
        self.write(CA_FILE, root.pem());
        self.client_pair(root.issue(client()));
        root
    }
}

table! { Node::new() => Node::check;
    sound: [], "fits its key and caFile, until 2031-01-01", |_| ();
    expired: ["error cert-expired"], "expired 3 days ago", |node| node.client(client().valid(-9, -3));
    in_its_last_second: ["warning cert-expiring"], "at 2030-01-01", |node| node.client(client().valid(-9, 0));
    ends_within_the_notice: ["warning cert-expiring"], "expires in 29 days", |node| node.wait_days(336);
    ends_at_the_notice: [], "fits its key", |node| node.wait_days(335);
    in_its_first_second: [], "fits its key", |node| node.client(client().valid(0, 99));
    from_the_future: ["error cert-not-yet-valid"], "another 3 days", |node| node.client(client().valid(3, 99));
    for_servers_only: ["error cert-usage"], "lacks the clientAuth", |node| node.client(client().usages(&[ServerAuth]));
    for_any_usage: [], "fits its key", |node| node.client(client().usages(&[Any]));
    with_no_usages: [], "fits its key", |node| node.client(client().usages(&[]));
    self_signed: ["error cert-untrusted"], "is self-signed", |node| node.client_pair(client().self_signed_at(Lab::now()).pair);
    of_another_ca: ["error cert-untrusted"], "is signed by \"CN=other\"", |node| {
        node.client_pair(crate::new_ca("other").issue(client()))
    };
    of_a_ca_that_was_made_twice: ["error cert-untrusted"], "their keys differ", |node| {
        node.client_pair(crate::new_ca("etcd-ca").issue(client()))
    };
    of_the_second_ca_in_a_bundle: [], "fits its key", |node| {
        node.write(CA_FILE, [crate::new_ca("etcd-ca").pem(), node.etcd_ca.pem()].concat())
    };
    with_its_intermediate: [], "fits its key", |node| node.client_below(issuing(), client());
    without_its_intermediate: ["error cert-untrusted"], "append it", |node| {
        node.client_pair(issuing().signed_by(Some(&node.etcd_ca)).issue(client()))
    };
    below_an_expired_intermediate: ["error cert-expired"], "the intermediate", |node| {
        node.client_below(issuing().valid(-9, -1), client())
    };
    below_an_intermediate_for_servers: ["error cert-usage"], "the intermediate", |node| {
        node.client_below(issuing().usages(&[ServerAuth]), client())
    };
    below_a_leaf: ["error cert-chain-invalid"], "lacks CA:TRUE", |node| {
        node.client_below(Leaf::client("leaf"), client())
    };
    below_an_expired_root: ["error cert-expired"], "the CA \"CN=old\"", |node| {
        node.with_root(Leaf::authority("old").valid(-99, -1))
    };
    below_too_many_intermediates: ["error cert-chain-invalid"], "allows 0 intermediates", |node| {
        let root = Leaf::authority("root").with(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
        let issuer = issuing().signed_by(Some(&node.with_root(root)));
        node.client_pair(issuer.issue(client()).followed_by(&issuer))
    };
    with_a_forbidden_name: ["error cert-chain-invalid"], "forbid DNS:node.other.test", |node| {
        node.client_below(ca_for_corp_test(), Leaf::server(&["node.other.test"]))
    };
    with_an_unknown_critical_extension: ["error cert-chain-invalid"], "critical extension 1.2.3.4", |node| {
        let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
        extension.set_criticality(true);
        node.client(client().with(|it| it.custom_extensions.push(extension)))
    };
}
