mod cluster_directory;
mod config;
mod hostile;
mod interface;

mod manual;
mod member_settings;
mod node_pki;
mod output_file;
mod pod;
mod releases;
mod secrets;
mod terminal;
