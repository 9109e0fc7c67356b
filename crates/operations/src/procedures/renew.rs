//! New certificates for the keys that the members have, also after expiry.

use etcd_client::Fault;
use jiff::{SignedDuration, Timestamp};
use member_config::Side;
use observe::ClusterState;
use report::Finding;

use super::new_ca::check_dates;
use super::next_steps;
use super::steps::{
    ApiServerUpdate, ClientFilesUpdate, MemberUpdate, Running, Update, edit_members, expired_ca,
    is_applied, update_api_servers_and_config_map, update_members,
};
use crate::cluster_dir::{
    Change, ClusterDirectory, ExtraSan, Journal, KeyPolicy, MemberFiles, StepKind,
};
use crate::engine::{
    Description, Gate, Procedure, Proof, Rollback, Run, Runbook, Situation, Step, Turn, first_of,
};
use crate::runtime::{Activation, HostOperation, Task};

/// Both choices are recorded in the directory, for this and later changes.
#[derive(Default)]
pub struct Renew {
    pub validity_hours: Option<u32>,
    pub extra_sans: Vec<ExtraSan>,
    /// A certificate that lasts longer than this stays.
    pub if_expires_within: Option<SignedDuration>,
}

impl Procedure for Renew {
    fn command(&self) -> String {
        "renew".to_owned()
    }

    fn prepare(
        &self,
        cluster_dir: &mut ClusterDirectory,
        journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        cluster_dir.options.validity_hours = self
            .validity_hours
            .unwrap_or(cluster_dir.options.validity_hours);
        for san in &self.extra_sans {
            if !cluster_dir.options.extra_sans.contains(san) {
                cluster_dir.options.extra_sans.push(san.clone());
            }
        }
        if expired_ca::has_expired(cluster_dir, now) {
            if cluster_dir.next_ca.is_some() {
                return Err(next_steps::first_run(
                    "rotate-ca",
                    "the CA has expired in the middle of a move to a new one",
                ));
            }
            let options = cluster_dir.options.clone();
            for ca in [&mut cluster_dir.ca, &mut cluster_dir.peer_ca]
                .into_iter()
                .flatten()
                .filter(|ca| ca.certificate.not_after < now)
            {
                *ca = ca.extended(&options, now)?;
            }
            return expired_ca::begin(cluster_dir, journal, KeyPolicy::Keep, now)
                .map(|()| Vec::new());
        }
        // A resumed run leaves the certificates that it has made alone, unless they have expired
        // since.
        let is_resumed = !journal.superseded().is_empty();
        let is_due = |pair: &pki::Identity| {
            self.if_expires_within
                .is_none_or(|notice| pair.leaf.not_after.duration_since(now) < notice)
        };
        let superseded = journal.superseding(cluster_dir.pairs().filter(|pair| {
            if is_resumed {
                pair.leaf.not_after < now
            } else {
                is_due(pair)
            }
        }));
        journal.change = if journal.replaces_expired_ca() {
            Change::ExpiredCa { superseded }
        } else {
            Change::Renewal { superseded }
        };
        Ok(check_dates(cluster_dir.ca.as_ref(), now))
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        if situation
            .cluster_dir
            .members
            .iter()
            .all(|member| member.tls_sides().is_empty())
        {
            return Err(next_steps::first_run(
                "enable-tls",
                "the members have no certificates to renew",
            ));
        }
        if situation.journal.replaces_expired_ca() {
            return Ok(expired_ca::runbook(situation, KeyPolicy::Keep));
        }
        let expired = RenewExpired::among(situation);
        let mut others = situation.cluster_dir.member_names();
        others.retain(|name| !expired.members.contains(name));
        Ok(Runbook::new()
            .step(expired)
            .then(update_members(&RenewCertificates, others, situation.state))
            .step(ClientFilesUpdate::Renew)
            .then(update_api_servers_and_config_map(
                &ApiServerUpdate::Files,
                situation,
            )))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        next_steps::after_new_certificates(
            "The members serve their new certificates.",
            dir,
            has_updated_api_servers,
        )
    }
}

#[derive(Clone)]
struct RenewCertificates;

