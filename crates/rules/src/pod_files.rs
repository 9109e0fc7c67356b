//! Whether the API server's Pod gets the files that its flags name.

use std::collections::HashSet;
use std::path::Path;

use host::Stat;
use kubeadm_config::certs::{Ca, Leaf};
use kubeadm_config::kubeadm::{ClusterConfig, FileSetting};
use kubeadm_config::pod::{ApiServerPod, Origin, PathType, Unseen, Volume};
use observe::pod_files::{PodFile, PodFiles, Presence};
use report::Command;
use report::codes::cert;
use report::codes::pod;
use report::{Finding, Findings};
use text::shell;

pub fn check(cluster: &ClusterConfig, pod: &ApiServerPod, facts: &PodFiles) -> Findings {
    if pod.origin == Origin::UnpatchedConfig {
        return Findings::skipped(
            "the files that the API server's Pod sees",
            "its patches were not applied",
        );
    }
    let mut found = Findings::from_iter(facts.volumes.iter().map(wrong_type));
    for (volume, presence) in &facts.volumes {
        if let Presence::Unreadable(error) = presence {
            found.add(error.prevents(format!("the volume {}", volume.host_path.value.display())));
        }
    }
    // One mount fixes every file of a directory.
    let mut directories = HashSet::new();
    for file in &facts.files {
        found.add(denied(pod, file));
        match &file.on_host {
            Ok((path, Presence::Unreadable(error))) => {
                found.add(error.prevents(format!("--{} {}", file.flag, path.display())))
            }
            Ok((path, presence)) => {
                let is_absent = matches!(presence, Presence::Missing | Presence::Other);
                let is_news = !is_checked_elsewhere(cluster, pod, file, path);
                found.add(
                    (is_absent && is_news && directories.insert(path.parent()))
                        .then(|| missing(file, path)),
                );
            }
            Err(unseen) => {
                let end = if let Unseen::LinksOut(target) = unseen {
                    target
                } else {
                    &file.path.value
                };
                if directories.insert(end.parent()) {
                    found.add(unseen.explain(pod, &format!("--{}", file.flag), &file.path));
                }
            }
        }
    }
    found
}

/// etcd's files are loaded and checked in full. Those of `certificatesDir` are too, or are yet to
/// be made.
fn is_checked_elsewhere(
    cluster: &ClusterConfig,
    pod: &ApiServerPod,
    file: &PodFile,
    on_host: &Path,
) -> bool {
    let is_of_etcd = FileSetting::ALL
        .iter()
        .any(|setting| setting.flag() == file.flag);
    (is_of_etcd && pod.etcd.is_some())
        || (pod.origin != Origin::Manifest && is_made_by_kubeadm(cluster, on_host))
}

fn is_made_by_kubeadm(cluster: &ClusterConfig, path: &Path) -> bool {
    let stems = Ca::all_of(cluster)
        .iter()
        .flat_map(|ca| ca.leaves().map(Leaf::stem).chain([ca.stem()]));
    let mut files = stems
        .flat_map(|stem| [(stem, "crt"), (stem, "key")])
        .chain([("sa", "pub"), ("sa", "key")]);
    files.any(|(stem, extension)| cluster.pki_path(stem, extension) == path)
}

fn missing(file: &PodFile, on_host: &Path) -> Finding {
    let mut message = format!("--{} names {}, ", file.flag, file.path.value.display());
    if on_host != file.path.value {
        message += &format!("which is {} on the host, ", on_host.display());
    }
    pod::FILE_MISSING
        .finding(
            message + "and there is no such file",
            "put the file there, or correct the path",
        )
        .at(&file.path.location)
}

fn wrong_type(
    (
        Volume {
            host_path,
            path_type,
        },
        presence,
    ): &(Volume, Presence),
) -> Option<Finding> {
    let state = match ((*path_type)?, presence) {
        (PathType::Directory | PathType::File | PathType::Special, Presence::Missing) => {
            "does not exist"
        }
        (PathType::Directory | PathType::DirectoryOrCreate | PathType::Special, Presence::File) => {
            "is a file"
        }
        (PathType::File | PathType::FileOrCreate, Presence::Other) => "is no file",
        _ => return None,
    };
    let path = host_path.value.display();
    let message = format!(
        "{path} {state}, which its volume's type forbids, so the kubelet does not start the Pod"
    );
    Some(
        pod::FILE_MISSING
            .finding(message, "correct the host's path, or the volume's type")
            .at(&host_path.location),
    )
}

fn denied(pod: &ApiServerPod, file: &PodFile) -> Option<Finding> {
    let (user, stat) = pod.own_user().zip(file.stat)?;
    let (on_host, _) = file.on_host.as_ref().ok()?;
    if stat.grants(Stat::READ, user.id, &user.groups) {
        return None;
    }
    let path = shell(on_host.display());
    let message = format!(
        "the API server runs as user {}, who may not read --{} {} (owner {}:{}, mode {:04o})",
        user.id,
        file.flag,
        on_host.display(),
        stat.owner,
        stat.group,
        stat.mode
    );
    let fix = Command::Shell(format!("chown {} {path} && chmod u+r {path}", user.id));
    Some(
        cert::FILE_UNREADABLE
            .finding(message, fix)
            .at(&file.path.location),
    )
}
