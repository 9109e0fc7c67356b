//! What a command is to reach.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::members::folder::MemberSpec;
use crate::words::shell;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    EnableTls,
    CloseHttp,
    Add(Vec<MemberSpec>),
    /// A name, or the hexadecimal ID of a member that has none.
    Remove(String),
    Renew,
    TrustNewCa,
    DropOldCa,
}

/// The command that has this goal, without `--dir`.
impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("kubeadm-etcd members ")?;
        match self {
            Self::EnableTls => f.write_str("enable-tls"),
            Self::CloseHttp => f.write_str("enable-tls --finish"),
            Self::Add(specs) => write!(f, "add {}", specs.iter().map(shell).collect::<Vec<_>>().join(" ")),
            Self::Remove(name) => write!(f, "remove {}", shell(name)),
            Self::Renew => f.write_str("renew"),
            Self::TrustNewCa => f.write_str("rotate-ca"),
            Self::DropOldCa => f.write_str("rotate-ca --finish"),
        }
    }
}

impl Goal {
    /// What must already be true, and cannot be seen from etcd.
    pub(super) fn caution(&self) -> Option<&'static str> {
        match self {
            Self::CloseHttp => Some("An API server that still calls etcd over http will be cut off."),
            Self::DropOldCa => Some("An API server without the new CA bundle and client pair will be cut off."),
            _ => None,
        }
    }

    /// What is left for the user once the goal is reached. `dir` is quoted for a shell.
    pub(super) fn afterwards(&self, dir: &str) -> Vec<String> {
        let copy = format!("  - copy {dir}/control-plane/pki/ over its certificates folder");
        let sync = format!(
            "  - put the etcd block of {dir}/control-plane/kubeadm.yaml into its config, and run \
             kubeadm-etcd sync-endpoints"
        );
        let restart = "  - restart the API server".to_owned();
        let next = "Next, on each control-plane node in turn:".to_owned();
        let finish = |goal: Self| format!("Then: {goal} --dir {dir}");
        match self {
            Self::EnableTls => vec![next, copy, sync, finish(Self::CloseHttp)],
            Self::CloseHttp => vec!["The members take only https, and only with a client certificate.".to_owned()],
            Self::Add(_) | Self::Remove(_) => vec![next, sync],
            Self::Renew => vec![format!("The members serve their new certificates. {next}"), copy, restart],
            Self::TrustNewCa => vec![next, copy, restart, finish(Self::DropOldCa)],
            Self::DropOldCa => vec![format!("The members trust only the new CA. {next}"), copy, restart],
        }
    }
}
