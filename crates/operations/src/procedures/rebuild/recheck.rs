//! What an earlier run produced may be gone or out of date, so a resumed rebuild checks it again.

use super::seed::require_still_closed;
use etcd_data::LogPosition;
use report::codes::change;
use report::{Command, Finding, Fix, progress};

use super::abandon::remember_old_cluster;
use super::seed::serves;
use crate::cluster_dir::{Change, Journal, RebuildPhase, Seed, StepKind};
use crate::engine::{HostState, HostSurvey, Run};
use crate::runtime::SeedData;

/// Sets the journal back to the last phase whose evidence still holds. Once clients may have
/// written to the new cluster, the only way is forward.
pub fn recheck(run: &mut Run, hosts: &[HostSurvey]) -> Result<(), Finding> {
    let Some(phase) = run.journal.rebuild_phase().cloned() else {
        return Ok(());
    };
    // Nothing can be concluded without a host, and the plan refuses to go on.
    if hosts
        .iter()
        .any(|host| matches!(host.state, HostState::Unseen(_)))
    {
        return Ok(());
    }
    if let Some(seed) = phase.seed().filter(|_| phase.has_served()) {
        return recheck_open_cluster(run, seed, hosts);
    }
    let located = phase
        .seed()
        .map(|seed| locate(run, seed, phase.is_closed()))
        .transpose()?;
    if let (Some(seed), Some(SeedData::InPlace)) = (phase.seed(), located) {
        return recheck_seed_in_place(run, seed, &phase);
    }
    remember_old_cluster(run, &phase);
    if let (Some(seed), Some(SeedData::Missing)) = (phase.seed(), located) {
        give_up_seed(run, seed, hosts);
    }
    let survivor = phase.survivor().cloned();
    if let Some(doubt) = doubt_about_survivor(run)? {
        set_back(
            run,
            RebuildPhase::Begun,
            &format!("the survivor's snapshot is made again, since {doubt}"),
        )?;
    } else if located == Some(SeedData::Missing) {
        let phase = survivor.map_or(RebuildPhase::Begun, |survivor| {
            RebuildPhase::SurvivorSaved { survivor }
        });
        set_back(
            run,
            phase,
            "the data is built again, since it is not where this run needs it",
        )?;
    }
    Ok(())
}

/// The seed member's host may come back with its new data, which must not pass for a later cluster.
/// Data that has reached another host is of a repair that a copy of the directory has finished.
fn give_up_seed(run: &mut Run, seed: &Seed, hosts: &[HostSurvey]) {
    let id = seed.cluster_id.map(|id| id.0);
    let has_spread = hosts
        .iter()
        .filter_map(HostSurvey::data)
        .any(|data| data.cluster_id == id);
    if !has_spread {
        run.cluster_dir.known.note_former(seed.cluster_id);
    }
}

fn recheck_open_cluster(run: &mut Run, seed: &Seed, hosts: &[HostSurvey]) -> Result<(), Finding> {
    // No member starts from a database that cannot be read. One that is in use may only seem so.
    let mut copies = hosts.iter().filter_map(|host| {
        host.data()
            .filter(|data| host.runs() || data.database.is_some())
    });
    let is_new = |data: &etcd_data::StoredData| {
        data.revision() >= Some(seed.revision)
            || data
                .cluster_id
                .is_some_and(|id| seed.cluster_id.is_some_and(|new| new.0 == id))
    };
    if !copies.any(is_new) {
        begin_anew(
            run,
            "no host has a usable copy of the new cluster's data any more",
        );
    }
    // The steps for a host that has been lost since come before the one that was under way.
    if hosts
        .iter()
        .any(|host| !host.is_reached() && !run.cluster_dir.known.is_left_out(&host.member))
    {
        run.journal
            .pending
            .take_if(|pending| pending.step.kind == StepKind::Rejoin);
    }
    Ok(())
}

