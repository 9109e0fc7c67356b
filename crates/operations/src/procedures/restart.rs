//! Each member in turn, the leader last, with or without other settings.

use jiff::Timestamp;

use etcd_client::Alarm;
use member_config::{EtcdRelease, Flag, Side, ValueKind};
use report::Finding;
use report::codes::{etcd, general, member};
use rules::space::Space;
use text::shell;

use super::steps::{Running, Update};
use crate::engine::{Procedure, Runbook, Situation, preflight};
use crate::site::{FlagName, FlagValue, Journal, MemberFiles, Site};

const QUOTA: &str = "quota-backend-bytes";
const USUAL_QUOTA: u64 = 2 << 30;

#[derive(Clone, Default)]
pub struct Restart {
    pub set: Vec<FlagValue>,
    pub unset: Vec<FlagName>,
}

impl Procedure for Restart {
    fn command(&self) -> String {
        let set =
            self.set.iter().map(|FlagValue { flag, value }| format!(" --set {}", shell(format!("{flag}={value}"))));
        let unset = self.unset.iter().map(|flag| format!(" --unset {}", flag.0));
        format!("restart{}", set.chain(unset).collect::<String>())
    }

    fn runbook(&self, situation @ Situation { site, journal, state, now, .. }: &Situation) -> Result<Runbook, Finding> {
        let release = state.releases().min();
        for (index, flag) in self.flags().enumerate() {
            if self.flags().take(index).any(|earlier| earlier == flag) {
                return Err(general::USAGE.finding(format!("{flag} is named twice"), "name each setting once"));
            }
            refuse_unless_shared(flag)?;
        }
        let releases = || state.releases().chain(release.is_none().then(EtcdRelease::default));
        let mut unknown = self.set.iter().flat_map(|setting| releases().map(|release| (&setting.flag, release)));
        if let Some((flag, release)) = unknown.find(|(flag, release)| release.flag(flag).is_none()) {
            let fix =
                release.meant_by(flag).map_or("check its spelling".to_owned(), |near| format!("write {}", near.name));
            return Err(member::SETTING_UNKNOWN.finding(format!("etcd {release} has no setting {flag}"), fix));
        }
        let update = NewSettings { restart: self.clone(), release };
        let names = Vec::from_iter(site.members.iter().map(|member| member.name().to_string()));
        let warnings = preflight::new_warnings(site, &update.edit(&names, site, journal, *now)?, release, *now)?;
        Ok(update.on_each_member(situation).finding(warnings).finding(self.too_small_a_quota(situation)))
    }

    fn afterwards(&self, dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        let disarm =
            format!("If NOSPACE was raised, it still is. To disarm it: kubeadm-etcd members defrag --dir {dir}");
        Vec::from_iter(self.changes_quota().then_some(disarm))
    }
}

impl Restart {
    fn flags(&self) -> impl Iterator<Item = &str> {
        self.set.iter().map(|setting| setting.flag.as_str()).chain(self.unset.iter().map(|flag| flag.0.as_str()))
    }

    fn changes_quota(&self) -> bool {
        self.flags().any(|flag| flag == QUOTA)
    }

    /// Zero means etcd's default, and a negative one means none.
    fn too_small_a_quota(&self, Situation { state, .. }: &Situation) -> Option<Finding> {
        let given = self.set.iter().find(|setting| setting.flag == QUOTA).map_or("0", |setting| &setting.value);
        let quota = given
            .parse()
            .ok()
            .filter(|_| self.changes_quota())
            .map(|bytes| if bytes == 0 { USUAL_QUOTA } else { bytes })?;
        let spaces = state
            .members
            .iter()
            .filter_map(|member| Some((&member.name, Space { quota: Some(quota), ..Space::of(member)? })));
        let (name, space) = spaces.filter(|(_, space)| space.is_full()).max_by_key(|(_, space)| space.size)?;
        let message = format!(
            "the database of {name} has {}, so under a quota of {} it would take no write",
            text::size(space.size),
            text::size(quota)
        );
        Some(
            etcd::NO_SPACE
                .finding(message, "choose a larger quota, or first run kubeadm-etcd members defrag --compact"),
        )
    }
}

/// What differs between members, or needs more than a restart, has a procedure of its own.
fn refuse_unless_shared(name: &str) -> Result<(), Finding> {
    let is_of_a_port = Side::BOTH
        .map(Side::flags)
        .iter()
        .any(|side| [side.listen, side.advertise, side.demands_certificate, side.auto_tls].contains(&name));
    let is_path = Flag::named(name).is_some_and(|flag| flag.kind == ValueKind::Path);
    let starts_a_cluster = name.starts_with("initial-cluster") || name.starts_with("discovery");
    let reason = match name {
        "force-new-cluster" => "it would split the cluster; kubeadm-etcd members recover is for a lost quorum",
        "name" | "version" => "it would not be the same member",
        _ if starts_a_cluster => "etcd reads it only at a member's first start",
        _ if is_of_a_port || is_path => {
            "addresses, paths and TLS are changed by members replace, enable-tls and rotate-ca"
        }
        _ => return Ok(()),
    };
    Err(general::USAGE.finding(format!("a restart cannot change {name}: {reason}"), "leave it out"))
}

#[derive(Clone)]
struct NewSettings {
    restart: Restart,
    /// None if no member answers.
    release: Option<EtcdRelease>,
}

impl Update for NewSettings {
    fn kind(&self) -> &'static str {
        "restart"
    }

    fn purpose(&self, _name: &str) -> String {
        let Restart { set, unset } = &self.restart;
        let set = set.iter().map(|FlagValue { flag, value }| format!("set {flag} to {value}, "));
        set.chain(unset.iter().map(|flag| format!("unset {}, ", flag.0))).collect::<String>() + "restart it"
    }

    fn make(&self, member: &mut MemberFiles, _site: &Site, _now: Timestamp) -> Result<(), Finding> {
        self.release.into_iter().for_each(|release| member.read_as(release));
        for FlagValue { flag, value } in &self.restart.set {
            if value.is_empty() { member.unset(flag)? } else { member.env.set(flag, value) }
        }
        self.restart.unset.iter().try_for_each(|flag| member.unset(&flag.0))
    }

    fn is_in_files(&self, member: &MemberFiles, _site: &Site, _journal: &Journal) -> bool {
        self.restart.set.iter().all(|FlagValue { flag, value }| member.env.get(flag).unwrap_or("") == value)
            && self.restart.unset.iter().all(|flag| member.env.get(&flag.0).is_none())
    }

    fn is_running(&self, _member: &MemberFiles, _running: &Running) -> bool {
        true
    }

    fn shows(&self) -> bool {
        false
    }

    fn tolerates(&self, alarm: Alarm) -> bool {
        alarm == Alarm::NoSpace && self.restart.changes_quota()
    }
}
