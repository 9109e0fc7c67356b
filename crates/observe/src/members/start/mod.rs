//! What a member would meet at its start: its data, its host, its peers, and how its last start
//! ended.

mod examine;
mod fatal_log_line;
mod machine;
mod peer_reports;

use std::path::PathBuf;

use etcd_data::DataDirectory;
pub use fatal_log_line::{FatalLogLine, SavedLog};
use host::HostError;
pub use machine::{Listener, Machine, Missing};
pub use peer_reports::{PeerReport, PeerReports};

use super::{Locality, MemberGroup, MemberHost, Members};

/// This is what the user has said about the members.
#[derive(Clone, Copy, Default)]
pub struct Circumstances<'a> {
    /// They were found on their hosts, and so are meant to run there whatever their addresses.
    pub are_installed: bool,
    /// This is read in place of the journal or the Pod's log.
    pub log: Option<&'a SavedLog>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// Its database is not locked, or its ports are closed.
    Stopped,
    /// Both its ports are open and silent, as they are until etcd has its data and its cluster.
    Starting,
    /// A process that does not listen on its ports holds its database.
    LockedOut,
    #[default]
    Unknown,
}

#[derive(Default)]
pub struct Start {
    pub activity: Activity,
    /// It was called, and did not answer as itself.
    pub is_down: bool,
    /// This is the name of another member that answers on its client port.
    pub squatter: Option<String>,
    /// This is set only for a stopped or a new member whose directory is at hand. The error says
    /// why it could not be read.
    pub data: Option<Result<DataDirectory, String>>,
    pub vanished_log: Option<VanishedLog>,
    pub machine: Machine,
    pub peer_reports: PeerReports,
    pub fatal_log_line: Option<FatalLogLine>,
    /// This says why the log could not be read.
    pub unread_log: Option<HostError>,
}

/// This says where the log of a running member should be, and is not.
pub struct VanishedLog {
    pub path: PathBuf,
    /// Without it, the directory may only be hidden from us, as from inside a container.
    pub has_data_directory: bool,
}

impl Start {
    pub fn directory(&self) -> Option<&DataDirectory> {
        self.data.as_ref()?.as_ref().ok()
    }
}
