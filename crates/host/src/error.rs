//! Why a host could not be looked at, or could not do what it was asked.

use std::io;

use report::codes::{change, general};
use report::{Finding, Findings};
use text::shell;

/// None of these says that anything is absent. A call that proves an absence returns `Ok(None)`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// There is no connection, or it broke. The host may be running all the same.
    #[error("cannot reach {host} through ssh: {reason}")]
    Unreachable { host: String, reason: String },
    /// The host answered, and ssh or sudo did not let us in.
    #[error("cannot get a shell on {host}: {reason}")]
    LoginRefused { host: String, reason: String },
    /// The user that we run as lacks a permission. `action` continues "cannot".
    #[error("cannot {action}: {reason}")]
    Denied { action: String, reason: String },
    #[error("cannot {action}: {reason}")]
    Failed { action: String, reason: String },
}

impl HostError {
    pub fn from_io(action: impl Into<String>, error: &io::Error) -> Self {
        let action = action.into();
        let reason = error.to_string();
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied { action, reason },
            _ => Self::Failed { action, reason },
        }
    }

    pub fn failed(action: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Failed {
            action: action.into(),
            reason: reason.into(),
        }
    }

    /// Returns the cause alone, for a message that already says what was tried.
    pub fn reason(&self) -> String {
        match self {
            Self::Denied { reason, .. } | Self::Failed { reason, .. } => reason.clone(),
            Self::Unreachable { .. } | Self::LoginRefused { .. } => self.to_string(),
        }
    }

    /// Reports a check that this error prevented. Without the host nothing can be trusted, so that
    /// ends the command.
    pub fn prevents(&self, check: impl Into<String>) -> Findings {
        match self {
            Self::Denied { .. } | Self::Failed { .. } => Findings::skipped(check, self.to_string()),
            Self::Unreachable { .. } | Self::LoginRefused { .. } => {
                Finding::from(self.clone()).fatal().into()
            }
        }
    }
}

impl From<HostError> for Finding {
    fn from(error: HostError) -> Self {
        let message = error.to_string();
        match error {
            HostError::Unreachable { host, .. } | HostError::LoginRefused { host, .. } => {
                let fix = format!(
                    "make sure that `ssh {} sudo -n true` works without a prompt; --ssh-user and \
                     --ssh-host NAME=DESTINATION say how to log in",
                    shell(host)
                );
                change::SSH_FAILED.finding(message, fix)
            }
            HostError::Denied { .. } => {
                general::HOST_ERROR.finding(message, "run as root, and without --ssh-no-sudo")
            }
            HostError::Failed { .. } => general::HOST_ERROR.finding(
                message,
                "fix that on the host, and run the same command again",
            ),
        }
    }
}

/// Readers of etcd's files work through [`io::Read`], which can carry only this type.
impl From<HostError> for io::Error {
    fn from(error: HostError) -> Self {
        Self::other(error)
    }
}
