//! To another etcd program or image. Between minor releases it stops before the last member, which `--finish` upgrades.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;

use member_config::EtcdRelease;
use observe::{ClusterState, MemberState};
use report::codes::{change, general};
use report::{Finding, Severity};
use rules::upgrade::{self, Values};
use text::Version;

use super::steps::{self, Running, Update};
use crate::engine::{Gate, Procedure, Run, Runbook, Situation, Step, Turn};
use crate::runtime::Task;
use crate::site::{Edition, Journal, MemberFiles, Site, UpgradeRecord, UpgradeTarget};

pub struct Upgrade {
    /// None for the one that is under way.
    pub target: Option<UpgradeTarget>,
    pub finishes: bool,
}

impl Procedure for Upgrade {
    fn command(&self) -> String {
        if self.finishes { "upgrade --finish" } else { "upgrade" }.to_owned()
    }

    fn runbook(&self, situation @ Situation { site, state, .. }: &Situation) -> Result<Runbook, Finding> {
        let Some(record) = self.record(situation)? else { return Ok(Runbook::default()) };
        let (to, forward) = (record.target.version, Rollout::forward(&record, site)?);
        if site.known.upgrade.is_none() && forward.is_on_all(situation) {
            return Ok(Runbook::default());
        }
        let paths = site.members.iter().filter_map(|member| {
            let before = record.before.get(&**member.name())?;
            upgrade::judge_path(member.name(), before.version, to, &settings_before(member, before))
        });
        let floor = situation.kubernetes().and_then(|kubernetes| upgrade::judge_floor(to, kubernetes));
        let mut runbook = Runbook::stage([NoteUpgrade(record.clone())])
            .finding(paths)
            .finding(floor.map(|finding| finding.with_severity(Severity::Warning)))
            .finding(EtcdRelease::of(to).note());
        if let Some(image) = &record.target.image {
            runbook =
                runbook.caution(format!("Pull {image} on every host first: a member is down while its kubelet does."));
        }
        let is_pending = |name: &String| situation.journal.pending.as_ref().is_some_and(|it| it.members.contains(name));
        let is_old = |member: &&MemberState| member.release().is_some_and(|release| release < EtcdRelease::of(to));
        let last = state
            .members
            .iter()
            .filter(is_old)
            .filter(|member| !is_pending(&member.name))
            .max_by_key(|member| member.is_leader());
        let has_two_halves = record.before.values().any(|before| before.version.minor < to.minor);
        if self.finishes || !has_two_halves {
            let runbook =
                runbook.then(forward.on_each_member(situation)).then(Runbook::stage([EndUpgrade(Some(record.target))]));
            let warning =
                format!("This is the point of no return: once all members run {to}, only a snapshot leads back.");
            return Ok(if has_two_halves { runbook.caution(warning) } else { runbook });
        }
        let stop = last.map(|last| {
            let message =
                format!("this stops before {}, the last member: upgrading it is the point of no return", last.name);
            change::LAST_MEMBER
                .finding(message, "go on with kubeadm-etcd members upgrade --finish, or back with --undo")
        });
        let others = forward.on_members(situation, |name| last.is_none_or(|last| last.name != *name));
        Ok(runbook.then(others).finding(stop).ending_with(|dir, _| {
            vec![
                "One member still runs the old release, and so the cluster still works as that release does."
                    .to_owned(),
                format!("To go on, for good: kubeadm-etcd members upgrade --finish --dir {dir}"),
                format!("To go back:         kubeadm-etcd members upgrade --undo --dir {dir}"),
            ]
        }))
    }

    fn examine(&self, run: &Run, state: &ClusterState) -> Vec<Finding> {
        let Some(target) = self.target.as_ref().or(run.site.known.upgrade.as_ref().map(|record| &record.target)) else {
            return Vec::new();
        };
        let unsupported = state.versions().min().and_then(|from| upgrade::judge_auth(from, target.version));
        let auth = unsupported.filter(|_| state.contact().is_some_and(|contact| run.with.cluster.has_auth(contact)));
        let program = |member: &MemberFiles| {
            let path = target.program.as_ref().filter(|_| !member.is_static_pod())?;
            wrong_program(run, member, path, target.version)
        };
        auth.into_iter().chain(run.site.members.iter().filter_map(program)).collect()
    }

    fn reversal(&self) -> Option<&dyn Procedure> {
        Some(&Downgrade)
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["All members run the new release.".to_owned()]
    }
}

