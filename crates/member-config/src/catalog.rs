//! etcd's settings, by release.

use std::sync::LazyLock;

use ValueKind::{Bool, Choice, Cluster, Duration, List, Number, Path, Secret, Text, Urls};

use super::EtcdRelease;
use super::release::ends::{EVER, STILL, V2_3, V3_3, V3_4, V3_5, V3_6, V3_7};
use crate::values::parse_bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Text,
    Secret,
    Path,
    Bool,
    Number,
    Duration,
    /// The items have commas between them, and are a list in the config file.
    List,
    Urls,
    /// The value has the form `name=URL,...`.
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

/// Each row has the first and last release, the kind, and the names. What a late patch of a
/// release gained counts for all of it.
#[rustfmt::skip]
const TABLE: &[(EtcdRelease, EtcdRelease, ValueKind, &str)] = &[
    (EVER, STILL, Urls, "listen-client-urls listen-peer-urls advertise-client-urls \
                         initial-advertise-peer-urls listen-metrics-urls \
                         listen-client-http-urls"),
    (EVER, STILL, Cluster, "initial-cluster"),
    (EVER, STILL, Choice(&["new", "existing"]), "initial-cluster-state"),
    (EVER, STILL, Choice(&["periodic", "revision"]), "auto-compaction-mode"),
    (EVER, STILL, Choice(&["exit", "proxy"]), "discovery-fallback"),
    (EVER, STILL, Choice(&["TLS1.2", "TLS1.3"]), "tls-min-version tls-max-version"),
    (EVER, STILL, Path, "config-file data-dir wal-dir cert-file key-file trusted-ca-file \
                         client-crl-file peer-cert-file peer-key-file peer-trusted-ca-file \
                         peer-crl-file"),
    (EVER, STILL, Text, "name initial-cluster-token discovery-srv discovery-srv-name \
                         auto-compaction-retention cors host-whitelist auth-token metrics \
                         logger log-level"),
    (EVER, STILL, List, "cipher-suites log-outputs client-cert-allowed-hostname \
                         peer-cert-allowed-cn peer-cert-allowed-hostname"),
    (EVER, STILL, Bool, "client-cert-auth auto-tls peer-client-cert-auth peer-auto-tls \
                         initial-election-tick-advance strict-reconfig-check pre-vote \
                         enable-pprof enable-grpc-gateway force-new-cluster unsafe-no-fsync \
                         version"),
    (EVER, STILL, Number, "snapshot-count heartbeat-interval election-timeout max-snapshots \
                           max-wals quota-backend-bytes backend-batch-limit max-txn-ops \
                           max-request-bytes max-concurrent-streams bcrypt-cost auth-token-ttl"),
    (EVER, STILL, Duration, "backend-batch-interval grpc-keepalive-min-time \
                             grpc-keepalive-interval grpc-keepalive-timeout"),

    (EVER, V2_3, Text, "addr bind-addr peer-addr peer-bind-addr peers peers-file \
                        experimental-auto-compaction-retention"),
    (EVER, V2_3, Bool, "experimental-v3demo"),
    (EVER, V3_3, Path, "ca-file peer-ca-file"),
    (EVER, V3_4, Bool, "debug next-cluster-version-compatible"),
    (EVER, V3_4, List, "log-output"),
    (EVER, V3_4, Text, "log-package-levels experimental-backend-bbolt-freelist-type"),
    (EVER, V3_5, Bool, "enable-v2"),
    (EVER, V3_5, Text, "experimental-enable-v2v3"),
    (EVER, V3_5, Choice(&["off", "readonly", "on"]), "proxy"),
    (EVER, V3_5, Number, "proxy-failure-wait proxy-refresh-interval proxy-dial-timeout \
                          proxy-write-timeout proxy-read-timeout"),
    (EVER, V3_6, Text, "discovery discovery-proxy"),
    (EVER, V3_6, Bool, "experimental-initial-corrupt-check experimental-enable-lease-checkpoint \
                        experimental-enable-lease-checkpoint-persist \
                        experimental-peer-skip-client-san-verification"),
    (EVER, V3_6, Number, "experimental-compaction-batch-limit"),
    (EVER, V3_6, Duration, "experimental-corrupt-check-time \
                            experimental-watch-progress-notify-interval \
                            experimental-warning-apply-duration"),

    (V3_5, STILL, Path, "client-cert-file client-key-file peer-client-cert-file \
                         peer-client-key-file"),
    (V3_5, STILL, Text, "backend-bbolt-freelist-type v2-deprecation log-rotation-config-json"),
    (V3_5, STILL, Bool, "socket-reuse-port socket-reuse-address enable-log-rotation"),
    (V3_5, STILL, Number, "self-signed-cert-validity"),
    (V3_5, STILL, Duration, "raft-read-timeout raft-write-timeout"),
    (V3_5, V3_6, Text, "experimental-distributed-tracing-address \
                        experimental-distributed-tracing-service-name \
                        experimental-distributed-tracing-instance-id"),
    (V3_5, V3_6, Bool, "experimental-memory-mlock experimental-enable-distributed-tracing \
        experimental-compact-hash-check-enabled experimental-txn-mode-write-with-shared-buffer \
        experimental-stop-grpc-service-on-defrag"),
    (V3_5, V3_6, Number, "experimental-distributed-tracing-sampling-rate \
        experimental-bootstrap-defrag-threshold-megabytes experimental-snapshot-catchup-entries"),
    (V3_5, V3_6, Duration, "experimental-compact-hash-check-time \
                            experimental-compaction-sleep-interval \
                            experimental-downgrade-check-time"),

    (V3_6, STILL, Text, "feature-gates log-format discovery-token discovery-cert discovery-key \
                         discovery-cacert distributed-tracing-address \
                         distributed-tracing-service-name distributed-tracing-instance-id"),
    (V3_6, STILL, Secret, "discovery-user discovery-password"),
    (V3_6, STILL, List, "discovery-endpoints"),
    (V3_6, STILL, Bool, "peer-skip-client-san-verification enable-distributed-tracing memory-mlock \
        discovery-insecure-transport discovery-insecure-skip-tls-verify"),
    (V3_6, STILL, Number, "max-learners compaction-batch-limit \
                           bootstrap-defrag-threshold-megabytes snapshot-catchup-entries \
                           distributed-tracing-sampling-rate"),
    (V3_6, STILL, Duration, "corrupt-check-time compact-hash-check-time \
                             compaction-sleep-interval watch-progress-notify-interval \
                             downgrade-check-time warning-apply-duration \
                             warning-unary-request-duration discovery-dial-timeout \
                             discovery-request-timeout discovery-keepalive-time \
                             discovery-keepalive-timeout"),
    (V3_6, V3_6, Duration, "experimental-warning-unary-request-duration"),
];

