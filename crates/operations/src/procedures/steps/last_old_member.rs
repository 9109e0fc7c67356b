//! In the middle of an upgrade, the cluster's version rises as soon as its last old member is gone.
//! A removal or a repair must not do that unasked.

use member_config::EtcdRelease;
use report::codes::change;
use report::{Command, Finding, Fix, Severity};

use super::member_update::MemberUpdate;
use super::rollout::Rollout;
use crate::cluster_dir::MemberFiles;
use crate::engine::Situation;

/// Refuses to take out these members, if no other one runs the old release.
pub fn refusal(situation: &Situation, leaving: &[String]) -> Result<Option<Finding>, Finding> {
    let Some(upgrade) = Unfinished::of(situation)? else {
        return Ok(None);
    };
    let message = format!(
        "an upgrade is in progress, and without {} no member runs the old release, so a rollback \
         would no longer be possible",
        text::list(&upgrade.old_members)
    );
    let fix = format!(
        "to continue with the new release, add --allow {}; to keep the old one, bring that member \
         back and run ",
        change::LAST_MEMBER.name
    );
    let fix = Fix::from(fix) + Command::change("upgrade --undo");
    let refusal = change::LAST_MEMBER
        .finding(message, fix)
        .with_severity(Severity::Error);
    Ok((!upgrade.has_risen && upgrade.ends_without(leaving)).then_some(refusal))
}

/// Returns the upgrade that a member needs before it can join, if the cluster will have left its
/// release by then.
pub fn upgrade_for(
    name: &str,
    situation: &Situation,
    leaving: &[String],
) -> Result<Option<Rollout>, Finding> {
    let is_needed = |upgrade: &Unfinished| {
        upgrade.old_members.iter().any(|old| old == name)
            && (upgrade.has_risen || upgrade.ends_without(leaving))
    };
    Ok(Unfinished::of(situation)?
        .filter(is_needed)
        .map(|upgrade| upgrade.forward))
}

struct Unfinished {
    forward: Rollout,
    /// The files tell this also of a member that is down.
    old_members: Vec<String>,
    has_risen: bool,
}

impl Unfinished {
    /// Returns None unless an upgrade to another minor release is under way.
    fn of(
        Situation {
            cluster_dir,
            journal,
            state,
            hosts,
            ..
        }: &Situation,
    ) -> Result<Option<Self>, Finding> {
        let Some(record) = &cluster_dir.known.upgrade else {
            return Ok(None);
        };
        let forward = Rollout::forward(record, cluster_dir)?;
        let target = EtcdRelease::of(record.target.version);
        let is_old = |member: &&MemberFiles| !forward.is_in_files(member, cluster_dir, journal);
        let old_members: Vec<_> = cluster_dir
            .members
            .iter()
            .filter(is_old)
            .map(|member| member.name().to_string())
            .collect();
        let of_data = hosts
            .iter()
            .filter_map(|host| host.data()?.cluster_version())
            .map(EtcdRelease::of);
        let has_risen = state
            .members
            .iter()
            .filter_map(|member| member.cluster_release())
            .chain(of_data)
            .any(|release| release >= target);
        Ok(
            (EtcdRelease::of(forward.from) < target && !old_members.is_empty()).then_some(Self {
                forward,
                old_members,
                has_risen,
            }),
        )
    }

    fn ends_without(&self, leaving: &[String]) -> bool {
        self.old_members.iter().all(|name| leaving.contains(name))
    }
}