impl Upgrade {
    /// The folder's, with any member that it lacks. None if the upgrade has ended.
    fn record(&self, Situation { site, state, is_repeat, .. }: &Situation) -> Result<Option<UpgradeRecord>, Finding> {
        let mut record = match (site.known.upgrade.clone(), &self.target) {
            (Some(record), Some(target)) if record.target != *target => {
                let message =
                    format!("an upgrade to {} is under way, with another program or image", record.target.version);
                return Err(steps::first_run("upgrade --finish, or --undo", &message));
            }
            (Some(record), _) => record,
            (None, _) if self.finishes && *is_repeat => return Ok(None),
            (None, _) if self.finishes => return Err(steps::nothing_to_finish("upgrade")),
            (None, Some(target)) => UpgradeRecord { target: target.clone(), before: BTreeMap::new() },
            (None, None) => {
                return Err(
                    general::USAGE.finding("nothing is named to upgrade to", "pass --etcd-binary and --to, or --image")
                );
            }
        };
        for member in
            site.members.iter().filter(|member| !record.before.contains_key(&**member.name())).collect::<Vec<_>>()
        {
            // The gate says why a member does not answer.
            let Some(version) = state.member(member.name()).and_then(MemberState::version) else { continue };
            let program = member.program().ok_or_else(|| {
                let message = format!("the folder lacks the unit of member {}, which names its program", member.name());
                change::HOST_UNFIT
                    .finding(message, "read the members again with kubeadm-etcd members adopt --refresh --ssh HOST")
            })?;
            let (old, release) = (settings_of(member), EtcdRelease::of(record.target.version));
            let settings = differences(&upgrade::rewritten(&old, release), &old);
            record.before.insert(member.name().to_string(), Edition { version, program, settings });
        }
        Ok(Some(record))
    }
}

/// `upgrade --undo`
struct Downgrade;

impl Procedure for Downgrade {
    fn command(&self) -> String {
        "upgrade --undo".to_owned()
    }

    fn runbook(&self, situation @ Situation { site, state, is_repeat, .. }: &Situation) -> Result<Runbook, Finding> {
        let Some(record) = &site.known.upgrade else {
            let refusal = change::NO_RETURN
                .finding("no upgrade is under way", "to go back after one, restore the snapshot that it saved");
            return if *is_repeat { Ok(Runbook::default()) } else { Err(refusal) };
        };
        if record.before.values().any(|before| has_left(before.version, state)) {
            let message = format!(
                "the cluster has moved to {}, and the old release would not start on its data",
                record.target.version
            );
            return Err(change::NO_RETURN.finding(message, "run kubeadm-etcd members upgrade --finish"));
        }
        let back = Rollout { kind: "downgrade", editions: record.before.clone(), from: record.target.version };
        Ok(back.on_members(situation, |name| record.before.contains_key(name)).then(Runbook::stage([EndUpgrade(None)])))
    }

    fn examine(&self, run: &Run, _state: &ClusterState) -> Vec<Finding> {
        let units = run.site.members.iter().filter(|member| !member.is_static_pod());
        let program = |member: &MemberFiles| {
            let before = run.site.known.upgrade.as_ref()?.before.get(&**member.name())?;
            wrong_program(run, member, &before.program, before.version)
        };
        units.filter_map(program).collect()
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["All members run what they ran before the upgrade.".to_owned()]
    }
}

fn wrong_program(run: &Run, member: &MemberFiles, program: &str, wanted: Version) -> Option<Finding> {
    let found = match run.with.runtime.version_on(member.name(), &member.address.peer.host, program) {
        Ok(found) => found.filter(|found| *found != wanted)?,
        Err(failure) => return Some(failure),
    };
    let message = format!("{program} on the host of {} is etcd {found}, and not {wanted}", member.name());
    Some(change::HOST_UNFIT.finding(message, format!("install etcd {wanted} at that path")).fatal())
}

/// Whether the cluster's version has risen above this release, or is about to.
fn has_left(old: Version, state: &ClusterState) -> bool {
    let old = EtcdRelease::of(old);
    state.members.iter().filter_map(MemberState::cluster_release).any(|release| release > old)
        || state.members.iter().all(|member| member.release().is_some_and(|release| release > old))
}

fn settings_of(member: &MemberFiles) -> Values {
    member.env.settings().map(|(flag, value)| (flag.name.to_owned(), value.to_owned())).collect()
}

fn settings_before(member: &MemberFiles, before: &Edition) -> Values {
    let unchanged = settings_of(member).into_iter().filter(|(flag, _)| !before.settings.contains_key(flag));
    unchanged.chain(before.settings.iter().filter_map(|(flag, value)| Some((flag.clone(), value.clone()?)))).collect()
}

/// What turns the first into the second.
fn differences(from: &Values, to: &Values) -> BTreeMap<String, Option<String>> {
    let changed = from.keys().chain(to.keys()).filter(|flag| from.get(*flag) != to.get(*flag));
    changed.map(|flag| (flag.clone(), to.get(flag).cloned())).collect()
}

/// Gives each member its edition, in either direction.
#[derive(Clone)]
struct Rollout {
    kind: &'static str,
    editions: BTreeMap<String, Edition>,
    /// The oldest that the members leave.
    from: Version,
}

