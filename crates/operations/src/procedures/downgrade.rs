//! `upgrade --undo` gives each member the program and the settings that it had before.

use member_config::EtcdRelease;
use report::codes::change;
use report::{Command, Finding, Fix};

use super::steps::rollout::wrong_program;
use super::steps::rollout::{Rollout, has_left};
use super::steps::{NoteUpgrade, SwitchDowngrade, update_members};
use crate::cluster_dir::{ClusterDirectory, MemberFiles, StepKind, UpgradeRecord};
use crate::engine::{Procedure, Run, Runbook, Situation};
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
        let Some(record) = record_of(cluster_dir) else {
            let refusal = change::NO_RETURN.finding(
                "this directory has made no upgrade that could be rolled back",
                Fix::from("follow etcd's own guide for a downgrade, then run ") + Command::Refresh,
            );
            return if *is_repeat {
                Ok(Runbook::new())
            } else {
                Err(refusal)
            };
        };
        let target = record.target.version;
        let mut runbook = Runbook::new().step(NoteUpgrade(record.clone()));
        if let Some(old) = record
            .before
            .values()
            .map(|before| before.version)
            .find(|old| has_left(*old, state))
        {
            if EtcdRelease::of(target) < EtcdRelease::V3_6 {
                let message = format!(
                    "the cluster has moved to {target}, and the old release would not \
                             start on its data"
                );
                return Err(change::NO_RETURN.finding(
                    message,
                    Fix::run(Command::change("upgrade --finish"))
                        + "; before 3.6, you can only go back with the snapshot that the upgrade \
                            saved",
                ));
            }
            runbook = runbook.step(SwitchDowngrade::On(old));
        }
        let back = Rollout {
            kind: StepKind::Downgrade,
            member_versions: record.before.clone(),
            from: record.target.version,
        };
        let mut names = cluster_dir.member_names();
        names.retain(|name| record.before.contains_key(name));
        if let Some(newcomer) = cluster_dir
            .member_names()
            .iter()
            .find(|name| !names.contains(name))
            .filter(|_| cluster_dir.known.upgrade.is_none())
        {
            let message = format!(
                "member {newcomer} has joined since the upgrade, so its earlier release is not \
                         known"
            );
            return Err(change::NO_RETURN.finding(
                message,
                "remove it, roll the upgrade back, and add it again",
            ));
        }
        Ok(runbook
            .then(update_members(&back, names, state))
            .step(EndUpgrade(None)))
    }

    fn examine(&self, run: &Run, _situation: &Situation) -> Vec<Finding> {
        let units = run
            .cluster_dir
            .members
            .iter()
            .filter(|member| !member.is_static_pod());
        let program = |member: &MemberFiles| {
            let before = record_of(&run.cluster_dir)?.before.get(&**member.name())?;
            wrong_program(run, member, &before.program, before.version)
        };
        units.filter_map(program).collect()
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["All members run what they ran before the upgrade.".to_owned()]
    }
}

fn record_of(cluster_dir: &ClusterDirectory) -> Option<&UpgradeRecord> {
    cluster_dir
        .known
        .upgrade
        .as_ref()
        .or(cluster_dir.known.last_upgrade.as_ref())
}
