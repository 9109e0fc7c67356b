//! `members adopt`

use std::path::PathBuf;

use host::Context;
use member_config::{EtcdRelease, ReadOptions};
use observe::members::Remote;
use report::{Failure, Report};

use super::new_directory::DirectoryFlags;
use crate::cli::common::Common;
use crate::cli::members::signer_flags::PeerCaFlags;
use crate::commands::members::adopt::Adopt;

/// Make a cluster directory from the files of members that already run, keeping their data,
/// settings and layout
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members adopt --dir etcd-cluster --ssh 10.0.0.11 \\
    --control-plane 10.0.0.21
  kubeadm-etcd members adopt --dir etcd-cluster --ssh --refresh
  kubeadm-etcd members adopt \\
    --dir etcd-cluster a/etcd.env b/etcd.env c/etcd.env
  kubeadm-etcd members adopt --dir etcd-cluster --ca-cert ca.pem \\
    --ca-key ca-key.pem */etcd.service")]
pub struct Arguments {
    /// A file for each member, in any form that members check reads. With --ssh, a path on the
    /// hosts
    #[arg(required_unless_present = "ssh", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read this member's host through ssh, and from there find and read all the others. With
    /// --refresh, HOST can be left out
    #[arg(long, value_name = "HOST", conflicts_with = "in_place")]
    ssh: Option<Option<String>>,
    /// Catch up a directory that is out of date: read the members again, and keep its options and
    /// its CA keys
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    directory: DirectoryFlags,
    #[command(flatten)]
    peer_ca: PeerCaFlags,
    /// A shell sources the files of variables; systemd does not read them
    #[arg(long)]
    shell: bool,
    /// The release that the members run [default: 3.5]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<EtcdRelease>,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let options = ReadOptions {
        shell: arguments.shell,
        release: arguments.etcd_version,
    };
    let (mut directory, hosts) = arguments.directory.new_directory(common.context())?;
    directory.cluster_spec.peer_ca = arguments.peer_ca.flags().read(&directory.context)?;
    let Context {
        depth,
        timeout,
        now,
        ..
    } = directory.context;
    let remote = Remote {
        hosts: &hosts,
        files: &arguments.files,
        options,
        labels_paths: false,
        depth,
        timeout,
        now,
    };
    let adopt = match &arguments.ssh {
        Some(first) => Adopt::from_hosts(directory, first.as_deref(), remote, report).await?,
        None => Adopt::from_files(directory, &arguments.files, options, report)?,
    };
    adopt.run(arguments.refresh, report)
}
