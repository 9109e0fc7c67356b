//! A member's own certificates.

use rcgen::ExtendedKeyUsagePurpose::ServerAuth;

use super::{ENV, Member, OWN, PKI};
use crate::Leaf;

fn own() -> Leaf {
    Leaf::server(&[OWN])
}

table! { Member::new() => Member::check;
    sound: [], "the peer certificate of a", |_| ();
    ending: ["warning cert-expiring"; 2], "expires in 15 days", |it| it.wait_days(350);
    ended: ["error cert-expired"; 2], "expired 35 days ago", |it| it.wait_days(400);
    no_key: ["error file-missing"], "ETCD_KEY_FILE", |it| it.remove(&format!("{PKI}/server.key"));
    another_key: ["error key-mismatch"], "ETCD_PEER_KEY_FILE", |it| {
        it.write(&format!("{PKI}/peer.key"), &it.ca.pair.key)
    };
    a_peer_that_cannot_call: ["error cert-usage"], "clientAuth", |it| it.issue("peer", own().usages(&[ServerAuth]));
    a_server_that_cannot_call: ["warning cert-usage"], "clientAuth", |it| {
        it.issue("server", own().usages(&[ServerAuth]))
    };
    a_peer_without_its_address: ["error cert-san-missing"], OWN, |it| it.issue("peer", Leaf::server(&["127.0.0.1"]));
    a_server_without_its_address: ["error cert-san-missing"], OWN, |it| {
        it.issue("server", Leaf::server(&["127.0.0.1"]))
    };
    a_second_client_url_that_it_lacks: ["warning cert-san-missing"], "lacks", |it| {
        it.set("ADVERTISE_CLIENT_URLS=https://198.51.100.1:2379,https://store.example.test:2379")
    };
    a_peer_of_another_ca: ["error cert-untrusted"], "CN=other", |it| {
        crate::new_ca("other").issue(own()).write(it, &format!("{PKI}/peer"))
    };
    a_server_of_another_ca: ["warning cert-untrusted"], "CN=other", |it| {
        crate::new_ca("other").issue(own()).write(it, &format!("{PKI}/server"))
    };
    peers_without_a_ca: ["error member-tls-incomplete", "warning member-peer-open"], "ETCD_PEER_TRUSTED_CA_FILE", |it| {
        it.edit(ENV, "ETCD_PEER_TRUSTED", "#")
    };
}
