//! Rolls a rebuild back. That is safe for as long as no client can have written to the new cluster.

use super::seed::{holds_the_lock, require_still_closed};
use crate::runtime::SeedData;
use report::{Finding, progress};

use super::work_directory;
use crate::cluster_dir::{FileSet, Journal, RebuildPhase, Seed, StepKind};
use crate::engine::{Rollback, Run};
use crate::procedures::steps::aside::aside_extension;
use crate::runtime::Activation;

/// This is the rollback of every step up to the opening.
pub(super) fn abandon(run: &mut Run) -> Result<Rollback, Finding> {
    let phase = run
        .journal
        .rebuild_phase()
        .cloned()
        .unwrap_or(RebuildPhase::Begun);
    if phase.has_served() {
        return Ok(Rollback::Impossible(Some(
            "the new cluster may have taken writes, so it stays; run the same command again",
        )));
    }
    let has_stopped = has_stopped_members(&run.journal);
    let has_detached = run.journal.has_completed(StepKind::DetachApiServer)
        || run.journal.pending_kind() == Some(StepKind::DetachApiServer);
    remember_old_cluster(run, &phase);
    let mut notes = Vec::new();
    if let Some(seed) = phase.seed() {
        match take_seed_back(run, seed, phase.is_closed()) {
            Ok(note) => notes.extend(note),
            // Data that is only staged does no harm, so the other members need not wait for its
            // host.
            Err(_) if !phase.is_closed() => notes.push(format!(
                "the new data may still be beside the old on the host of {}",
                seed.member
            )),
            Err(failure) => return Err(failure),
        }
    }
    work_directory::discard(run)?;
    run.cluster_dir.open_to_clients(run.env.host)?;
    run.journal = Journal::new(run.journal.command.clone(), run.env.clock.now());
    run.save(FileSet::new())?;
    if has_detached {
        notes.push(
            "the API servers no longer call the members that were left out; to undo that, run \
             kubeadm-etcd sync-endpoints on each"
                .to_owned(),
        );
    }
    notes.insert(
        0,
        if has_stopped {
            start_again(run)
        } else {
            "no member was touched".to_owned()
        },
    );
    Ok(Rollback::Done(notes.join("; ")))
}

/// This is `--undo`. Returns None if there is no rebuild to roll back.
pub fn abandon_if_possible(run: &mut Run) -> Option<Result<String, Finding>> {
    let phase = run.journal.rebuild_phase()?;
    if phase.has_served() || !(phase.seed().is_some() || has_stopped_members(&run.journal)) {
        return None;
    }
    match abandon(run) {
        Ok(Rollback::Done(standing)) => Some(Ok(standing)),
        Ok(Rollback::Partial(_) | Rollback::Impossible(_)) => None,
        Err(failure) => Some(Err(failure)),
    }
}

/// Release 0.1.0 made the old cluster's ID a former one before the swap, and recorded no ID for the
/// new one.
pub(super) fn remember_old_cluster(run: &mut Run, phase: &RebuildPhase) {
    let known = &mut run.cluster_dir.known;
    if known.cluster_id.is_none() && phase.seed().is_some_and(|seed| seed.cluster_id.is_none()) {
        known.note_cluster(known.former_cluster_ids.last().copied());
    }
}

fn has_stopped_members(journal: &Journal) -> bool {
    journal.has_completed(StepKind::StopMembers)
        || journal.pending_kind() == Some(StepKind::StopMembers)
        || journal
            .rebuild_phase()
            .is_some_and(|phase| phase.is_closed() || phase.survivor().is_some())
}

/// Says where the new data went, if it was in place.
fn take_seed_back(
    run: &mut Run,
    seed: &Seed,
    may_be_in_place: bool,
) -> Result<Option<String>, Finding> {
    let data = run.required_data(&seed.member)?;
    let mut moved = Vec::new();
    if may_be_in_place {
        // Release 0.1.0 took no lock, and recorded no ID for the new cluster.
        if data.locate(seed.evidence())? == SeedData::InPlace
            || (seed.cluster_id.is_some() && !holds_the_lock(run, seed)?)
        {
            require_still_closed(run, seed)?;
        }
        progress::step(format!(
            "  putting back the previous data of {}",
            seed.member
        ));
        run.stop(std::slice::from_ref(&seed.member))?;
        moved = data.swap_back(seed.evidence(), &aside_extension(run))?;
        // The lines so far say where the previous data went, and it has come back since.
        run.summary.lines.clear();
    }
    data.discard_staged()?;
    let places = text::list(moved.iter().map(|directory| directory.display()));
    Ok((!moved.is_empty()).then(|| {
        format!(
            "the new data is now in {places} on the host of {}",
            seed.member
        )
    }))
}

/// Starts only the members that have this cluster's data. Two without data could form an empty
/// cluster, and two with older data the old one.
fn start_again(run: &Run) -> String {
    if let Some(name) = member_of_later_cluster(run) {
        return format!(
            "NO MEMBER WAS STARTED AGAIN, since {name} holds the data of a newer cluster than \
        this directory knows; run members recover with the directory that made that cluster"
        );
    }
    let start = |name: &str| {
        if has_own_data(run, name)? {
            run.install(name, Activation::Start)?;
        }
        Ok::<_, Finding>(())
    };
    let mut standing =
        "the members were started again, with the data that they had before".to_owned();
    for name in run.members_in_hand() {
        if let Err(failure) = start(&name) {
            standing += &format!(", but {name} IS STILL DOWN ({})", failure.message);
        }
    }
    standing
}

/// The operator may have named a source from a copy of the directory that is out of date. What it
/// takes for its own data is then a former cluster's.
fn member_of_later_cluster(run: &Run) -> Option<String> {
    let known = &run.cluster_dir.known;
    let mut copies = Vec::new();
    for name in run.members_in_hand() {
        let stored = run
            .required_data(&name)
            .ok()
            .and_then(|data| data.stored().ok()?);
        let Some((id, revision)) = stored.and_then(|data| data.cluster_id.zip(data.revision()))
        else {
            continue;
        };
        if !known.is_former(id) {
            copies.push((
                revision,
                known.cluster_id.is_none_or(|ours| ours.0 == id),
                name,
            ));
        }
    }
    let (revision, is_ours, name) = copies.into_iter().max()?;
    (!is_ours && revision > known.revision).then_some(name)
}

fn has_own_data(run: &Run, name: &str) -> Result<bool, Finding> {
    let known = &run.cluster_dir.known;
    let is_ours =
        |id: u64| !known.is_former(id) && known.cluster_id.is_none_or(|ours| ours.0 == id);
    let stored = run.required_data(name)?.stored()?;
    Ok(stored.is_some_and(|data| data.cluster_id.is_none_or(is_ours)))
}
