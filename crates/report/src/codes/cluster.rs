//! Codes about the Kubernetes API, the `kubeadm-certs` Secret and joins.

codes! {
    CONFIG_REQUIRED = Error "upload-needs-config":
        "`upload-certs` was called without a config. kubeadm then assumes a local etcd, and \
         replaces a good Secret with one that breaks every later join. The exit status is 2, \
         and nothing was touched."
        => "Pass `--config`, or `--from-cluster` to use the cluster's `kubeadm-config` ConfigMap.";
    KUBECONFIG = Error "kubeconfig-invalid":
        "The kubeconfig has no usable context, server or credentials."
        => "Use `/etc/kubernetes/admin.conf` or `super-admin.conf` from a control-plane node.";
    UNREACHABLE = Error "api-unreachable":
        "The Kubernetes API server did not answer, or its certificate was not trusted."
        => "Check the address and that the API server runs. `kubeadm-etcd check` on its node \
            says whether etcd is the cause.";
    DENIED = Error "api-denied":
        "The API server did not accept the credentials, or they do not have permission to do this."
        => "Use an administrator's kubeconfig.";
    API_FAILED = Error "api-failed":
        "The API server answered with an error of its own, or with something that is not the \
         Kubernetes API."
        => "Read its log, and run the command again.";
    CONFIG_MAP_MISSING = Error "cluster-config-missing":
        "The cluster has no `kubeadm-config` ConfigMap with a ClusterConfiguration. Joining \
         nodes need it."
        => "Run `kubeadm init phase upload-config kubeadm --config FILE`.";
    CONFIG_MISMATCH = Error "cluster-config-mismatch":
        "The config file and the cluster's ConfigMap disagree on whether etcd is external or on \
         which of its files exist, or this node's CA is not the cluster's. Joining nodes follow \
         the ConfigMap."
        => "Use the cluster's own config, or publish yours with `kubeadm init phase \
            upload-config kubeadm --config FILE`.";
    NO_ENDPOINT = Error "cluster-no-endpoint":
        "The cluster has no `controlPlaneEndpoint`, so kubeadm refuses to join a second \
         control-plane node. On an upload this is a warning."
        => "Add a stable address to the ConfigMap and to each API server's certificate.";
    UPLOAD_KEYLESS = Error "upload-ca-keyless":
        "A CA's key is not on this node, so the Secret cannot carry it, and joining nodes \
         cannot issue their own certificates from that CA."
        => "Give each joining node the files that the message lists, and upload with `--allow \
            upload-ca-keyless`.";
    UPLOAD_ETCD_CA_KEY = Error "upload-etcd-ca-key":
        "A file that would be uploaded holds the key of the external etcd's CA. This cannot be \
         ignored."
        => "Give etcd a CA of its own, and keep only the client's key in `keyFile`.";
    KEY_MALFORMED = Error "certificate-key-malformed":
        "The certificate key is not 64 hex digits. It is often truncated, or is a token or a CA \
         hash."
        => "Copy the last line that `upload-certs` printed.";
    KEY_WRONG = Error "certificate-key-wrong":
        "The key cannot decrypt any of the Secret's values. An upload makes a new key, unless \
         you give one."
        => "Use the key of the latest upload, or upload again.";
    SECRET_MISSING = Error "secret-missing":
        "There is no `kubeadm-certs` Secret: it was never uploaded, or its two hours have \
         passed. For `check` with a ClusterConfiguration this is a warning."
        => "Run `kubeadm-etcd upload-certs --from-cluster` on a control-plane node. kubeadm's \
            own advice leaves out `--config`.";
    SECRET_EXPIRING = Warning "secret-expiring":
        "The Secret expires in less than ten minutes, or has expired and will soon be deleted."
        => "Upload again before the next join.";
    SECRET_WITHOUT_CONFIG = Error "secret-uploaded-without-config":
        "The Secret has a local etcd's entries, and the cluster's etcd is external. That is what \
         `kubeadm init phase upload-certs` writes without `--config`."
        => "Run `kubeadm-etcd upload-certs --from-cluster` on a control-plane node.";
    SECRET_INCOMPLETE = Error "secret-incomplete":
        "A value of the Secret is absent or empty. kubeadm uploads an empty value for a file \
         that it does not find."
        => "Upload again from a node that has every file.";
    SECRET_DAMAGED = Error "secret-damaged":
        "The key decrypts only some of the Secret's values, so the others were changed after the \
         upload."
        => "Upload again.";
    SECRET_UNUSABLE = Error "secret-unusable":
        "The Secret is complete, and a node that had its files would not work. They may have \
         expired, or etcd's CA or the encryption keys may have changed since the upload."
        => "Upload again from a control-plane node that works.";
    RBAC = Error "join-rbac-missing":
        "The join token may not read the Secret or the ConfigMap: a Role or RoleBinding is \
         missing, or the token is not in kubeadm's node group."
        => "Run the command in the message on a control-plane node; it restores the Role and \
            its binding.";
    TOKEN_EXPIRED = Error "join-token-expired":
        "The cluster does not know the token: it has expired, was deleted, or belongs to \
         another cluster."
        => "Make a new one with `kubeadm token create`.";
    TOKEN_UNSIGNED = Error "join-token-unsigned":
        "`cluster-info` got no signature for the token within the discovery timeout. The \
         controller manager is down, is waiting for its lease or lacks `bootstrapsigner`, or \
         the token lacks the usage `signing`. Without a CA hash, an expired token looks the \
         same."
        => "Start the controller manager, or raise `timeouts.discovery`. `kubeadm token list` \
            shows the usages.";
    TOKEN_WRONG = Error "join-token-wrong":
        "The cluster knows the token's ID, but the part after the dot is wrong."
        => "Copy the token again, or make a new one with `kubeadm token create`.";
    NO_PIN = Error "discovery-no-pin":
        "Token discovery was asked for without a hash of the cluster's CA."
        => "Give the hash, or accept the risk with \
            `--discovery-token-unsafe-skip-ca-verification` or `unsafeSkipCAVerification`.";
    PIN_MISMATCH = Error "discovery-pin-mismatch":
        "The CA that the server published does not have the pinned hash. The token was not sent."
        => "Take the hash from `kubeadm token create --print-join-command`, and check that the \
            address is your cluster's.";
    CLUSTER_INFO = Error "discovery-cluster-info":
        "The `cluster-info` ConfigMap in `kube-public` is missing, malformed or closed to \
         anonymous callers."
        => "Run `kubeadm init phase bootstrap-token --config FILE`, or discover by file.";
    FILE_DIFFERS = Error "file-differs":
        "A file that would be written already exists with other content, often from an earlier \
         cluster."
        => "Pass `--force` to replace it and keep a backup.";
    DRIFT = Warning "etcd-settings-drift":
        "The config file, the `kubeadm-config` ConfigMap and the API server's manifest do not \
         have the same etcd endpoints, files, mounts and storage flags. `kubeadm upgrade` \
         rewrites the manifest from the ConfigMap, which reverts edits made by hand. It is an \
         error if the ConfigMap's etcd is local. With `--kubernetes-version`, it is also an \
         error if the API server would no longer find its data."
        => "For endpoints and files, run `kubeadm-etcd sync-endpoints` on each control-plane \
            node. Put flags and mounts into the ConfigMap's `apiServer`.";
    MANIFEST = Error "manifest-unusable":
        "The API server's manifest is missing, has no `--etcd-servers`, or cannot take the new \
         settings without a change to its volumes."
        => "Write it again with `kubeadm init phase control-plane apiserver --config FILE`.";
    OTHER_CLUSTER = Error "sync-other-cluster":
        "The new endpoints belong to another etcd cluster than the current ones, or may do so. \
         The API server would no longer find any object."
        => "Correct the endpoints. After a restore or a migration, pass `--allow \
            sync-other-cluster`.";
    RENEW_NEEDS_CA = Error "renew-needs-ca-key":
        "The certificate's CA key is not on this node, so it cannot be renewed here."
        => "Pass `--etcd-ca-key PATH` for the etcd client certificate, or use `--csr-dir` and \
            then `--signed`.";
}
