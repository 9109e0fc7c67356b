//! The steps that several procedures share.

mod api_server_update;
mod client_files;
pub mod compare_data;
pub mod control_plane_access;
pub mod expired_ca;
pub mod join;
mod member_update;
mod migration_record;
pub mod stop_members;
pub mod unstack;
mod update_api_server;
mod update_config_map;
mod update_member;
mod upgrade_record;

pub use api_server_update::{ApiServerUpdate, Leaving};
pub use client_files::ClientFilesUpdate;
pub use compare_data::CompareData;
pub use join::Rejoin;
pub use member_update::{MemberUpdate, Running, Update};
pub use migration_record::{EndMigration, NoteMigration};
pub use stop_members::StopMembers;
pub use update_api_server::{
    lagging_api_servers, update_api_servers, update_api_servers_and_config_map,
};
pub use update_member::{edit_members, is_applied, update_each_member, update_members};
pub use upgrade_record::{EndUpgrade, NoteUpgrade};