fn recheck_seed_in_place(run: &mut Run, seed: &Seed, phase: &RebuildPhase) -> Result<(), Finding> {
    let seed = seed.clone();
    // Release 0.1.0 started the seed member open to clients.
    if run.cluster_dir.closed_port(&seed.member).is_none() {
        run.cluster_dir.known.note_cluster(seed.cluster_id);
        run.journal.change = Change::Rebuild(RebuildPhase::Serving { seed });
        run.journal.pending = None;
        return Ok(());
    }
    require_still_closed(run, &seed)?;
    if let Some(name) = member_with_later_write(run)? {
        let message = format!(
            "the log of {name} has grown since its data was saved, so continuing would lose \
                     writes"
        );
        return Err(change::OUT_OF_ORDER.finding(
            message,
            Fix::run(Command::change(format!("{} --undo", run.journal.command)))
                + ", and then "
                + Command::change("recover"),
        ));
    }
    if matches!(phase, RebuildPhase::Verified { .. }) && !serves(&seed, &run.observe()) {
        run.journal.change = Change::Rebuild(RebuildPhase::Swapping { seed });
        run.journal.pending = None;
    }
    Ok(())
}

fn locate(run: &Run, seed: &Seed, may_be_in_place: bool) -> Result<SeedData, Finding> {
    if !run.members_in_hand().contains(&seed.member) {
        return Ok(SeedData::Missing);
    }
    if may_be_in_place && serves(seed, &run.observe()) {
        return Ok(SeedData::InPlace);
    }
    let data = run.required_data(&seed.member)?;
    match data.locate(seed.evidence())? {
        // A database that is being written cannot be read reliably. The step stops the member, and
        // then looks again.
        SeedData::Missing if may_be_in_place && data.is_in_use()? => Ok(SeedData::Staged),
        located => Ok(located),
    }
}

/// Says why the survivor's snapshot may lack a write that a member has acknowledged since.
fn doubt_about_survivor(run: &Run) -> Result<Option<String>, Finding> {
    let Some(phase) = run.journal.rebuild_phase() else {
        return Ok(None);
    };
    let Some(survivor) = phase.survivor() else {
        return Ok(None);
    };
    if !run
        .env
        .host
        .exists(&run.cluster_dir.path.join(&survivor.snapshot))?
    {
        return Ok(Some(format!("{} is gone", survivor.snapshot.display())));
    }
    // Once the swap has begun, the survivor's data may no longer be there to copy.
    if survivor.log.is_none() && !phase.is_closed() {
        return Ok(Some(
            "the members may have accepted writes since then".to_owned(),
        ));
    }
    Ok(member_with_later_write(run)?.map(|name| format!("the log of {name} has grown since")))
}

/// Returns a member of the old cluster whose log goes further than any did when the survivor was
/// saved.
fn member_with_later_write(run: &Run) -> Result<Option<String>, Finding> {
    let Some(saved) = run
        .journal
        .rebuild_phase()
        .and_then(|phase| phase.survivor()?.log)
    else {
        return Ok(None);
    };
    Ok(furthest_log(run)?
        .filter(|(position, _)| *position > saved)
        .map(|(_, name)| name))
}

/// Returns how far the old cluster's longest log goes, and who has it.
pub(super) fn furthest_log(run: &Run) -> Result<Option<(LogPosition, String)>, Finding> {
    let mut furthest = None;
    for name in run.members_in_hand() {
        let data = run.required_data(&name)?;
        let cluster_id = data.stored()?.and_then(|stored| stored.cluster_id);
        if cluster_id.is_some_and(|id| !run.cluster_dir.known.is_former(id)) {
            furthest = furthest.max(data.log_position()?.map(|position| (position, name)));
        }
    }
    Ok(furthest)
}

/// A recovery must keep every write, so it cannot go on if the old cluster has run again.
pub(super) fn require_no_later_write(run: &Run) -> Result<(), Finding> {
    match member_with_later_write(run)? {
        Some(name) => Err(change::OUT_OF_ORDER.finding(
            format!("the log of {name} has grown since its data was saved"),
            "run the same command again",
        )),
        None => Ok(()),
    }
}

fn set_back(run: &mut Run, phase: RebuildPhase, why: &str) -> Result<(), Finding> {
    progress::step(why);
    run.journal.change = Change::Rebuild(phase);
    run.journal.pending = None;
    run.journal.completed.clear();
    Ok(run.cluster_dir.open_to_clients(run.env.host)?)
}

pub fn begin_anew(run: &mut Run, why: &str) {
    progress::step(format!("the repair begins again, since {why}"));
    run.journal = Journal::new(run.journal.command.clone(), run.env.clock.now());
    run.journal.change = Change::Rebuild(RebuildPhase::Begun);
}
