//! What an earlier run produced may be gone or out of date, so a resumed rebuild checks it again.

use report::{Finding, progress};

use super::start_seed::serves;
use super::work_directory;
use crate::cluster_dir::{Change, RebuildPhase, Seed, Survivor};
use crate::engine::{HostSurvey, Run};
use crate::runtime::SeedData;

/// Sets the journal back to the last phase whose evidence still holds. Once the seed member may
/// have served the new data, the only way is forward.
pub fn recheck(run: &mut Run, hosts: &[HostSurvey]) -> Result<(), Finding> {
    let Some(phase) = run.journal.rebuild_phase().cloned() else {
        return Ok(());
    };
    let reached: Vec<_> = hosts
        .iter()
        .filter(|host| host.is_reached())
        .map(|host| host.member.as_str())
        .collect();
    // Without the seed member's host nothing can be checked, and the plan refuses to go on.
    if phase.has_served()
        || phase
            .seed()
            .is_some_and(|seed| !reached.contains(&seed.member.as_str()))
    {
        return Ok(());
    }
    let seed_data = phase
        .seed()
        .map(|seed| seed_data(run, seed, phase.is_replacing_data()))
        .transpose()?;
    if seed_data == Some(SeedData::InPlace) {
        return Ok(());
    }
    let survivor = phase.survivor().cloned();
    if let Some(survivor) = &survivor
        && let Some(doubt) = doubt_about(survivor, run, &reached, phase.is_replacing_data())?
    {
        set_back(
            run,
            RebuildPhase::Begun,
            &format!("the survivor's snapshot is made anew, since {doubt}"),
        );
    } else if seed_data == Some(SeedData::Missing) {
        let phase = survivor.map_or(RebuildPhase::Begun, |survivor| {
            RebuildPhase::SurvivorSaved { survivor }
        });
        set_back(
            run,
            phase,
            "the data is built anew, since it is not where this run needs it",
        );
    }
    Ok(())
}

/// An earlier run by hand has left the data on this machine, and one through ssh has left it on the
/// host.
fn seed_data(run: &Run, seed: &Seed, is_swapping: bool) -> Result<SeedData, Finding> {
    if is_swapping && serves(seed, &run.observe()) {
        return Ok(SeedData::InPlace);
    }
    let Some(data) = run.data(&seed.member)? else {
        let is_here = run
            .env
            .host
            .exists(&work_directory::built(&run.cluster_dir))?;
        return Ok(if is_here {
            SeedData::Staged
        } else {
            SeedData::Missing
        });
    };
    match data.locate(seed.evidence())? {
        // A database that is being written cannot be read reliably. The step stops the member, and
        // then looks again.
        SeedData::Missing if is_swapping && data.is_in_use()? => Ok(SeedData::Staged),
        located => Ok(located),
    }
}

/// Says why the snapshot may lack a write that a member has acknowledged since.
fn doubt_about(
    survivor: &Survivor,
    run: &Run,
    reached: &[&str],
    is_swapping: bool,
) -> Result<Option<String>, Finding> {
    if !run
        .env
        .host
        .exists(&run.cluster_dir.path.join(&survivor.snapshot))?
    {
        return Ok(Some(format!("{} is gone", survivor.snapshot.display())));
    }
    // The operator has been told to move the data by now, so it may no longer be there to copy.
    let cannot_compare = || {
        Ok((!is_swapping)
            .then(|| "nothing shows that the members have taken no write since".to_owned()))
    };
    let Some(saved) = survivor.log else {
        return cannot_compare();
    };

    for name in reached {
        let Some(data) = run.data(name)? else {
            return cannot_compare();
        };
        if data.log()?.is_some_and(|log| log.last > saved) {
            return Ok(Some(format!("the log of {name} has grown since")));
        }
    }
    Ok(None)
}

fn set_back(run: &mut Run, phase: RebuildPhase, why: &str) {
    progress::step(why);
    run.journal.change = Change::Rebuild(phase);
    run.journal.pending = None;
    run.journal.completed.clear();
}
