//! A change to each member in turn, and how to tell from its files and from its ports that it has been made.

use jiff::Timestamp;

use etcd_client::{Alarm, Fault, Handshake, Member};
use member_config::{EtcdRelease, Side};
use net::Scheme;
use observe::{ClusterState, MemberState, PeerCall};
use report::Finding;

use super::update_member::UpdateMember;
use crate::engine::{Runbook, Situation};
use crate::runtime::Activation;
use crate::site::{Journal, MemberFiles, Membership, Site};

pub trait Update: Clone + 'static {
    /// See [`crate::engine::Step::kind`].
    fn kind(&self) -> &'static str;

    fn purpose(&self, name: &str) -> String;

    fn make(&self, member: &mut MemberFiles, site: &Site, now: Timestamp) -> Result<(), Finding>;

    fn is_in_files(&self, member: &MemberFiles, site: &Site, journal: &Journal) -> bool;

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool;

    fn activation(&self) -> Activation {
        Activation::Restart
    }

    /// Whether the schemes of the peer URLs may meanwhile differ between the cluster and the folder.
    fn moves_to_tls(&self) -> bool {
        false
    }

    /// False if only the journal can tell that a member has had it.
    fn shows(&self) -> bool {
        true
    }

    /// For one that is the cure.
    fn tolerates(&self, _alarm: Alarm) -> bool {
        false
    }

    /// See [`crate::engine::Step::release`].
    fn release(&self, _name: &str) -> Option<EtcdRelease> {
        None
    }

    /// Whether a member would no longer start with its previous files.
    fn is_final(&self, _state: &ClusterState) -> bool {
        false
    }

    fn on_each_member(&self, situation: &Situation) -> Runbook {
        self.on_members(situation, |_| true)
    }

    /// One at a time. The leader is last, so that leadership moves least.
    fn on_members(&self, situation: &Situation, is_meant: impl Fn(&String) -> bool) -> Runbook {
        let mut names: Vec<_> =
            situation.site.members.iter().map(|member| member.name().to_string()).filter(is_meant).collect();
        names.sort_by_key(|name| situation.state.leader().is_some_and(|leader| leader.name == *name));
        Runbook::stage(names.into_iter().map(|name| UpdateMember { update: self.clone(), name }))
    }

    fn is_in_all_files(&self, Situation { site, journal, .. }: &Situation) -> bool {
        site.members.iter().all(|member| self.is_in_files(member, site, journal))
    }

    /// Whether both the files and the running member show it.
    fn is_applied(&self, name: &str, site: &Site, journal: &Journal, state: &ClusterState) -> bool {
        let shows_it = || {
            let (member, asked) = (site.member(name)?, state.member(name)?);
            let running = Running { listed: state.listed(member)?, asked };
            Some(self.is_in_files(member, site, journal) && self.is_running(member, &running))
        };
        shows_it() == Some(true)
    }

    fn edit(&self, names: &[String], before: &Site, journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        let mut after = before.clone();
        for member in after.members.iter_mut().filter(|member| names.contains(&member.name().to_string())) {
            if !self.is_in_files(member, before, journal) {
                self.make(member, before, now)?;
            }
        }
        after.align_cluster_lists();
        Ok(after)
    }
}

/// One that is the same in every run.
#[derive(Clone, Copy)]
pub struct MemberUpdate {
    pub kind: &'static str,
    pub purpose: &'static str,
    pub activation: Activation,
    pub moves_to_tls: bool,
    pub make: fn(&mut MemberFiles, &Site, Timestamp) -> Result<(), Finding>,
    pub is_in_files: fn(&MemberFiles, &Site, &Journal) -> bool,
    pub is_running: fn(&MemberFiles, &Running) -> bool,
}

impl Update for MemberUpdate {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn purpose(&self, _name: &str) -> String {
        self.purpose.to_owned()
    }

    fn make(&self, member: &mut MemberFiles, site: &Site, now: Timestamp) -> Result<(), Finding> {
        (self.make)(member, site, now)
    }

    fn is_in_files(&self, member: &MemberFiles, site: &Site, journal: &Journal) -> bool {
        (self.is_in_files)(member, site, journal)
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        (self.is_running)(member, running)
    }

    fn activation(&self) -> Activation {
        self.activation
    }

    fn moves_to_tls(&self) -> bool {
        self.moves_to_tls
    }
}

/// What a member shows.
pub struct Running<'a> {
    pub listed: &'a Member,
    pub asked: &'a MemberState,
}

impl Running<'_> {
    /// Whether each of the member's TLS ports passes the test, but for a peer port that this machine cannot reach.
    pub fn on_each_port(&self, member: &MemberFiles, test: impl Fn(Side, &Handshake) -> bool) -> bool {
        let has_https = |side: &Side| member.schemes(*side).contains(&Scheme::Https);
        let mut seen = member
            .tls_sides()
            .into_iter()
            .filter(has_https)
            .filter(|side| *side == Side::Client || !is_peer_port_hidden(self.asked));
        seen.all(|side| self.asked.handshake(side).is_some_and(|handshake| test(side, handshake)))
    }

    pub fn serves_certificates_of(&self, member: &MemberFiles) -> bool {
        self.on_each_port(member, |side, handshake| {
            handshake.served.first() == member.pair(side).map(|pair| &pair.leaf)
        })
    }
}

/// A member that answers clients also listens for peers, so this is a firewall.
pub(super) fn is_peer_port_hidden(member: &MemberState) -> bool {
    let is_blocked = |call: &PeerCall| {
        matches!(call.outcome, Err(Fault::Refused | Fault::TimedOut(_) | Fault::Unreachable(_) | Fault::NoSuchHost(_)))
    };
    member.answer().is_some()
        && member.peer.as_ref().is_none_or(|call| call.handshake.served.is_empty() && is_blocked(call))
}