impl Rollout {
    fn forward(UpgradeRecord { target, before }: &UpgradeRecord, site: &Site) -> Result<Self, Finding> {
        let mut editions = BTreeMap::new();
        for member in &site.members {
            let (program, flag) = match member.is_static_pod() {
                true => (target.image.clone(), "a static Pod, so it needs --image"),
                false => (target.program.as_ref().map(ToString::to_string), "run by a unit, so it needs --etcd-binary"),
            };
            let program = program
                .ok_or_else(|| general::USAGE.finding(format!("member {} is {flag}", member.name()), "pass that"))?;
            let old = before
                .get(&**member.name())
                .map_or_else(|| settings_of(member), |before| settings_before(member, before));
            let settings = differences(&old, &upgrade::rewritten(&old, EtcdRelease::of(target.version)));
            editions.insert(member.name().to_string(), Edition { version: target.version, program, settings });
        }
        let from = before.values().map(|before| before.version).min().unwrap_or(target.version);
        Ok(Self { kind: "upgrade", editions, from })
    }

    fn is_on_all(&self, Situation { site, journal, state, .. }: &Situation) -> bool {
        self.editions.keys().all(|name| self.is_applied(name, site, journal, state))
    }
}

impl Update for Rollout {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn purpose(&self, name: &str) -> String {
        let Some(Edition { version, program, settings }) = self.editions.get(name) else { return String::new() };
        let change = |(flag, value): (&String, &Option<String>)| match value {
            Some(value) => format!("set {flag} to {value}, "),
            None => format!("unset {flag}, "),
        };
        format!("{}restart it as etcd {version}, from {program}", settings.iter().map(change).collect::<String>())
    }

    fn release(&self, name: &str) -> Option<EtcdRelease> {
        self.editions.get(name).map(|edition| EtcdRelease::of(edition.version))
    }

    /// Each release reads only its own settings, so the old ones go first.
    fn make(&self, member: &mut MemberFiles, _site: &Site, _now: Timestamp) -> Result<(), Finding> {
        let Some(Edition { version, program, settings }) = self.editions.get(&**member.name()) else { return Ok(()) };
        member.read_as(EtcdRelease::of(self.from));
        settings.iter().filter(|(_, value)| value.is_none()).try_for_each(|(flag, _)| member.unset(flag))?;
        member.read_as(EtcdRelease::of(*version));
        for (flag, value) in settings.iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?))) {
            member.env.set(flag, value);
        }
        member.set_program(program)
    }

    fn is_in_files(&self, member: &MemberFiles, _site: &Site, _journal: &Journal) -> bool {
        self.editions.get(&**member.name()).is_none_or(|Edition { program, settings, .. }| {
            member.program().as_ref() == Some(program)
                && settings.iter().all(|(flag, value)| member.env.get(flag) == value.as_deref())
        })
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        self.editions.get(&**member.name()).is_none_or(|edition| running.asked.version() == Some(edition.version))
    }

    fn is_final(&self, state: &ClusterState) -> bool {
        has_left(self.from, state)
    }
}

struct NoteUpgrade(UpgradeRecord);

impl fmt::Display for NoteUpgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versions: BTreeSet<_> = self.0.before.values().map(|before| before.version).collect();
        write!(f, "note how the members run etcd {}, for --undo", text::list(versions))
    }
}

impl Step for NoteUpgrade {
    fn kind(&self) -> &'static str {
        "note-upgrade"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, situation: &Situation) -> bool {
        situation.site.known.upgrade.as_ref() == Some(&self.0)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.all_is_well(None, true)
    }

    fn edit(&self, site: &Site, _journal: &Journal, _now: Timestamp) -> Result<Site, Finding> {
        let mut site = site.clone();
        site.known.upgrade = Some(self.0.clone());
        Ok(site)
    }

    fn act(&self, _run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        Ok(Vec::new())
    }
}

/// None after an undo.
struct EndUpgrade(Option<UpgradeTarget>);

impl fmt::Display for EndUpgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(target) => write!(f, "see that the cluster's version is {}", EtcdRelease::of(target.version)),
            None => f.write_str("forget the upgrade"),
        }
    }
}

impl Step for EndUpgrade {
    fn kind(&self) -> &'static str {
        "end-upgrade"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    fn is_done(&self, _situation: &Situation) -> bool {
        false
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.voters_are_healthy()
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if let Some(UpgradeTarget { version, program, .. }) = &self.0 {
            let release = EtcdRelease::of(*version);
            let has_risen =
                |state: &ClusterState| state.members.iter().all(|member| member.cluster_release() == Some(release));
            run.wait_until(run.with.wait, has_risen).map_err(|_| {
                let message = format!(
                    "the members run etcd {version}, and the cluster's version did not rise to {release} within --wait"
                );
                change::CALL_FAILED.finding(message, "read etcd's log on the leader, then run the same command again")
            })?;
            run.site.options.etcd_binary = program.clone().unwrap_or(run.site.options.etcd_binary.clone());
        }
        run.site.known.upgrade = None;
        Ok(Vec::new())
    }
}
