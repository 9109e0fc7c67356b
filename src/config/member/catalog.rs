//! etcd's settings, by release.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::text::Version;
use EtcdRelease::{V3_3, V3_4, V3_5, V3_6};
use ValueKind::{Bool, Choice, Cluster, Duration, List, Number, Path, Secret, Text, Urls};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum EtcdRelease {
    /// Only dates the settings that are gone.
    V3_3,
    V3_4,
    #[default]
    V3_5,
    V3_6,
}

impl FromStr for EtcdRelease {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Version { major: 3, minor: 4, .. } => Ok(V3_4),
            Version { major: 3, minor: 5, .. } => Ok(V3_5),
            Version { major: 3, minor: 6, .. } => Ok(V3_6),
            _ => Err("the settings of etcd 3.4, 3.5 and 3.6 are known".to_owned()),
        }
    }
}

impl fmt::Display for EtcdRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            V3_3 => "3.3",
            V3_4 => "3.4",
            V3_5 => "3.5",
            V3_6 => "3.6",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Text,
    Secret,
    Path,
    Bool,
    Number,
    Duration,
    /// Comma-separated, and a list in the config file.
    List,
    Urls,
    /// `name=URL,...`
    Cluster,
    Choice(&'static [&'static str]),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Flag {
    pub name: &'static str,
    pub kind: ValueKind,
    pub first: EtcdRelease,
    pub last: EtcdRelease,
}

