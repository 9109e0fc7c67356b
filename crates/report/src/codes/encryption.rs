//! Codes about encryption at rest.

codes! {
    CONFIG = Error "encryption-config":
        "The file that `--encryption-provider-config` names is missing, or the API server \
         refuses what it holds, and stops. Its lines are never quoted, since they hold keys."
        => "Copy the file from a control-plane node that works, or correct the place that is \
            named. Do not make new keys for a cluster that has data.";
    KEY_MISSING = Error "encryption-key-missing":
        "etcd holds objects that no provider of this API server reads: their key was removed, \
         this node has no provider config, or they are not encrypted and `identity` is not \
         listed. One such object fails every list of its resource, with `no matching prefix \
         found`, `no matching key was found` or `identity transformer tried to read encrypted \
         data`."
        => "List the provider or key again, after the first one. Remove it only when every \
            object has been rewritten, as by `kubectl get secrets -A -o json | kubectl replace \
            -f -`.";
    KEY_WRONG = Error "encryption-key-wrong":
        "A key has the name that the stored objects use, but its secret cannot decrypt them. \
         Usually each control-plane node has made a key of its own. The API server reports \
         `invalid padding on input` or `message authentication failed`."
        => "Add the secret that wrote them, from another control-plane node or a backup. Two \
            keys may have one name.";
}
