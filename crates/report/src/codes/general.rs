//! Codes that any command can raise.

codes! {
    USAGE = Error "usage":
        "The command line is wrong or incomplete. The exit status is 2, and nothing was changed."
        => "See the command's `--help`.";
    INPUT_UNREADABLE = Error "input-unreadable":
        "A file named on the command line is missing, is not a regular file, is over 4 MiB or \
         may not be read. The exit status is 2."
        => "Correct the path, or run as a user who may read the file. Use `-` to read from a pipe.";
    HOST_ERROR = Error "host-error":
        "A file, a directory or a program on a host could not be used, although it may exist. \
         The command stops, because it does not know what is there."
        => "Run as root, or fix the cause that the message names. Then run the same command again.";
    FILE_ENCODING = Error "file-encoding":
        "A text file is binary, UTF-16 or otherwise not UTF-8. PowerShell's `>` and some \
         Windows editors write UTF-16."
        => "Save the file as UTF-8.";
    YAML_SYNTAX = Error "yaml-syntax":
        "The file is not valid YAML. Tabs in the indentation and non-breaking spaces copied \
         from a web page are common causes."
        => "Correct the marked line or the one above it.";
    INPUT_LIMIT = Error "input-limit":
        "The input exceeds a limit that is far above real use, such as 64 levels of nesting or \
         100,000 YAML values."
        => "Check that this is the file you meant.";
    WRITE_FAILED = Error "write-failed":
        "A file or directory could not be written. Files are written as one change, so nothing \
         that existed is lost."
        => "Free some space, remount the disk or run as root, then run the same command again.";
    FILE_EXISTS = Error "file-exists":
        "`certs generate-csr` creates every key again, and one of its files already exists. \
         Nothing was written."
        => "Name empty directories, or use `prepare --csr-dir DIR`, which keeps the keys that \
            exist.";
    DIRECTORY_LOCKED = Error "folder-locked":
        "Another run of kubeadm-etcd is changing the same cluster directory. The lock is \
         released when that process exits."
        => "Wait for the other run to finish.";
}
