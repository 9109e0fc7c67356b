//! Codes about the API server's static Pod.

codes! {
    FILE_UNSEEN = Error "pod-file-unseen":
        "A flag names a file that is not mounted in the API server's Pod, or a link that points \
         outside the mounts. kubeadm mounts `certificatesDir`, the system's CA directories and \
         the directories of `etcd.external`'s files. It mounts nothing for `extraArgs`, and \
         follows no link."
        => "Mount the directory with `apiServer.extraVolumes`, or put the file itself into a \
            directory that is mounted.";
    FILE_MISSING = Error "pod-file-missing":
        "The host lacks a file that a flag of the API server names, or the path of a volume is \
         not of the type that the volume requires."
        => "Put the file there, or correct the path or the volume's type.";
    FLAG = Error "pod-flag":
        "The API server refuses a flag for etcd: it is malformed, empty, misspelt, or not in \
         this release. It is a warning if the API server starts, but the flag does not have the \
         expected effect."
        => "Correct the flag as the message says, in `apiServer.extraArgs`, the patch or the \
            manifest.";
    FLAG_REPEATED = Warning "pod-flag-repeated":
        "A flag that takes one value has several. The last one on the command line wins. Many \
         releases of kubeadm sort `extraArgs` by value, so that is not always the last one in \
         the config."
        => "Keep one.";
    INVALID = Error "pod-invalid":
        "kubeadm or the kubelet refuses the Pod: a mount has no volume, two mounts have one \
         path, a container has no image, or a value has the wrong type."
        => "Correct the manifest, the patch or `apiServer.extraVolumes`.";
    PATCH = Error "pod-patch":
        "kubeadm cannot read the patches directory or apply a patch, and so writes no manifest."
        => "Correct the patch. A file is named \
            `kube-apiserver[SUFFIX][+strategic|+merge|+json].yaml`.";
    PATCH_IGNORED = Warning "pod-patch-ignored":
        "A file in the patches directory looks like a patch for the API server, but kubeadm ignores it."
        => "Start its name with `kube-apiserver`, and end it in `.yaml` or `.json`.";
    ETCD_MANIFEST = Warning "pod-etcd-manifest":
        "This node runs etcd as the static Pod `etcd.yaml`. The preflight of `kubeadm init` and \
         `join` stops at that file even with an external etcd, and `kubeadm reset` deletes it \
         and the data directory that it names."
        => "Pass `--ignore-preflight-errors=FileAvailable--etc-kubernetes-manifests-etcd.yaml`, \
            or run etcd elsewhere.";
    OTHER_CA = Error "kubeconfig-other-ca":
        "A kubeconfig in `/etc/kubernetes` trusts another CA than the one in `certificatesDir`. \
         `kubeadm init` and `join` stop at it, and do not replace it."
        => "If an earlier cluster left it, move it away. Otherwise restore that cluster's \
            `ca.crt` and `ca.key`.";
}
