//! Where etcd's config file keeps the settings whose keys are not their flags' names.

use super::EtcdRelease;
use super::catalog::Flag;

pub const CLIENT: &str = "client-transport-security";
pub const PEER: &str = "peer-transport-security";
const SOCKET: &str = "socket-options";
const DISCOVERY: &str = "discovery-config";
const DISCOVERY_CLIENT: &str = "discovery-config.client";
const DISCOVERY_TLS: &str = "discovery-config.client.secure";
pub const DISCOVERY_LOGIN: &str = "discovery-config.client.auth";

pub const TOP_SECTIONS: [&str; 4] = [CLIENT, PEER, SOCKET, DISCOVERY];

/// Each row has the section, the key, and the flag.
const KEYS: &[(&str, &str, &str)] = &[
    (
        "",
        "experimental-snapshot-catch-up-entries",
        "experimental-snapshot-catchup-entries",
    ),
    (CLIENT, "cert-file", "cert-file"),
    (CLIENT, "key-file", "key-file"),
    (CLIENT, "client-cert-file", "client-cert-file"),
    (CLIENT, "client-key-file", "client-key-file"),
    (CLIENT, "client-cert-auth", "client-cert-auth"),
    (CLIENT, "trusted-ca-file", "trusted-ca-file"),
    (CLIENT, "auto-tls", "auto-tls"),
    (CLIENT, "allowed-hostname", "client-cert-allowed-hostname"),
    (PEER, "cert-file", "peer-cert-file"),
    (PEER, "key-file", "peer-key-file"),
    (PEER, "client-cert-file", "peer-client-cert-file"),
    (PEER, "client-key-file", "peer-client-key-file"),
    (PEER, "client-cert-auth", "peer-client-cert-auth"),
    (PEER, "trusted-ca-file", "peer-trusted-ca-file"),
    (PEER, "auto-tls", "peer-auto-tls"),
    (PEER, "allowed-cn", "peer-cert-allowed-cn"),
    (PEER, "allowed-hostname", "peer-cert-allowed-hostname"),
    (
        PEER,
        "skip-client-san-verification",
        "peer-skip-client-san-verification",
    ),
    (SOCKET, "reuse-port", "socket-reuse-port"),
    (SOCKET, "reuse-address", "socket-reuse-address"),
    (DISCOVERY, "token", "discovery-token"),
    (DISCOVERY_CLIENT, "endpoints", "discovery-endpoints"),
    (DISCOVERY_CLIENT, "dial-timeout", "discovery-dial-timeout"),
    (
        DISCOVERY_CLIENT,
        "request-timeout",
        "discovery-request-timeout",
    ),
    (
        DISCOVERY_CLIENT,
        "keepalive-time",
        "discovery-keepalive-time",
    ),
    (
        DISCOVERY_CLIENT,
        "keepalive-timeout",
        "discovery-keepalive-timeout",
    ),
    (DISCOVERY_TLS, "cert", "discovery-cert"),
    (DISCOVERY_TLS, "key", "discovery-key"),
    (DISCOVERY_TLS, "cacert", "discovery-cacert"),
    (
        DISCOVERY_TLS,
        "insecure-transport",
        "discovery-insecure-transport",
    ),
    (
        DISCOVERY_TLS,
        "insecure-skip-tls-verify",
        "discovery-insecure-skip-tls-verify",
    ),
    (DISCOVERY_LOGIN, "username", "discovery-user"),
    (DISCOVERY_LOGIN, "password", "discovery-password"),
];

/// These are keys that etcd reads and that no flag stands for.
const WITHOUT_FLAG: [(&str, &str); 4] = [
    (DISCOVERY_CLIENT, "max-request-bytes"),
    (DISCOVERY_CLIENT, "max-recv-bytes"),
    (DISCOVERY_TLS, "server-name"),
    (DISCOVERY_LOGIN, "token"),
];

pub fn is_key(key: &str) -> bool {
    [CLIENT, PEER].contains(&key) || Flag::named(key).is_some_and(|flag| flag.name != "version")
}

/// Returns where the file has a flag, such as `peer-transport-security.cert-file`.
pub fn key_of(flag: &str) -> String {
    match KEYS.iter().find(|(.., name)| *name == flag) {
        None => flag.to_owned(),
        Some(("", key, _)) => (*key).to_owned(),
        Some((section, key, _)) => format!("{section}.{key}"),
    }
}

/// Returns the name of the flag that a key sets in some release. The top level is the empty
/// section.
pub fn flag_name(section: &str, key: &str) -> Option<&'static str> {
    KEYS.iter()
        .find(|row| (row.0, row.1) == (section, key))
        .map(|row| row.2)
}

/// Returns the keys of a section and of those inside it, each with its flag's name.
pub fn keys_under(section: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    KEYS.iter()
        .filter(move |row| row.0.starts_with(section))
        .map(|row| (row.1, row.2))
}

pub fn inner_section(section: &str, key: &str) -> Option<&'static str> {
    KEYS.iter()
        .map(|row| row.0)
        .find(|inner| inner.rsplit_once('.') == Some((section, key)))
}

pub fn has_no_flag(section: &str, key: &str) -> bool {
    WITHOUT_FLAG.contains(&(section, key))
}

/// Tells whether the file can set a flag that the release has.
pub fn has_key(flag: &Flag, release: EtcdRelease) -> bool {
    match flag.name {
        "client-crl-file" | "peer-crl-file" | "raft-read-timeout" | "raft-write-timeout"
        | "config-file" => false,
        "experimental-peer-skip-client-san-verification" => release >= EtcdRelease::V3_6,
        "discovery-fallback" => release < EtcdRelease::V3_6,
        name if name.contains("-allowed-") => release >= EtcdRelease::V3_5,
        _ => true,
    }
}
