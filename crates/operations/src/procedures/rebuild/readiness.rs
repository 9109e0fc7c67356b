//! What a rebuild will need, checked before it stops anything: programs, room, quota, credentials
//! and a way in.

use etcd_data::ToolKind;
use report::codes::{etcd, startup};
use report::{Command, Finding, Fix};
use text::Version;

use super::seed::{choose_seed, seed_version};
use crate::cluster_dir::{MemberFiles, RebuildPhase};
use crate::engine::{Run, Situation};

/// etcd makes each file of its log 64 MB long at once, and keeps a spare one.
const LOG_BYTES: u64 = 128 << 20;

/// This is the data that the new cluster will start with.
pub struct DataToRestore<'a> {
    pub bytes: u64,
    pub has_auth: bool,
    pub version: Option<Version>,
    /// These members' logs must be replayed first.
    pub survivors: &'a [String],
}

pub fn check_readiness(
    run: &Run,
    situation: &Situation,
    data: &DataToRestore,
) -> Result<Vec<Finding>, Finding> {
    let phase = situation
        .journal
        .rebuild_phase()
        .unwrap_or(&RebuildPhase::Begun);
    if phase.has_served() || phase.is_closed() {
        return Ok(Vec::new());
    }
    let seed = choose_seed(situation)?;
    let seed_data = run.required_data(&seed)?;
    run.require_way_to(&seed, seed_data.unused_port()?)?;
    if phase.seed().is_some() {
        return Ok(Vec::new());
    }

    let version = seed_version(&seed, situation, data.version)?;
    seed_data.require_tool(ToolKind::Etcdutl, version)?;
    let mut findings = Vec::new();
    for host in situation.hosts.iter().filter(|host| host.is_reached()) {
        let name = &host.member;
        let replayed = host
            .data()
            .filter(|_| phase.survivor().is_none() && data.survivors.contains(name));
        if let Some(database) = replayed.and_then(|stored| stored.database.as_ref()) {
            run.required_data(name)?
                .require_tool(ToolKind::Etcd, database.cluster_version.unwrap_or(version))?;
        }
        // The old data stays. The seed member's host also holds the snapshot for a moment.
        let for_new_data = data.bytes * if *name == seed { 2 } else { 1 };
        let for_replay = replayed.map_or(0, |stored| stored.database_bytes + stored.log_bytes);
        findings.extend(lack_of_room(
            run,
            name,
            for_new_data.max(for_replay) + LOG_BYTES,
        )?);
    }
    // A recovery brings back what the members held before, so refusing it would only keep the
    // cluster down.
    if data.survivors.is_empty() {
        findings.extend(over_quota(situation, data.bytes));
    }
    if data.has_auth && run.env.login.is_none() {
        let fix = "pass --user root, and set ETCDCTL_PASSWORD to its password at that time; or, \
                 if the directory's client certificate has the root role, add --allow \
                 etcd-auth-denied";
        findings.push(etcd::AUTH_DENIED.finding(
            "etcd's auth is on in this data, so the new cluster could not be verified",
            fix,
        ));
    }
    Ok(findings)
}

fn lack_of_room(run: &Run, name: &str, needed: u64) -> Result<Option<Finding>, Finding> {
    let free = run
        .required_data(name)?
        .free_bytes()?
        .filter(|free| *free < needed);
    Ok(free.map(|free| {
        let message = format!(
            "the disk of member {name} has {} free, and the repair needs {} beside the present \
             data",
            text::size(free),
            text::size(needed)
        );
        startup::DISK.finding(
            message,
            "free some space there; for example, delete a member.before-* directory of an \
             earlier repair",
        )
    }))
}

fn over_quota(
    Situation {
        cluster_dir,
        without,
        ..
    }: &Situation,
    bytes: u64,
) -> Option<Finding> {
    let quota_of = |member: &MemberFiles| {
        let stated = member
            .settings
            .config()
            .effective
            .number("quota-backend-bytes");
        rules::space::quota_of(stated.unwrap_or(0))
    };
    let members = cluster_dir
        .members
        .iter()
        .filter(|member| without.iter().all(|name| *name != **member.name()));
    let (quota, member) = members
        .filter_map(|member| Some((quota_of(member)?, member)))
        .min_by_key(|(quota, _)| *quota)?;
    let message = format!(
        "the snapshot has {}, so under the quota of member {}, {}, the cluster would accept no \
         writes",
        text::size(bytes),
        member.name(),
        text::size(quota)
    );
    let raise = format!(
        "restart --set quota-backend-bytes={}",
        bytes.saturating_mul(2)
    );
    let fix = Fix::from("raise it first, with ")
        + Command::change(raise)
        + "; if the cluster is down, add --allow etcd-nospace, and do that afterwards";
    (bytes >= quota).then(|| etcd::NO_SPACE.finding(message, fix))
}
