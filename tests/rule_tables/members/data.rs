//! Where a member's data lies.

use super::{Member, SOUND};
use crate::{Lab, Run};

const RESET: [&str; 1] = ["warning member-data-reset"];
const LOST: [&str; 1] = ["error member-data-volume"];

table! { Member::new() => Member::check;
    where_kubeadm_has_its_own: ["note member-data-reset"], "cannot fetch", |it| it.set("DATA_DIR=/var/lib/etcd/a");
    there_on_a_node: RESET, "cannot fetch", |it| {
        it.set("DATA_DIR=/var/lib/etcd");
        it.write("/etc/kubernetes/admin.conf", "")
    };
    beside_kubeadms_own: [], SOUND, |it| it.set("DATA_DIR=/var/lib/etcd-data");
    the_log_in_the_kubelets_directory: RESET, "ETCD_WAL_DIR", |it| it.set("WAL_DIR=/var/lib/kubelet/wal");
}

const POD: &str = "/etcd.yaml";

fn pod() -> Lab {
    let lab = Lab::default();
    let text = "apiVersion: v1
kind: Pod
spec:
  hostNetwork: true
  containers:
  - name: etcd
    command: [etcd, --name=a, --data-dir=/data/a]
    volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, hostPath: {path: /srv/etcd}}]
";
    lab.write(POD, text);
    lab
}

fn check_pod(lab: &Lab) -> Run {
    lab.json(&format!("members check {POD} --config-only"))
}

table! { pod() => check_pod;
    on_the_host: [], SOUND, |_| ();
    in_the_image: LOST, "on no volume", |lab| lab.edit(POD, "=/data/a", "=/a");
    in_a_scratch_volume: LOST, "is deleted with the container", |lab| {
        lab.edit(POD, "hostPath: {path: /srv/etcd}", "emptyDir: {}")
    };
    in_a_read_only_mount: LOST, "read-only", |lab| {
        lab.edit(POD, "mountPath: /data", "mountPath: /data, readOnly: true")
    };
    behind_a_mount_of_the_kubelets_directory: RESET, "kubeadm reset", |lab| {
        lab.edit(POD, "/srv/etcd", "/var/lib/kubelet/etcd")
    };
}
