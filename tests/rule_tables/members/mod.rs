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
mod start;
mod startup_errors;

use lab::sample::{settings, write_pki};

use super::{Ca, Lab, Leaf, Run};

pub const ENV: &str = "/etc/etcd/etcd.env";
const PKI: &str = "/etc/etcd/pki";
const OWN: &str = "198.51.100.1";

/// What a run says of settings that are sound.
const SOUND: &str = "the settings of a";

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
        let lab = Lab::at(OWN);
        let ca = crate::new_ca("etcd");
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
