//! Codes about the settings of etcd's members.

codes! {
    FORM = Error "member-form":
        "The file holds no settings of an etcd member in a supported form. It is a note if a \
         script or another program starts etcd in a way that cannot be followed, and a warning \
         if no setting at all could be checked."
        => "Name the member's environment file, systemd unit, config file, start script, Pod \
            manifest or Compose file.";
    PARTIAL = Note "member-partial":
        "A file of variables or flags lacks all certificates or the member's name, and no unit \
         that reads it was found. Units often hold those, so what the file leaves out is not \
 checked. Or a config file has only comments."
        => "Name the unit too. If it does not add them, etcd refuses to start.";
    LINE_DROPPED = Error "member-line-dropped":
        "The program that reads the file ignores a line, usually silently, and etcd uses its \
         default instead. systemd does this to `KEY: value` and to `export KEY=value`. It is a \
         warning if only tuning or logging is lost."
        => "Write one `KEY=value` a line. Pass `--shell` if a shell sources the file.";
    VALUE_MANGLED = Error "member-value-mangled":
        "A value reaches etcd with characters that were intended as syntax: quotes, a comment, a \
         backslash, a carriage return, a space, or a variable that nothing expands."
        => "Write the bare value. `--show-effective` prints what etcd gets.";
    VARIABLE_UNSET = Warning "member-variable-unset":
        "A unit's command line uses a variable that is not set, so systemd replaces it with \
         nothing."
        => "Set the variable, or write the value into the command line.";
    START_REFUSED = Error "member-start-refused":
        "systemd, the kubelet, Docker or Compose does not start etcd: the unit or manifest is \
         not valid, or a file of settings that it names is missing."
        => "Correct the marked line. A drop-in must clear `ExecStart=` before it sets another.";
    ARGUMENT = Error "member-argument":
        "Go cannot read an argument as a flag: a flag and its value are in one list item, a \
         value follows a boolean flag, or there is an extra word. etcd exits at once."
        => "Write each flag as one argument, `--name=value`.";
    SETTING_UNKNOWN = Error "member-setting-unknown":
        "This release of etcd has no such setting. An unknown flag stops etcd. An unknown \
         variable or key is ignored, which is a warning if that does no harm. Variables that \
         look like none of etcd's are not reported."
        => "Correct the name, or pass `--etcd-version` if you run another release.";
    SETTING_REMOVED = Error "member-setting-removed":
        "An earlier release of etcd had this setting. As a flag it stops etcd. As a variable or \
         key it is ignored, which is a warning if that does no harm."
        => "Use its successor or remove it, or pass `--etcd-version` if you run another release.";
    SETTING_IGNORED = Error "member-setting-ignored":
        "etcd has the setting, and does not read it there. In the config file, TLS keys belong \
         under `client-transport-security` and `peer-transport-security`; and with a config \
         file, all flags and variables are ignored."
        => "Move the setting to where etcd reads it.";
    FLAG_AND_VARIABLE = Error "member-flag-and-variable":
        "A setting is given as a flag and as its `ETCD_` variable. From 3.4 on etcd exits, even \
         if the values are equal or the variable is empty."
        => "Keep one of the two. A unit with an `EnvironmentFile` needs no flags.";
    VALUE_INVALID = Error "member-value-invalid":
        "etcd refuses a value, or two settings together, and exits: a malformed URL, a name \
         where an address must be, a wrong type, or an election timeout below five heartbeats."
        => "Write the value in the form that the message gives.";
    PORT_CONFLICT = Error "member-port-conflict":
        "Two listeners want the same address and port, so the second fails with `address \
         already in use`. `0.0.0.0` covers every address."
        => "Give each listener its own port, and list no address next to `0.0.0.0`.";
    PORT_UNREACHED = Warning "member-port-unreached":
        "A container publishes etcd's client port, and etcd listens only on the container's \
         loopback, where nothing from outside arrives."
        => "Listen on `0.0.0.0`, and advertise the host's address.";
    ADVERTISE = Error "member-advertise-mismatch":
        "A member tells others to use a URL that it does not serve: another scheme, port or \
         address. It is a warning where a proxy or NAT may explain it, or where no other member \
         needs the URL."
        => "Make the advertised URL and the listen URL agree.";
    INITIAL_CLUSTER = Error "member-initial-cluster":
        "`initial-cluster` lacks this member's name, gives it other URLs than it advertises, or \
         holds a URL twice. etcd exits on its first start. With data in place it ignores the \
         list, and this is a warning."
        => "List each member once, as `NAME=URL`, with its own name and its \
            `initial-advertise-peer-urls`.";
    TLS_INCOMPLETE = Error "member-tls-incomplete":
        "An https URL has no certificate and key, or a member has no CA to verify its callers \
         or its peers with."
        => "Set the certificate, the key and the trusted CA of that port.";
    TLS_UNUSED = Warning "member-tls-unused":
        "A port has TLS settings and only http URLs. etcd then serves plain HTTP and asks \
         nobody for a certificate."
        => "Change the URLs to https. For a running cluster, use `kubeadm-etcd members \
            enable-tls`.";
    PEER_OPEN = Warning "member-peer-open":
        "The peer port accepts callers without a certificate. Anyone who reaches it can read the \
         member list and send Raft messages."
        => "Serve it over https, with `peer-trusted-ca-file`.";
    ETCDCTL_ENDPOINTS = Error "member-etcdctl-endpoints":
        "`ETCDCTL_ENDPOINTS` names a peer port, or a scheme that the member does not serve. \
         etcdctl then fails with `error reading server preface: EOF` or `context deadline \
         exceeded`."
        => "Use the client URLs, which `kubeadm-etcd members endpoints` prints.";
    FILE_DENIED = Error "member-file-denied":
        "The user that etcd runs as may not read a certificate or key, or may not write the \
         data directory."
        => "Give the file to that user with `chown`, and let the user enter the directories \
            above it.";
    DATA_RESET = Warning "member-data-reset":
        "The data is in a directory that `kubeadm reset` empties. For `/var/lib/etcd`, this is \
         only a note if kubeadm was not found on the host."
        => "Keep the data elsewhere, such as `/var/lib/etcd-external`, or never run `kubeadm \
            reset` on this host.";
    DATA_VOLUME = Error "member-data-volume":
        "A container does not keep etcd's data on a persistent, writable volume. In a Pod, the \
         data is lost at a restart. Under Compose it is lost when the container is created \
         again, which is a warning."
        => "Mount a host directory or a volume at the data directory.";
    UNSAFE = Warning "member-unsafe-setting":
        "`force-new-cluster` removes every other member at each start, and `unsafe-no-fsync` \
         loses acknowledged writes in a crash."
        => "Remove the setting once the recovery or the test is over.";
    SOURCE_ADDRESS = Error "member-source-address":
        "A peer port compares the caller's certificate with the address that the call comes \
         from. It closes the connection unless a SAN is that address, or resolves to it. NAT and \
         hosts with several addresses cause this. Calls within 127.0.0.0/8 come from 127.0.0.1."
        => "Add the source address to the peer certificate's SANs.";
    NAME_LOOPBACK = Warning "member-name-loopback":
        "A member's host name resolves to a loopback address here, for example through Debian's \
         `127.0.1.1` line in `/etc/hosts`. Calls to that name stay on this machine, and a \
         certificate with that name does not match the real address."
        => "Map the name to the host's real address.";
    PEER_REJECTED = Error "member-peer-rejected":
        "One member does not accept another's peer certificate: it trusts another CA, or \
         filters by name. etcd logs `tls: bad certificate`."
        => "Give every member a `peer-trusted-ca-file` with the CAs of all, and restart each in \
            turn.";
    DISAGREE = Error "member-disagreement":
        "Members that start a new cluster together differ in `initial-cluster` or its token, so \
         each gets another cluster ID. Different timing or quota is a warning. So is a different \
         list, once the members have data."
        => "Give all members the same values.";
    DUPLICATE = Error "member-duplicate":
        "Two members have the same name, advertise the same URL, or share a data directory on \
         one host. A shared client URL is a warning."
        => "Give each member its own.";
    SEPARATE = Warning "member-separate-clusters":
        "The files describe members that do not list each other, so they form separate \
         clusters. It is a note if each of those has several members."
        => "If they should be one cluster, list all members in each `initial-cluster`.";
    RUNNING_ALONE = Error "member-running-alone":
        "The running member is a cluster of its own, although its file lists others. It once \
         started without its settings. Its data now says that it is alone, and etcd ignores the \
         file's list."
        => "Save a snapshot of it. Unless you want to keep its data, stop it, move the data \
            directory aside, and add it to the others empty. Writes that only it holds are lost.";
    STORED_PEER_URL = Error "member-stored-peer-url":
        "The cluster has stored another peer URL for a member than its file advertises. Members \
         call the stored one, which no restart changes. It is a warning while the member still \
         serves that URL."
        => "Run `etcdctl member update ID --peer-urls=URL` for one member at a time. That needs \
            a quorum; without one, first restart the members with the stored URLs.";
    STALE = Warning "member-stale":
        "The running member differs from its files: it serves another certificate, trusts other \
         CAs, or its process was started with another setting. etcd reads its settings and CA \
         files only at start."
        => "Restart the member, one at a time, and make sure that its service reads this file.";
    RELEASE = Note "member-release":
        "The running member has another release than the one that its settings were checked for."
        => "Pass that release with `--etcd-version`.";
    ENDPOINTS_AMBIGUOUS = Error "member-endpoints-ambiguous":
        "The other members' client URLs cannot be derived from one member's file. They share a \
         host or use other peer ports, so their client ports must differ from this member's."
        => "Pass every member's file, or `--live` to ask the cluster.";
    UNSTARTED = Warning "member-unstarted":
        "A member was added to the cluster and has never started. It is an error for a voter, \
         which already counts towards the quorum."
        => "Start it, or remove it with `etcdctl member remove ID`. That needs a quorum; \
            without one, see `etcd-no-quorum`.";
    QUOTA = Warning "member-quota":
        "A member's database uses more than 80% of its quota. At the quota the whole cluster \
         refuses writes."
        => "Save a snapshot, and run `kubeadm-etcd members defrag --compact`, which drops the \
            history; or raise `quota-backend-bytes`.";
}
