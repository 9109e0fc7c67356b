//! A member's certificates, under `--rootfs`.

use rcgen::ExtendedKeyUsagePurpose::ServerAuth;

use super::{member, write_pki};
use crate::lab::{Ca, Lab, Leaf, Run};

const OWN: &str = "198.51.100.1";

struct Host {
    lab: Lab,
    ca: Ca,
}

impl Host {
    fn new() -> Self {
        let (lab, ca) = (Lab::new(), Ca::new("etcd"));
        lab.write("etcd.env", member('a'));
        write_pki(&lab, "root/etc/etcd/pki", &ca, 'a');
        Self { lab, ca }
    }

    fn with(self, stem: &str, leaf: Leaf) -> Self {
        self.ca.issue(leaf).write(&self.lab, &format!("root/etc/etcd/pki/{stem}"));
        self
    }

    fn check(&self, more: &str) -> Run {
        self.lab.json(&format!("members check etcd.env --offline --rootfs root {more}"))
    }
}

#[test]
fn dates_are_judged_as_of_the_given_time() {
    let host = Host::new();
    host.check("").warns(&[]);
    host.check("--at 350d").warns(&["cert-expiring"; 2]);
    host.check("--at 400d").fails_only_with("cert-expired");
}

#[test]
fn each_role_needs_its_usages_and_names() {
    let server_only = || Leaf::server(&[OWN]).usages(&[ServerAuth]);
    Host::new().with("peer", server_only()).check("").fails_only_with("cert-usage");
    Host::new().with("server", server_only()).check("").warns(&["cert-usage"]);
    for stem in ["peer", "server"] {
        Host::new().with(stem, Leaf::server(&["127.0.0.1"])).check("").fails_only_with("cert-san-missing");
    }
}

#[test]
fn only_the_peer_certificate_must_chain_to_the_members_ca() {
    let (host, stranger) = (Host::new(), Ca::new("other").issue(Leaf::server(&[OWN])));
    stranger.write(&host.lab, "root/etc/etcd/pki/server");
    host.check("").warns(&["cert-untrusted"]);
    stranger.write(&host.lab, "root/etc/etcd/pki/peer");
    host.check("").fails_only_with("cert-untrusted");
}

#[test]
fn peers_need_a_ca_for_each_other() {
    let host = Host::new();
    host.lab.edit("etcd.env", "ETCD_PEER_TRUSTED", "#");
    host.check("").fails_only_with("member-tls-incomplete");
}

#[test]
fn a_name_filter_must_let_the_member_in() {
    let host = Host::new();
    host.lab.write("etcd.env", member('a') + "ETCD_PEER_CERT_ALLOWED_CN=member\n");
    host.check("").warns(&[]);
    host.lab.edit("etcd.env", "CN=member", "CN=peer");
    host.check("").fails_only_with("member-peer-rejected");
}

#[test]
fn a_separate_calling_certificate_must_match_the_source() {
    let host = Host::new().with("caller", Leaf::server(&["203.0.113.9"]));
    let pair =
        "ETCD_PEER_CLIENT_CERT_FILE=/etc/etcd/pki/caller.crt\nETCD_PEER_CLIENT_KEY_FILE=/etc/etcd/pki/caller.key\n";
    host.lab.write("etcd.env", member('a') + pair);
    host.check("").fails_only_with("member-source-address").says(OWN);
    let host = host.with("caller", Leaf::server(&["a.example.test"]));
    host.check("").warns(&[]).says("it depends on what they resolve");
    host.lab.write("root/etc/hosts", "203.0.113.9 a.example.test\n");
    host.check("").fails_only_with("member-source-address");
    host.lab.write("root/etc/hosts", format!("{OWN} a.example.test\n"));
    host.check("").warns(&[]);
    host.with("caller", Leaf::client("no SAN at all")).check("").warns(&[]);
}

#[test]
fn a_name_that_resolves_to_loopback_is_called_out() {
    let host = Host::new().with("peer", Leaf::server(&["a.example.test"]));
    host.lab.edit("etcd.env", "ADVERTISE_PEER_URLS=https://198.51.100.1", "ADVERTISE_PEER_URLS=https://a.example.test");
    host.lab.edit("etcd.env", "a=https://198.51.100.1", "a=https://a.example.test");
    host.check("").warns(&[]);
    host.lab.write("root/etc/hosts", "127.0.1.1 a.example.test a\n");
    host.check("").warns(&["member-name-loopback"]);
}

#[test]
fn the_services_user_must_reach_the_keys() {
    let host = Host::new();
    host.lab
        .write("etcd.service", "[Service]\nUser=etcd\nEnvironmentFile=/etc/etcd/etcd.env\nExecStart=/usr/bin/etcd\n");
    host.check("etcd.service").warns(&[]).says("is not in the /etc/passwd at hand");
    host.lab.write("root/etc/passwd", "etcd:x:54321:54321::/:/bin/false\n");
    host.lab.sh("chmod -R a+rX root; chmod 600 root/etc/etcd/pki/*.key");
    let run = host.check("etcd.service").says("chown etcd");
    assert_eq!(run.codes("error"), ["member-file-denied"; 2]);
    let group = host.lab.sh("chmod 640 root/etc/etcd/pki/*.key; stat -c %g root/etc/etcd/pki/peer.key");
    host.lab.write("root/etc/group", format!("keys:x:{}:etcd\n", group.trim()));
    host.check("etcd.service").warns(&[]);
    host.lab.chmod("root/etc/etcd", 0o700);
    host.check("etcd.service").fails_only_with("member-file-denied").says("may not enter");
}
