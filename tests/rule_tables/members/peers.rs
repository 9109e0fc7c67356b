//! Whether members take each other's calls.

use super::{ENV, Member, OWN, PKI, THREE_FILES, three_members, write_pki};
use crate::machine::Finds;
use crate::{Lab, Leaf, Run};

const REJECTED: [&str; 1] = ["error member-peer-rejected"];
const SOURCE: [&str; 1] = ["error member-source-address"];
const TAKEN: &str = "the peer certificate of a";
const NAME: &str = "a.example.test";

impl Member {
    fn calls_with(&self, leaf: Leaf) {
        self.issue("caller", leaf);
        self.set(&format!(
            "PEER_CLIENT_CERT_FILE={PKI}/caller.crt PEER_CLIENT_KEY_FILE={PKI}/caller.key"
        ));
    }

    fn goes_by_name(&self) {
        self.issue("peer", Leaf::server(&[NAME]));
        self.set(&format!("INITIAL_ADVERTISE_PEER_URLS=https://{NAME}:2380"));
        self.edit(
            ENV,
            &format!("a=https://{OWN}"),
            &format!("a=https://{NAME}"),
        );
    }

    fn resolves_to(&self, address: &str) {
        self.write("/etc/hosts", format!("{address} {NAME}\n"));
    }
}

table! { Member::new() => Member::check;
    an_allowed_name: [], TAKEN, |it| it.set("PEER_CERT_ALLOWED_CN=member");
    another_name: REJECTED, "ETCD_PEER_CERT_ALLOWED_CN", |it| it.set("PEER_CERT_ALLOWED_CN=peer");
    a_caller_without_sans: [], TAKEN, |it| it.calls_with(Leaf::client("caller"));
    a_caller_for_another_address: SOURCE, OWN, |it| it.calls_with(Leaf::server(&["203.0.113.9"]));
    a_caller_whose_name_is_unknown: [], "it depends on what they resolve", |it| it.calls_with(Leaf::server(&[NAME]));
    a_caller_whose_name_leads_here: [], TAKEN, |it| {
        it.calls_with(Leaf::server(&[NAME]));
        it.resolves_to(OWN)
    };
    a_caller_whose_name_leads_elsewhere: SOURCE, OWN, |it| {
        it.calls_with(Leaf::server(&[NAME]));
        it.resolves_to("203.0.113.9")
    };
    a_member_by_name: [], TAKEN, |it| it.goes_by_name();
    a_member_whose_name_leads_to_loopback: ["warning member-name-loopback"], NAME, |it| {
        it.goes_by_name();
        it.resolves_to("127.0.1.1")
    };
}

fn check_all(lab: &Lab) -> Run {
    lab.json(&format!("members check {THREE_FILES} --offline"))
}

#[test]
fn each_must_trust_the_others() {
    let lab = three_members();
    let ca = crate::new_ca("etcd");
    let twin = crate::new_ca("etcd");
    for name in ['a', 'b', 'c'] {
        write_pki(&lab, &format!("/{name}/pki"), &ca, name);
    }
    check_all(&lab).finds(&[]).says("the peer certificate of c");
    write_pki(&lab, "/c/pki", &twin, 'c');
    check_all(&lab)
        .fails_only_with("member-peer-rejected")
        .says("another CA of that name");
    for name in ['a', 'b', 'c'] {
        lab.write(
            &format!("/{name}/pki/ca.crt"),
            [ca.pem(), twin.pem()].concat(),
        );
    }
    check_all(&lab).finds(&[]);
}

#[test]
fn only_this_hosts_member_is_held_to_the_shared_paths() {
    let lab = three_members();
    check_all(&lab).finds(&[]).says("the certificates of a");
    write_pki(&lab, PKI, &crate::new_ca("etcd"), 'b');
    check_all(&lab)
        .finds(&[])
        .says("the peer certificate of b")
        .says("the certificates of c");
    lab.remove(&format!("{PKI}/server.key"));
    check_all(&lab).finds(&["error file-missing"]);
}

table! { Member::new() => Member::check;
    a_wildcard_that_the_reverse_lookup_misses: SOURCE, OWN, |it| {
        it.calls_with(Leaf::server(&["*.etcd.test"]));
        it.resolves_to(OWN)
    };
    a_wildcard_that_it_finds: [], TAKEN, |it| {
        it.calls_with(Leaf::server(&["*.example.test"]));
        it.resolves_to(OWN)
    };
}
