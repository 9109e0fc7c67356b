//! The steps that several procedures share.

mod api_server_update;
pub mod aside;
mod client_files;
pub mod compare_data;
pub mod control_plane_access;
pub mod expired_ca;
pub mod join;
pub mod last_old_member;
mod member_update;
mod migration_record;
mod readmit;
pub mod rollout;
mod switch_downgrade;
pub mod unstack;
mod update_api_server;
mod update_config_map;
mod update_member;
mod upgrade_record;

pub use api_server_update::{ApiServerUpdate, Leaving, calls_another_etcd};
pub use client_files::ClientFilesUpdate;
pub use compare_data::CompareData;
pub use join::Rejoin;
pub use member_update::{MemberUpdate, Running, Update};
pub use migration_record::{EndMigration, NoteMigration};
pub use readmit::readmit;
pub use switch_downgrade::SwitchDowngrade;
pub use update_api_server::{
    lagging_api_servers, update_api_servers, update_api_servers_and_config_map, update_config_map,
};
pub use update_member::{edit_members, is_applied, update_each_member, update_members};
pub use upgrade_record::{EndUpgrade, NoteUpgrade};
