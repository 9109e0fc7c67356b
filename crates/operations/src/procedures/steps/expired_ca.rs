//! After a CA has expired, no member can join another. All get a valid CA and new certificates, and
//! restart at once.

use jiff::Timestamp;
use member_config::Side;
use observe::ClusterState;
use pki::Certificate;
use report::codes::change;
use report::{Finding, Fix, Severity};
use rules::advice::replacement;

use super::{ApiServerUpdate, Running, update_api_servers_and_config_map};
use crate::cluster_dir::{
    Change, ClusterCa, ClusterDirectory, Journal, KeyPolicy, MemberFiles, StepKind,
};
use crate::engine::{
    Description, Gate, Proof, Rollback, Run, Runbook, Situation, Step, Turn, first_of,
};
use crate::procedures::next_steps;
use crate::runtime::{Activation, HostOperation, Task};

/// Tells whether a member's certificate comes from a CA of the cluster directory that has expired.
pub fn has_expired(cluster_dir: &ClusterDirectory, now: Timestamp) -> bool {
    let pairs = || {
        cluster_dir
            .members
            .iter()
            .flat_map(|member| Side::BOTH.map(|side| member.pair(side)))
            .flatten()
    };
    cluster_dir
        .ca
        .iter()
        .chain(&cluster_dir.peer_ca)
        .any(|ca| ca.certificate.not_after < now && pairs().any(|pair| ca.signed(pair)))
}

/// The caller has just put valid CAs into `cluster directory`.
pub fn begin(
    cluster_dir: &mut ClusterDirectory,
    journal: &mut Journal,
    keys: KeyPolicy,
    now: Timestamp,
) -> Result<(), Finding> {
    journal.change = Change::ExpiredCa {
        superseded: journal.superseding(cluster_dir.pairs()),
    };
    let before = cluster_dir.clone();
    let issuer = before.issuer_of(Side::Client, None, now)?;
    cluster_dir.control_plane.trusted =
        valid_cas(&cluster_dir.control_plane.trusted, issuer.ca, now);
    cluster_dir.control_plane.issue(&issuer, keys)
}

pub fn runbook(situation: &Situation, keys: KeyPolicy) -> Runbook {
    let names = |is_reached: bool| -> Vec<String> {
        situation
            .hosts
            .iter()
            .filter(|host| host.is_reached() == is_reached)
            .map(|host| host.member.clone())
            .collect()
    };
    let members = names(true);
    let absent = names(false);
    let left_out = |name: &String| {
        let message = format!("member {name} cannot be reached, and keeps the expired CA");
        let fix = Fix::from("once its host is back, run ") + replacement(name);
        change::MEMBER_DOWN
            .finding(message, fix)
            .with_severity(Severity::Warning)
    };
    Runbook::new()
        .step(ReplaceExpiredCa { members, keys })
        .then(update_api_servers_and_config_map(
            &ApiServerUpdate::OnlyOurCa,
            situation,
        ))
        .caution(
            "The CA has expired. This closes all open connections, and every client needs the \
             new files.",
        )
        .findings(absent.iter().map(left_out))
        .ending_with(|dir, is_done| {
            next_steps::after_new_certificates("The members serve under a valid CA.", dir, is_done)
        })
}

fn valid_cas(trusted: &[Certificate], ca: &ClusterCa, now: Timestamp) -> Vec<Certificate> {
    let others = trusted
        .iter()
        .filter(|other| other.not_after > now && **other != ca.certificate);
    std::iter::once(&ca.certificate)
        .chain(others)
        .cloned()
        .collect()
}

struct ReplaceExpiredCa {
    members: Vec<String>,
    keys: KeyPolicy,
}

impl Step for ReplaceExpiredCa {
    fn describe(&self, situation: &Situation) -> Description {
        let action = "give them a valid CA and new certificates, and restart all at once";
        Description::of_members(StepKind::ReplaceExpiredCa, &self.members, action)
            .done_if(situation.journal.has_completed(StepKind::ReplaceExpiredCa))
            .verified_on_resume()
            .on_hosts(HostOperation::Update)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let mut too_few = Vec::new();
        if self.members.len() <= gate.cluster_dir.members.len() / 2 {
            let message = format!(
                "only {} can be reached, which is not a quorum",
                text::list(&self.members)
            );
            too_few
                .push(change::QUORUM.finding(message, "bring back the hosts of the other members"));
        }
        first_of([
            self.members
                .iter()
                .filter_map(|name| gate.other_server_at(name))
                .collect(),
            too_few,
        ])
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        journal: &Journal,
        now: Timestamp,
    ) -> Result<(), Finding> {
        let before = cluster_dir.clone();
        for member in &mut cluster_dir.members {
            for side in member.tls_sides() {
                let issuer = before.issuer_of(side, None, now)?;
                member.set_trusted(side, valid_cas(member.trusted_on(side), issuer.ca, now));
                if member
                    .pair(side)
                    .is_some_and(|pair| journal.is_superseded(pair))
                {
                    member.issue(side, &issuer, self.keys)?;
                }
            }
        }
        Ok(())
    }

    /// No member waits for another, since none is healthy before a majority has restarted.
    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        for file in run.cluster_dir.next_ca_files() {
            run.env.host.remove(&file)?;
        }
        let (Ok(state) | Err(state)) =
            run.wait_until(turn.grace(run), |state| self.verify(run, state).holds());
        Ok(run.install_each(&self.verify(run, &state).waiting_for, Activation::Restart)?)
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        let serves_new = |member: &MemberFiles| {
            Running::of(member, state).is_some_and(|running| running.serves_certificates_of(member))
        };
        Proof::of_each(&self.members, |name| {
            run.is_healthy_and_same(name, state)
                && run.cluster_dir.member(name).is_some_and(serves_new)
        })
    }

    fn roll_back(&self, _run: &mut Run) -> Result<Rollback, Finding> {
        Ok(Rollback::Impossible(Some(
            "the new CA and the new certificates stay in the directory",
        )))
    }
}
