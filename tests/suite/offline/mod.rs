mod cluster_folder;
mod config;
mod hostile;
mod interface;
mod layers;
mod manual;
mod member_settings;
mod node_pki;
