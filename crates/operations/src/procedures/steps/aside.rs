//! Where a change moves a member's previous data.

use jiff::Timestamp;
use report::Finding;

use crate::engine::Run;
use crate::runtime::Deployment;

/// Returns the extension of the name that this change moves data to.
pub fn aside_extension(run: &Run) -> String {
    format!(
        "before-{}",
        text::stamp(Timestamp::from_second(run.journal.started).unwrap_or(Timestamp::UNIX_EPOCH))
    )
}

/// Returns what the operator runs to stop a member and to move its data aside.
pub fn set_aside_by_hand(run: &Run, member: &Deployment) -> Result<Vec<String>, Finding> {
    let stop = run
        .env
        .transport
        .stop(std::slice::from_ref(member))?
        .into_iter()
        .flat_map(|task| task.instructions);
    Ok(stop
        .chain(
            member
                .data_layout()?
                .commands_to_set_aside(&aside_extension(run)),
        )
        .collect())
}
