//! Codes for the cluster folder and for changes to a running cluster.

codes! {
    FOLDER_INVALID = Error "folder-invalid":
        "A file of the cluster folder is damaged, or says something that contradicts the rest of the folder."
        => "Correct the marked line, or restore the file from `backups/` or from the member's host.";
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
    FOLDER_MISMATCH = Error "folder-mismatch":
        "The running cluster is not the one that the folder describes: it has other members or peer URLs, or its \
         members belong to different clusters."
        => "Take out a stray member with `members remove`, or make a new folder from the hosts' files with \
            `members adopt`.";
    ADOPT_UNSUPPORTED = Error "adopt-unsupported":
        "The members use something that a cluster folder cannot hold, such as self-made certificates or different CAs \
         on the two ports, or a member's file was not given."
        => "Give one file for each member, and change the named setting by hand first.";
    ADOPT_HANDOVER = Note "adopt-handover":
        "An adopted member still runs from its old files. The folder's files and unit take over at its first restart."
        => "Have the `--apply` program stop the old unit, Pod or container.";
    MEMBER_DOWN = Error "change-member-down":
        "A voting member is not healthy, so taking another one down could cost the quorum. No step was begun."
        => "Bring the member back, or take it out with `members remove`.";
    QUORUM = Error "change-quorum":
        "The step would leave the cluster without a quorum: a restart among one or two members, or the removal of the \
         last one. A cluster that ends up surviving no failure is a warning."
        => "Grow to three members first, or pass `--accept-pause` to let writes stop during each restart.";
    NOT_CONFIRMED = Error "change-not-confirmed":
        "The plan was shown, and the answer was not yes. Nothing was changed."
        => "Answer `y`, or pass `--yes`.";
    OUT_OF_ORDER = Error "change-out-of-order":
        "Another change must come first: one is half done, `--finish` has nothing to finish, or the cluster has no TLS."
        => "Run the command that the message names. `--undo` takes back a step that is half done.";
    NO_SUCH_MEMBER = Error "change-no-such-member":
        "Neither the cluster folder nor the running cluster has a member of this name or ID."
        => "Use a name that `members status` shows.";
    SNAPSHOT_FAILED = Error "change-snapshot-failed":
        "No snapshot with a correct checksum could be saved, so no step was begun."
        => "If etcd's auth is on, pass `--user` with the root role. Otherwise read etcd's log.";
    CALL_FAILED = Error "change-call-failed":
        "etcd refused a change to its members or its leader, or did not make it within `--wait`."
        => "Correct what etcd's answer names, then run the same command again.";
    APPLY_FAILED = Error "change-apply-failed":
        "The `--apply` program failed or did not end within `--wait`. The step was taken back. It is a warning when \
         the program could not stop a member that has already left the cluster."
        => "Read the program's output above the report, fix it, and run the same command again.";
    MEMBER_LOST = Error "change-member-lost":
        "A member did not catch up with its new files within `--wait`. The step was taken back, and the message says \
         whether the member then returned."
        => "Read etcd's log on its host, fix the cause, and run the same command again.";
}
