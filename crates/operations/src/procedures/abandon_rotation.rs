//! `rotate-ca --undo`: back to the old CA alone, for as long as `--finish` has not begun.

use jiff::Timestamp;
use member_config::Side;
use report::codes::change;
use report::{Command, Finding, Fix};

use super::next_steps;
use super::steps::{
    ApiServerUpdate, ClientFilesUpdate, MemberUpdate, Running, Update,
    update_api_servers_and_config_map, update_each_member,
};
use crate::cluster_dir::{ClusterDirectory, Journal, KeyPolicy, MemberFiles, StepKind};
use crate::engine::{Procedure, Runbook, Situation};

pub(super) struct AbandonRotation;

impl Procedure for AbandonRotation {
    fn command(&self) -> String {
        "rotate-ca --undo".to_owned()
    }

    /// The run itself needs a client certificate that the members still take at its end.
    fn prepare(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        let before = cluster_dir.clone();
        let Some(next) = &before.next_ca else {
            return Ok(Vec::new());
        };
        let is_reissued = |member: &MemberFiles| {
            Side::BOTH
                .into_iter()
                .any(|side| before.is_from_next_ca(member, side))
        };
        if let Some(member) = before.members.iter().find(|member| is_reissued(member)) {
            let message = format!(
                "member {} already has certificates from the new CA, so a rollback is not possible",
                member.name()
            );
            return Err(
                change::NO_RETURN.finding(message, Fix::run(Command::change("rotate-ca --finish")))
            );
        }
        let control_plane = &mut cluster_dir.control_plane;
        control_plane.trusted.retain(|ca| *ca != next.certificate);
        if control_plane
            .client
            .as_ref()
            .is_some_and(|pair| next.signed(pair))
        {
            control_plane.issue(
                &before.issuer_of(Side::Client, None, now)?,
                KeyPolicy::Replace,
            )?;
        }
        Ok(Vec::new())
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        if situation.cluster_dir.next_ca.is_none() {
            let refusal = change::OUT_OF_ORDER.finding(
                "no move to a new CA is in progress",
                "run the command without --undo",
            );
            return if situation.is_repeat {
                Ok(Runbook::new())
            } else {
                Err(refusal)
            };
        }
        Ok(
            update_api_servers_and_config_map(&ApiServerUpdate::OnlyOurCa, situation)
                .then(update_each_member(&TrustOnlyOldCa, situation))
                .step(ClientFilesUpdate::ForgetNewCa)
                .caution(
                    "Any client that has a certificate from the new CA, and that this command \
                         does not change, will lose access.",
                ),
        )
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        next_steps::after_new_certificates(
            "The members no longer trust the new CA.",
            dir,
            has_updated_api_servers,
        )
    }
}

#[derive(Clone)]
struct TrustOnlyOldCa;

impl MemberUpdate for TrustOnlyOldCa {
    fn describe(&self, _member: &str) -> Update {
        Update::by_restart(StepKind::TrustOnlyOldCa, "stop trusting the new CA")
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        for side in Side::BOTH {
            let mut trusted = member.trusted_on(side).to_vec();
            trusted.retain(|ca| {
                cluster_dir
                    .next_ca_of(side)
                    .is_none_or(|next| next.certificate != *ca)
            });
            member.set_trusted(side, trusted);
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        Side::BOTH.into_iter().all(|side| {
            cluster_dir
                .next_ca_of(side)
                .is_none_or(|next| !member.trusted_on(side).contains(&next.certificate))
        })
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        running.trusts_cas_of(member)
    }
}