/// The first and last release, the kind, and the names. What a late patch of a release gained counts for all of it.
#[rustfmt::skip]
const TABLE: &[(EtcdRelease, EtcdRelease, ValueKind, &str)] = &[
    (V3_3, V3_6, Urls, "listen-client-urls listen-peer-urls advertise-client-urls initial-advertise-peer-urls \
        listen-metrics-urls listen-client-http-urls"),
    (V3_3, V3_6, Cluster, "initial-cluster"),
    (V3_3, V3_6, Choice(&["new", "existing"]), "initial-cluster-state"),
    (V3_3, V3_6, Choice(&["periodic", "revision"]), "auto-compaction-mode"),
    (V3_3, V3_6, Choice(&["exit", "proxy"]), "discovery-fallback"),
    (V3_3, V3_6, Choice(&["TLS1.2", "TLS1.3"]), "tls-min-version tls-max-version"),
    (V3_3, V3_6, Path, "config-file data-dir wal-dir cert-file key-file trusted-ca-file client-crl-file \
        peer-cert-file peer-key-file peer-trusted-ca-file peer-crl-file client-cert-file client-key-file \
        peer-client-cert-file peer-client-key-file"),
    (V3_3, V3_6, Text, "name initial-cluster-token discovery discovery-proxy discovery-srv discovery-srv-name \
        auto-compaction-retention cors host-whitelist auth-token metrics logger log-level"),
    (V3_3, V3_6, List, "cipher-suites log-outputs client-cert-allowed-hostname peer-cert-allowed-cn \
        peer-cert-allowed-hostname"),
    (V3_3, V3_6, Bool, "client-cert-auth auto-tls peer-client-cert-auth peer-auto-tls initial-election-tick-advance \
        strict-reconfig-check pre-vote enable-pprof enable-grpc-gateway force-new-cluster unsafe-no-fsync version \
        experimental-initial-corrupt-check experimental-enable-lease-checkpoint \
        experimental-enable-lease-checkpoint-persist experimental-peer-skip-client-san-verification"),
    (V3_3, V3_6, Number, "snapshot-count heartbeat-interval election-timeout max-snapshots max-wals \
        quota-backend-bytes backend-batch-limit max-txn-ops max-request-bytes max-concurrent-streams bcrypt-cost \
        auth-token-ttl experimental-compaction-batch-limit"),
    (V3_3, V3_6, Duration, "backend-batch-interval grpc-keepalive-min-time grpc-keepalive-interval \
        grpc-keepalive-timeout experimental-corrupt-check-time experimental-watch-progress-notify-interval \
        experimental-warning-apply-duration"),
    (V3_3, V3_3, Path, "ca-file peer-ca-file"),
    (V3_3, V3_4, Bool, "debug"),
    (V3_3, V3_4, List, "log-output"),
    (V3_3, V3_4, Text, "log-package-levels experimental-backend-bbolt-freelist-type"),
    (V3_3, V3_5, Bool, "enable-v2"),
    (V3_3, V3_5, Text, "experimental-enable-v2v3"),
    (V3_3, V3_5, Choice(&["off", "readonly", "on"]), "proxy"),
    (V3_3, V3_5, Number, "proxy-failure-wait proxy-refresh-interval proxy-dial-timeout proxy-write-timeout \
        proxy-read-timeout"),
    (V3_5, V3_6, Text, "backend-bbolt-freelist-type v2-deprecation log-rotation-config-json \
        experimental-distributed-tracing-address experimental-distributed-tracing-service-name \
        experimental-distributed-tracing-instance-id"),
    (V3_5, V3_6, Bool, "socket-reuse-port socket-reuse-address enable-log-rotation experimental-memory-mlock \
        experimental-enable-distributed-tracing experimental-compact-hash-check-enabled \
        experimental-txn-mode-write-with-shared-buffer experimental-stop-grpc-service-on-defrag"),
    (V3_5, V3_6, Number, "self-signed-cert-validity experimental-distributed-tracing-sampling-rate \
        experimental-bootstrap-defrag-threshold-megabytes experimental-snapshot-catchup-entries"),
    (V3_5, V3_6, Duration, "raft-read-timeout raft-write-timeout experimental-compact-hash-check-time \
        experimental-compaction-sleep-interval experimental-downgrade-check-time"),
    (V3_6, V3_6, Text, "feature-gates log-format discovery-token discovery-cert discovery-key discovery-cacert \
        distributed-tracing-address distributed-tracing-service-name distributed-tracing-instance-id"),
    (V3_6, V3_6, Secret, "discovery-user discovery-password"),
    (V3_6, V3_6, List, "discovery-endpoints"),
    (V3_6, V3_6, Bool, "peer-skip-client-san-verification enable-distributed-tracing memory-mlock \
        discovery-insecure-transport discovery-insecure-skip-tls-verify"),
    (V3_6, V3_6, Number, "max-learners compaction-batch-limit bootstrap-defrag-threshold-megabytes \
        snapshot-catchup-entries distributed-tracing-sampling-rate"),
    (V3_6, V3_6, Duration, "corrupt-check-time compact-hash-check-time compaction-sleep-interval \
        watch-progress-notify-interval downgrade-check-time warning-apply-duration warning-unary-request-duration \
        experimental-warning-unary-request-duration discovery-dial-timeout discovery-request-timeout \
        discovery-keepalive-time discovery-keepalive-timeout"),
];

/// Left from etcd 0.4: accepted, and without effect.
const IGNORED: &str = "cluster-active-size cluster-remove-delay cluster-sync-interval config force max-result-buffer \
    max-retry-attempts peer-heartbeat-interval peer-election-timeout retry-interval snapshot v vv";

/// What people write, and the setting that does the job.
const STANDS_FOR: [(&str, &str); 11] = [
    ("ca-file", "trusted-ca-file"),
    ("peer-ca-file", "peer-trusted-ca-file"),
    ("log-output", "log-outputs"),
    ("experimental-backend-bbolt-freelist-type", "backend-bbolt-freelist-type"),
    ("advertise-peer-urls", "initial-advertise-peer-urls"),
    ("initial-advertise-client-urls", "advertise-client-urls"),
    ("peer-cert-auth", "peer-client-cert-auth"),
    ("cluster-token", "initial-cluster-token"),
    ("cluster-state", "initial-cluster-state"),
    ("peer-skip-client-san-verification", "experimental-peer-skip-client-san-verification"),
    ("experimental-snapshot-catch-up-entries", "experimental-snapshot-catchup-entries"),
];

