//! Codes about certificate and key files.

codes! {
    FILE_MISSING = Error "file-missing":
        "A certificate or key file that the config names does not exist on this machine."
        => "Copy the file from where etcd's certificates were made, or correct the path. Use \
            `--rootfs` if the files are under another directory, and `--config-only` where they are not available.";
    FILE_UNREADABLE = Error "file-unreadable":
        "A certificate or key path is a directory, a pipe or a dangling link, is too large, or \
         may not be read."
        => "Put a regular file there, and run as a user who may read it.";
    FILE_FORMAT = Error "file-format":
        "Go cannot read the file as PEM: it is empty, DER, UTF-16, base64-encoded twice, \
         indented or damaged, or a CA file holds a block that is not a certificate. Or Go \
         refuses its content, such as explicit curve parameters or a critical key identifier."
        => "Convert the file to plain PEM, or copy it again from its source.";
    FILE_SWAPPED = Error "file-swapped":
        "The file holds the wrong kind of thing, such as a key where a certificate belongs."
        => "Put each path under its own setting.";
    KEY_ENCRYPTED = Error "key-encrypted":
        "The private key is protected by a passphrase. Neither etcd nor Kubernetes can ask for one."
        => "Store it decrypted, with mode 0600: `openssl pkey -in OLD -out NEW`.";
    KEY_MISMATCH = Error "key-mismatch":
        "The private key belongs to another certificate. Go reports `private key does not match \
         public key`."
        => "Copy the certificate and its key together, or issue a new pair.";
    KEY_MODE = Warning "key-mode":
        "A private key can be read or written by users other than its owner."
        => "Run `chmod 600` on it.";
    UNCHECKABLE = Warning "cert-uncheckable":
        "An RSA key has fewer than 2048 bits, or a CA's key is P-224. Go still accepts it. \
         kubeadm-etcd cannot sign with it or verify all its signatures, so some checks are \
         skipped."
        => "Issue the certificate again with a key of 2048 bits or more.";
    UNTRUSTED = Error "cert-untrusted":
        "The certificate does not chain to the CA file: another CA signed it, perhaps one with \
         the same name, or an intermediate is missing. For the etcd client certificate this is \
         a warning if the running etcd accepts it."
        => "Use the CA that signed it, append the intermediate to the certificate file, or \
            issue a new certificate.";
    EXPIRED = Error "cert-expired":
        "A certificate, or a CA above it, has expired."
        => "Renew it with `kubeadm-etcd renew` or `members renew`. If etcd's CA has expired, \
            `members renew` or `rotate-ca` brings the cluster back.";
    EXPIRING = Warning "cert-expiring":
        "A certificate, or a CA above it, expires within 30 days, or within `--warn-within`."
        => "Renew it with `kubeadm-etcd renew` or `members renew`.";
    NOT_YET_VALID = Error "cert-not-yet-valid":
        "A certificate's start date is in the future. Either the clock of the machine that \
         issued it was ahead, or this machine's clock is behind. etcd logs only `bad \
         certificate`, and kubeadm reports it as expired."
        => "Compare `date -u` on both machines and fix the wrong clock. Then issue the \
            certificate again, or wait.";
    USAGE = Error "cert-usage":
        "The extended key usage of the certificate, or of a CA above it, leaves out what it is \
         used for: clientAuth for a caller, serverAuth for a listener."
        => "Issue it again with that usage.";
    WEAK_SIGNATURE = Error "cert-weak-signature":
        "The certificate is signed with SHA-1, MD5 or another algorithm that Go refuses."
        => "Issue it again with SHA-256.";
    CHAIN_INVALID = Error "cert-chain-invalid":
        "A signer in the chain is not a CA, or its path length, policy or name constraints \
         forbid the certificate. Or Go does not know a critical extension, or the chain has more \
         than 16 certificates."
        => "Issue the certificate from a CA that is allowed to sign it.";
    SAN_MISSING = Error "cert-san-missing":
        "A certificate lacks a name or address that it is reached by. Go ignores the common name."
        => "Issue it again with that SAN. `kubeadm-etcd renew` adds the SANs of the config.";
    SUBJECT = Error "cert-subject":
        "An existing certificate has another subject than Kubernetes expects, so it would not \
         get the rights that it needs."
        => "Move the certificate and its key away and run `prepare` again, or have it issued \
            with kubeadm's subject.";
    ALGORITHM = Warning "cert-algorithm":
        "An existing key is not of the config's `encryptionAlgorithm`, and is reused as it is. \
         A key type that kubeadm or the API server cannot load is an error."
        => "To change it, move the key and its certificate away and run `prepare` again.";
    PAIR_INCOMPLETE = Error "pki-incomplete":
        "A certificate or its key is missing, or a CA is missing while certificates that it \
         signed are present. A new CA or key would break everything that trusts the old one, so \
         none is created."
        => "Restore the missing file from a backup or another control-plane node.";
    CA_KEYLESS = Error "ca-keyless":
        "A CA's key is not on this node, and a certificate that only this CA can sign is missing."
        => "Run `prepare --csr-dir DIR`, have the requests signed, and put the certificates and \
            keys in place.";
    KUBECONFIG_MISSING = Error "ca-keyless-kubeconfig":
        "Without `ca.key`, kubeadm cannot make its kubeconfig files, and `kubeadm init` stops \
         unless they exist."
        => "Run `prepare --csr-dir DIR` and have the requests signed, or make them where the \
            CA's key is.";
    ETCD_CA_KEY = Warning "etcd-ca-key-on-node":
        "The key of the external etcd's CA is on a control-plane node. Nothing there needs it, \
         and anyone who reads it can read and change the whole cluster."
        => "Keep it with the CA, and delete it from this node.";
    ISSUE_FAILED = Error "cert-issue-failed":
        "A new certificate could not be made, or did not verify against its CA, so it was not \
         written."
        => "Use a CA whose constraints allow the names and usages, and whose key has 2048 bits \
            or more.";
    INTERRUPTED = Warning "pki-interrupted":
        "A run was killed while it put files in place. Some are new, and the others are staged \
         beside their targets."
        => "Run the same command again; it finishes the change first.";
}
