//! The cluster directory: the CA, each member's files and those of the control planes.
//! docs/reference/cluster-directory.md has its layout.

mod address;
pub mod adopt;
mod adopt_files;
mod adopted_layout;
mod authority;
pub mod bootstrap;
mod checked_text;
mod closed_member;
mod cluster_file;
mod cluster_spec;
mod contents;
mod control_plane;
mod endpoints;
mod error;
mod file_change;
mod file_set;
mod flag_value;
mod git_ignore;
mod handle;
mod history;
mod journal;
mod journal_format_1;
mod journal_format_2;
mod known;
mod member;
mod member_certificates;
mod member_list;
mod member_settings;
mod membership;
mod rebuild_phase;
mod refresh;
mod secrets;
mod standard_layout;
mod step_id;
mod stored_json;
mod trust;
mod under_way;

pub use address::{MemberSpec, MemberUrls, Ports};
pub use adopt_files::Adoptee;
pub use authority::{ClusterCa, Issuer, KeyPolicy};
pub use checked_text::{ExtraSan, MemberName, PlainPath};
pub use cluster_file::{ClusterFile, ClusterOptions, Layout, Placement};
pub use cluster_spec::ClusterSpec;
pub use contents::ClusterDirectory;
pub use error::DirectoryError;
pub use file_change::FileChange;
pub use file_set::{FileSet, batch_of, differences, private_batch_of};
pub use flag_value::{FlagName, FlagValue};
pub use handle::{DirectoryHandle, absolute};
pub use history::{History, HistoryEntry, Outcome};
pub use journal::{Change, Journal, Pending};
pub use known::{Known, Stamp};
pub use member::MemberFiles;
pub use member_settings::MemberSettings;
pub use membership::Membership;
pub use rebuild_phase::{RebuildPhase, Seed, SeedOrigin, Survivor};
pub use secrets::{
    CaKeys, Encryption, SNAPSHOT_KEYS, SNAPSHOTS, WORK_DIRECTORY, plain_snapshots, read_key_file,
};
pub use step_id::{StepId, StepKind, StepTarget};
pub use under_way::{ClosedMember, MemberVersion, MigrationRecord, UpgradeRecord, UpgradeTarget};