impl MemberUpdate for RenewCertificates {
    fn describe(&self, _member: &str) -> Update {
        Update::by_reload(StepKind::Renew, "renew its certificates")
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        for side in member.tls_sides() {
            member.issue(
                side,
                &cluster_dir.issuer_of(side, member.pair(side), now)?,
                KeyPolicy::Keep,
            )?;
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        cluster_dir: &ClusterDirectory,
        journal: &Journal,
    ) -> bool {
        let is_new = |side| {
            member
                .pair(side)
                .is_some_and(|pair| !journal.is_superseded(pair))
        };
        member
            .tls_sides()
            .into_iter()
            .all(|side| is_new(side) && member.has_all_names(side, &cluster_dir.options))
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        running.serves_certificates_of(member)
    }
}

/// Renews all at once, since none can catch up before a majority has new certificates.
struct RenewExpired {
    members: Vec<String>,
    /// This tells whether the cluster still serves, so that there is something to interrupt.
    has_quorum: bool,
}

impl RenewExpired {
    /// Goes by what is served. The directory's own copies count only for a member that is seen to
    /// be stopped.
    fn among(
        Situation {
            cluster_dir,
            journal,
            state,
            now,
            ..
        }: &Situation,
    ) -> Self {
        let has_expired = |member: &&MemberFiles| {
            let Some(asked) = state.member(member.name()) else {
                return false;
            };
            let is_stopped = matches!(asked.fault(), Some(Fault::Refused));
            let mut stored = Side::BOTH
                .into_iter()
                .filter_map(|side| Some(&member.pair(side)?.leaf));
            // One that still serves lives on connections from before the expiry, which a restart of
            // any peer would end.
            let mut served = Side::BOTH
                .into_iter()
                .filter_map(|side| asked.handshake(side)?.served.first());
            served.any(|leaf| leaf.not_after < *now)
                || (is_stopped && stored.any(|leaf| leaf.not_after < *now))
        };
        let members = match journal.pending_step() {
            Some(step) if step.kind == StepKind::RenewExpired => step.target.members().to_vec(),
            Some(_) => Vec::new(),
            None => cluster_dir
                .members
                .iter()
                .filter(has_expired)
                .map(|member| member.name().to_string())
                .collect(),
        };
        Self {
            members,
            has_quorum: state.healthy_member().is_some(),
        }
    }
}

impl Step for RenewExpired {
    fn describe(&self, _situation: &Situation) -> Description {
        Description::of_members(
            StepKind::RenewExpired,
            &self.members,
            "replace the expired certificates, all at once",
        )
        .done_if(self.members.is_empty())
        .verified_on_resume()
        .on_hosts(HostOperation::Update)
        .activating(self.has_quorum.then_some(Activation::Reload))
    }

    /// Health cannot be demanded of members whose certificates have expired, but it can of the
    /// others while they serve.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        let foreign_members = self
            .members
            .iter()
            .filter_map(|name| gate.foreign_member_at(name))
            .collect();
        let is_other_down = gate
            .state
            .members
            .iter()
            .any(|member| !member.is_healthy() && !self.members.contains(&member.name));
        first_of([
            foreign_members,
            if is_other_down && gate.state.healthy_member().is_some() {
                gate.voters_are_healthy()
            } else {
                Vec::new()
            },
        ])
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        journal: &Journal,
        now: Timestamp,
    ) -> Result<(), Finding> {
        edit_members(&RenewCertificates, &self.members, cluster_dir, journal, now)
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if run.env.transport.is_automatic() {
            return Ok(run.install_each(&self.members, Activation::Reload)?);
        }
        // The operator is asked only for the members that do not serve their new certificates yet.
        let (Ok(state) | Err(state)) =
            run.wait_until(run.env.timeout, |state| self.verify(run, state).holds());
        Ok(run.install_each(&self.verify(run, &state).waiting_for, Activation::Reload)?)
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        Proof::of_each(&self.members, |name| {
            run.is_healthy_and_same(name, state)
                && is_applied(
                    &RenewCertificates,
                    name,
                    &run.cluster_dir,
                    &run.journal,
                    state,
                )
        })
    }

    fn roll_back(&self, _run: &mut Run) -> Result<Rollback, Finding> {
        Ok(Rollback::Impossible(Some(
            "the new certificates stay in the directory",
        )))
    }
}
