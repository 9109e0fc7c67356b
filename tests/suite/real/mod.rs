mod certificates;
mod cluster_folder;
mod control_plane;
mod member_settings;
mod setups;
mod sharing;
mod upkeep;
