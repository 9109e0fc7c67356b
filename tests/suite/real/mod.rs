mod certificates;
mod chains;
mod cluster_folder;
mod disks;
mod member_settings;
mod setups;
mod sharing;
mod upkeep;
