//! Why a step could not be taken on a member's host.

use std::io;
use std::path::PathBuf;

use etcd_data::ToolKind;
use host::HostError;
use host::files::WriteError;
use report::codes::{change, general, snapshot};
use report::{Command, Finding, Fix};
use rules::advice::replacement;
use text::{Version, shell};

use super::host_lock::HostLock;

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("cannot read {}: {source}", path.display())]
    UnreadableData { path: PathBuf, source: io::Error },
    #[error("{} failed to {action} member {member} ({cause})", program.display())]
    ApplyFailed {
        program: PathBuf,
        action: &'static str,
        member: String,
        cause: String,
    },
    #[error("the kubelet on {host} did not stop the old Pod of member {member} within --wait")]
    PodStillRuns { host: String, member: String },
    #[error("{host} already has an etcd, which is not member {member}: {sign}")]
    Occupied {
        host: String,
        member: String,
        sign: String,
    },
    #[error("{host} cannot run member {member}: {} is not installed", program.display())]
    ProgramMissing {
        host: String,
        member: String,
        program: PathBuf,
    },
    #[error("{program} does not run on {host}: {reason}")]
    ProgramFails {
        host: String,
        program: String,
        reason: String,
    },
    #[error("{host} cannot run member {member}: it has no user {user}")]
    UserMissing {
        host: String,
        member: String,
        user: String,
    },
    #[error("{} on {host} has no metadata block in which to record a restart", manifest.display())]
    ManifestUnmarkable { host: String, manifest: PathBuf },
    #[error("{} on {host} is not a file that this directory has written or read", path.display())]
    FileChanged { host: String, path: PathBuf },
    #[error("{} on {host} does not exist, so the member runs from other files", path.display())]
    SettingsMissing { host: String, path: PathBuf },
    #[error("the files of member {0} do not say where its data-dir is on its host")]
    NoDataDir(String),
    #[error("a process still has {} open, so the data was not moved", .0.display())]
    DataInUse(PathBuf),
    #[error("the new data is neither in {} nor in its final place", .0.display())]
    NothingStaged(PathBuf),
    #[error(
        "this needs {kind} {}.{}, and neither the member's host nor this machine has it{}",
        least.major, least.minor, only(unfit)
    )]
    ToolMissing {
        kind: ToolKind,
        least: Version,
        unfit: Vec<Version>,
    },
    #[error("etcdutl failed on a copy of the data: {0}")]
    ToolFailed(String),
    #[error("the cluster is being repaired from {}", lock.operator)]
    Locked { host: String, lock: HostLock },
    #[error(
        "member {0} was not started: its data is from before a repair, and would form a \
             second cluster"
    )]
    OldData(String),
    /// The reader of snapshots names the cause and the fix itself.
    #[error("{}", .0.message)]
    BadContent(Box<Finding>),
}

fn only(versions: &[Version]) -> String {
    if versions.is_empty() {
        String::new()
    } else {
        format!(" (found: {})", text::list(versions))
    }
}

impl RuntimeError {
    pub(super) fn from_tool(error: HostError) -> Self {
        match error {
            HostError::Failed { reason, .. } => Self::ToolFailed(reason),
            other => other.into(),
        }
    }
}

impl From<Finding> for RuntimeError {
    fn from(finding: Finding) -> Self {
        Self::BadContent(Box::new(finding))
    }
}

impl From<RuntimeError> for Finding {
    fn from(error: RuntimeError) -> Self {
        const INSTALL_ETCD: &str = "install etcd there, or name its path with --etcd-binary";
        const RUN_AGAIN: &str = "fix that on the host, and run the same command again";
        let message = error.to_string();
        match error {
            RuntimeError::Host(error) => Finding {
                code: &change::SSH_FAILED,
                ..error.into()
            },
            RuntimeError::Write(error) => error.into(),
            RuntimeError::UnreadableData { .. } => general::HOST_ERROR.finding(message, RUN_AGAIN),
            RuntimeError::ApplyFailed { .. } => change::APPLY_FAILED.finding(
                message,
                "read the program's output above, fix the cause, and run the same command again",
            ),
            RuntimeError::PodStillRuns { .. } => change::SSH_FAILED.finding(
                message,
                "read the kubelet's log on that host, and run the same command again",
            ),
            RuntimeError::Occupied { .. } => change::HOST_OCCUPIED
                .finding(
                    message,
                    "check the address; if that etcd is not needed, stop it and move its data \
                     directory away",
                )
                .fatal(),
            RuntimeError::ProgramMissing { .. } | RuntimeError::ProgramFails { .. } => {
                change::HOST_UNFIT.finding(message, INSTALL_ETCD).fatal()
            }
            RuntimeError::UserMissing { user, .. } => change::HOST_UNFIT
                .finding(message, format!("there: useradd --system {}", shell(user)))
                .fatal(),
            RuntimeError::ManifestUnmarkable { .. } => change::HOST_UNFIT
                .finding(message, "write it as kubeadm does")
                .fatal(),
            RuntimeError::FileChanged { .. } | RuntimeError::SettingsMissing { .. } => {
                change::HOST_CHANGED.finding(
                    message,
                    Fix::from("read the members again with ")
                        + Command::Refresh
                        + "; to overwrite it, add --allow host-changed",
                )
            }
            RuntimeError::NoDataDir(_) => {
                change::DIRECTORY_INVALID.finding(message, "set it to an absolute path")
            }
            RuntimeError::DataInUse(_) => change::HOST_OCCUPIED
                .finding(message, "stop that etcd, and run the same command again")
                .fatal(),
            RuntimeError::ToolMissing { kind, least, .. } => snapshot::PROGRAM
                .finding(
                    message,
                    format!(
                        "install {kind} {least}, or a later patch release, on PATH: on the \
                             members' hosts or on this machine"
                    ),
                )
                .fatal(),
            RuntimeError::ToolFailed(_) => snapshot::PROGRAM.finding(
                message,
                "make sure that the disk has space for two copies of the data, or restore an \
                 older snapshot",
            ),
            RuntimeError::Locked { host, lock } => change::IN_PROGRESS
                .finding(
                    message,
                    format!(
                        "wait for that run, or finish it from its directory; if that directory \
                         is lost, run this on {host} and on each other member's host: rm {}",
                        shell(lock.path.display())
                    ),
                )
                .fatal(),
            RuntimeError::OldData(name) => change::MEMBER_DOWN
                .finding(message, Fix::run(replacement(&name)))
                .fatal(),
            RuntimeError::BadContent(finding) => *finding,
            RuntimeError::NothingStaged(_) => change::HOST_CHANGED
                .finding(
                    message,
                    "run the same command again, which rebuilds the data",
                )
                .fatal(),
        }
    }
}
