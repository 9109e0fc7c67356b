//! `upgrade --undo` gives each member the program and the settings that it had before.

use report::Finding;
use report::codes::change;

use super::rollout::{Rollout, has_left};
use super::steps::update_members;
use crate::cluster_dir::{MemberFiles, StepKind};
use crate::engine::{Procedure, Run, Runbook, Situation};
use crate::procedures::rollout::wrong_program;
use crate::procedures::steps::EndUpgrade;

/// This is `upgrade --undo`.
pub(super) struct Downgrade;

impl Procedure for Downgrade {
    fn command(&self) -> String {
        "upgrade --undo".to_owned()
    }

    fn runbook(
        &self,
        Situation {
            cluster_dir,
            state,
            is_repeat,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        let Some(record) = &cluster_dir.known.upgrade else {
            let refusal = change::NO_RETURN.finding(
                "no upgrade is under way",
                "to go back after one, restore the snapshot that it saved",
            );
            return if *is_repeat {
                Ok(Runbook::new())
            } else {
                Err(refusal)
            };
        };
        if record
            .before
            .values()
            .any(|before| has_left(before.version, state))
        {
            let message = format!(
                "the cluster has moved to {}, and the old release would not start on its data",
                record.target.version
            );
            return Err(
                change::NO_RETURN.finding(message, "run kubeadm-etcd members upgrade --finish")
            );
        }
        let back = Rollout {
            kind: StepKind::Downgrade,
            member_versions: record.before.clone(),
            from: record.target.version,
        };
        let mut names = cluster_dir.member_names();
        names.retain(|name| record.before.contains_key(name));
        Ok(update_members(&back, names, state).step(EndUpgrade(None)))
    }

    fn examine(&self, run: &Run, _situation: &Situation) -> Vec<Finding> {
        let units = run
            .cluster_dir
            .members
            .iter()
            .filter(|member| !member.is_static_pod());
        let program = |member: &MemberFiles| {
            let before = run
                .cluster_dir
                .known
                .upgrade
                .as_ref()?
                .before
                .get(&**member.name())?;
            wrong_program(run, member, &before.program, before.version)
        };
        units.filter_map(program).collect()
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["All members run what they ran before the upgrade.".to_owned()]
    }
}
