//! The steps of a rebuild, in order.

use etcd_client::Id;
use etcd_data::Contents;
use report::Finding;
use report::codes::change;
use text::shell;

use super::build_seed_data::{BuildSeedData, SnapshotFile};
use super::left_out::LeftOut;
use super::open_cluster::OpenCluster;
use super::save_survivor::SaveSurvivor;
use super::seed::{choose_seed, seed_version};
use super::start_seed::StartSeed;
use super::stop_cluster::StopCluster;
use crate::cluster_dir::RebuildPhase;
use crate::engine::{HostSurvey, Runbook, Situation};
use crate::procedures::steps::{CompareData, Rejoin, last_old_member, readmit};

pub enum DataSource<'a> {
    Snapshot(SnapshotFile, &'a Contents),
    /// The best of these members' data is taken.
    Survivors(Vec<String>),
    /// The operator has named the survivor.
    Member(String),
}

pub fn runbook(situation: &Situation, source: DataSource) -> Result<Runbook, Finding> {
    require_known_names(situation)?;
    let seed = choose_seed(situation)?;
    let in_hand: Vec<_> = situation
        .hosts
        .iter()
        .filter(|host| host.is_reached())
        .map(|host| host.member.clone())
        .collect();
    let stored = || situation.hosts.iter().filter_map(HostSurvey::data);
    let (file, contents) = if let DataSource::Snapshot(file, contents) = &source {
        (Some(file.clone()), Some(*contents))
    } else {
        (None, None)
    };
    let old_cluster_ids = stored()
        .filter_map(|data| data.cluster_id.map(Id))
        .chain(file.iter().filter_map(|file| file.cluster_id))
        .collect();

    let stop = StopCluster(in_hand.clone());
    let version = seed_version(
        &seed,
        situation,
        contents.and_then(|contents| contents.cluster_version),
    );
    let build = BuildSeedData {
        seed: seed.clone(),
        file,
        version: version.clone(),
        highest_revision: stored()
            .filter_map(|data| data.revision())
            .chain(contents.map(|contents| contents.revision))
            .max()
            .unwrap_or(0),
        stop: stop.clone(),
    };
    let mut runbook = match source {
        // Everything that can fail or take long comes before any member is stopped.
        DataSource::Snapshot(..) => Runbook::new().step(build).step(stop),
        // A survivor's data can be copied only once it is stopped.
        DataSource::Survivors(among) => Runbook::new()
            .step(stop)
            .step(SaveSurvivor {
                among,
                is_chosen: false,
                version,
            })
            .step(build),
        DataSource::Member(name) => Runbook::new()
            .step(stop)
            .step(SaveSurvivor {
                among: vec![name],
                is_chosen: true,
                version,
            })
            .step(build),
    };

    let left_out = LeftOut::of(situation);
    let for_left_out = |steps: fn(&LeftOut, &Situation) -> Runbook| {
        left_out
            .as_ref()
            .map_or_else(Runbook::new, |left_out| steps(left_out, situation))
    };
    let mut others = Vec::new();
    for name in in_hand.iter().filter(|name| **name != seed) {
        others.push(Rejoin::on_own_host(name, situation, situation.without)?);
    }
    runbook = runbook
        .step(StartSeed(seed.clone()))
        .then(for_left_out(LeftOut::before_opening))
        .step(OpenCluster {
            seed,
            old_cluster_ids,
        })
        .then(for_left_out(LeftOut::after_opening))
        .steps(others)
        .step(CompareData)
        .then(for_left_out(LeftOut::at_the_end))
        .then(readmit(&in_hand, situation));
    if situation.journal.has_opened_new_cluster() {
        runbook = runbook.caution(
            "This continues a repair whose new cluster is already running. Its data is not \
                     replaced again.",
        );
    }
    Ok(runbook.findings(last_old_member::refusal(situation, situation.without)?))
}

/// Once the data is being replaced, nothing lists a member that the directory lacks any more.
fn require_known_names(
    situation @ Situation {
        cluster_dir,
        journal,
        without,
        ..
    }: &Situation,
) -> Result<(), Finding> {
    let mut names = cluster_dir.member_names();
    names.extend(situation.strangers().iter().map(|listed| listed.label()));
    let has_begun = journal.has_begun()
        || journal
            .rebuild_phase()
            .is_some_and(|phase| *phase != RebuildPhase::Begun);
    match without.iter().find(|name| !names.contains(name)) {
        Some(name) if !has_begun => Err(change::NO_SUCH_MEMBER.finding(
            format!("the cluster has no member {name}"),
            format!("name one of {}", text::list(names)),
        )),
        _ => Ok(()),
    }
}

const WITHOUT: &str = " --without ";

/// Returns the flag as the journal stores it, at the end of the command.
pub fn without_flag(names: &[String]) -> String {
    if names.is_empty() {
        String::new()
    } else {
        format!("{WITHOUT}{}", shell(names.join(",")))
    }
}

/// One more host may be lost in the middle of a repair, which is then still the same repair.
pub fn is_same_repair(command: &str, other: &str) -> bool {
    command.split(WITHOUT).next() == other.split(WITHOUT).next()
}
