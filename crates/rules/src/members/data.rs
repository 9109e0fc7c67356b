//! Where a member's data lies.

use std::path::Path;

use member_config::{Form, Storage, shown};
use observe::members::MemberHost;
use report::codes::member;
use report::{Finding, Severity};

/// `kubeadm reset` falls back on this when it cannot fetch the cluster's config, as in an outage.
const KUBEADM_DEFAULT: &str = "/var/lib/etcd";
const ALWAYS_EMPTIED: [&str; 3] = [
    "/var/lib/kubelet",
    "/etc/kubernetes/pki",
    "/etc/kubernetes/manifests",
];

pub fn check(member: &MemberHost) -> Vec<Finding> {
    ["data-dir", "wal-dir"]
        .into_iter()
        .filter_map(|flag| check_directory(flag, member))
        .collect()
}

fn check_directory(flag: &str, member: &MemberHost) -> Option<Finding> {
    let settings = member.settings();
    let execution = &member.config.execution;
    let directory = settings
        .text(flag)
        .filter(|directory| !directory.is_empty())?;
    let title = format!("{} {}", settings.spell(flag), shown(&directory));
    let mount = "mount a writable host directory or volume there";
    let finding = match execution.storage(&directory) {
        _ if execution.is_read_only(&directory) => {
            member::DATA_VOLUME.finding(format!("{title} is mounted read-only"), mount)
        }
        Storage::Image if member.config.form != Form::Pod => member::DATA_VOLUME
            .finding(
                format!(
                    "{title} is on no volume, so the data is lost when the container is made again"
                ),
                mount,
            )
            .with_severity(Severity::Warning),
        Storage::Image => member::DATA_VOLUME.finding(
            format!("{title} is on no volume, so the data is lost at each restart"),
            mount,
        ),
        Storage::Scratch => member::DATA_VOLUME.finding(
            format!("{title} is on a volume that is deleted with the container or its Pod"),
            mount,
        ),
        Storage::Host(path) => reset(&path, &title, member)?,
        Storage::Local(_) | Storage::Opaque => return None,
    };
    Some(finding.at(settings.place(flag)))
}

fn reset(path: &Path, title: &str, member: &MemberHost) -> Option<Finding> {
    let emptied = ALWAYS_EMPTIED
        .into_iter()
        .chain([KUBEADM_DEFAULT])
        .find(|directory| path.starts_with(directory))?;
    let when = if emptied == KUBEADM_DEFAULT {
        " whenever it cannot fetch the cluster's config"
    } else {
        ""
    };
    let message = format!("{title} is in the host's {emptied}, which kubeadm reset empties{when}");
    let fix = "keep the data elsewhere, such as /var/lib/etcd-external, or never run kubeadm \
               reset on this host";
    let severity = if member.has_kubeadm || emptied != KUBEADM_DEFAULT {
        Severity::Warning
    } else {
        Severity::Note
    };
    Some(
        member::DATA_RESET
            .finding(message, fix)
            .with_severity(severity),
    )
}
