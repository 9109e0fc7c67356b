//! `members adopt`

use std::path::PathBuf;

use super::new_folder::FolderFlags;
use crate::cli::common::Common;
use crate::config::member::{EtcdRelease, ReadOptions};
use crate::report::{Finding, Report};

/// Make a cluster folder from the files of members that already run, keeping their data and settings
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members adopt --dir etcd-cluster a/etcd.env b/etcd.env c/etcd.env
  kubeadm-etcd members adopt --dir etcd-cluster --ca-cert ca.pem --ca-key ca-key.pem */etcd.service")]
pub struct Arguments {
    /// A file for each member, in any form that members check reads
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    folder: FolderFlags,
    /// A shell sources the files of variables; systemd does not read them
    #[arg(long)]
    shell: bool,
    /// The release that the members run [default: 3.5]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<EtcdRelease>,
}

pub fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let options = ReadOptions { shell: arguments.shell, release: arguments.etcd_version };
    arguments.folder.new_folder(common.context())?.adopt(&arguments.files, options, report)
}
