//! Who may call a member, and settings that put its data at risk.

use super::{ENV, Member};

const UNSAFE: [&str; 1] = ["warning member-unsafe-setting"];

table! { Member::new() => Member::check_settings;
    any_client: ["warning etcd-no-client-auth"], "read and change every key", |it| it.set("TRUSTED_CA_FILE=");
    any_peer: ["warning member-peer-open"], "pose as a member", |it| it.set("PEER_TRUSTED_CA_FILE=");
    auth_without_a_ca: ["error member-tls-incomplete"], "the system's CAs", |it| {
        it.set("TRUSTED_CA_FILE= CLIENT_CERT_AUTH=true")
    };
    http_beside_https: ["warning etcd-plain-http"], "once no client uses it", |it| {
        it.set("LISTEN_CLIENT_URLS=https://198.51.100.1:2379,http://198.51.100.1:2379")
    };
    http_on_loopback: ["warning etcd-plain-http"], "any user of the host", |it| {
        it.set("LISTEN_CLIENT_URLS=https://198.51.100.1:2379,http://127.0.0.1:2379")
    };
    certificates_without_https: ["warning member-tls-unused"], "ignores ETCD_CERT_FILE", |it| {
        it.edit(ENV, "https://198.51.100.1:2379", "http://198.51.100.1:2379")
    };
    a_forced_new_cluster: UNSAFE, "removes every other member", |it| it.set("FORCE_NEW_CLUSTER=true");
    no_fsync: UNSAFE, "a crash loses writes", |it| it.set("UNSAFE_NO_FSYNC=true");
}
