//! A stopped member, with the data that it would start from.

use etcd_data::DataDirectory;
use observe::members::{MemberHost, Names};
use report::Finding;

use crate::advice::replacement;

/// This is a member that does not run, with its data.
pub(super) struct Stopped<'a> {
    pub(super) member: &'a MemberHost,
    pub(super) data: &'a DataDirectory,
    pub(super) names: &'a Names,
}

/// Returns the fix for data that cannot be used.
pub(super) fn rebuilding(member: &MemberHost) -> String {
    let start = &member.start;
    let replace = replacement(&member.label);
    let stored = start.directory().map_or(0, |data| data.members().len());
    let is_alone = stored < 2 && member.settings().is_alone();
    match start.peer_reports.answered.first() {
        Some(peer_report) if peer_report.is_current => {
            format!(
                "run {replace}, which saves a snapshot, moves this data aside and adds the member \
                 again empty (members adopt makes DIR)"
            )
        }
        None if is_alone => "no other member is known to hold the data, so keep a copy of the \
                             directory. Then run kubeadm-etcd members restore SNAPSHOT --dir DIR \
                             --ssh, which moves it aside, and loses what was written after the \
                             snapshot (members adopt makes DIR)"
            .to_owned(),
        _ => format!(
            "while the other members have a quorum, run {replace}, which moves this data aside \
             and adds the member again empty. Without one, run kubeadm-etcd members recover --dir \
             DIR --ssh, which drops what only this member held (members adopt makes DIR)"
        ),
    }
}

impl Stopped<'_> {
    pub(super) fn about_data(&self, finding: Finding) -> Finding {
        finding.at(self.member.settings().place("data-dir"))
    }
}
