//! The seed member: which one it is, and how to tell that it serves the new data.

use crate::engine::staleness;
use member_config::EtcdRelease;
use observe::ClusterState;
use report::Finding;
use report::codes::{change, snapshot};
use text::{Version, shell};

use crate::cluster_dir::{RebuildPhase, Seed};
use crate::engine::{HostState, HostSurvey, Run, Situation};

/// A cluster takes its version from its oldest member, and no older one can join later. So the seed
/// is of the oldest release. A host that still has its data has a disk that works, so it is
/// preferred.
pub fn choose_seed(
    situation @ Situation { journal, hosts, .. }: &Situation,
) -> Result<String, Finding> {
    let reached = || hosts.iter().filter(|host| host.is_reached());
    let release = |host: &HostSurvey| situation.version_of(&host.member).map(EtcdRelease::of);
    let oldest = reached().filter_map(release).min();
    let chosen = journal
        .rebuild_phase()
        .and_then(RebuildPhase::seed)
        .map(|seed| seed.member.clone());
    let best = || {
        reached()
            .min_by_key(|host| (release(host) > oldest, situation.own_data(host).is_none()))
            .map(|host| host.member.clone())
    };
    chosen.or_else(best).ok_or_else(|| {
        let reason = |host: &HostSurvey| match &host.state {
            HostState::Unseen(reason) => format!("{}: {reason}", host.member),
            _ => format!("{}: --without names it", host.member),
        };
        let message = format!(
            "no host can be reached to put the data on ({})",
            text::list(hosts.iter().map(reason))
        );
        change::SSH_FAILED.finding(
            message,
            "bring a host back; or make a new cluster with members bootstrap, and restore into \
             that",
        )
    })
}

/// Returns the version that the seed member's program tells, or else the one of the members' data,
/// or else the one of the snapshot.
pub fn seed_version(
    seed: &str,
    situation: &Situation,
    of_snapshot: Option<Version>,
) -> Result<Version, Finding> {
    let of_data = || {
        situation
            .hosts
            .iter()
            .filter_map(|host| situation.own_data(host)?.cluster_version())
            .max()
    };
    situation
        .version_of(seed)
        .or_else(of_data)
        .or(of_snapshot)
        .ok_or_else(|| {
            let fix = format!(
                "start it once, so that its data records the release; or make sure that its \
                 program runs on its host: kubeadm-etcd members check --ssh --dir {}",
                shell(situation.cluster_dir.path.display())
            );
            snapshot::PROGRAM.finding(
                format!("the release of etcd that member {seed} runs is not known"),
                fix,
            )
        })
}

pub(super) fn seed_of(run: &Run) -> Result<Seed, Finding> {
    let seed = run
        .journal
        .rebuild_phase()
        .and_then(RebuildPhase::seed)
        .cloned();
    seed.ok_or_else(|| {
        change::OUT_OF_ORDER.finding(
            "the journal has no record of the new data",
            "run the same command again",
        )
    })
}

/// Only the new cluster has reached the seed's revision.
pub(super) fn serves(seed: &Seed, state: &ClusterState) -> bool {
    let member = state
        .member(&seed.member)
        .filter(|member| member.is_healthy());
    let revision = member.and_then(|member| {
        member
            .answer()?
            .revision
            .or(Some(member.status()?.header.revision))
    });
    revision.is_some_and(|revision| revision >= seed.revision)
}

/// The journal says that the new data has never been opened to clients. That holds only while the
/// repair still has its lock, since this may be a copy of the directory from the middle of it.
pub(super) fn require_still_closed(run: &Run, seed: &Seed) -> Result<(), Finding> {
    if run.cluster_dir.closed_port(&seed.member).is_some() && holds_the_lock(run, seed)? {
        return Ok(());
    }

    let evidence = format!(
        "the repair has lost its lock on member {}, whose new data may have writes that this copy does not know",
        seed.member
    );
    Err(staleness::out_of_date(&run.cluster_dir, &evidence))
}

pub(super) fn holds_the_lock(run: &Run, seed: &Seed) -> Result<bool, Finding> {
    let lock = run.required_data(&seed.member)?.lock()?;
    Ok(lock.is_some_and(|lock| lock.operator == run.env.operator))
}
