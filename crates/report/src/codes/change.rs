//! Codes for the cluster directory and for changes to a running cluster.

codes! {
    DIRECTORY_INVALID = Error "folder-invalid":
        "A file of the cluster directory is damaged, or says something that contradicts the \
         rest of the directory."
        => "Correct the marked line, or restore the file from `backups/` or from the member's \
            host.";
    DIRECTORY_TOO_NEW = Error "folder-too-new":
        "A later release of kubeadm-etcd wrote this cluster directory, in a format that this \
         one does not know."
        => "Use that release or a newer one.";
    DIRECTORY_CONFLICT = Error "folder-conflict":
        "The cluster directory already holds something other than what you asked for, and is \
         never overwritten. It is a warning if only the options differ from those of the first \
         run."
        => "Use `members add`, `remove`, `renew` or `rotate-ca` to change the cluster, or name \
            an empty directory.";
    CA_KEY_MISSING = Error "folder-ca-keyless":
        "The change needs new certificates, and the cluster directory has the CA's certificate \
         without its key."
        => "Pass `--csr-dir` or `--sign-with`, or put the key at `ca/ca.key`. If it is lost, \
            move to a new CA with `members rotate-ca`.";
    AWAITING = Warning "change-awaiting-signatures":
        "The change needs certificates from a CA whose key is elsewhere. All its requests are \
         in `--csr-dir`, and nothing else was changed."
        => "Have each `NAME.csr` signed, save the result as `NAME.crt` beside it, and run the \
            same command again.";
    SIGNER_FAILED = Error "change-signer-failed":
        "The `--sign-with` program failed, or did not finish within five minutes. Nothing was changed."
        => "Read the program's output above the report, fix it, and run the same command again.";
    UPGRADE_PATH = Error "upgrade-path":
        "etcd does not support this upgrade: it skips a minor release, is a downgrade, or starts \
         from a patch release that is too old, or the cluster has v2 data or auth. It is a \
         warning if the cluster only may have v2 data."
        => "First do the step that the message names.";
    LAST_MEMBER = Note "upgrade-last-member":
        "One member stays on the old release. When it is upgraded too, or is removed, the \
         cluster's version rises. After that, you can go back with etcd's own downgrade from \
         3.6, and with older releases only by restoring a snapshot. It is an error if a removal \
         or a repair would remove that member."
        => "Run `members upgrade --finish` to continue, or `members upgrade --undo` to go back.";
    NOT_COMPARED = Error "change-not-compared":
        "Before `members replace` discards one member's data, it compares the data of the \
         others. One of them gave no hash that can be compared, so it is not certain that you \
         named the right member."
        => "Run the command again. If etcd's auth is on, pass `--user root`.";
    NO_RETURN = Error "change-no-return":
        "It is too late for `--undo`: the cluster has moved to etcd 3.5, a member has \
         certificates from the new CA, or a stacked member has been removed."
        => "Run the command without `--undo`. After an upgrade, the snapshot in `snapshots/` has \
            the earlier data.";
    DIRECTORY_MISMATCH = Error "folder-mismatch":
        "The running cluster is not the one that the directory describes: it has other members \
         or peer URLs, or its members belong to different clusters."
        => "Remove an unwanted member with `members remove`, or read the members again with \
            `members adopt --refresh`.";
    DIRECTORY_OUT_OF_DATE = Error "folder-out-of-date":
        "The cluster was changed after this copy of the directory was last used: from another \
         copy, by hand, or by a restore. A change from this copy would undo that, or act on a \
         member that has since been replaced."
        => "Use the newer copy. If there is none, read the members again with `members adopt \
            --refresh`.";
    IN_PROGRESS = Error "change-in-progress":
        "Someone else is changing this cluster, from another copy of its directory."
        => "Wait for that run, then use its directory. The lock of a run that was killed expires \
            by itself.";
    SSH_FAILED = Error "ssh-failed":
        "`ssh` could not log in to a host, `sudo -n` was refused there, or a command on the host \
         failed."
        => "Make `ssh HOST sudo -n true` work without a prompt. Ports, keys and jump hosts \
            belong in `~/.ssh/config`.";
    NO_FORWARDING = Error "ssh-no-forwarding":
        "With `--ssh`, calls to etcd and to the API servers go through the host. That host's \
         sshd does not forward connections, and this machine cannot reach the port by itself. \
         So nothing is known about the server."
        => "Set `AllowTcpForwarding local` in the host's `sshd_config`, and remove any \
            `no-port-forwarding` or `restrict` from your key in `authorized_keys`.";
    SHARED_FILE = Error "change-shared-file":
        "The change would replace a CA or a certificate that something else also uses, and that \
         would stop working. This can be another etcd on the same host or behind the same API \
         server, or another flag of the API server."
        => "Give it files of its own first, as the message says.";
    CONTROL_PLANE_UNSEEN = Error "repair-api-server-unseen":
        "A repair leaves members out. If their hosts come back, they can form the old cluster \
         again, and an API server that still calls them would write to two clusters. There is an \
         API server or a load balancer from which this command cannot remove them."
        => "Name the control planes with `--control-plane`. Or remove the members from each list \
            yourself, and then pass `--allow repair-api-server-unseen`.";
    HOST_OCCUPIED = Error "host-occupied":
        "Another etcd than the expected member runs on the host, or has its data there. It is \
         not overwritten, and not stopped. It is a warning if the member was still removed from \
         the cluster."
        => "Check the host's address. If that etcd is not needed, stop it and move its data \
            directory away.";
    HOST_CHANGED = Error "host-changed":
        "A file on a member's host is not one that this directory has written or read, so \
         installing would undo an edit."
        => "Copy the edit into the directory with `members adopt --refresh`, or overwrite it \
            with `--allow host-changed`.";
    HOST_UNFIT = Error "host-unfit":
        "The host lacks what the member needs, or the member's own files cannot be edited as \
         the change needs."
        => "Install what the message names, or make that edit by hand and run `members adopt \
            --refresh`.";
    API_SERVER_BEHIND = Error "change-api-server-behind":
        "After `--finish`, one of the directory's API servers would lose access to etcd. It \
         still calls etcd over http, lacks the new CA or a client certificate from it, or has \
         not been restarted since it got them."
        => "Run the command without `--finish` and with `--ssh`, which updates the API servers.";
    API_SERVER_LOST = Error "change-api-server-lost":
        "An API server's new etcd settings do not work, or it did not get ready with them \
         within `--wait`. The message says whether it is back on its previous ones. No other \
         API server was touched after it."
        => "Run `kubeadm-etcd check --ssh HOST`, fix the cause, and run the same command again.";
    SECRET_STALE = Warning "change-secret-stale":
        "The `kubeadm-certs` Secret still holds the etcd files from before the change, and a \
         control plane that joins would get those. It cannot be updated without its certificate \
         key."
        => "Before the next join, run `kubeadm-etcd upload-certs` on a control-plane node.";
    ADOPT_UNSUPPORTED = Error "adopt-unsupported":
        "The members use something that a cluster directory cannot hold, such as self-made \
         certificates, or a member's file was not given."
        => "Give one file for each member, and change the named setting by hand first.";
    ADOPT_HANDOVER = Note "adopt-handover":
        "An adopted member keeps its own layout. It moves to the directory's unit only if an \
         `--apply` program installs `etcd.env` and `etcd.service`, or at the next change if its \
         own files could not be kept."
        => "Use `--ssh`, or have the `--apply` program install what is under `MEMBER_FILES`.";
    MEMBER_DOWN = Error "change-member-down":
        "A voting member is not healthy, so stopping another one could lose the quorum. No step \
         was started. It is a warning for a member that a repair leaves out."
        => "Start it. If its data or its host is lost, run `members replace` or `members \
            remove`, and without a quorum, `members recover`.";
    QUORUM = Error "change-quorum":
        "The step could leave the cluster without a quorum. It restarts one of only one or two \
         members, removes the last member, or stops or removes a member while too few others are \
         healthy. It is a warning if the cluster will then survive no failure."
        => "Grow to three members first, or pass `--accept-pause` to let writes stop during \
            each restart.";
    NOT_CONFIRMED = Error "change-not-confirmed":
        "The plan was shown, and the answer was not yes. Nothing was changed."
        => "Answer `y`, or pass `--yes`.";
    OUT_OF_ORDER = Error "change-out-of-order":
        "Another change must come first: one is half done, `--finish` has nothing to finish, or \
         the cluster has no TLS."
        => "Run the command that the message names. `--undo` rolls back a step that is half done.";
    NO_SUCH_MEMBER = Error "change-no-such-member":
        "Neither the cluster directory nor the running cluster has a member of this name or ID."
        => "Use a name that `members status` shows.";
    SNAPSHOT_FAILED = Error "change-snapshot-failed":
        "No snapshot with a correct checksum could be saved, so no step was started."
        => "If etcd's auth is on, pass `--user` with the root role. Otherwise read etcd's log.";
    CALL_FAILED = Error "change-call-failed":
        "etcd refused a change to its members or its leader, or did not make it within `--wait`."
        => "Correct what etcd's answer names, then run the same command again.";
    APPLY_FAILED = Error "change-apply-failed":
        "The `--apply` program failed or did not finish within `--wait`. The step was rolled \
         back. It is a warning when the program could not stop a member that has already left \
         the cluster."
        => "Read the program's output above the report, fix it, and run the same command again.";
    MEMBER_LOST = Error "change-member-lost":
        "A member did not become healthy with its new files within `--wait`. The step was rolled back, \
         and the message says whether the member then returned."
        => "Read etcd's log on its host, fix the cause, and run the same command again.";
}
