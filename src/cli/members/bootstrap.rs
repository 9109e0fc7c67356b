//! `members bootstrap`

use super::new_folder::FolderFlags;
use crate::cli::common::Common;
use crate::etcd::{CLIENT_PORT, PEER_PORT};
use crate::report::{Finding, Report};
use crate::site::bootstrap::NewCluster;
use crate::site::{FlagValue, MemberSpec, Ports};

/// Write the CA, the certificates, the settings and the units for a new etcd cluster
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members bootstrap --dir etcd-cluster \\
    --member a=10.0.0.11 --member b=10.0.0.12 --member c=10.0.0.13
  kubeadm-etcd members bootstrap --dir lab --in-place \\
    --member a=127.0.0.1 --member b=127.0.0.1 --member c=127.0.0.1
  kubeadm-etcd members bootstrap --dir etcd-cluster --member a=10.0.0.11:4379:4380 \\
    --ca-cert ca.crt --ca-key ca.key")]
pub struct Arguments {
    /// A member, as NAME=HOST or NAME=HOST:CLIENT_PORT:PEER_PORT. Repeat it for each
    #[arg(long, required = true, value_name = "NAME=HOST", value_delimiter = ',')]
    member: Vec<MemberSpec>,
    #[command(flatten)]
    folder: FolderFlags,
    /// For members without ports of their own. Each further member on a host gets 10 more
    #[arg(long, value_name = "PORT", default_value_t = CLIENT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    client_port: u16,
    /// Likewise, for the traffic between members
    #[arg(long, value_name = "PORT", default_value_t = PEER_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    peer_port: u16,
    /// Another of etcd's settings for every member, such as quota-backend-bytes=8589934592. May be repeated
    #[arg(long, value_name = "SETTING=VALUE")]
    set: Vec<FlagValue>,
}

pub fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    arguments.folder.ca.require_key()?;
    let ports = Ports { client: arguments.client_port, peer: arguments.peer_port };
    let cluster = NewCluster { members: &arguments.member, ports, settings: &arguments.set };
    arguments.folder.new_folder(common.context())?.bootstrap(&cluster, report)
}
