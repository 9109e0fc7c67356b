//! Chooses the copy that a recovery goes on from. Where any choice could lose a write, it is the
//! operator's.

use report::codes::snapshot;
use report::{Command, Finding, Fix};
use text::shell;

use crate::runtime::{Revisions, SurvivorCopy};

pub(super) struct Candidate {
    pub name: String,
    pub copy: SurvivorCopy,
}

pub(super) struct Choice<'a> {
    pub name: &'a str,
    pub revision: i64,
    /// These say why each copy that was passed over is of no use.
    pub flaws: Vec<String>,
}

/// Returns a checksum of a member's copy at a revision, or None if the copy has compacted it.
pub(super) type Digest<'a> = dyn Fn(&str, i64) -> Result<Option<u64>, Finding> + 'a;

pub fn no_survivor(message: &str) -> Finding {
    snapshot::NO_SURVIVOR.finding(
        message,
        Fix::from("bring back a host that has the data, or run ")
            + Command::ChangeToComplete("restore FILE".to_owned())
            + "; snapshots/ in the cluster directory has those from before each change",
    )
}

/// Takes the whole copy with the longest log that most of the others agree with.
pub(super) fn choose<'a>(
    candidates: &'a [Candidate],
    digest: &Digest,
) -> Result<Choice<'a>, Finding> {
    let mut flawed: Vec<_> = candidates
        .iter()
        .filter_map(|it| Some((it, it.copy.flaw.clone()?)))
        .collect();
    let mut whole: Vec<_> = candidates
        .iter()
        .filter(|it| it.copy.flaw.is_none())
        .filter_map(|it| Some((it, it.copy.revisions?)))
        .collect();
    whole.sort_by_key(|(it, _)| std::cmp::Reverse(it.copy.position));

    let mut best = None;
    for entry @ (candidate, _) in &whole {
        let dissenters = outvoting(entry, &whole, digest)?;
        if dissenters.is_empty() {
            best = Some(*entry);
            break;
        }
        flawed.push((
            candidate,
            format!("its keys differ from those of {}", text::list(dissenters)),
        ));
    }
    let flaws: Vec<_> = flawed
        .iter()
        .map(|(it, flaw)| format!("{}: {flaw}", it.name))
        .collect();
    let Some((best, revisions)) = best else {
        return Err(decision(
            "no copy is known to be correct",
            candidates,
            &flaws,
        ));
    };

    let may_be_newer = |other: &Candidate| {
        other
            .copy
            .position
            .is_none_or(|position| Some(position) > best.copy.position)
    };
    // A longer log with fewer writes is not the same history.
    let has_more_writes = |other: &&Candidate| {
        other
            .copy
            .revisions
            .is_some_and(|theirs| theirs.committed > revisions.last)
    };
    match flawed
        .iter()
        .map(|(it, _)| *it)
        .find(|it| may_be_newer(it))
        .or_else(|| candidates.iter().find(has_more_writes))
    {
        Some(newer) => Err(decision(
            &format!("{} may hold writes that {} lacks", newer.name, best.name),
            candidates,
            &flaws,
        )),
        None => Ok(Choice {
            name: &best.name,
            revision: revisions.last,
            flaws,
        }),
    }
}

/// Takes the copy that the operator has named, with whatever it still holds.
pub(super) fn take_named(candidate: &Candidate) -> Result<Choice<'_>, Finding> {
    let flaws = Vec::from_iter(
        candidate
            .copy
            .flaw
            .iter()
            .map(|flaw| format!("{}: {flaw}", candidate.name)),
    );
    match candidate.copy.revisions {
        Some(revisions) => Ok(Choice {
            name: &candidate.name,
            revision: revisions.last,
            flaws,
        }),
        None => Err(no_survivor(&format!(
            "the data is not usable ({})",
            text::list(flaws)
        ))),
    }
}

/// Returns the copies that differ from this one, unless more agree with it.
fn outvoting<'a>(
    (own, ours): &(&Candidate, Revisions),
    all: &[(&'a Candidate, Revisions)],
    digest: &Digest,
) -> Result<Vec<&'a str>, Finding> {
    let mut agreeing = 1;
    let mut differing = Vec::new();
    for (other, theirs) in all.iter().filter(|(other, _)| other.name != own.name) {
        // Two logs that end apart may rightly differ in the entries that were never committed.
        let revision = if own.copy.position == other.copy.position {
            ours.last.min(theirs.last)
        } else {
            ours.committed.min(theirs.committed)
        };
        match digest(&own.name, revision)?.zip(digest(&other.name, revision)?) {
            Some((one, another)) if one == another => agreeing += 1,
            Some(_) => differing.push(other.name.as_str()),
            None => {}
        }
    }
    Ok(if agreeing > differing.len() {
        Vec::new()
    } else {
        differing
    })
}

fn decision(reason: &str, candidates: &[Candidate], flaws: &[String]) -> Finding {
    let mut usable: Vec<_> = candidates
        .iter()
        .filter_map(|it| Some((it.copy.revisions?.last, &it.name)))
        .collect();
    usable.sort_by_key(|(revision, _)| std::cmp::Reverse(*revision));
    let Some((_, first)) = usable.first() else {
        return no_survivor(&format!(
            "no survivor has usable data ({})",
            text::list(flaws)
        ));
    };
    let reach = text::list(
        usable
            .iter()
            .map(|(revision, name)| format!("{name} up to revision {revision}")),
    );
    let details = if flaws.is_empty() {
        String::new()
    } else {
        format!(" ({})", text::list(flaws))
    };
    let fix = format!(
        "choose the data to continue from, such as with --from {}; what can be read is {reach}",
        shell(first)
    );
    snapshot::CHOICE.finding(format!("{reason}{details}"), fix)
}
