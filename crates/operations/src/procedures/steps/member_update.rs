//! A change to each member in turn, and how to tell from its files and from its ports that it has
//! been made.

use etcd_client::{Alarm, Fault, Handshake, Member};
use jiff::Timestamp;
use member_config::{EtcdRelease, Side};
use net::Scheme;
use observe::{ClusterState, MemberState, PeerCall};
use report::Finding;

use crate::cluster_dir::{ClusterDirectory, Journal, MemberFiles, Membership, StepKind};
use crate::runtime::Activation;

pub trait MemberUpdate: Clone + 'static {
    fn describe(&self, member: &str) -> Update;

    /// `cluster directory` is the cluster directory before the edit.
    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding>;

    fn is_in_files(
        &self,
        member: &MemberFiles,
        cluster_dir: &ClusterDirectory,
        journal: &Journal,
    ) -> bool;

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool;

    /// Tells whether a member would no longer start with its previous files.
    fn is_irreversible(&self, _state: &ClusterState) -> bool {
        false
    }
}

/// This is what an update means for one member.
pub struct Update {
    pub kind: StepKind,
    /// This follows the member's name in the plan.
    pub purpose: String,
    pub activation: Activation,
    /// The schemes of the peer URLs may meanwhile differ between the cluster and the cluster
    /// directory.
    pub moves_to_tls: bool,
    /// This is false if only the journal can tell that a member has had the update.
    pub shows_from_outside: bool,
    /// This is an alarm that the update is the cure for, and so does not stop it.
    pub cures: Option<Alarm>,
    /// This is the release that the new files are for, if that is not the one that runs.
    pub release: Option<EtcdRelease>,
}

impl Update {
    pub fn by_restart(kind: StepKind, purpose: impl Into<String>) -> Self {
        Self {
            kind,
            purpose: purpose.into(),
            activation: Activation::Restart,
            moves_to_tls: false,
            shows_from_outside: true,
            cures: None,
            release: None,
        }
    }

    pub fn by_reload(kind: StepKind, purpose: impl Into<String>) -> Self {
        Self {
            activation: Activation::Reload,
            ..Self::by_restart(kind, purpose)
        }
    }
}

/// This is what a running member shows.
pub struct Running<'a> {
    /// This is the member's entry in the cluster's list.
    pub listed: &'a Member,
    pub asked: &'a MemberState,
}

impl<'a> Running<'a> {
    pub fn of(member: &MemberFiles, state: &'a ClusterState) -> Option<Self> {
        Some(Self {
            listed: state.listed(member)?,
            asked: state.member(member.name())?,
        })
    }

    /// Tests each of the member's TLS ports, except a peer port that this machine cannot reach.
    pub fn on_each_port(
        &self,
        member: &MemberFiles,
        test: impl Fn(Side, &Handshake) -> bool,
    ) -> bool {
        let is_visible = |side: Side| side == Side::Client || !is_peer_port_hidden(self.asked);
        let mut ports = member
            .tls_sides()
            .into_iter()
            .filter(|&side| member.schemes(side).contains(&Scheme::Https) && is_visible(side));
        ports.all(|side| {
            self.asked
                .handshake(side)
                .is_some_and(|handshake| test(side, handshake))
        })
    }

    pub fn serves_certificates_of(&self, member: &MemberFiles) -> bool {
        self.on_each_port(member, |side, handshake| {
            handshake.served.first() == member.pair(side).map(|pair| &pair.leaf)
        })
    }

    /// A port names the CAs that it trusts when it asks for a certificate. Two may have the same
    /// name, so they are counted.
    pub fn trusts_cas_of(&self, member: &MemberFiles) -> bool {
        self.on_each_port(member, |side, handshake| {
            let trusted = member.trusted_on(side);
            handshake.asked_for.as_ref().is_some_and(|names| {
                names.len() == trusted.len() && trusted.iter().all(|ca| names.contains(&ca.subject))
            })
        })
    }
}

/// A member that answers clients also listens for peers, so only a firewall can hide that port.
pub(super) fn is_peer_port_hidden(member: &MemberState) -> bool {
    let is_blocked = |call: &PeerCall| {
        call.handshake.served.is_empty()
            && matches!(
                call.outcome,
                Err(Fault::Refused
                    | Fault::TimedOut(_)
                    | Fault::Unreachable(_)
                    | Fault::NoWay(_)
                    | Fault::NoSuchHost(_))
            )
    };
    member.answer().is_some() && member.peer.as_ref().is_none_or(is_blocked)
}
