//! After a CA has expired, no member can join another. All get a valid CA and new certificates, and restart at once.

use std::fmt;

use jiff::Timestamp;

use member_config::Side;
use observe::ClusterState;
use pki::Certificate;
use report::codes::change;
use report::{Finding, Severity};
use text::shell;

use super::{Carry, Halt};
use crate::engine::{Gate, Run, Runbook, Situation, Step, Turn, Undo, first_of};
use crate::runtime::{Activation, Task, Visit};
use crate::site::{Journal, KeyPolicy, MemberFiles, Membership, Pending, Site, SiteCa};

/// Whether a member's certificate comes from a CA of the folder that has expired.
pub fn has_struck(site: &Site, now: Timestamp) -> bool {
    let pairs = || site.members.iter().flat_map(|member| Side::BOTH.map(|side| member.pair(side))).flatten();
    site.ca.iter().chain(&site.peer_ca).any(|ca| ca.certificate.not_after < now && pairs().any(|pair| ca.signed(pair)))
}

/// For a `prepare` that has just put valid CAs into the folder.
pub fn begin(site: &mut Site, journal: &mut Journal, keys: KeyPolicy, now: Timestamp) -> Result<(), Finding> {
    journal.replaces_expired_ca = true;
    journal.supersede(site, |_| true);
    let before = site.clone();
    let issuer = before.issuer_of(Side::Client, None, now)?;
    site.control_plane.trusted = valid(&site.control_plane.trusted, issuer.ca, now);
    site.control_plane.issue(&issuer, keys)
}

pub fn runbook(situation: &Situation, keys: KeyPolicy) -> Runbook {
    let Halt { members, absent } = Halt::of(situation);
    let left_out = |name: &String| {
        let message = format!("member {name} cannot be reached, and keeps the expired CA");
        let fix = format!("once its host is back, run kubeadm-etcd members replace {}", shell(name));
        change::MEMBER_DOWN.finding(message, fix).with_severity(Severity::Warning)
    };
    Runbook::stage([ReplaceExpiredCa { members, keys }])
        .then(Carry::OnlyOurCa.to_api_servers(situation))
        .caution("The CA has expired. Connections that are still open end here, and every client needs the new files.")
        .finding(absent.iter().map(left_out))
        .ending_with(|dir, has_updated_api_servers| {
            let tasks = [super::copy_client_files(dir), super::RESTART_API_SERVER.to_owned()];
            [
                vec!["The members serve under a valid CA.".to_owned()],
                super::on_each_control_plane(has_updated_api_servers, tasks),
            ]
            .concat()
        })
}

fn valid(trusted: &[Certificate], ca: &SiteCa, now: Timestamp) -> Vec<Certificate> {
    let others = trusted.iter().filter(|other| other.not_after > now && **other != ca.certificate);
    std::iter::once(&ca.certificate).chain(others).cloned().collect()
}

struct ReplaceExpiredCa {
    members: Vec<String>,
    keys: KeyPolicy,
}

impl ReplaceExpiredCa {
    const KIND: &str = "replace-expired-ca";
}

impl fmt::Display for ReplaceExpiredCa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: give them a valid CA and new certificates, and restart all at once", text::list(&self.members))
    }
}

impl Step for ReplaceExpiredCa {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn is_pending(&self, pending: &Pending) -> bool {
        pending.step == Self::KIND
    }

    fn members(&self) -> Vec<String> {
        self.members.clone()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.has_taken(Self::KIND)
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Update)
    }

    fn is_in_flux(&self) -> bool {
        true
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let is_majority = self.members.len() > gate.site.members.len() / 2;
        let message = format!("only {} can be reached, which is no quorum", text::list(&self.members));
        let too_few = change::QUORUM.finding(message, "bring back the hosts of the other members");
        first_of([
            self.members.iter().filter_map(|name| gate.other_server_at(name)).collect(),
            Vec::from_iter((!is_majority).then_some(too_few)),
        ])
    }

    fn edit(&self, before: &Site, journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        let mut site = before.clone();
        let is_old = |member: &MemberFiles, side| member.pair(side).is_some_and(|pair| journal.is_superseded(pair));
        for member in &mut site.members {
            for side in member.tls_sides() {
                let issuer = before.issuer_of(side, None, now)?;
                member.set_trusted(side, valid(member.trusted_on(side), issuer.ca, now));
                if is_old(member, side) {
                    member.issue(side, &issuer, self.keys)?;
                }
            }
        }
        Ok(site)
    }

    /// None waits for another, since none is healthy before a majority has restarted.
    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        for file in run.site.next_ca_files() {
            run.with.host.remove(&file)?;
        }
        let grace = if turn.is_resumed && !run.with.runtime.is_automatic() {
            run.with.timeout
        } else {
            std::time::Duration::ZERO
        };
        let (Ok(state) | Err(state)) = run.wait_until(grace, |state| self.unproven(run, state).is_empty());
        self.unproven(run, &state)
            .iter()
            .filter_map(|name| run.install(name, Activation::Restart).transpose())
            .collect()
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        let serves_new = |name: &str| {
            let (member, asked) = (run.site.member(name)?, state.member(name)?);
            Some(super::Running { listed: state.listed(member)?, asked }.serves_certificates_of(member))
        };
        self.members
            .iter()
            .filter(|name| !run.is_whole(name, state) || serves_new(name) != Some(true))
            .cloned()
            .collect()
    }

    fn undo(&self, _run: &mut Run) -> Result<Undo, Finding> {
        Ok(Undo::Impossible(Some("the new CA and the new certificates stay in the folder")))
    }
}
