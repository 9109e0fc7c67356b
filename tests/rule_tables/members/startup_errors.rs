//! Settings that stop etcd, alone or together. The suite tries their kinds on the real one.

use super::{ENV, Member, SOUND};
use crate::Run;

const INVALID: [&str; 1] = ["error member-value-invalid"];
const INCOMPLETE: [&str; 1] = ["error member-tls-incomplete"];

table! { Member::new() => Member::check_settings;
    sound: [], SOUND, |_| ();
    a_listener_by_name: INVALID, "listens only on addresses", |it| {
        it.edit(ENV, "198.51.100.1:2379", "a.example.test:2379")
    };
    a_url_without_a_scheme: INVALID, "https://HOST:PORT", |it| it.set("LISTEN_METRICS_URLS=127.0.0.1:2381");
    a_number_with_a_unit: INVALID, "no unit", |it| it.set("QUOTA_BACKEND_BYTES=8GB");
    a_negative_count: INVALID, "not negative", |it| it.set("SNAPSHOT_COUNT=-1");
    no_boolean: INVALID, "true or false", |it| it.set("ENABLE_PPROF=yes");
    no_duration: INVALID, "such as 5s", |it| it.set("GRPC_KEEPALIVE_TIMEOUT=20");
    a_retention_in_hours: [], SOUND, |it| it.set("AUTO_COMPACTION_RETENTION=8");
    a_retention_in_days: INVALID, "such as 24h", |it| it.set("AUTO_COMPACTION_RETENTION=1d");
    an_election_within_five_heartbeats: INVALID, "ETCD_ELECTION_TIMEOUT", |it| {
        it.set("HEARTBEAT_INTERVAL=201 ELECTION_TIMEOUT=1000")
    };
    an_election_after_five_heartbeats: [], SOUND, |it| it.set("HEARTBEAT_INTERVAL=200 ELECTION_TIMEOUT=1000");
    metrics_on_the_client_port: ["error member-port-conflict"], "2379", |it| {
        it.set("LISTEN_METRICS_URLS=http://0.0.0.0:2379")
    };
    metrics_on_their_own_port: [], SOUND, |it| it.set("LISTEN_METRICS_URLS=http://127.0.0.1:2381");
    a_name_that_is_not_listed: ["error member-initial-cluster"], "first", |it| it.set("NAME=first");
    no_key: INCOMPLETE, "ETCD_KEY_FILE", |it| it.set("KEY_FILE=");

    half_a_calling_pair: INCOMPLETE, "set both, or neither", |it| it.set("PEER_CLIENT_CERT_FILE=/caller.crt");
    discovery: [], SOUND, |it| it.set("INITIAL_CLUSTER= DISCOVERY_SRV=example.test");
    discovery_and_a_list: INVALID, "keep one of the two", |it| it.set("DISCOVERY_SRV=example.test");
    two_name_filters: INVALID, "together with", |it| it.set("PEER_CERT_ALLOWED_CN=a PEER_CERT_ALLOWED_HOSTNAME=a");
    tls_versions_that_cross: INVALID, "is above", |it| it.set("TLS_MIN_VERSION=TLS1.3 TLS_MAX_VERSION=TLS1.2");
    suites_for_tls_1_3: INVALID, "its own suites", |it| {
        it.set("TLS_MIN_VERSION=TLS1.3 CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
    };
    suites_without_that_of_http_2: INVALID, "HTTP/2", |it| {
        it.set("CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")
    };
    the_default_log_and_another: INVALID, "cannot be combined", |it| it.set("LOG_OUTPUTS=default,stdout");
    rotation_without_a_file: INVALID, "exactly one file", |it| it.set("ENABLE_LOG_ROTATION=true");
    version_2_on_and_retired: INVALID, "ETCD_V2_DEPRECATION", |it| it.set("ENABLE_V2=true V2_DEPRECATION=write-only");
    a_token_without_a_method: INVALID, "sign-method=RS256", |it| it.set("AUTH_TOKEN=jwt,priv-key=/key");
    a_token_without_a_key: INVALID, "priv-key=FILE", |it| it.set("AUTH_TOKEN=jwt,sign-method=HS256,pub-key=/key");
    discovery_for_one_that_joins: ["error member-value-invalid"; 2], "a member that joins", |it| {
        it.set("DISCOVERY=https://discovery.example.test/a INITIAL_CLUSTER_STATE=existing")
    };
    checkpoints_that_persist_and_are_off: INVALID, "which are off", |it| {
        it.set("EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT_PERSIST=true")
    };
}

fn for_3_6(member: &Member) -> Run {
    member.json(&format!(
        "members check {ENV} --config-only --etcd-version 3.6"
    ))
}

table! { Member::new() => for_3_6;
    a_known_gate: [], SOUND, |it| it.set("FEATURE_GATES=InitialCorruptCheck=true");
    an_unknown_gate: INVALID, "NoSuchGate", |it| it.set("FEATURE_GATES=NoSuchGate=true");
}

table! { Member::new() => Member::check;
    the_list_does_not_count_once_there_is_data: ["warning member-initial-cluster"], "first", |it| {
        it.set("NAME=first");
        it.write("/srv/etcd/member/wal/0000000000000000-0000000000000000.wal", "")
    };
}