/// These are the settings that no other program has, and that nearly every member sets.
pub const TELLTALES: [&str; 5] = [
    "listen-client-urls",
    "listen-peer-urls",
    "advertise-client-urls",
    "initial-advertise-peer-urls",
    "initial-cluster",
];

/// Tells whether a text has one of the telltales, as a flag, a key or a variable.
pub fn mentions_settings(text: &str) -> bool {
    TELLTALES
        .iter()
        .any(|flag| text.contains(flag) || text.contains(&variable_name(flag)))
}

/// These are the numbers that may be negative, with or without `experimental-`.
const SIGNED: [&str; 5] = [
    "quota-backend-bytes",
    "backend-batch-limit",
    "compaction-batch-limit",
    "max-learners",
    "distributed-tracing-sampling-rate",
];

/// Each row has the first release, the feature gate, and the flag that it took over from.
const GATES: &[(EtcdRelease, &str, Option<&str>)] = &[
    (V3_6, "AllAlpha", None),
    (V3_6, "AllBeta", None),
    (
        V3_6,
        "CompactHashCheck",
        Some("experimental-compact-hash-check-enabled"),
    ),
    (
        V3_6,
        "InitialCorruptCheck",
        Some("experimental-initial-corrupt-check"),
    ),
    (
        V3_6,
        "LeaseCheckpoint",
        Some("experimental-enable-lease-checkpoint"),
    ),
    (
        V3_6,
        "LeaseCheckpointPersist",
        Some("experimental-enable-lease-checkpoint-persist"),
    ),
    (V3_6, "SetMemberLocalAddr", None),
    (
        V3_6,
        "StopGRPCServiceOnDefrag",
        Some("experimental-stop-grpc-service-on-defrag"),
    ),
    (
        V3_6,
        "TxnModeWriteWithSharedBuffer",
        Some("experimental-txn-mode-write-with-shared-buffer"),
    ),
    (V3_7, "FastLeaseKeepAlive", None),
    (V3_7, "PriorityRequest", None),
];

