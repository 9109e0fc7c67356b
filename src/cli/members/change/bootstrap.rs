//! `members bootstrap`

use super::destination::{DestinationFlags, list_members};
use crate::cli::common::Common;
use crate::etcd::{CLIENT_PORT, PEER_PORT};
use crate::members::folder::bootstrap::{self, NewCluster};
use crate::members::folder::{Contents, Layout, MemberSpec, Ports, Setting};
use crate::report::{Finding, Report};
use crate::words::shell;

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
    destination: DestinationFlags,
    /// For members without ports of their own. Each further member on a host gets 10 more
    #[arg(long, value_name = "PORT", default_value_t = CLIENT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    client_port: u16,
    /// Likewise, for the traffic between members
    #[arg(long, value_name = "PORT", default_value_t = PEER_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    peer_port: u16,
    /// Another of etcd's settings for every member, such as quota-backend-bytes=8589934592. May be repeated
    #[arg(long, value_name = "SETTING=VALUE")]
    set: Vec<Setting>,
}

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    arguments.destination.ca.require_key()?;
    let destination = arguments.destination.destination(common.context().now)?;
    let ports = Ports { client: arguments.client_port, peer: arguments.peer_port };
    let cluster = NewCluster { members: &arguments.member, ports, settings: &arguments.set };
    if let Some(contents) = bootstrap::run(&destination, &cluster, report).await? {
        list_members(&contents, report);
        if !destination.dry_run {
            report.say_all(next_steps(&contents));
        }
    }
    Ok(())
}

fn next_steps(contents: &Contents) -> Vec<String> {
    let (dir, control_plane) = (shell(contents.path.display()), contents.control_plane_folder());
    let mut lines = vec![String::new()];
    if let Layout::InPlace { .. } = contents.options.layout {
        lines.push("Next, start the members:".to_owned());
        let env_files = contents.members.iter().map(|member| contents.member_folder(member.name()).join("etcd.env"));
        lines.extend(env_files.map(|file| format!("  (set -a; . {}; exec etcd) &", shell(file.display()))));
        lines.push(format!(
            "Then: kubeadm-etcd prepare --config {}",
            shell(control_plane.join("kubeadm.yaml").display())
        ));
        return lines;
    }
    lines.extend([
        "Next:".to_owned(),
        format!("  1. Copy what is in {dir}/members/NAME/ to each host, install its etcd.service, and start them all."),
        format!("  2. kubeadm-etcd members status --dir {dir}"),
        format!(
            "  3. Copy what is in {dir}/control-plane/pki/ to {} on the first control-plane node, with kubeadm.yaml.",
            shell(contents.options.layout.certificates_dir())
        ),
        "  4. There: kubeadm-etcd prepare --config kubeadm.yaml".to_owned(),
        format!("Keep {dir} safe and off those hosts: whoever has ca/ca.key can read and change the whole cluster."),
    ]);
    lines
}
