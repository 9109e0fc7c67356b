//! Codes for snapshots and for repairs.

codes! {
    DAMAGED = Error "snapshot-damaged":
        "The file is truncated, does not match its SHA-256, or is not an etcd database. Nothing \
         is restored from it."
        => "Fetch it again, or use an older one.";
    UNVERIFIED = Error "snapshot-unverified":
        "The file has no checksum, like a copy of `member/snap/db`. Such a copy can lack \
         acknowledged writes, which were only in the log."
        => "Prefer a snapshot, or `members recover` while the member's data directory exists. \
            Otherwise pass `--allow snapshot-unverified`.";
    ENCRYPTED = Error "snapshot-encrypted":
        "The snapshot is encrypted with age, and none of the identities given opens it."
        => "Pass `--identity FILE`, with the key of a recipient that it was saved for.";
    METADATA = Warning "snapshot-metadata":
        "The `.json` file beside a snapshot cannot be read, or describes another snapshot. It \
         is not used."
        => "Fetch it again with its snapshot, or move it away.";
    FOREIGN = Error "snapshot-foreign":
        "The snapshot is from another cluster than the directory's. The cluster ID in its \
         metadata shows that, or else its members' IDs and addresses."
        => "Name the right file or directory. To move that cluster's data here, pass `--allow \
            snapshot-foreign`.";
    STALE = Error "snapshot-stale":
        "The directory has no snapshot that is younger than `--max-age`."
        => "Read the log of the job that saves them, and run `kubeadm-etcd snapshot save` now.";
    SETBACK = Error "snapshot-setback":
        "Between two snapshots of one cluster, its revision went back or more than half of its \
         keys were lost. That happens when members restart on empty disks. The new snapshot is \
         saved, and none from before the loss is pruned."
        => "Restore the last snapshot from before the loss. If the loss was intended, run \
            `snapshot save` once with `--allow snapshot-setback`.";
    NOT_SAVED = Error "snapshot-not-saved":
        "No member provided a complete snapshot, or the file already exists. No file was left, \
         and none was pruned."
        => "If etcd's auth is on, pass `--user` with the root role. Otherwise correct what the \
            message names.";
        PLAIN = Note "snapshot-plain":
        "The cluster directory holds a snapshot that is not encrypted, as release 0.1.0 saved \
         them. It still restores. Anyone who can read it can read every Secret."
        => "Remove it if you no longer need it, or run `kubeadm-etcd members encrypt`.";
    NO_PKI = Error "backup-no-pki":
        "The backup's PKI archive could not be made or is not there. Without it, a new control \
         plane cannot get the cluster's CAs and keys."
        => "Save with `--with-pki` on a control-plane node, or with `--ssh HOST`. Keep the \
            `.pki.tar.age` file beside its snapshot.";
    INCOMPLETE = Warning "backup-incomplete":
        "The PKI archive lacks something that a new control plane needs, such as a key that the \
         node does not have."
        => "Keep what the message names in another safe place.";
    MISMATCH = Error "backup-mismatch":
        "The PKI archive does not match the snapshot: its CA is not the cluster's, or its keys \
         cannot decrypt a stored value. A control plane that is made from it would not work."
        => "Run `kubeadm-etcd check` on the node that it came from, and save a new backup.";
    NOT_RESTORED = Warning "backup-etcd-empty":
        "`prepare --from-backup` found no Kubernetes cluster in etcd. `kubeadm init` would start \
         an empty cluster with the old keys."
        => "Run `members restore` with the snapshot before `kubeadm init`.";
    NO_OBJECT = Error "object-not-found":
        "The snapshot has no object with that resource, name and namespace."
        => "List what it has with `snapshot objects`, or use an older snapshot.";
    OBJECT_FAILED = Error "object-not-restored":
        "An object cannot be read from the snapshot, or the API server refuses it. The message \
         has the reason."
        => "Fix the cause, and run the same command again. It creates only what is still missing.";
    VOLUME_LOST = Warning "object-volume-lost":
        "A restored PersistentVolumeClaim cannot get its volume back. A snapshot holds the \
         objects, and not the data on a volume."
        => "Restore the volume's data from a backup of the storage.";
    PROGRAM = Error "repair-program":
        "A restore runs `etcdutl`, and a recovery also `etcd`: those of the member's host, or \
         else those on this machine's PATH. One is missing, is of another minor release than \
         the members, or failed."
        => "Install both on the host or on this machine, from the release that the members run. \
            etcdutl must be 3.5.10 or later.";
    CHOICE = Error "repair-choice":
        "The members hold different data, and each copy lacks some writes. The newest copy may \
         be damaged, two copies may disagree, or wiped members may have formed a quorum. You \
         must choose the data to keep."
        => "Name the member with `members recover --from NAME`. The other copies are moved \
            aside, and not deleted.";
    NO_SURVIVOR = Error "repair-no-survivor":
        "No host that can be reached has usable data of this cluster, or the best is older than \
         what the directory has seen."
        => "Bring back a host that has the data, or use `members restore` with a snapshot.";
}