/// Go's names, less `TLS_`, and the two older spellings that etcd adds.
const CIPHER_SUITES: &str = "AES_128_GCM_SHA256 AES_256_GCM_SHA384 CHACHA20_POLY1305_SHA256 \
     ECDHE_ECDSA_WITH_AES_128_CBC_SHA ECDHE_ECDSA_WITH_AES_128_CBC_SHA256 \
     ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 ECDHE_ECDSA_WITH_AES_256_CBC_SHA \
     ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 ECDHE_ECDSA_WITH_CHACHA20_POLY1305 \
     ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 ECDHE_ECDSA_WITH_RC4_128_SHA \
     ECDHE_RSA_WITH_3DES_EDE_CBC_SHA ECDHE_RSA_WITH_AES_128_CBC_SHA \
     ECDHE_RSA_WITH_AES_128_CBC_SHA256 ECDHE_RSA_WITH_AES_128_GCM_SHA256 \
     ECDHE_RSA_WITH_AES_256_CBC_SHA ECDHE_RSA_WITH_AES_256_GCM_SHA384 \
     ECDHE_RSA_WITH_CHACHA20_POLY1305 ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 \
     ECDHE_RSA_WITH_RC4_128_SHA RSA_WITH_3DES_EDE_CBC_SHA RSA_WITH_AES_128_CBC_SHA \
     RSA_WITH_AES_128_CBC_SHA256 RSA_WITH_AES_128_GCM_SHA256 RSA_WITH_AES_256_CBC_SHA \
     RSA_WITH_AES_256_GCM_SHA384 RSA_WITH_RC4_128_SHA";

const EXPERIMENTAL: &str = "experimental-";

/// This is what does the job of an `experimental-` flag.
pub enum Successor {
    Flag(&'static Flag),
    Gate(&'static str),
}

/// These are left from etcd 0.4. They are accepted, and have no effect.
const IGNORED: &str = "cluster-active-size cluster-remove-delay cluster-sync-interval config \
                       force max-result-buffer max-retry-attempts peer-heartbeat-interval \
                       peer-election-timeout retry-interval snapshot v vv";

/// Each row has what people write, and the setting that does the job.
const STANDS_FOR: [(&str, &str); 9] = [
    ("ca-file", "trusted-ca-file"),
    ("peer-ca-file", "peer-trusted-ca-file"),
    ("log-output", "log-outputs"),
    ("advertise-peer-urls", "initial-advertise-peer-urls"),
    ("initial-advertise-client-urls", "advertise-client-urls"),
    ("peer-cert-auth", "peer-client-cert-auth"),
    ("cluster-token", "initial-cluster-token"),
    ("cluster-state", "initial-cluster-state"),
    (
        "experimental-snapshot-catch-up-entries",
        "experimental-snapshot-catchup-entries",
    ),
];

static FLAGS: LazyLock<Vec<Flag>> = LazyLock::new(|| {
    let row =
        |&(first, last, kind, names): &(EtcdRelease, EtcdRelease, ValueKind, &'static str)| {
            names.split_whitespace().map(move |name| Flag {
                name,
                kind,
                first,
                last,
            })
        };
    TABLE.iter().flat_map(row).collect()
});

impl Flag {
    /// Finds a flag of any release.
    pub fn named(name: &str) -> Option<&'static Self> {
        FLAGS.iter().find(|flag| flag.name == name)
    }

    pub fn of_variable(name: &str) -> Option<&'static Self> {
        Self::named(
            &name
                .strip_prefix("ETCD_")?
                .to_ascii_lowercase()
                .replace('_', "-"),
        )
    }

