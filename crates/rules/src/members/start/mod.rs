//! Why a stopped member does not start or join, in the order in which etcd would find out.

mod directory;
mod identity;
mod joining;
mod log;
mod machine;
mod stopped;

pub use log::fatal_log_line;
use observe::members::{Activity, MemberHost, Names};
use report::codes::startup;
use report::{Finding, Findings, Fix, Severity};
use stopped::Stopped;

use crate::advice::replacement;

pub fn check(member: &MemberHost, names: &Names) -> Findings {
    let mut found = Findings::from(machine::check(member));
    found.add(vanished(member));
    if let Some(error) = &member.start.unread_log {
        found.add(error.prevents(format!("the log of {}", member.label)));
    }
    let check = || format!("the data of {}", member.label);

    match &member.start.data {
        _ if member.settings().is_v2_proxy() => {}
        None if member.start.is_down
            && matches!(member.start.activity, Activity::Stopped | Activity::Unknown) =>
        {
            found.add(Findings::skipped(
                check(),
                "it is not on this machine; run the check on the member's host, or pass --ssh",
            ))
        }
        None => {}
        Some(Err(reason)) => {
            found.add(Findings::skipped(check(), format!("{reason}; run as root")))
        }
        Some(Ok(data)) => {
            let stopped = Stopped {
                member,
                data,
                names,
            };
            let findings = stopped.check();
            if data.has_log() && !findings.iter().any(Finding::is_error) {
                let id = data.log.member_id;
                let cluster = data.log.cluster_id;
                found.add(Findings::passed(format!(
                    "{}, which is member {id:x} of cluster {cluster:x}",
                    check()
                )));
            }
            found.add(findings);
            for part in &data.unread {
                found.add(Findings::skipped(
                    format!("{part} of {}", member.label),
                    "reading is bounded",
                ));
            }
        }
    }
    found
}

/// etcd goes on writing to files that were deleted under it, as by `kubeadm reset`.
fn vanished(member: &MemberHost) -> Option<Finding> {
    let vanished = member.start.vanished_log.as_ref()?;
    let label = &member.label;
    let log = vanished.path.display();
    let severity = if vanished.has_data_directory {
        Severity::Error
    } else {
        Severity::Warning
    };
    let message = format!("{label} runs, and {log} has no log, so its next start finds no data");
    let fix = Fix::from(format!(
        "do not restart it. If it runs from another directory, name that in {}. Otherwise save \
 the data now, with kubeadm-etcd snapshot save; then run ",
        member.settings().spell("data-dir")
    )) + replacement(label)
        + ", or members restore if it is the only member";
    Some(
        startup::DATA_LOST
            .finding(message, fix)
            .at(member.settings().place("data-dir"))
            .with_severity(severity),
    )
}

impl Stopped<'_> {
    /// Returns one error at most, since each check takes for granted what the earlier ones have
    /// shown.
    fn check(&self) -> Vec<Finding> {
        let checks: &[fn(&Stopped) -> Option<Finding>] = if self.data.has_log() {
            &[
                directory::layout,
                identity::check,
                directory::log,
                directory::database,
                directory::release,
                identity::peer_url,
            ]
        } else {
            &[
                directory::layout,
                directory::misplaced,
                joining::check,
                directory::without_log,
            ]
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
}
