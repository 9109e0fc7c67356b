//! Where a member's data lies.

use std::path::Path;

use super::Subject;
use super::network::Locality;
use crate::codes::member;
use crate::context::{Context, Depth};
use crate::members::settings::{Form, Storage, shown};
use crate::report::{Finding, Severity};

/// `kubeadm reset` falls back on this when it cannot fetch the cluster's config, as in an outage.
const KUBEADM_DEFAULT: &str = "/var/lib/etcd";
const ALWAYS_EMPTIED: [&str; 3] = ["/var/lib/kubelet", "/etc/kubernetes/pki", "/etc/kubernetes/manifests"];
const SIGNS_OF_KUBEADM: [&str; 4] =
    ["/etc/kubernetes", "/var/lib/kubelet", "/usr/bin/kubeadm", "/usr/local/bin/kubeadm"];

pub fn judge(subject: &Subject, context: &Context) -> Vec<Finding> {
    ["data-dir", "wal-dir"].into_iter().filter_map(|flag| judge_folder(flag, subject, context)).collect()
}

fn judge_folder(flag: &str, subject: &Subject, context: &Context) -> Option<Finding> {
    let (settings, runtime) = (subject.settings, &subject.config.runtime);
    let folder = settings.text(flag).filter(|folder| !folder.is_empty())?;
    let title = format!("{} {}", settings.spell(flag), shown(&folder));
    let mount = "mount a writable host folder or volume there";
    let finding = match runtime.storage(&folder) {
        _ if runtime.is_read_only(&folder) => {
            member::DATA_VOLUME.finding(format!("{title} is mounted read-only"), mount)
        }
        Storage::Image if subject.config.form == Form::Compose => member::DATA_VOLUME
            .finding(format!("{title} is on no volume, so the data is lost when the container is made anew"), mount)
            .with_severity(Severity::Warning),
        Storage::Image => {
            member::DATA_VOLUME.finding(format!("{title} is on no volume, so the data is lost at each restart"), mount)
        }
        Storage::Scratch => member::DATA_VOLUME
            .finding(format!("{title} is on a volume that ends with the container or its Pod"), mount),
        Storage::Host(path) => reset(&path, &title, subject, context)?,
        Storage::Local(_) | Storage::Opaque => return None,
    };
    Some(finding.at(settings.place(flag)))
}

fn reset(path: &Path, title: &str, subject: &Subject, context: &Context) -> Option<Finding> {
    let emptied = ALWAYS_EMPTIED.into_iter().chain([KUBEADM_DEFAULT]).find(|folder| path.starts_with(folder))?;
    let may_look = context.depth > Depth::ConfigOnly && subject.locality != Locality::Elsewhere;
    let has_kubeadm = may_look && SIGNS_OF_KUBEADM.iter().any(|sign| context.root.resolve(sign).exists());
    let when = if emptied == KUBEADM_DEFAULT { " whenever it cannot fetch the cluster's config" } else { "" };
    let message = format!("{title} lies in the host's {emptied}, which kubeadm reset empties{when}");
    let fix = "keep the data elsewhere, such as /var/lib/etcd-external, or never run kubeadm reset on this host";
    let severity = if has_kubeadm || emptied != KUBEADM_DEFAULT { Severity::Warning } else { Severity::Note };
    Some(member::DATA_RESET.finding(message, fix).with_severity(severity))
}
