//! Codes about a kubeadm config file.

codes! {
    TEMPLATE = Error "config-template":
        "The file still holds `{{ }}`, `{% %}`, `${VAR}` or a `<placeholder>`. kubeadm expands \
         none of them."
        => "Render the template, and check the result.";
    DOCUMENT = Error "config-document":
        "A YAML document lacks `kind` or `apiVersion`, has a kind that kubeadm does not know, \
         appears twice, or holds only comments; or the file has no kubeadm document at all."
        => "Give each document its header, and keep one of each kind. A comment above the first \
            `---` counts as a document.";
    FOREIGN_DOCUMENT = Warning "config-foreign-document":
        "The file holds a document that is neither kubeadm's, the kubelet's nor kube-proxy's. \
         kubeadm ignores it."
        => "Move it to a file of its own.";
    API_VERSION = Error "config-api-version":
        "The `apiVersion` is not one of kubeadm's, or was removed from your release. It is a \
         warning if it was added in a later release."
        => "Use `kubeadm.k8s.io/v1beta4` from Kubernetes 1.31, and `v1beta3` from 1.22 to 1.36.";
    API_OBSOLETE = Note "config-api-obsolete":
        "Current releases of kubeadm no longer read this API version. kubeadm-etcd does."
        => "Convert the file with `kubeadm config migrate`, using a kubeadm that reads both \
            versions.";
    RELEASE_UNKNOWN = Note "release-unknown":
        "This version of kubeadm-etcd does not know that release of Kubernetes or etcd. It uses \
         the rules of the nearest release that it knows, and can miss what has changed since."
        => "Read that release's notes, or use a newer kubeadm-etcd.";
    UPGRADE_SKEW = Error "upgrade-skips-release":
        "`--kubernetes-version` is more than one minor release from the config's \
         `kubernetesVersion`. kubeadm refuses that."
        => "Upgrade one minor release at a time, and check each step.";
    EMBEDDED = Note "config-embedded":
        "The config was found in a file that kubeadm does not read itself: an object of Cluster \
         API, kind's patches, a `List`, or a fragment with no header. What the other program \
         adds or changes is not checked. It is a warning for a second cluster's config in the \
         same file, which is not checked at all."
        => "Check the file that kubeadm gets too, on the node.";
    NO_ENDPOINT = Warning "config-no-control-plane-endpoint":
        "A `certificateKey` or a control-plane JoinConfiguration shows that you plan several \
         control-plane nodes, and there is no `controlPlaneEndpoint`. `kubeadm init` works, and \
         every such join then fails."
        => "Set `controlPlaneEndpoint` before `kubeadm init`. If you add it later, you need new \
            certificates and kubeconfigs.";
    TYPE = Error "config-type":
        "A value has the wrong type, such as a string where a list belongs. In YAML, `no` and \
         `1.30` are strings only in quotes."
        => "Write the value in the form that the message names.";
    VALUE = Error "config-value":
        "kubeadm would refuse this value, or needs one that it cannot find by itself."
        => "Correct the value as the message says.";
    UNKNOWN_KEY = Warning "config-unknown-key":
        "This API version has no such key. `kubeadm init` warns and continues without it."
        => "Correct its spelling or indentation, or remove it.";
    DUPLICATE_KEY = Warning "config-duplicate-key":
        "A key appears twice in one map, and the last one wins. It is an error for `kind` and \
         for the etcd settings."
        => "Merge the two, or put `---` between two documents.";
    ETCD_KEY = Error "config-etcd-key":
        "A key of the etcd section has the wrong case, spelling or indentation. kubeadm ignores it, and without `etcd.external` it sets up a local etcd instead."
        => "Write the key that the message names, under `etcd.external` of the \
            ClusterConfiguration.";
    ETCD_INVALID = Error "config-etcd-invalid":
        "The etcd section cannot work: it is both local and external, has no endpoints, or has \
         only some of its files."
        => "Keep `external` alone, with endpoints, and with all three files, `caFile` alone or \
            none.";
    ETCD_OVERRIDE = Warning "config-etcd-override":
        "`apiServer.extraArgs` or a patch changes a flag that `etcd.external` sets. The API \
         server follows the flag, and so do these checks; kubeadm's preflight, mounts and joins \
         follow the section."
        => "Keep the value in `etcd.external` only.";
    ENDPOINT = Error "config-endpoint":
        "An endpoint is not a URL that works: no scheme, no host, IPv6 without brackets, a \
         query, or http with certificate files."
        => "Write `https://HOST:PORT`, one a list item.";
    ENDPOINT_PORT = Warning "config-endpoint-no-port":
        "An endpoint has no port, so the API server cannot connect to it. It is an error if no \
         endpoint has one."
        => "Add the client port, usually 2379.";
    ENDPOINT_PLACEHOLDER = Warning "config-endpoint-placeholder":
        "An endpoint's host is written like a variable, such as `ETCD_0_IP`."
        => "Put the member's name or address there.";
    ENDPOINT_DUPLICATE = Warning "config-endpoint-duplicate":
        "An endpoint is listed twice, often where another member was meant."
        => "List each member once.";
    HTTP_ENDPOINTS = Warning "config-http-endpoints":
        "`httpEndpoints` tells a newer kubeadm where to read `/version`. kubeadm 1.34.3 and \
         earlier do not know the field."
        => "Use a kubeadm that has the field, or remove it.";
    LOCAL_ETCD = Note "config-local-etcd":
        "The config has no `etcd.external`, so kubeadm runs etcd on this node, and its \
         certificates are made here too."
        => "Nothing, if that is intended. Otherwise add `etcd.external`.";
    WORKER_JOIN = Note "config-worker-join":
        "The JoinConfiguration has no `controlPlane`. A worker needs no certificates from here, \
         and never talks to etcd."
        => "Nothing, if that is intended. Otherwise add `controlPlane`.";
}
