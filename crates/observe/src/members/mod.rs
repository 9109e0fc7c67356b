//! etcd members: their settings, and what this machine shows of them.

mod access;
mod data_paths;
mod loaded;
mod observation;

mod names;
mod process;
mod remote;
mod running;
mod start;
mod tls_files;

use net::Dialer;
use std::collections::HashMap;
use std::net::IpAddr;

pub use access::{Access, Account, Need, Opened};
use etcd_client::Probe;
use host::{Context, HostError};
pub use loaded::{Loaded, Pki};
use member_config::{MemberConfig, Settings};
pub use names::{Locality, Names};
use pki::{Certificate, San};
pub use remote::{HostMembers, MemberAtHost, Remote, RemoteCluster};
use report::Findings;
pub use running::{RunningMember, credentials};
pub use start::{Activity, Circumstances, Listener, Missing, PeerReport, SavedLog, Start};

use super::ClusterState;

pub struct MemberHost {
    pub config: MemberConfig,
    pub label: String,
    pub locality: Locality,
    /// This tells whether its host was read over SSH, so that "here" is not the machine that calls
    /// it.
    pub is_remote: bool,
    /// Calls to the member and on its behalf start here.
    pub dialer: Dialer,
    /// With a log in place, etcd ignores the `initial-` settings. The disk shows it, or the
    /// running member.
    pub has_data: Result<bool, HostError>,
    pub has_kubeadm: bool,
    pub pki: Pki,
    /// This is None unless the files were looked at.
    pub access: Option<Access>,
    /// For each peer's address, this has the one that a member on this machine calls it from.
    pub sources: HashMap<IpAddr, IpAddr>,
    /// This is what answers where etcd listens if it does not get the member's settings.
    pub stray: Option<Probe>,
    /// These are the settings of its process, where one runs and shows them.
    pub running_settings: Option<Settings>,
    /// This is empty until [`Members::examine`].
    pub start: Start,
    /// These are the checks that a failed look at its host has prevented.
    pub unchecked: Findings,
}

pub struct PlannedMember {
    pub config: MemberConfig,
    /// Its host holds the member's files, in memory.
    pub context: Context,
    pub has_data: bool,
}

/// These are the members that belong together.
pub struct MemberGroup {
    pub members: Vec<MemberHost>,
    /// It has those members in order, then their peers that have no file. It is None if nobody was
    /// asked.
    pub state: Option<ClusterState>,
}

pub struct Members {
    pub groups: Vec<MemberGroup>,
    pub names: Names,
}

impl Members {
    pub fn all(&self) -> impl Iterator<Item = &MemberHost> {
        self.groups.iter().flat_map(|group| &group.members)
    }
}

impl MemberHost {
    /// `part` continues with "of NAME".
    pub(super) fn note_unchecked(&mut self, part: &str, error: &HostError) {
        self.unchecked
            .add(error.prevents(format!("{part} of {}", self.label)));
    }

    /// Data that could not be looked at raises no error that only a new member would meet.
    pub fn may_have_data(&self) -> bool {
        self.has_data != Ok(false)
    }

    /// Returns the locality as seen from the machine that calls the member.
    pub fn locality_to_us(&self) -> Locality {
        if self.is_remote {
            Locality::Elsewhere
        } else {
            self.locality
        }
    }

    /// Returns the settings with the typing fixed, so that one run names every fault.
    pub fn settings(&self) -> &Settings {
        &self.config.intended
    }
}

pub fn dns_names(leaf: &Certificate) -> impl Iterator<Item = String> {
    leaf.sans.iter().filter_map(|san| {
        if let San::Dns(name) = san {
            Some(name.to_ascii_lowercase())
        } else {
            None
        }
    })
}
