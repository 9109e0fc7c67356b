//! Why a call to etcd failed. This is the only place that reads etcd's messages.

use crate::Fault;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Transport(#[from] Fault),
    /// etcd answered with a gRPC status.
    #[error("{message}")]
    Refused { refusal: Refusal, message: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    AuthNotEnabled,
    /// The user name or the password is wrong.
    LoginFailed,
    PermissionDenied,
    /// A learner serves almost no call.
    Learner,
    LearnerNotInSync,
    /// The call must go to the leader, and this member is not the leader.
    NotLeader,
    /// There is no leader, or it has just changed.
    NoLeader,
    TimedOut,
    /// Too few members are known to be active. etcd says this for about five seconds after any
    /// member starts.
    Unhealthy,
    NoSpace,
    Corrupt,
    Compacted,
    FutureRevision,
    /// The request is larger than `max-request-bytes`.
    TooLarge,
    /// The transaction has more operations than `max-txn-ops`.
    TooManyOperations,
    /// The answer is longer than we take.
    AnswerTooLong,
    Other,
}

/// etcd gives many errors the same gRPC code, so only their text tells them apart. The first match
/// counts.
const MESSAGES: [(&str, Refusal); 19] = [
    ("authentication is not enabled", Refusal::AuthNotEnabled),
    ("authentication failed", Refusal::LoginFailed),
    ("permission denied", Refusal::PermissionDenied),
    ("user name is empty", Refusal::PermissionDenied),
    ("user name not found", Refusal::PermissionDenied),
    ("not supported for learner", Refusal::Learner),
    ("in sync", Refusal::LearnerNotInSync),
    ("not leader", Refusal::NotLeader),
    ("leader", Refusal::NoLeader),
    ("timed out", Refusal::TimedOut),
    ("deadline", Refusal::TimedOut),
    ("unhealthy", Refusal::Unhealthy),
    ("not enough started", Refusal::Unhealthy),
    ("space exceeded", Refusal::NoSpace),
    ("corrupt", Refusal::Corrupt),
    ("compacted", Refusal::Compacted),
    ("future revision", Refusal::FutureRevision),
    ("request is too large", Refusal::TooLarge),
    ("too many operations", Refusal::TooManyOperations),
];

impl CallError {
    pub fn from_status(code: u32, message: String) -> Self {
        const PERMISSION_DENIED: u32 = 7;
        const UNAUTHENTICATED: u32 = 16;
        let refusal = match MESSAGES.iter().find(|(text, _)| message.contains(text)) {
            Some((_, refusal)) => *refusal,
            None if code == PERMISSION_DENIED || code == UNAUTHENTICATED => {
                Refusal::PermissionDenied
            }
            None => Refusal::Other,
        };
        Self::Refused { refusal, message }
    }

    pub fn is(&self, wanted: Refusal) -> bool {
        matches!(self, Self::Refused { refusal, .. } if *refusal == wanted)
    }

    /// Tells whether etcd's auth keeps us out.
    pub fn is_denied(&self) -> bool {
        self.is(Refusal::PermissionDenied) || self.is(Refusal::LoginFailed)
    }

    /// Tells whether the whole cluster takes no write from us, for its auth or for an alarm.
    pub fn bars_writes(&self) -> bool {
        self.is_denied() || self.is(Refusal::NoSpace) || self.is(Refusal::Corrupt)
    }

    /// Tells whether the same call may succeed in a moment.
    pub fn is_transient(&self) -> bool {
        use Refusal::{LearnerNotInSync, NoLeader, NotLeader, TimedOut, Unhealthy};
        match self {
            Self::Transport(_) => true,
            Self::Refused { refusal, .. } => matches!(
                refusal,
                LearnerNotInSync | NoLeader | NotLeader | TimedOut | Unhealthy
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcds_messages_have_their_cause() {
        for (code, message, expected) in [
            (14, "etcdserver: no leader", Refusal::NoLeader),
            (14, "etcdserver: leader changed", Refusal::NoLeader),
            (9, "etcdserver: not leader", Refusal::NotLeader),
            (
                9,
                "etcdserver: can only promote a learner member which is in sync with leader",
                Refusal::LearnerNotInSync,
            ),
            (14, "etcdserver: request timed out", Refusal::TimedOut),
            (14, "etcdserver: unhealthy cluster", Refusal::Unhealthy),
            (
                8,
                "etcdserver: mvcc: database space exceeded",
                Refusal::NoSpace,
            ),
            (15, "etcdserver: corrupt cluster", Refusal::Corrupt),
            (
                11,
                "etcdserver: mvcc: required revision has been compacted",
                Refusal::Compacted,
            ),
            (
                11,
                "etcdserver: mvcc: required revision is a future revision",
                Refusal::FutureRevision,
            ),
            (
                3,
                "etcdserver: user name is empty",
                Refusal::PermissionDenied,
            ),
            (
                16,
                "etcdserver: invalid auth token",
                Refusal::PermissionDenied,
            ),
            (5, "etcdserver: member not found", Refusal::Other),
        ] {
            assert!(
                CallError::from_status(code, message.to_owned()).is(expected),
                "{message}"
            );
        }
    }
}
