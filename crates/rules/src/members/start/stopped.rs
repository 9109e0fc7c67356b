//! A stopped member, with the data that it would start from.

use etcd_data::DataDirectory;
use observe::members::{MemberHost, Names};
use report::{Command, Finding, Fix};

use crate::advice::replacement;

/// This is a member that does not run, with its data.
pub(super) struct Stopped<'a> {
    pub(super) member: &'a MemberHost,
    pub(super) data: &'a DataDirectory,
    pub(super) names: &'a Names,
}

/// Returns the fix for data that cannot be used.
pub(super) fn rebuilding(member: &MemberHost) -> Fix {
    let start = &member.start;
    let replace = replacement(&member.label);
    let stored = start.directory().map_or(0, |data| data.members().len());
    let is_alone = stored < 2 && member.settings().is_alone();
    match start.peer_reports.answered.first() {
        Some(peer_report) if peer_report.is_current => {
            Fix::run(replace)
                + ", which saves a snapshot, moves this data aside and adds the member again empty"
        }
        None if is_alone => {
            Fix::from(
                "no other member is known to hold the data, so keep a copy of the directory. Then run ",
            ) + Command::ChangeToComplete("restore SNAPSHOT".to_owned())
                + ", which moves it aside, and loses what was written after the snapshot"
        }
        _ => {
            Fix::from("while the other members have a quorum, run ")
                + replace
                + ", which moves this data aside and adds the member again empty. Without one, run "
                + Command::change("recover")
                + ", which drops what only this member held"
        }
    }
}

impl Stopped<'_> {
    pub(super) fn about_data(&self, finding: Finding) -> Finding {
        finding.at(self.member.settings().place("data-dir"))
    }
}