    pub fn is_in(&self, release: EtcdRelease) -> bool {
        (self.first..=self.last).contains(&release)
    }

    pub fn may_be_negative(&self) -> bool {
        SIGNED.contains(&self.name.trim_start_matches(EXPERIMENTAL))
    }
}

impl EtcdRelease {
    pub fn flag(self, name: &str) -> Option<&'static Flag> {
        Flag::named(name).filter(|flag| flag.is_in(self))
    }

    pub fn successor(self, flag: &str) -> Option<Successor> {
        let gate = GATES
            .iter()
            .find(|(first, _, old)| *first <= self && *old == Some(flag));
        gate.map(|(_, gate, _)| Successor::Gate(gate)).or_else(|| {
            self.flag(flag.strip_prefix(EXPERIMENTAL)?)
                .map(Successor::Flag)
        })
    }

    pub fn gates(self) -> impl Iterator<Item = &'static str> {
        GATES
            .iter()
            .filter(move |(first, ..)| *first <= self)
            .map(|(_, gate, _)| *gate)
    }

    /// Returns the setting of this release that a name which it lacks was most likely meant to be.
    pub fn meant_by(self, name: &str) -> Option<&'static Flag> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        let listed = STANDS_FOR
            .iter()
            .find(|(written, _)| *written == name)
            .map(|(_, meant)| *meant);
        let in_any_stage = |name: &str| {
            let stable = name.trim_start_matches(EXPERIMENTAL);
            self.flag(name)
                .or_else(|| self.flag(stable))
                .or_else(|| self.flag(&format!("{EXPERIMENTAL}{stable}")))
        };
        let near = || {
            // Three edits away lie other tools' own variables, such as ETCD_INITIAL_CLUSTER_SIZE.
            const MOST_EDITS: usize = 2;
            let is_near = |flag: &&Flag| {
                flag.is_in(self) && flag.name.len().abs_diff(name.len()) <= MOST_EDITS
            };
            text::closest(&name, FLAGS.iter().filter(is_near).map(|flag| flag.name)).filter(
                |near| {
                    strsim::osa_distance(&name, near) <= MOST_EDITS && Flag::named(&name).is_none()
                },
            )
        };
        in_any_stage(&name).or_else(|| in_any_stage(listed.or_else(near)?))
    }
}

/// Reads `Name=true,...`. The error is the item that is not of that form.
pub fn parse_gates(text: &str) -> Result<Vec<(&str, bool)>, &str> {
    let items = text.split(',').filter(|item| !item.is_empty());
    items
        .map(|item| {
            item.split_once('=')
                .and_then(|(name, value)| Some((name.trim(), parse_bool(value.trim())?)))
                .ok_or(item)
        })
        .collect()
}

pub fn cipher_suites() -> impl Iterator<Item = String> {
    CIPHER_SUITES
        .split_whitespace()
        .map(|suite| format!("TLS_{suite}"))
}

pub fn is_cipher_suite(name: &str) -> bool {
    name.strip_prefix("TLS_")
        .is_some_and(|name| CIPHER_SUITES.split_whitespace().any(|suite| suite == name))
}

pub fn is_ignored(name: &str) -> bool {
    IGNORED.split_whitespace().any(|ignored| ignored == name)
}

/// Returns the environment variable of a flag.
pub fn variable_name(flag: &str) -> String {
    format!("ETCD_{}", flag.to_ascii_uppercase().replace('-', "_"))
}
