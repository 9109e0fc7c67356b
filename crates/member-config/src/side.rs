//! A member's two ports, and the flags of each.

use std::fmt;

/// These are the two ports of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Client,
    Peer,
}

/// These are the settings that each side has under its own names.
pub struct SideFlags {
    pub listen: &'static str,
    pub advertise: &'static str,
    pub certificate: &'static str,
    pub key: &'static str,
    /// This is the pair for outgoing calls, where it is not the serving one.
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
        [
            self.certificate,
            self.key,
            self.caller_certificate,
            self.caller_key,
            self.ca,
            self.revocations,
        ]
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