static FLAGS: LazyLock<Vec<Flag>> = LazyLock::new(|| {
    let row = |&(first, last, kind, names): &(EtcdRelease, EtcdRelease, ValueKind, &'static str)| {
        names.split_whitespace().map(move |name| Flag { name, kind, first, last })
    };
    TABLE.iter().flat_map(row).collect()
});

impl Flag {
    /// Of any release.
    pub fn named(name: &str) -> Option<&'static Self> {
        FLAGS.iter().find(|flag| flag.name == name)
    }

    pub fn is_in(&self, release: EtcdRelease) -> bool {
        (self.first..=self.last).contains(&release)
    }
}

impl EtcdRelease {
    pub fn flag(self, name: &str) -> Option<&'static Flag> {
        Flag::named(name).filter(|flag| flag.is_in(self))
    }

    /// The setting of this release that a name which it lacks was most likely meant to be.
    pub fn meant_by(self, name: &str) -> Option<&'static Flag> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        let listed = STANDS_FOR.iter().find(|(written, _)| *written == name).map(|(_, meant)| *meant);
        let near = || {
            // Three edits away lie other tools' own variables, such as ETCD_INITIAL_CLUSTER_SIZE.
            const MOST_EDITS: usize = 2;
            let is_near = |flag: &&Flag| flag.is_in(self) && flag.name.len().abs_diff(name.len()) <= MOST_EDITS;
            crate::text::closest(&name, FLAGS.iter().filter(is_near).map(|flag| flag.name))
                .filter(|near| strsim::osa_distance(&name, near) <= MOST_EDITS && Flag::named(&name).is_none())
        };
        self.flag(&name).or_else(|| self.flag(listed.or_else(near)?))
    }
}

pub fn is_ignored(name: &str) -> bool {
    IGNORED.split_whitespace().any(|ignored| ignored == name)
}

/// The environment variable of a flag.
pub fn variable_name(flag: &str) -> String {
    format!("ETCD_{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// The two ports of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Client,
    Peer,
}

/// The settings that each side has under its own names.
pub struct SideFlags {
    pub listen: &'static str,
    pub advertise: &'static str,
    pub certificate: &'static str,
    pub key: &'static str,
    /// The pair for outgoing calls, where it is not the serving one.
    pub caller_certificate: &'static str,
    pub caller_key: &'static str,
    pub ca: &'static str,
    pub revocations: &'static str,
    pub demands_certificate: &'static str,
    pub auto_tls: &'static str,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Peer];

    pub fn flags(self) -> &'static SideFlags {
        match self {
            Self::Client => &SideFlags {
                listen: "listen-client-urls",
                advertise: "advertise-client-urls",
                certificate: "cert-file",
                key: "key-file",
                caller_certificate: "client-cert-file",
                caller_key: "client-key-file",
                ca: "trusted-ca-file",
                revocations: "client-crl-file",
                demands_certificate: "client-cert-auth",
                auto_tls: "auto-tls",
            },
            Self::Peer => &SideFlags {
                listen: "listen-peer-urls",
                advertise: "initial-advertise-peer-urls",
                certificate: "peer-cert-file",
                key: "peer-key-file",
                caller_certificate: "peer-client-cert-file",
                caller_key: "peer-client-key-file",
                ca: "peer-trusted-ca-file",
                revocations: "peer-crl-file",
                demands_certificate: "peer-client-cert-auth",
                auto_tls: "peer-auto-tls",
            },
        }
    }
}

impl SideFlags {
    pub fn files(&self) -> [&'static str; 6] {
        [self.certificate, self.key, self.caller_certificate, self.caller_key, self.ca, self.revocations]
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Client => "client",
            Self::Peer => "peer",
        })
    }
}
