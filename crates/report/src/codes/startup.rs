//! Codes about why a stopped member does not start, or does not join.

codes! {
    DATA_LOST = Error "member-data-lost":
        "This member has run before, but its data directory has no log. etcd exits with `has \
         already been bootstrapped`, or with `tocommit is out of range`. If it does join, it has \
         lost its votes and the writes that it acknowledged."
        => "If the data is only elsewhere or not mounted, put it back. Otherwise run \
            `kubeadm-etcd members replace`.";
    DATA_INCOMPLETE = Error "member-data-incomplete":
        "The write-ahead log, its snapshots and the database do not match: one is missing, or \
         older than the others. A power loss, a full disk or a partial copy causes this."
        => "Run `kubeadm-etcd members replace` while the others have a quorum, `members \
            recover` without one, and `members restore` if this was the only copy. Each moves \
            the data aside, and deletes nothing.";
    DATA_DAMAGED = Error "member-data-damaged":
        "A record of the write-ahead log fails its checksum, or the database is truncated or has \
         a broken page. A last record that was only partly written is no fault: etcd repairs \
         that."
        => "Check the disk. Then continue as for `member-data-incomplete`.";
    DATA_FOREIGN = Error "member-data-foreign":
        "The data directory holds the data of another cluster or another member. With data in \
         place etcd ignores every `initial-` setting, so it is refused with `cluster ID \
         mismatch`, stays alone, or runs under the other's ID."
        => "Point `data-dir` at this member's own data, or run `kubeadm-etcd members replace`, \
            which moves the data aside.";
    DATA_RELEASE = Error "member-data-release":
        "The data or the running cluster is from a newer release than this etcd, or the data \
         holds v2 keys that it no longer accepts. It is a warning where the files do not say \
         which release runs."
        => "Run the release that wrote the data. Pass `--etcd-version` to say which one runs.";
    DATA_LOCKED = Error "member-data-locked":
        "Another process holds the member's database, and does not listen on the member's ports. \
         A second etcd waits for that lock forever."
        => "Stop the other etcd, or give each its own data directory.";
    DATA_DIRECTORY = Error "member-data-folder":
        "The data directory is a file, or holds a `proxy` directory, with which etcd starts as \
         a v2 proxy or not at all. It is a warning if the directory has no data while a \
         directory next to it does, since etcd then starts empty."
        => "Correct `data-dir`, or move the file or the `proxy` directory away.";
    DISK = Error "member-disk":
        "The data's file system is read-only or full. Each file of the write-ahead log needs 64 \
         MB at once. With less space, a member that has a log starts and fails later, which is a \
         warning."
        => "Free some space, or mount it for writing. Delete nothing under `member/`.";
    JOIN = Error "member-join":
        "A member without data cannot join its cluster: its `initial-cluster` is not the \
         cluster's list (`member count is unequal`), its `initial-cluster-state` or token is \
         wrong, or none of the peers that it lists answers."
        => "Use the values that the finding gives, which are those that `etcdctl member add` \
            prints.";
    ADDRESS_FOREIGN = Error "member-address-foreign":
        "A listen URL has an address that the member's host does not have, and etcd exits with \
         `cannot assign requested address`. A changed address, a copied file or a cloud's public \
         address causes this."
        => "Listen on an address of the host, or on `0.0.0.0`. Only the advertised URLs may \
            have another.";
    PORT_TAKEN = Error "member-port-taken":
        "Another process listens on a port of the stopped member, and etcd exits with `address \
         already in use`. This is often the distribution's own etcd service."
        => "Stop that process, which `ss -ltnp` names, or use another port.";
    PORT_PRIVILEGED = Error "member-port-privileged":
        "etcd does not run as root, but must listen on a port that only root may use. This is a \
         warning unless the member is down, since the program's file may have the capability."
        => "Use a port from 1024 up, or set `AmbientCapabilities=CAP_NET_BIND_SERVICE` in the \
            unit.";
    EXITED = Error "member-exited":
        "This is the last fatal line in a stopped member's log, and it matches no other code. It \
         is a note if another cause was found, and a warning unless the member is known to be \
         down."
        => "Fix what the line says, and start the member.";
}
