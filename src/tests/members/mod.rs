//! The rules for etcd's members, on their files.

mod access;
mod addresses;
mod agreement;
mod certificates;
mod client_urls;
mod data;
mod dropped_lines;
mod peers;
mod security;
mod startup_errors;

use super::{Ca, Lab, Leaf, Run};

pub const ENV: &str = "/etc/etcd/etcd.env";
const PKI: &str = "/etc/etcd/pki";
const OWN: &str = "198.51.100.1";

/// What a run says of settings that are sound.
const SOUND: &str = "the settings of a";

/// Members are named `a`, `b` and so on, at addresses that are reserved for documentation.
fn address(name: char) -> String {
    format!("198.51.100.{}", name as u8 - b'a' + 1)
}

/// A sound member of three with mutual TLS.
fn settings(name: char) -> String {
    let host = address(name);
    format!(
        "ETCD_NAME={name}
ETCD_DATA_DIR=/srv/etcd
ETCD_LISTEN_CLIENT_URLS=https://{host}:2379
ETCD_ADVERTISE_CLIENT_URLS=https://{host}:2379
ETCD_LISTEN_PEER_URLS=https://{host}:2380
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://{host}:2380
ETCD_INITIAL_CLUSTER=a=https://198.51.100.1:2380,b=https://198.51.100.2:2380,c=https://198.51.100.3:2380
ETCD_CERT_FILE={PKI}/server.crt
ETCD_KEY_FILE={PKI}/server.key
ETCD_TRUSTED_CA_FILE={PKI}/ca.crt
ETCD_PEER_CERT_FILE={PKI}/peer.crt
ETCD_PEER_KEY_FILE={PKI}/peer.key
ETCD_PEER_TRUSTED_CA_FILE={PKI}/ca.crt
"
    )
}

/// Writes the files that [`settings`] names into a folder.
fn write_pki(lab: &Lab, folder: &str, ca: &Ca, name: char) {
    lab.write(&format!("{folder}/ca.crt"), ca.pem());
    for stem in ["server", "peer"] {
        ca.issue(Leaf::server(&[&address(name)])).write(lab, &format!("{folder}/{stem}"));
    }
}

/// The host of member `a`.
pub struct Member {
    lab: Lab,
    ca: Ca,
}

impl std::ops::Deref for Member {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Member {
    pub fn new() -> Self {
        let (lab, ca) = (Lab::at(OWN), Ca::new("etcd"));
        lab.write(ENV, settings('a'));
        write_pki(&lab, PKI, &ca, 'a');
        Self { lab, ca }
    }

    /// Overrides settings, from words of the form `NAME=value` without `ETCD_`.
    pub fn set(&self, words: &str) {
        for word in words.split(' ') {
            self.append(ENV, &format!("ETCD_{word}"));
        }
    }

    fn issue(&self, stem: &str, leaf: Leaf) {
        self.ca.issue(leaf).write(self, &format!("{PKI}/{stem}"));
    }

    fn check_settings(&self) -> Run {
        self.json(&format!("members check {ENV} --config-only"))
    }

    fn check(&self) -> Run {
        self.json(&format!("members check {ENV} --offline"))
    }
}

/// A copy of three members' settings, as `/a/etcd.env` and so on.
fn three_members() -> Lab {
    let lab = Lab::default();
    for name in ['a', 'b', 'c'] {
        lab.write(&format!("/{name}/etcd.env"), settings(name));
    }
    lab
}

const THREE_FILES: &str = "/a/etcd.env /b/etcd.env /c/etcd.env";
