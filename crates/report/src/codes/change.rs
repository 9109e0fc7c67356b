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
        "The cluster directory already holds something other than what was asked for, and what \
         exists is never overwritten. Options that differ from the first run's are a warning."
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
        "The `--sign-with` program failed, or did not end within five minutes. Nothing was changed."
        => "Read the program's output above the report, fix it, and run the same command again.";
    UPGRADE_PATH = Error "upgrade-path":
        "etcd does not support this upgrade: it skips a minor release, goes back, \
         starts from too early a patch release, or meets v2 data or auth. It is a warning where \
         v2 data cannot be ruled out."
        => "Take the step that the message names first.";
    LAST_MEMBER = Note "upgrade-last-member":
        "One member stays on the old release. Once it is upgraded too, or leaves, the cluster's \
         version rises. From 3.6, etcd's own downgrade leads back from there, and before that \
         only a snapshot. It is an error where a removal or a repair would take out that \
         member."
        => "Run `members upgrade --finish` to continue, or `members upgrade --undo` to go back.";
    NOT_COMPARED = Error "change-not-compared":
        "Before `members replace` gives up one member's data, it compares the data of the \
         others. One of them gave no hash, or one that cannot be compared, so nothing shows \
         that the right member was named."
        => "Run the command again. If etcd's auth is on, pass `--user root`.";
    NO_RETURN = Error "change-no-return":
        "`--undo` comes too late: the cluster has moved to etcd 3.5, a member has certificates \
         from the new CA, or a stacked member has been removed."
        => "Run the command without `--undo`. After an upgrade, the snapshot in `snapshots/` has \
            the earlier data.";
    DIRECTORY_MISMATCH = Error "folder-mismatch":
        "The running cluster is not the one that the directory describes: it has other members \
         or peer URLs, or its members belong to different clusters."
        => "Take out a stray member with `members remove`, or read the members again with \
            `members adopt --refresh`.";
    DIRECTORY_OUT_OF_DATE = Error "folder-out-of-date":
        "The cluster was changed after this copy of the directory was last used: from another \
         copy, by hand, or by a restore. A change from this copy would undo that, or act on a \
         member that has since been replaced."
        => "Use the newer copy. If there is none, read the members again with `members adopt \
            --refresh`.";
    IN_PROGRESS = Error "change-in-progress":
        "Someone else is changing this cluster, from another copy of its directory."
        => "Wait for that run, then use its directory. The lock of a run that was killed ends \
            by itself.";
    SSH_FAILED = Error "ssh-failed":
        "`ssh` gave no shell on a host, `sudo -n` was refused there, or a command on the host \
         failed."
        => "Make `ssh HOST sudo -n true` work without a question. Ports, keys and jump hosts \
            belong in `~/.ssh/config`.";
    NO_FORWARDING = Error "ssh-no-forwarding":
        "With `--ssh`, calls to etcd and to the API servers go through the host. That host's \
         sshd does not forward connections, and this machine cannot reach the port by itself. \
         So nothing is known about the server."
        => "Set `AllowTcpForwarding local` in the host's `sshd_config`, and remove any \
            `no-port-forwarding` or `restrict` from your key in `authorized_keys`.";
    SHARED_FILE = Error "change-shared-file":
        "The change would replace a CA or a certificate that something else uses too: another \
         etcd on the same host or behind the same API server, or another flag of the API \
         server. That other user would stop working."
        => "Give it files of its own first, as the message says.";
    CONTROL_PLANE_UNSEEN = Error "repair-api-server-unseen":
        "A repair leaves members out. If their hosts come back, they can form the old cluster \
         again, and an API server that still calls them would write to two clusters. This \
         command cannot take them off the list of some API server or load balancer."
        => "Name the control planes with `--control-plane`. Or take the members off each list \
            yourself, and then pass `--allow repair-api-server-unseen`.";
    HOST_OCCUPIED = Error "host-occupied":
        "An etcd that is not the member meant runs on the host, or has its data there. Nothing \
         is installed over it, and it is not stopped. It is a warning when the member has been \
         removed from the cluster all the same."
        => "Check the host's address. If that etcd is not needed, stop it and move its data \
            directory away.";
    HOST_CHANGED = Error "host-changed":
        "A file on a member's host is not one that this directory has written or read, so \
         installing would undo an edit."
        => "Take the edit into the directory with `members adopt --refresh`, or overwrite it \
            with `--allow host-changed`.";
    HOST_UNFIT = Error "host-unfit":
        "The host lacks what the member needs, or the member's own files cannot be edited as \
         the change needs."
        => "Install what the message names, or make that edit by hand and run `members adopt \
            --refresh`.";
    API_SERVER_BEHIND = Error "change-api-server-behind":
        "`--finish` would cut off one of the directory's API servers: it still calls etcd over \
         http, lacks the new CA or a client certificate from it, or has not been restarted \
         since it got them."
        => "Run the command without `--finish` and with `--ssh`, which moves the API servers.";
    API_SERVER_LOST = Error "change-api-server-lost":
        "An API server's new etcd settings do not work, or it did not get ready with them \
         within `--wait`. The message says whether it is back on its previous ones. No other \
         API server was touched after it."
        => "Run `kubeadm-etcd check --ssh HOST`, fix the cause, and run the same command again.";
    SECRET_STALE = Warning "change-secret-stale":
        "The `kubeadm-certs` Secret still holds the etcd files from before the change, and a \
         control plane that joins would get those. Only its certificate key could update it."
        => "Before the next join, run `kubeadm-etcd upload-certs` on a control-plane node.";
    ADOPT_UNSUPPORTED = Error "adopt-unsupported":
        "The members use something that a cluster directory cannot hold, such as self-made \
         certificates, or a member's file was not given."
        => "Give one file for each member, and change the named setting by hand first.";
    ADOPT_HANDOVER = Note "adopt-handover":
        "An adopted member stays in its own layout. Only an `--apply` program that installs \
         `etcd.env` and `etcd.service` moves it to the directory's unit, as does any change if \
         its own files could not be kept."
        => "Use `--ssh`, or have the `--apply` program install what is under `MEMBER_FILES`.";
    MEMBER_DOWN = Error "change-member-down":
        "A voting member is not healthy, so taking another one down could cost the quorum. No \
         step was begun. It is a warning for a member that a repair leaves out."
        => "Start it. If its data or its host is lost, run `members replace` or `members \
            remove`, and without a quorum, `members recover`.";
    QUORUM = Error "change-quorum":
        "The step could leave the cluster without a quorum: a restart among one or two members, \
         the removal of the last one, or stopping or removing one while too few others are seen \
         to be healthy. A cluster that ends up surviving no failure is a warning."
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
        "No snapshot with a correct checksum could be saved, so no step was begun."
        => "If etcd's auth is on, pass `--user` with the root role. Otherwise read etcd's log.";
    CALL_FAILED = Error "change-call-failed":
        "etcd refused a change to its members or its leader, or did not make it within `--wait`."
        => "Correct what etcd's answer names, then run the same command again.";
    APPLY_FAILED = Error "change-apply-failed":
        "The `--apply` program failed or did not end within `--wait`. The step was rolled back. \
         It is a warning when the program could not stop a member that has already left the \
         cluster."
        => "Read the program's output above the report, fix it, and run the same command again.";
    MEMBER_LOST = Error "change-member-lost":
        "A member did not become healthy with its new files within `--wait`. The step was rolled back, \
         and the message says whether the member then returned."
        => "Read etcd's log on its host, fix the cause, and run the same command again.";
}
