//! A sound cluster's files.

use super::{Ca, Files, Leaf};

/// Members are named `a`, `b` and so on, at addresses that are reserved for documentation.
fn address(name: char) -> String {
    format!("198.51.100.{}", name as u8 - b'a' + 1)
}

/// Returns a sound member of three with mutual TLS.
pub fn settings(name: char) -> String {
    let host = address(name);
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

/// Writes the files that [`settings`] names into a directory.
pub fn write_pki(lab: &impl Files, directory: &str, ca: &Ca, name: char) {
    lab.put(&format!("{directory}/ca.crt"), ca.pem());
    for stem in ["server", "peer"] {
        ca.issue(Leaf::server(&[&address(name)]))
            .write(lab, &format!("{directory}/{stem}"));
    }
}
