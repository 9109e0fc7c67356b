mod cluster_folder;
mod member_settings;
