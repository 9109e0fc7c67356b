//! New certificates for the keys that the members have, also after expiry.

use std::fmt;

use jiff::Timestamp;

use etcd_client::Fault;
use member_config::Side;
use observe::ClusterState;
use report::Finding;

use super::steps::{self, Carry, ControlPlaneUpdate, MemberUpdate, Update, expired_ca};
use crate::engine::{Gate, Procedure, Run, Runbook, Situation, Step, Turn, Undo, first_of};
use crate::runtime::{Activation, Task, Visit};
use crate::site::{ExtraSan, Journal, KeyPolicy, MemberFiles, Site};

/// Both choices are recorded in the folder, for this and later changes.
#[derive(Default)]
pub struct Renew {
    pub validity_hours: Option<u32>,
    pub extra_sans: Vec<ExtraSan>,
}

impl Procedure for Renew {
    fn command(&self) -> String {
        "renew".to_owned()
    }

    fn prepare(&self, site: &mut Site, journal: &mut Journal, now: Timestamp) -> Result<Vec<Finding>, Finding> {
        site.options.validity_hours = self.validity_hours.unwrap_or(site.options.validity_hours);
        for san in &self.extra_sans {
            if !site.options.extra_sans.contains(san) {
                site.options.extra_sans.push(san.clone());
            }
        }
        if expired_ca::has_struck(site, now) {
            if site.next_ca.is_some() {
                return Err(steps::first_run("rotate-ca", "the CA has expired in the middle of a move to a new one"));
            }
            let options = site.options.clone();
            for ca in
                [&mut site.ca, &mut site.peer_ca].into_iter().flatten().filter(|ca| ca.certificate.not_after < now)
            {
                *ca = ca.extended(&options, now)?;
            }
            return expired_ca::begin(site, journal, KeyPolicy::Keep, now).map(|()| Vec::new());
        }
        let is_resumed = !journal.superseded.is_empty();
        journal.supersede(site, |pair| !is_resumed || pair.leaf.not_after < now);
        Ok(steps::judge_dates(site.ca.as_ref(), now))
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        if situation.site.members.iter().all(|member| member.tls_sides().is_empty()) {
            return Err(steps::first_run("enable-tls", "the members have no certificates to renew"));
        }
        if situation.journal.replaces_expired_ca {
            return Ok(expired_ca::runbook(situation, KeyPolicy::Keep));
        }
        let expired = RenewExpired::among(situation);
        let others = RENEW.on_members(situation, |name| !expired.members.contains(name));
        Ok(Runbook::stage([expired])
            .then(others)
            .then(CLIENT_CERTIFICATE.once())
            .then(Carry::Files.to_api_servers(situation)))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        let tasks = [steps::copy_client_files(dir), steps::RESTART_API_SERVER.to_owned()];
        [
            vec!["The members serve their new certificates.".to_owned()],
            steps::on_each_control_plane(has_updated_api_servers, tasks),
        ]
        .concat()
    }

    fn absentees(&self, journal: &Journal) -> Option<&[String]> {
        journal.replaces_expired_ca.then_some(&[])
    }
}

static RENEW: MemberUpdate = MemberUpdate {
    kind: "renew",
    purpose: "renew its certificates",
    activation: Activation::Reload,
    moves_to_tls: false,
    make: |member, site, now| {
        member
            .tls_sides()
            .into_iter()
            .try_for_each(|side| member.issue(side, &site.issuer_of(side, member.pair(side), now)?, KeyPolicy::Keep))
    },
    is_in_files: |member, site, journal| {
        let is_new = |side| member.pair(side).is_some_and(|pair| !journal.is_superseded(pair));
        member.tls_sides().into_iter().all(|side| is_new(side) && member.has_all_names(side, &site.options))
    },
    is_running: |member, running| running.serves_certificates_of(member),
};

const CLIENT_CERTIFICATE: ControlPlaneUpdate = ControlPlaneUpdate {
    purpose: "renew the client certificate",
    make: |site, now| {
        let before = site.clone();
        site.control_plane
            .issue(&before.issuer_of(Side::Client, before.control_plane.client.as_ref(), now)?, KeyPolicy::Keep)
    },
    is_in_files: |site, journal| site.control_plane.client.as_ref().is_some_and(|pair| !journal.is_superseded(pair)),
};

/// All at once, since none can catch up before a majority has new certificates.
struct RenewExpired {
    members: Vec<String>,
    /// Whether the cluster still serves, so that there is something to interrupt.
    has_quorum: bool,
}

impl RenewExpired {
    const KIND: &str = "renew-expired";

    /// Goes by what is served. The folder's own copies count only for a member that is seen to be stopped.
    fn among(Situation { site, journal, state, now, .. }: &Situation) -> Self {
        let has_expired = |member: &&MemberFiles| {
            let Some(asked) = state.member(member.name()) else { return false };
            let is_stopped = matches!(asked.fault(), Some(Fault::Refused));
            let stored =
                Side::BOTH.into_iter().filter_map(|side| Some(&member.pair(side)?.leaf)).filter(|_| is_stopped);
            // One that still serves lives on connections from before the expiry, which a restart of any peer would end.
            let served = Side::BOTH.into_iter().filter_map(|side| asked.handshake(side)?.served.first());
            served.chain(stored).any(|leaf| leaf.not_after < *now)
        };
        let members = match &journal.pending {
            Some(pending) if pending.step == Self::KIND => pending.members.clone(),
            Some(_) => Vec::new(),
            None => site.members.iter().filter(has_expired).map(|member| member.name().to_string()).collect(),
        };
        Self { members, has_quorum: state.contact().is_some() }
    }
}

impl fmt::Display for RenewExpired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: replace the expired certificates, all at once", text::list(&self.members))
    }
}

impl Step for RenewExpired {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn members(&self) -> Vec<String> {
        self.members.clone()
    }

    fn is_done(&self, _situation: &Situation) -> bool {
        self.members.is_empty()
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Update)
    }

    /// Health cannot be demanded of members whose certificates have expired, but it can of the others while they serve.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let strangers = self.members.iter().filter_map(|name| gate.stranger_at(name)).collect();
        let is_other_down =
            gate.state.members.iter().any(|member| !member.is_healthy() && !self.members.contains(&member.name));
        first_of([
            strangers,
            if is_other_down && gate.state.contact().is_some() { gate.voters_are_healthy() } else { Vec::new() },
        ])
    }

    fn activation(&self) -> Option<Activation> {
        self.has_quorum.then_some(Activation::Reload)
    }

    fn edit(&self, site: &Site, journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        RENEW.edit(&self.members, site, journal, now)
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let behind = match run.with.runtime.is_automatic() {
            true => self.members(),
            false => run
                .wait_until(run.with.timeout, |state| self.unproven(run, state).is_empty())
                .map_or_else(|state| self.unproven(run, &state), |_| Vec::new()),
        };
        behind.iter().filter_map(|name| run.install(name, Activation::Reload).transpose()).collect()
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        self.members
            .iter()
            .filter(|name| !run.is_whole(name, state) || !RENEW.is_applied(name, &run.site, &run.journal, state))
            .cloned()
            .collect()
    }

    fn undo(&self, _run: &mut Run) -> Result<Undo, Finding> {
        Ok(Undo::Impossible(Some("the new certificates stay in the folder")))
    }
}
