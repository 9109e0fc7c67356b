//! Why a stopped member does not start or join, in the order in which etcd would find out.

mod folder;
mod identity;
mod joining;
mod log;
mod machine;

use etcd_data::DataFolder;
use observe::members::{Activity, MemberHost, Names};
use report::codes::startup;
use report::{Finding, Findings, Severity};

use crate::advice::replacement;

pub use log::last_words;

pub fn judge(member: &MemberHost, names: &Names) -> Findings {
    let mut found = Findings::from(machine::judge(member));
    found.add(vanished(member));
if let Some(error) = &member.start.unread_log {
found.add(error.prevents(format!("the log of {}", member.label)));
}
    let check = || format!("the data of {}", member.label);
    let is_proxy = member.settings().text("proxy").is_some_and(|mode| !["", "off"].contains(&&*mode));
    match &member.start.data {
        _ if is_proxy => {}
        None if member.start.is_down && matches!(member.start.activity, Activity::Stopped | Activity::Unknown) => found
            .add(Findings::skipped(check(), "it is not at hand; run the check on the member's host, or pass --ssh")),
        None => {}
        Some(Err(reason)) => found.add(Findings::skipped(check(), format!("{reason}; run as root"))),
        Some(Ok(data)) => {
            let stopped = Stopped { member, data, names };
            let findings = stopped.judge();
            if data.has_log() && !findings.iter().any(Finding::is_error) {
                let (id, cluster) = (data.log.member_id, data.log.cluster_id);
                found.add(Findings::passed(format!("{}, which is member {id:x} of cluster {cluster:x}", check())));
            }
            found.add(findings);
            for part in &data.unread {
                found.add(Findings::skipped(format!("{part} of {}", member.label), "reading is bounded"));
            }
        }
    }
    found
}

/// etcd goes on writing to files that were deleted under it, as by `kubeadm reset`.
fn vanished(member: &MemberHost) -> Option<Finding> {
    let vanished = member.start.vanished_log.as_ref()?;
    let (label, log) = (&member.label, vanished.path.display());
    let severity = if vanished.has_data_directory { Severity::Error } else { Severity::Warning };
    let message = format!("{label} runs, and {log} has no log, so its next start finds no data");
    let fix = format!(
        "do not restart it. If it runs from another folder, name that in {}. Otherwise save the data now, with kubeadm-etcd \
         snapshot save; then run {}, or members restore if it is the only member",
        member.settings().spell("data-dir"),
        replacement(label)
    );
    Some(startup::DATA_LOST.finding(message, fix).at(member.settings().place("data-dir")).with_severity(severity))
}

/// A member that does not run, with its data.
struct Stopped<'a> {
    member: &'a MemberHost,
    data: &'a DataFolder,
    names: &'a Names,
}

impl Stopped<'_> {
    /// One error at most, since each check takes for granted what the earlier ones have shown.
    fn judge(&self) -> Vec<Finding> {
        let checks: &[fn(&Stopped) -> Option<Finding>] = match self.data.has_log() {
            true => {
                &[folder::layout, identity::judge, folder::log, folder::database, folder::release, identity::peer_url]
            }
            false => &[folder::layout, folder::misplaced, joining::judge, folder::without_log],
        };
        let mut findings = Vec::new();
        for check in checks {
            findings.extend(check(self));
            if findings.iter().any(Finding::is_error) {
                break;
            }
        }
        findings
    }

    fn about_data(&self, finding: Finding) -> Finding {
        finding.at(self.member.settings().place("data-dir"))
    }
}

/// The fix for data that cannot be used.
fn rebuilding(member: &MemberHost) -> String {
    let (start, replace) = (&member.start, replacement(&member.label));
    let stored = start.folder().map_or(0, |data| data.members().len());
    let is_alone = stored < 2 && member.settings().is_alone();
    match start.witnesses.answered.first() {
        Some(witness) if witness.is_current => {
            format!("run {replace}, which saves a snapshot, moves this data aside and adds the member again empty (members adopt makes DIR)")
        }
        None if is_alone => "no other member is known to hold the data, so keep a copy of the folder. Then run kubeadm-etcd \
            members restore SNAPSHOT --dir DIR --ssh, which moves it aside, and loses what was written after the snapshot \
            (members adopt makes DIR)"
            .to_owned(),
        _ => format!(
            "while the other members have a quorum, run {replace}, which moves this data aside and adds the member again empty. \
             Without one, run kubeadm-etcd members recover --dir DIR --ssh, which drops what only this member held \
             (members adopt makes DIR)"
        ),
    }
}
