//! What comes of lines that do not reach etcd.

use super::{ENV, Member};

const DROPPED: &str = "error member-line-dropped";

table! { Member::new() => Member::check_settings;
    all_lines: [DROPPED], "starts alone with its defaults", |it| it.edit(ENV, "ETCD_", "export ETCD_");
    the_list_of_members: [DROPPED], "starts alone, as a new cluster", |it| it.edit(ENV, "CLUSTER=", "CLUSTER: ");
    the_clients_ca: [DROPPED], "client certificate auth off", |it| it.edit(ENV, "ETCD_TRUSTED", "export ETCD_TRUSTED");
    a_key: [DROPPED], "as the file stands, etcd refuses to start", |it| it.edit(ENV, "ETCD_KEY", "export ETCD_KEY");
    the_quota: [DROPPED], "etcd gets no ETCD_QUOTA", |it| it.append(ENV, "export ETCD_QUOTA_BACKEND_BYTES=8000000000");
    only_tuning: ["warning member-line-dropped"], "etcd gets no ETCD_LOG_LEVEL", |it| {
        it.append(ENV, "export ETCD_LOG_LEVEL=debug")
    };
    tuning_that_etcd_then_refuses: [DROPPED], "less than five heartbeats", |it| {
        it.append(ENV, "ETCD_ELECTION_TIMEOUT=200\nexport ETCD_HEARTBEAT_INTERVAL=20")
    };
    a_switch_that_the_ca_implies: ["warning member-setting-unknown"], "ETCD_PEER_CLIENT_CERT_AUTH", |it| {
        it.append(ENV, "ETCD_PEER_CERT_AUTH=true")
    };
    a_line_that_changes_nothing: ["warning member-line-dropped"], "export", |it| it.append(ENV, "export ETCD_NAME=a");
    a_line_that_hides_a_fault: [DROPPED, "error member-value-invalid"], "once the lines above are fixed", |it| {
        it.append(ENV, "export ETCD_QUOTA_BACKEND_BYTES=8GB")
    };
}
