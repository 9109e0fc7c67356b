//! How members' files are read. The rules have their tables in `src/tests/members/`.

mod cases;
mod containers;
mod docs;
mod installed;
mod readers;
mod releases;

use crate::lab::{Ca, Lab, Leaf, Run};

/// A sound member of three with mutual TLS, named `a`, `b` or `c`, at addresses that are reserved for documentation.
fn member(name: char) -> String {
    let host = host(name);
    format!(
        "ETCD_NAME={name}
ETCD_DATA_DIR=/srv/etcd
ETCD_LISTEN_CLIENT_URLS=https://{host}:2379
ETCD_ADVERTISE_CLIENT_URLS=https://{host}:2379
ETCD_LISTEN_PEER_URLS=https://{host}:2380
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://{host}:2380
ETCD_INITIAL_CLUSTER=a=https://198.51.100.1:2380,b=https://198.51.100.2:2380,c=https://198.51.100.3:2380
ETCD_CERT_FILE=/etc/etcd/pki/server.crt
ETCD_KEY_FILE=/etc/etcd/pki/server.key
ETCD_TRUSTED_CA_FILE=/etc/etcd/pki/ca.crt
ETCD_PEER_CERT_FILE=/etc/etcd/pki/peer.crt
ETCD_PEER_KEY_FILE=/etc/etcd/pki/peer.key
ETCD_PEER_TRUSTED_CA_FILE=/etc/etcd/pki/ca.crt
"
    )
}

fn host(name: char) -> String {
    format!("198.51.100.{}", name as u8 - b'a' + 1)
}

/// Writes the files that [`member`] names into a folder.
fn write_pki(lab: &Lab, folder: &str, ca: &Ca, name: char) {
    lab.write(&format!("{folder}/ca.crt"), ca.pem());
    for stem in ["server", "peer"] {
        ca.issue(Leaf::server(&[&host(name)])).write(lab, &format!("{folder}/{stem}"));
    }
}

/// Checks one file by itself.
fn check(content: impl AsRef<[u8]>, flags: &str) -> Run {
    let lab = Lab::new();
    lab.write("file", content);
    lab.json(&format!("members check file --config-only --show-effective {flags}"))
}

/// What etcd really gets for a setting of the first member.
fn effective<'a>(run: &'a Run, flag: &str) -> &'a serde_json::Value {
    &run.json["members"][0]["effective"][flag]["value"]
}
