//! Codes for the cluster folder and for changes to a running cluster.

codes! {
    FOLDER_INVALID = Error "folder-invalid":
        "A file of the cluster folder is damaged, or says something that contradicts the rest of the folder."
        => "Mend the marked line, or restore the file from `backups/` or from the member's host.";
    FOLDER_TOO_NEW = Error "folder-too-new":
        "A later release of kubeadm-etcd wrote this cluster folder, in a format that this one does not know."
        => "Use that release or a newer one.";
    FOLDER_CONFLICT = Error "folder-conflict":
        "The cluster folder already holds something other than what was asked for, and what exists is never \
         overwritten. Options that differ from the first run's are a warning."
        => "Use `members add`, `remove`, `renew` or `rotate-ca` to change the cluster, or name an empty folder.";
    CA_KEY_MISSING = Error "folder-ca-keyless":
        "The change needs new certificates, and the cluster folder has the CA's certificate without its key."
        => "Put the key at `ca/ca.key`. If it is lost, move to a new CA with `members rotate-ca`.";
}
