//! Codes about a running etcd.

codes! {
    NO_SUCH_HOST = Error "etcd-no-such-host":
        "The endpoint's name does not resolve on this machine."
        => "Correct the name, or add it to DNS or `/etc/hosts`.";
    REFUSED = Error "etcd-refused":
        "The host answered, and nothing listens on that port: etcd is stopped, or listens only \
         on other addresses."
        => "Start etcd, and compare the endpoint with its `listen-client-urls`.";
    UNREACHABLE = Error "etcd-unreachable":
        "There is no route to the host, or the connection was closed before any answer."
        => "Check the address, the routes, and any firewall or load balancer on the way.";
    TIMEOUT = Error "etcd-timeout":
        "No answer came within `--timeout`. The message says at which step."
        => "Look for a firewall that drops packets, a host that is down, or an etcd that is \
            frozen.";
    SCHEME = Error "etcd-scheme-mismatch":
        "The endpoint says http and the port uses TLS, or the reverse. Go reports only `EOF`."
        => "Use the scheme that the member serves.";
    PEER_PORT = Error "etcd-peer-port":
        "The endpoint is the port that members use among themselves. It answers `/version`, so \
         kubeadm's preflight passes, and the API server then fails with `error reading server \
         preface: EOF`. A peer port without TLS does serve clients in etcd 3.4 and 3.5; that is \
         a warning."
        => "Use the member's client URL. `kubeadm-etcd members endpoints` prints them.";
    TLS = Error "etcd-tls-handshake":
        "The TLS handshake failed for a reason other than trust, such as no common version or \
         cipher suite, or a server whose certificate and key files do not match. Or a proxy in \
         front of etcd does not offer h2 by ALPN."
        => "Read etcd's log, and run `kubeadm-etcd members check` on its host.";
    SERVER_UNTRUSTED = Error "etcd-server-untrusted":
        "The certificate that etcd serves does not chain to the CA file, or to the system's \
         roots when none is set. Go reports `certificate signed by unknown authority`."
        => "Name the CA that signed etcd's server certificate. Intermediates go into etcd's \
            certificate file.";
    SERVER_NAME = Error "etcd-server-name":
        "The certificate that etcd serves has no SAN for the endpoint's host. Go ignores the \
         common name."
        => "Use a name or address that is among the SANs, or issue the certificate again with \
            this one.";
    SERVER_EXPIRED = Error "etcd-server-expired":
        "The certificate that etcd serves, or a CA above it, has expired."
        => "Renew it on the etcd host, with `kubeadm-etcd members renew` if there is a cluster \
            directory.";
    SERVER_EXPIRING = Warning "etcd-server-expiring":
        "The certificate that etcd serves expires within 30 days."
        => "Renew it on the etcd host, with `kubeadm-etcd members renew` if there is a cluster \
            directory.";
    SERVER_NOT_YET_VALID = Error "etcd-server-not-yet-valid":
        "The certificate that etcd serves is not valid yet: its issuer's clock was ahead, or \
         this machine's clock is behind."
        => "Correct the wrong clock. Then issue the certificate again, or wait.";
    SERVER_USAGE = Error "etcd-server-usage":
        "The certificate that etcd serves, or a CA above it, lacks the serverAuth usage."
        => "Issue it again with serverAuth and clientAuth.";
    SERVER_INVALID = Error "etcd-server-invalid":
        "Go refuses the chain that etcd serves: it has a SHA-1 signature, a signer that is not a \
         CA, or a broken constraint."
        => "Issue etcd's server certificate again from a CA that may sign it, with SHA-256.";
    CLIENT_REQUIRED = Error "etcd-client-cert-required":
        "etcd requires a client certificate, and none is configured."
        => "Set `certFile` and `keyFile` to a pair signed by one of the CAs that etcd trusts.";
    CLIENT_REJECTED = Error "etcd-client-cert-rejected":
        "etcd refused the client certificate. It reads its CA file only at start, so the file on \
         its disk may be newer."
        => "Use a certificate from a CA that etcd trusts, or add the CA to `trusted-ca-file` \
            and restart each member.";
    AUTH_DENIED = Error "etcd-auth-denied":
        "etcd's own authentication is on, and the user may not read and write the API server's \
         prefix. With a client certificate, the user is its common name."
        => "Create that user, and grant it the root role, which it also needs to compact.";
    AUTH_LIMITED = Warning "etcd-auth-limited":
        "The API server may read and write its prefix, but cannot compact. From etcd 3.4.42, \
         3.5.28 and 3.6.9, that needs the root role. In earlier releases it needs a grant on the \
         key `compact_rev_key`. The API server works, but old revisions fill the database until \
         the NOSPACE alarm."
        => "Grant its user the root role, or set `auto-compaction-retention` on every member.";
    NO_QUORUM = Error "etcd-no-quorum":
        "The member runs, and cannot reach a majority of the voters, so it serves neither reads \
         nor writes."
        => "Start the stopped members, or fix the peer network. `kubeadm-etcd members check` on \
            each host names the cause. `members recover` starts the members. If a majority is \
            permanently lost, it rebuilds the cluster from the best survivor.";
    MEMBER_DOWN = Error "etcd-member-down":
        "A member that is not among the endpoints has stopped, or has lost its connections with \
         the others. The cluster still works, and survives one failure fewer."
        => "Start it. If its data or its host is lost, run `kubeadm-etcd members replace`. Do \
            not add it to the endpoints while it is down.";
    NOT_A_MEMBER = Error "etcd-not-a-member":
        "The cluster does not list this member: it was removed, or never added. If it still \
         runs, it serves no request."
        => "Stop it, and remove it from the endpoints. To bring it back, run `kubeadm-etcd \
            members replace`.";
    READ_FAILED = Error "etcd-read-failed":
        "The member answers status calls, and a read of the API server's prefix failed."
        => "Read etcd's log on that member.";
    LEARNER = Error "etcd-learner":
        "The endpoint is a learner, which refuses the API server's requests."
        => "Promote it, or remove it from the endpoints.";
    NO_SPACE = Error "etcd-nospace":
        "A database is at its quota. The NOSPACE alarm is raised, or the next writes raise it, \
         and the whole cluster then refuses writes."
        => "Save a snapshot, and run `kubeadm-etcd members defrag --compact`, which drops the \
            history. If the keys themselves fill it, raise `quota-backend-bytes` first, with \
            `members restart --set`.";
    CORRUPT = Error "etcd-corrupt":
        "The CORRUPT alarm is raised: a member's data differs from the others', and the cluster \
         refuses requests. The alarm does not always name the right member."
        => "Find the member that differs with `kubeadm-etcd members status --deep`. `members \
            replace` adds it again empty, and disarms the alarm. Writes that only this member \
            holds are lost.";
    CLUSTER_MISMATCH = Error "etcd-cluster-mismatch":
        "The members are separate clusters: their cluster IDs differ, or they share one and \
         disagree on the members or the leader, as after restores with the default flags. The \
         API server would spread its objects over them."
        => "Keep the endpoints of one cluster. If they should be one cluster, save a snapshot of \
            each. Keep the one whose data is right, and add the others to it empty. Writes that \
            only they hold are lost.";
    DATA_DIFFERS = Error "etcd-data-differs":
        "The members of one cluster hold different data, as after restores from different \
         snapshots. etcd reports them all as healthy, and the API server sees different objects \
         from one request to the next."
        => "Save a snapshot of each member. `--deep` names the member that differs. `members \
            replace` adds it again empty, so writes that only it holds are lost. Then restart \
            the API servers.";
    SLOW_DISK = Warning "etcd-slow-disk":
        "A member's disk syncs are slow, according to its metrics since its start. Every write \
         waits for a sync, so requests time out and leaders change. It is a note in the member's \
         first ten minutes."
        => "Put the data directory on an SSD that nothing else uses heavily.";
    SLOW_LINK = Note "etcd-slow-link":
        "Round trips between two members take longer than etcd's default heartbeat. It is a \
         warning if the leader also changes often."
        => "Move the members closer together. Or set `heartbeat-interval` to one round trip, and \
            `election-timeout` to ten.";
    LINK_DOWN = Warning "etcd-link-down":
        "Two members work, but have no connection with each other, so the cluster survives fewer \
         failures than expected. It is a note in the member's first ten minutes."
        => "Open the peer port between their hosts. Run `kubeadm-etcd members check` on each to \
            find the cause.";
    LEADER_CHANGES = Warning "etcd-leader-changes":
        "A member has seen at least eight leaders since its start, and at least four a day. \
         Requests fail with `leader changed` or time out at each change. It is a note in the \
         member's first ten minutes."
        => "Look for slow disks, members that restart or lack CPU, and lost packets. Longer \
            timeouts tolerate short stalls.";
    OPEN_FILES = Warning "etcd-open-files":
        "A member has used 80% of the files and connections that it may have open. At the \
         limit, new clients hang."
        => "Raise `LimitNOFILE` in its unit, and look for a client that leaks connections.";
    NOT_ETCD = Error "etcd-not-etcd":
        "Something answers there, but does not serve etcd's gRPC API. It can be etcd's metrics \
         port, its HTTP-only port, or a load balancer in HTTP mode."
        => "Use one of the member's `advertise-client-urls`, or let the load balancer pass TCP \
            through.";
    VERSION = Error "etcd-version-too-old":
        "etcd is older than the oldest version that kubeadm accepts for this Kubernetes release."
        => "Upgrade etcd, one minor release at a time. `members upgrade` saves a snapshot and \
            does that.";
    VERSION_PAGE = Warning "etcd-version-page":
        "kubeadm's preflight reads `/version` over HTTP, and this endpoint does not serve it. \
         The API server does not need it."
        => "Set `httpEndpoints` where kubeadm has it, or pass \
            `--ignore-preflight-errors=ExternalEtcdVersion`.";
    MEMBER_UNLISTED = Warning "etcd-member-unlisted":
        "A voting member is not among the endpoints, so the API server cannot use it when the \
         others fail."
        => "Add its client URL. A load balancer that was seen to lead to several members raises \
            no warning.";
    CLOCK = Warning "etcd-clock-skew":
        "The clocks of this machine and of an etcd member differ by more than five seconds. It \
         is a note from one second, when etcd starts to log the difference."
        => "Synchronise both with NTP.";
    PLAIN_HTTP = Warning "etcd-plain-http":
        "etcd is reached without TLS. Anyone on the network can read and change every Secret."
        => "Move the cluster to TLS with `kubeadm-etcd members enable-tls`.";
    NO_CLIENT_AUTH = Warning "etcd-no-client-auth":
        "etcd serves TLS, and asks for no client certificate. Anyone who can reach it can read \
         and change every Secret."
        => "Set `trusted-ca-file` and `client-cert-auth` on each member.";
    PROXIED = Warning "etcd-proxied":
        "`HTTPS_PROXY` is set, and `NO_PROXY` does not cover etcd. kubeadm copies both into the \
         API server's manifest, so its etcd traffic would go to the proxy. These checks dial \
         etcd directly. A member that has such variables calls its peers through the proxy."
        => "Add etcd's hosts to `NO_PROXY`: before you run kubeadm, or in the member's \
            environment.";
    DATA_PRESENT = Warning "etcd-data-present":
        "etcd already holds keys under the API server's prefix, and they belong to no cluster \
         that can be recognised. A new cluster would treat them as its own."
        => "Use another `etcd-prefix`, unless you know that they are this cluster's.";
    WRITE_REFUSED = Error "etcd-write-refused":
        "The member serves reads, but refuses or does not finish a transaction like the API \
         server's. The test transaction has a condition that is never true, so it writes nothing."
        => "Unset `max-txn-ops` and `max-request-bytes` on the member, or raise them. If the \
            transaction timed out, look for slow syncs in the leader's log.";
    GRPC_PROXY = Warning "etcd-grpc-proxy":
        "The endpoint is `etcd grpc-proxy`, and not a member. It hides the members, so they cannot \
         be checked, and it serves some reads and watches from a cache of its own."
        => "List the members' own client URLs as endpoints.";
}
