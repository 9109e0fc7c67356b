//! What a repair finds on a member's host.

use etcd_data::StoredData;
use observe::ClusterState;
use text::Version;

use crate::runtime::SeenHost;

#[derive(Clone, Debug)]
pub struct HostSurvey {
    pub member: String,
    pub state: HostState,
    /// This is the version of the program or the image that the member starts, where the host tells
    /// it.
    pub version: Option<Version>,
}

#[derive(Clone, Debug)]
pub enum HostState {
    Seen(Box<SeenHost>),
    /// The operator or an `--apply` program acts on it, and we cannot look.
    Delegated,
    /// The operator has named it with `--without`, and so vouches that it stays off.
    LeftOut,
    /// We could not look, for this reason. The member may be running all the same.
    Unseen(String),
}

impl HostSurvey {
    pub fn is_reached(&self) -> bool {
        matches!(self.state, HostState::Seen(_) | HostState::Delegated)
    }

    pub fn seen(&self) -> Option<&SeenHost> {
        if let HostState::Seen(seen) = &self.state {
            Some(seen)
        } else {
            None
        }
    }

    pub fn data(&self) -> Option<&StoredData> {
        self.seen()?.data.as_ref()
    }

    pub fn runs(&self) -> bool {
        self.seen().is_some_and(|seen| seen.runs)
    }
}

/// A member that waits for a quorum has its client port open, and is silent.
pub fn has_open_port(name: &str, state: &ClusterState) -> bool {
    let probe = state.member(name).and_then(|member| member.client.as_ref());
    probe.is_some_and(|probe| {
        !probe
            .outcome
            .as_ref()
            .is_err_and(etcd_client::Fault::is_unconnected)
    })
}
