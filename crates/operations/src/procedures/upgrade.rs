//! To another etcd program or image. Between minor releases it stops before the last member, which
//! `--finish` upgrades.

use std::collections::BTreeMap;

use member_config::EtcdRelease;
use observe::MemberState;
use report::codes::{change, general, startup};
use report::{Command, Finding, Fix, Severity};
use rules::upgrade;
use text::Version;

use super::next_steps;
use super::steps::rollout::wrong_program;
use super::steps::rollout::{Rollout, differences, settings_before, settings_of};
use super::steps::{MemberUpdate, SwitchDowngrade, is_applied, update_each_member, update_members};
use crate::cluster_dir::{MemberFiles, MemberVersion, UpgradeRecord, UpgradeTarget};
use crate::engine::{Procedure, Run, Runbook, Situation};
use crate::procedures::downgrade::Downgrade;
use crate::procedures::steps::{EndUpgrade, NoteUpgrade};

pub struct Upgrade {
    /// None continues the upgrade that is under way.
    pub target: Option<UpgradeTarget>,
    pub finishes: bool,
}

impl Procedure for Upgrade {
    fn command(&self) -> String {
        if self.finishes {
            "upgrade --finish"
        } else {
            "upgrade"
        }
        .to_owned()
    }

    fn runbook(
        &self,
        situation @ Situation {
            cluster_dir,
            journal,
            state,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        let Some(record) = self.record(situation)? else {
            return Ok(Runbook::new());
        };
        let to = record.target.version;
        let forward = Rollout::forward(&record, cluster_dir)?;
        if cluster_dir.known.upgrade.is_none()
            && cluster_dir
                .members
                .iter()
                .all(|member| is_applied(&forward, member.name(), cluster_dir, journal, state))
        {
            return Ok(Runbook::new());
        }
        let mut runbook = Runbook::new()
            .step(NoteUpgrade(record.clone()))
            .step(SwitchDowngrade::Off)
            .findings(objections(&record, situation)?);
        if let Some(image) = &record.target.image {
            runbook = runbook.caution(format!(
                "Pull {image} on every host first: a member is down while its kubelet pulls the \
                 image."
            ));
        }

        let changes_minor_release = record
            .before
            .values()
            .any(|before| before.version.minor < to.minor);
        if changes_minor_release && !self.finishes {
            return Ok(runbook.then(all_but_the_last(&forward, to, situation)));
        }
        if changes_minor_release && EtcdRelease::of(to) < EtcdRelease::V3_6 {
            runbook = runbook.caution(format!(
                "Once all members run {to}, you can only go back by restoring a snapshot."
            ));
        }
        Ok(runbook
            .then(update_each_member(&forward, situation))
            .step(EndUpgrade(Some(record.target))))
    }

    fn examine(
        &self,
        run: &Run,
        Situation {
            cluster_dir, state, ..
        }: &Situation,
    ) -> Vec<Finding> {
        let Some(target) = self.target.as_ref().or(cluster_dir
            .known
            .upgrade
            .as_ref()
            .map(|record| &record.target))
        else {
            return Vec::new();
        };
        let mut obstacles = Vec::new();
        if let Some(unsupported) = state
            .versions()
            .min()
            .and_then(|from| upgrade::check_auth(from, target.version))
            && state
                .healthy_member()
                .is_some_and(|healthy_member| run.env.cluster.has_auth(healthy_member))
        {
            obstacles.push(unsupported);
        }
        for member in &cluster_dir.members {
            let from = state.member(member.name()).and_then(MemberState::release);
            if let Some(from) = from.filter(|from| *from < EtcdRelease::of(target.version)) {
                obstacles.extend(
                    v2_obstacle(run, member.name(), from, EtcdRelease::of(target.version))
                        .unwrap_or_else(Some),
                );
            }
        }
        if let Some(program) = &target.program {
            let units = cluster_dir
                .members
                .iter()
                .filter(|member| !member.is_static_pod());
            obstacles.extend(
                units.filter_map(|member| wrong_program(run, member, program, target.version)),
            );
        }
        obstacles
    }

    fn reversal(&self) -> Option<&dyn Procedure> {
        Some(&Downgrade)
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["All members run the new release.".to_owned()]
    }
}

const SAVE_RAFT_SNAPSHOT: &str = "make each member save a Raft snapshot: run kubeadm-etcd \
     members restart --set snapshot-count=1, and then the same with --unset snapshot-count, or \
     with its present value";

/// A new release meets what is in the last Raft snapshot and in the log after it.
fn v2_obstacle(
    run: &Run,
    name: &str,
    from: EtcdRelease,
    to: EtcdRelease,
) -> Result<Option<Finding>, Finding> {
    if to < EtcdRelease::V3_6 {
        return Ok(None);
    }
    let Some(data) = run.data(name)? else {
        return Ok(None);
    };
    let content = data.v2_content()?;
    let (message, fix) = if content.has_keys && from < EtcdRelease::V3_6 {
        let fix = "run kubeadm-etcd members restart --set enable-v2=true --set \
                 snapshot-count=1; delete the keys with ETCDCTL_API=2 etcdctl rm -r; then run \
                 members restart --unset enable-v2 --unset snapshot-count";
        (
            format!("member {name} holds keys of the v2 API, with which etcd {to} does not start"),
            fix,
        )
    } else if content.has_entries && to >= EtcdRelease::V3_7 {
        (
            format!(
                "the log of member {name} still has entries that etcd 3.5 wrote, on which \
                     etcd {to} fails"
            ),
            SAVE_RAFT_SNAPSHOT,
        )
    } else {
        return Ok(None);
    };
    Ok(Some(startup::DATA_RELEASE.finding(message, fix)))
}

fn objections(record: &UpgradeRecord, situation: &Situation) -> Result<Vec<Finding>, Finding> {
    let to = record.target.version;
    let mut findings = Vec::new();
    for member in &situation.cluster_dir.members {
        if let Some(before) = record.before.get(&**member.name()) {
            findings.extend(upgrade::check_path(
                member.name(),
                before.version,
                to,
                &settings_before(member, before)?,
            ));
        }
    }
    // The warning says that v2 data cannot be ruled out, and the data itself tells.
    findings.retain(|finding| finding.is_error() || !situation.sees_data);
    let needs_look = EtcdRelease::of(to) >= EtcdRelease::V3_7
        && record
            .before
            .values()
            .any(|before| EtcdRelease::of(before.version) == EtcdRelease::V3_6);
    if needs_look && !situation.sees_data {
        findings.push(
            startup::DATA_RELEASE
                .finding(
                    "without --ssh, the members' logs cannot be checked for entries of 3.5, on \
                     which 3.7 fails",
                    SAVE_RAFT_SNAPSHOT,
                )
                .with_severity(Severity::Warning),
        );
    }
    let too_old = situation
        .kubernetes()
        .and_then(|kubernetes| upgrade::check_floor(to, kubernetes));
    findings.extend(too_old);
    findings.extend(EtcdRelease::of(to).note());
    Ok(findings)
}

/// The cluster's version rises with its last old member, so one is held back. A member that does
/// not answer counts as old until its files say otherwise, and is the first choice, since nothing
/// shows that it could be upgraded now.
fn all_but_the_last(
    forward: &Rollout,
    to: Version,
    Situation {
        cluster_dir,
        journal,
        state,
        ..
    }: &Situation,
) -> Runbook {
    let is_old =
        |member: &&MemberFiles| match state.member(member.name()).and_then(MemberState::release) {
            Some(release) => release < EtcdRelease::of(to),
            None => !forward.is_in_files(member, cluster_dir, journal),
        };
    let is_leader = |member: &&MemberFiles| {
        state
            .leader()
            .is_some_and(|leader| leader.name == **member.name())
    };
    let old = cluster_dir
        .members
        .iter()
        .filter(is_old)
        .filter(|member| !journal.is_pending_on(member.name()));
    let last = old
        .max_by_key(|member| (!state.is_healthy(member.name()), is_leader(member)))
        .map(|member| member.name().to_string());

    let mut others = cluster_dir.member_names();
    others.retain(|name| Some(name) != last.as_ref());
    let stop = last.map(|last| {
        let message = format!(
            "this stops before {last}, the last member: upgrading it raises the cluster's version"
        );
        change::LAST_MEMBER.finding(
            message,
            Fix::from("continue with ")
                + Command::change("upgrade --finish")
                + ", or back with --undo",
        )
    });
    update_members(forward, others, state)
        .findings(stop)
        .ending_with(|dir, _| {
            vec![
                "One member still runs the old release, and so the cluster still works as that \
                 release does."
                    .to_owned(),
                format!("To continue: kubeadm-etcd members upgrade --finish --dir {dir}"),
                format!("To go back: kubeadm-etcd members upgrade --undo --dir {dir}"),
            ]
        })
}

impl Upgrade {
    /// Returns the cluster directory's record, with any member added that it lacks, or None if the
    /// upgrade has ended.
    fn record(
        &self,
        Situation {
            cluster_dir,
            state,
            is_repeat,
            ..
        }: &Situation,
    ) -> Result<Option<UpgradeRecord>, Finding> {
        let mut record = match (cluster_dir.known.upgrade.clone(), &self.target) {
            (Some(record), Some(target)) if record.target != *target => {
                let message = format!(
                    "an upgrade to {} is in progress, with another program or image",
                    record.target.version
                );
                return Err(next_steps::first_run(
                    "upgrade --finish, or --undo",
                    &message,
                ));
            }
            (Some(record), _) => record,
            (None, _) if self.finishes && *is_repeat => return Ok(None),
            (None, _) if self.finishes => return Err(next_steps::nothing_to_finish("upgrade")),
            (None, Some(target)) => UpgradeRecord {
                target: target.clone(),
                before: BTreeMap::new(),
            },
            (None, None) => {
                return Err(general::USAGE.finding(
                    "nothing is named to upgrade to",
                    "pass --etcd-binary and --to, or --image",
                ));
            }
        };
        for member in cluster_dir
            .members
            .iter()
            .filter(|member| !record.before.contains_key(&**member.name()))
            .collect::<Vec<_>>()
        {
            // The gate says why a member does not answer.
            let Some(version) = state.member(member.name()).and_then(MemberState::version) else {
                continue;
            };
            let program = member
                .settings
                .program()
                .map(str::to_owned)
                .ok_or_else(|| {
                    let message = format!(
                        "the directory lacks the unit of member {}, which names its program",
                        member.name()
                    );
                    change::HOST_UNFIT.finding(
                        message,
                        Fix::from("read the members again with ") + Command::Refresh,
                    )
                })?;
            let old = settings_of(member, version)?;
            let release = EtcdRelease::of(record.target.version);
            let settings = differences(&upgrade::rewritten(&old, release), &old);
            record.before.insert(
                member.name().to_string(),
                MemberVersion {
                    version,
                    program,
                    settings,
                },
            );
        }
        Ok(Some(record))
    }
}
