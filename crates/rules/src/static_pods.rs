//! Copies of a manifest in the kubelet's directory.

use std::path::Path;

use kubeadm_config::kubeadm::rewrite::backup_directory;
use observe::static_pods::StaticPod;
use report::codes::control_plane;
use report::{Command, Finding, Fix, Location};
use text::shell;

/// Of the files of one Pod, the original is the one with the shortest name, as `etcd.yaml` is beside
/// `etcd.yaml.backup`.
pub fn copies(pods: &[StaticPod]) -> Vec<(&StaticPod, Finding)> {
    let original_of = |pod: &StaticPod| {
        let same = pods.iter().filter(|other| other.name == pod.name);
        same.min_by_key(|other| other.path.as_os_str().len())
            .filter(|original| original.path != pod.path)
    };
    pods.iter()
        .filter_map(|pod| Some((pod, copy(pod, &original_of(pod)?.path))))
        .collect()
}

fn copy(StaticPod { path, name }: &StaticPod, original: &Path) -> Finding {
    let message = format!(
        "{} describes the Pod {name}, as {} does, and the kubelet may run either",
        path.display(),
        original.display()
    );
    let aside = shell(backup_directory(path).display());
    let script = format!(
        "mkdir -p {aside} && mv --backup=numbered {} {aside}/",
        shell(path.display())
    );
    control_plane::MANIFEST_COPY
        .finding(
            message,
            Fix::by("move the copy out", Command::Shell(script)),
        )
        .at(&Location::of_file(path))
}
