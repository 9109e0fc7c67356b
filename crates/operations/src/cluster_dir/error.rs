//! Why the cluster directory cannot be read or edited.

use std::path::PathBuf;

use host::HostError;
use host::files::{self, ReadError};
use member_config::EditError;
use report::codes::{cert, change, general};
use report::{Command, Finding, Fix, Location};
use text::shell;

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("{} is not a cluster directory: it has no cluster.json", .0.display())]
    NotAClusterDirectory(PathBuf),
    #[error("{} {source}", path.display())]
    Unreadable { path: PathBuf, source: ReadError },
    #[error("{} is damaged: {reason}", place.file())]
    Damaged {
        place: Location,
        reason: String,
        record: Record,
    },
    #[error("{} has format {found}, and this release reads up to {newest}", place.file())]
    TooNew {
        place: Location,
        found: u64,
        newest: u64,
    },
    #[error("{} is missing", .0.display())]
    SettingsMissing(PathBuf),
    #[error("{} is missing, while the members have certificates from a CA", .0.display())]
    CaMissing(PathBuf),
    #[error("systemd and a shell would read this line differently")]
    UnportableLine(Location),
    #[error("{place} has no URL in {setting}")]
    NoUrl { place: Location, setting: String },
    #[error("the files of member {member} cannot be edited in place: {source}")]
    NotEditable { member: String, source: EditError },
    #[error("cannot write a file of the cluster directory: {0}")]
    Unwritable(#[from] serde_json::Error),
    #[error(transparent)]
    Host(#[from] HostError),
    /// The readers of text, certificates and keys name the cause and the fix themselves.
    #[error("{}", .0.message)]
    BadContent(Box<Finding>),
}

/// This is what a damaged file holds. It decides how the operator gets it back.
#[derive(Clone, Copy, Debug)]
pub enum Record {
    ClusterFile,
    Journal,
    Known,
    MemberFiles,
    /// This is the key in etcd that names the latest change.
    Stamp(&'static str),
}

impl Record {
    fn fix(self) -> Fix {
        match self {
            Self::ClusterFile => "fix it, or restore it from a copy".into(),
            Self::Journal => {
                "delete it, then run the last change again: it continues from what the \
                              members show"
                    .into()
            }
            Self::Known => {
                Fix::from("delete it, then read the members again with ") + Command::Refresh
            }
            Self::MemberFiles => Fix::from("read the members again with ") + Command::Refresh,
            Self::Stamp(key) => format!("run etcdctl del {key}").into(),
        }
    }
}

impl From<Finding> for DirectoryError {
    fn from(finding: Finding) -> Self {
        Self::BadContent(Box::new(finding))
    }
}

impl From<DirectoryError> for Finding {
    fn from(error: DirectoryError) -> Self {
        let message = error.to_string();
        let invalid = |fix: &str| change::DIRECTORY_INVALID.finding(&message, fix);
        match error {
            DirectoryError::NotAClusterDirectory(path) => {
                let fix = format!(
                    "make one with kubeadm-etcd members bootstrap or adopt --dir {}",
                    shell(path.display())
                );
                general::INPUT_UNREADABLE
                    .finding(message, fix)
                    .at(&Location::of_file(path))
            }
            DirectoryError::Unreadable { path, source } => files::unreadable(&path, &source),
            DirectoryError::Damaged { place, record, .. } => change::DIRECTORY_INVALID
                .finding(&message, record.fix())
                .at(&place),
            DirectoryError::TooNew { place, .. } => change::DIRECTORY_TOO_NEW
                .finding(message, "use a newer kubeadm-etcd")
                .at(&place),
            DirectoryError::SettingsMissing(path) => {
                invalid("copy it back from the member's host or from backups/")
                    .at(&Location::of_file(path))
            }
            DirectoryError::CaMissing(path) => {
                let fix = "restore ca/; if the key is lost, copy the CA's certificate from a \
                           member there and run members rotate-ca";
                cert::PAIR_INCOMPLETE
                    .finding(message, fix)
                    .at(&Location::of_file(path))
            }
            DirectoryError::UnportableLine(place) => {
                let fix = "write it as NAME=value or NAME=\"value\", on one line and with no \
                           comment after it";
                invalid(fix).at(&place)
            }
            DirectoryError::NoUrl { place, .. } => {
                invalid("set it to the URL that the member advertises").at(&place)
            }
            DirectoryError::NotEditable { .. } => {
                let fix =
                    Fix::from("make that edit by hand on its host, then run ") + Command::Refresh;
                change::HOST_UNFIT.finding(message, fix)
            }
            DirectoryError::Unwritable(_) => invalid("use paths that are valid UTF-8"),
            DirectoryError::Host(error) => error.into(),
            DirectoryError::BadContent(finding) => *finding,
        }
    }
}
