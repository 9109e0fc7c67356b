//! Codes about control-plane nodes that run.

codes! {
    DOWN = Error "api-server-down":
        "This node has the API server's manifest, and the API server does not answer. The finding \
         quotes the last fatal line of the Pod's log, or of the kubelet's if the Pod has none."
        => "Fix the other errors first, and then what the quoted line names. The kubelet starts \
            the API server again within five minutes.";
    UNREADY = Error "api-server-unready":
        "The API server runs, and some of its own `/readyz` checks fail. A load balancer sends it \
         no requests."
        => "Fix the other errors first. If it has only just started, run the command again. \
            Otherwise read its log.";
    STALE = Error "api-server-stale":
        "The API server uses outdated state: a cache from before etcd was restored, token keys \
         that are no longer in its files, or the expired certificate that it made for itself at \
         its start. It is a warning if that certificate expires within 30 days."
        => "Restart the API server on every node that has this finding. After a restore, restart \
            the controller manager, the scheduler and the kubelets too.";
    CLIENT_REFUSED = Error "api-client-refused":
        "The API server was called with one of the node's client certificates. It did not accept \
         it, or denied it a right that its holder needs. It is a warning for `admin.conf` and the \
         kubelet client certificate, since the node works without them."
        => "Compare the certificate's subject with kubeadm's. If it is the same, look at \
            `--client-ca-file`, `--authorization-mode` and the ClusterRoleBindings.";
    NO_SERVER = Warning "kubeconfig-server-down":
        "The node's own API server works, and the server in one of its kubeconfigs does not \
         answer. That is often an old address of the node, or a load balancer that is down."
        => "Correct `server` in the kubeconfig, or fix the load balancer.";
    COMPONENT_DOWN = Error "component-down":
        "The controller manager or the scheduler has a manifest and does not run. The finding \
         quotes the last fatal line of its log. Without such a line it is a warning."
        => "Fix what the quoted line names. The kubelet starts it again within five minutes.";
    COMPONENT_STALE = Warning "component-not-restarted":
        "The kubelet, the controller manager or the scheduler reads its kubeconfig only at its \
         start, and the file has changed since. It stops working when the earlier certificate \
         expires, although every file is valid."
        => "Restart it. `kubeadm-etcd renew --restart` does that as part of a renewal.";
    MANIFEST_COPY = Error "pod-manifest-copy":
        "Two files in the kubelet's directory of static Pods describe the same Pod. The kubelet \
         reads every file whose name does not start with a dot, a backup too, and may run either."
        => "Move the copy out of the directory.";
    IDENTITY = Error "cluster-identity":
        "etcd holds a cluster, and this node lacks that cluster's CA or service account key, or \
         has another. With it, the node would refuse the cluster's kubeconfigs or tokens."
        => "Copy `ca.crt`, `ca.key`, `sa.key` and `sa.pub` from a control-plane node or a backup. \
            For a new cluster, set another `etcd-prefix`.";
    PREFIX_IN_USE = Error "etcd-prefix-in-use":
        "The API servers of another cluster are running on the same keys of this etcd. Two \
         clusters under one prefix overwrite each other's objects."
        => "Give the new cluster a prefix of its own, with `etcd-prefix` in `apiServer.extraArgs`. \
            To add a node to that cluster, use `kubeadm join`.";
    NODES_DIFFER = Error "nodes-differ":
        "Two control-plane nodes differ in something that must be the same: the CA, the service \
         account keys, the encryption keys, the etcd cluster or its prefix. Requests then fail \
         on one node and work on the other. It is a warning if they differ in something else \
         that clients can notice."
        => "Copy the file or the flag from the node that works, and restart the other's API server.";
    RESTART_FAILED = Error "renew-restart-failed":
        "After `renew --restart`, a component did not come back within `--wait`. The node has its \
         previous certificates again, unless they had expired. Later nodes were not touched."
        => "Run `kubeadm-etcd check` on that node, fix what it names, and run the command again.";
}
