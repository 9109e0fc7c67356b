//! Each member in turn, the leader last, with or without other settings.

use etcd_client::Alarm;
use jiff::Timestamp;
use member_config::{EtcdRelease, Flag, Side, ValueKind};
use report::Finding;
use report::codes::{etcd, general};
use rules::space::Space;
use text::shell;

use super::steps::{MemberUpdate, Running, Update, edit_members, update_each_member};
use crate::cluster_dir::{ClusterDirectory, FlagName, FlagValue, Journal, MemberFiles, StepKind};
use crate::cluster_dir::{StepId, StepTarget};
use crate::engine::{HostSurvey, Run};
use crate::engine::{Procedure, Runbook, Situation, preflight};

const QUOTA: &str = "quota-backend-bytes";

#[derive(Clone, Default)]
pub struct Restart {
    pub set: Vec<FlagValue>,
    pub unset: Vec<FlagName>,
}

impl Procedure for Restart {
    fn command(&self) -> String {
        let set = self.set.iter().map(|FlagValue { flag, value }| {
            format!(" --set {}", shell(format!("{flag}={value}")))
        });
        let unset = self.unset.iter().map(|flag| format!(" --unset {}", flag.0));
        format!("restart{}", set.chain(unset).collect::<String>())
    }

    /// A member that runs with the wanted values counts as done. Without any setting, a restart is what
    /// is wanted.
    fn recheck(&self, run: &mut Run, _hosts: &[HostSurvey]) -> Result<(), Finding> {
        if self.flags().next().is_none() || run.journal.has_begun() {
            return Ok(());
        }
        let mut names = run.cluster_dir.member_names();
        names.retain(|name| {
            run.cluster_dir
                .member(name)
                .is_some_and(|member| self.is_in_settings_of(member))
        });
        if names.is_empty() {
            return Ok(());
        }
        let state = run.observe();
        names.retain(|name| state.is_healthy(name) && run.runs_with_its_settings(name, &state));
        let done = names.into_iter().map(|name| StepId {
            kind: StepKind::Restart,
            target: StepTarget::Member(name),
        });
        run.journal.completed.extend(done);
        Ok(())
    }

    fn runbook(
        &self,
        situation @ Situation {
            cluster_dir,
            journal,
            state,
            now,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        for (index, flag) in self.flags().enumerate() {
            if self.flags().take(index).any(|earlier| earlier == flag) {
                return Err(general::USAGE
                    .finding(format!("{flag} is named twice"), "name each setting once"));
            }
            // Taking this one out is the cure for a setting that was left over from a recovery by
            // hand.
            if !(flag == "force-new-cluster" && self.unset.iter().any(|unset| unset.0 == flag)) {
                refuse_unless_shared(flag)?;
            }
        }
        for setting in &self.set {
            setting.require_known(&Vec::from_iter(state.releases()))?;
        }
        let release = state.releases().min();
        let update = NewSettings {
            restart: self.clone(),
            release,
        };
        let mut edited = (*cluster_dir).clone();
        edit_members(
            &update,
            &cluster_dir.member_names(),
            &mut edited,
            journal,
            *now,
        )?;
        Ok(update_each_member(&update, situation)
            .findings(preflight::new_warnings(
                cluster_dir,
                &edited,
                release,
                *now,
            )?)
            .findings(self.too_small_a_quota(situation)))
    }

    fn afterwards(&self, dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        let disarm = format!(
            "If NOSPACE was raised, it still is. To disarm it: kubeadm-etcd members defrag --dir \
             {dir}"
        );
        Vec::from_iter(self.changes_quota().then_some(disarm))
    }
}

impl Restart {
    fn flags(&self) -> impl Iterator<Item = &str> {
        self.set
            .iter()
            .map(|setting| setting.flag.as_str())
            .chain(self.unset.iter().map(|flag| flag.0.as_str()))
    }

    fn is_in_settings_of(&self, member: &MemberFiles) -> bool {
        self.set
            .iter()
            .all(|FlagValue { flag, value }| member.settings.get(flag).unwrap_or("") == value)
            && self
                .unset
                .iter()
                .all(|flag| member.settings.get(&flag.0).is_none())
    }

    fn changes_quota(&self) -> bool {
        self.flags().any(|flag| flag == QUOTA)
    }

    fn too_small_a_quota(&self, Situation { state, .. }: &Situation) -> Option<Finding> {
        let given = self
            .set
            .iter()
            .find(|setting| setting.flag == QUOTA)
            .map_or("0", |setting| &setting.value);
        let quota = rules::space::quota_of(given.parse().ok()?).filter(|_| self.changes_quota())?;
        let spaces = state.members.iter().filter_map(|member| {
            Some((
                &member.name,
                Space {
                    quota: Some(quota),
                    ..Space::of(member)?
                },
            ))
        });
        let (name, space) = spaces
            .filter(|(_, space)| space.is_full())
            .max_by_key(|(_, space)| space.size)?;
        let message = format!(
            "the database of {name} has {}, so under a quota of {} it would accept no writes",
            text::size(space.size),
            text::size(quota)
        );
        Some(etcd::NO_SPACE.finding(
            message,
            "choose a larger quota, or first run kubeadm-etcd members defrag --compact",
        ))
    }
}

/// What differs between members, or needs more than a restart, has a procedure of its own.
fn refuse_unless_shared(name: &str) -> Result<(), Finding> {
    let is_of_a_port = Side::BOTH.map(Side::flags).iter().any(|side| {
        [
            side.listen,
            side.advertise,
            side.demands_certificate,
            side.auto_tls,
        ]
        .contains(&name)
    });
    let is_path = Flag::named(name).is_some_and(|flag| flag.kind == ValueKind::Path);
    let starts_a_cluster = name.starts_with("initial-cluster") || name.starts_with("discovery");
    let reason = match name {
        "force-new-cluster" => {
            "it would split the cluster; kubeadm-etcd members recover is for a lost quorum"
        }
        "name" | "version" => "it would not be the same member",
        _ if starts_a_cluster => "etcd reads it only at a member's first start",
        _ if is_of_a_port || is_path => {
            "addresses, paths and TLS are changed by members replace, enable-tls and rotate-ca"
        }
        _ => return Ok(()),
    };
    Err(general::USAGE.finding(
        format!("a restart cannot change {name}: {reason}"),
        "leave it out",
    ))
}

#[derive(Clone)]
struct NewSettings {
    restart: Restart,
    /// This is None if no member answers.
    release: Option<EtcdRelease>,
}

impl MemberUpdate for NewSettings {
    fn describe(&self, _member: &str) -> Update {
        let set = self
            .restart
            .set
            .iter()
            .map(|FlagValue { flag, value }| format!("set {flag} to {value}, "));
        let unset = self
            .restart
            .unset
            .iter()
            .map(|flag| format!("unset {}, ", flag.0));
        Update {
            shows_from_outside: false,
            cures: self.restart.changes_quota().then_some(Alarm::NoSpace),
            ..Update::by_restart(
                StepKind::Restart,
                set.chain(unset).collect::<String>() + "restart it",
            )
        }
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        if let Some(release) = self.release {
            member.settings.read_as(release)?;
        }
        for FlagValue { flag, value } in &self.restart.set {
            if value.is_empty() {
                member.settings.unset(flag)?
            } else {
                member.settings.set(flag, value)?
            }
        }
        for flag in &self.restart.unset {
            member.settings.unset(&flag.0)?;
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        self.restart.is_in_settings_of(member)
    }

    fn is_running(&self, _member: &MemberFiles, _running: &Running) -> bool {
        true
    }
}
