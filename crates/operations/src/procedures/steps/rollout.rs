//! Gives each member another program or image, with the settings that its release needs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use member_config::EtcdRelease;
use observe::{ClusterState, MemberState};
use report::Finding;
use report::codes::{change, general};
use rules::upgrade::{self, Values};
use text::Version;

use super::member_update::{MemberUpdate, Running, Update};
use crate::cluster_dir::{
    ClusterDirectory, DirectoryError, Journal, MemberFiles, MemberVersion, StepKind, UpgradeRecord,
};
use crate::engine::Run;

/// This serves an upgrade and its rollback alike.
#[derive(Clone)]
pub struct Rollout {
    pub kind: StepKind,
    /// This is what each member is to run, by its name.
    pub member_versions: BTreeMap<String, MemberVersion>,
    /// This is the oldest version that the members leave.
    pub from: Version,
}

impl Rollout {
    pub fn forward(
        UpgradeRecord { target, before }: &UpgradeRecord,
        cluster_dir: &ClusterDirectory,
    ) -> Result<Self, Finding> {
        let mut member_versions = BTreeMap::new();
        for member in &cluster_dir.members {
            let (program, need) = if member.is_static_pod() {
                (target.image.clone(), "a static Pod, so it needs --image")
            } else {
                (
                    target.program.as_ref().map(ToString::to_string),
                    "run by a unit, so it needs --etcd-binary",
                )
            };
            let program = program.ok_or_else(|| {
                general::USAGE.finding(format!("member {} is {need}", member.name()), "pass that")
            })?;
            let old = match before.get(&**member.name()) {
                Some(before) => settings_before(member, before)?,
                None => settings_of(member, target.version)?,
            };
            let settings = differences(
                &old,
                &upgrade::rewritten(&old, EtcdRelease::of(target.version)),
            );
            member_versions.insert(
                member.name().to_string(),
                MemberVersion {
                    version: target.version,
                    program,
                    settings,
                },
            );
        }
        let from = before
            .values()
            .map(|before| before.version)
            .min()
            .unwrap_or(target.version);
        Ok(Self {
            kind: StepKind::Upgrade,
            member_versions,
            from,
        })
    }
}

impl MemberUpdate for Rollout {
    fn describe(&self, member: &str) -> Update {
        let Some(MemberVersion {
            version,
            program,
            settings,
        }) = self.member_versions.get(member)
        else {
            return Update::by_restart(self.kind, "");
        };
        let change = |(flag, value): (&String, &Option<String>)| match value {
            Some(value) => format!("set {flag} to {value}, "),
            None => format!("unset {flag}, "),
        };
        let purpose = format!(
            "{}restart it as etcd {version}, from {program}",
            settings.iter().map(change).collect::<String>()
        );
        Update {
            release: Some(EtcdRelease::of(*version)),
            ..Update::by_restart(self.kind, purpose)
        }
    }

    /// Each release reads only its own settings, so the old ones go first.
    fn edit(
        &self,
        member: &mut MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        let Some(MemberVersion {
            version,
            program,
            settings,
        }) = self.member_versions.get(&**member.name())
        else {
            return Ok(());
        };
        member.settings.read_as(EtcdRelease::of(self.from))?;
        for (flag, _) in settings.iter().filter(|(_, value)| value.is_none()) {
            member.settings.unset(flag)?;
        }
        member.settings.read_as(EtcdRelease::of(*version))?;
        for (flag, value) in settings {
            if let Some(value) = value {
                member.settings.set(flag, value)?;
            }
        }
        Ok(member.settings.set_program(program)?)
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        let Some(MemberVersion {
            version,
            program,
            settings,
        }) = self.member_versions.get(&**member.name())
        else {
            return true;
        };
        let (Ok(old), Ok(new)) = (
            settings_of(member, self.from),
            settings_of(member, *version),
        ) else {
            return false;
        };
        let is_as_wanted = |(flag, value): (&String, &Option<String>)| match value {
            Some(value) => new.get(flag) == Some(value),
            None => !old.contains_key(flag),
        };
        member.settings.program() == Some(program) && settings.iter().all(is_as_wanted)
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        self.member_versions
            .get(&**member.name())
            .is_none_or(|member_version| running.asked.version() == Some(member_version.version))
    }

    fn is_irreversible(&self, state: &ClusterState) -> bool {
        has_left(self.from, state)
    }
}

/// Tells whether the cluster's version has risen above this release, or is about to.
pub fn has_left(old: Version, state: &ClusterState) -> bool {
    let old = EtcdRelease::of(old);
    state
        .members
        .iter()
        .filter_map(MemberState::cluster_release)
        .any(|release| release > old)
        || state
            .members
            .iter()
            .all(|member| member.release().is_some_and(|release| release > old))
}

/// Returns the settings that this version of etcd takes from the member's files.
pub fn settings_of(member: &MemberFiles, version: Version) -> Result<Values, DirectoryError> {
    let mut settings = member.settings.clone();
    settings.read_as(EtcdRelease::of(version))?;
    let mut values = settings.config().effective.values();
    values.retain(|_, value| !value.is_empty());
    Ok(values)
}

pub fn settings_before(
    member: &MemberFiles,
    before: &MemberVersion,
) -> Result<Values, DirectoryError> {
    let mut values = settings_of(member, before.version)?;
    values.retain(|flag, _| !before.settings.contains_key(flag));
    values.extend(
        before
            .settings
            .iter()
            .filter_map(|(flag, value)| Some((flag.clone(), value.clone()?))),
    );
    Ok(values)
}

/// Returns what turns `from` into `to`. None stands for a setting that is taken out.
pub fn differences(from: &Values, to: &Values) -> BTreeMap<String, Option<String>> {
    let changed = from
        .keys()
        .chain(to.keys())
        .filter(|flag| from.get(*flag) != to.get(*flag));
    changed
        .map(|flag| (flag.clone(), to.get(flag).cloned()))
        .collect()
}

pub fn wrong_program(
    run: &Run,
    member: &MemberFiles,
    program: &str,
    wanted: Version,
) -> Option<Finding> {
    let found =
        match run
            .env
            .transport
            .version_on(member.name(), &member.address.peer.host, program)
        {
            Ok(found) => found.filter(|found| *found != wanted)?,
            Err(failure) => return Some(failure.into()),
        };
    let message = format!(
        "{program} on the host of {} is etcd {found}, and not {wanted}",
        member.name()
    );
    Some(
        change::HOST_UNFIT
            .finding(message, format!("install etcd {wanted} at that path"))
            .fatal(),
    )
}
