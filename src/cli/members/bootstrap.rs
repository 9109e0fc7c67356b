//! `members bootstrap`

use std::time::Duration;

use etcd_client::{CLIENT_PORT, PEER_PORT};
use net::Executor;
use operations::cluster_dir::bootstrap::NewCluster;
use operations::cluster_dir::{CaKeys, FlagValue, History, MemberSpec, Ports};
use operations::procedures::Install;
use operations::runtime::OverSsh;
use report::{Failure, Report};

use super::new_directory::DirectoryFlags;
use crate::cli::common::{Common, parse_timeout};
use crate::commands::consent::Consent;
use crate::commands::members::change::{Change, Mode, Route};

/// Write the CA, the certificates, the settings and the units for a new etcd cluster
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members bootstrap --dir etcd-cluster --member a=10.0.0.11 \\
    --member b=10.0.0.12 --member c=10.0.0.13 --ssh --control-plane 10.0.0.21
  kubeadm-etcd members bootstrap --dir lab --in-place --member a=127.0.0.1 \\
    --member b=127.0.0.1 --member c=127.0.0.1
  kubeadm-etcd members bootstrap --dir etcd-cluster \\
    --member a=10.0.0.11:4379:4380 --ca-cert ca.crt --ca-key ca.key
  kubeadm-etcd members bootstrap --dir etcd-cluster --member a=10.0.0.11 \\
    --ca-cert corporate.crt --csr-dir requests")]
pub struct Arguments {
    /// A member, as NAME=HOST or NAME=HOST:CLIENT_PORT:PEER_PORT. Repeat it for each
    #[arg(long, required = true, value_name = "NAME=HOST", value_delimiter = ',')]
    member: Vec<MemberSpec>,
    #[command(flatten)]
    directory: DirectoryFlags,
    /// For members without ports of their own. Each further member on a host gets 10 more
    #[arg(
        long,
        value_name = "PORT",
        default_value_t = CLIENT_PORT,
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    client_port: u16,
    /// Likewise, for the traffic between members
    #[arg(
        long,
        value_name = "PORT",
        default_value_t = PEER_PORT,
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    peer_port: u16,
    /// Another of etcd's settings for every member, such as quota-backend-bytes=8589934592. May be
    /// repeated
    #[arg(long, value_name = "SETTING=VALUE")]
    set: Vec<FlagValue>,
    /// Also install and start the members through ssh, and give each --control-plane its etcd
    /// files
    #[arg(long, conflicts_with = "in_place")]
    ssh: bool,
    /// With --ssh, how long the members may take to form a cluster
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_timeout)]
    wait: Duration,
}

pub fn run(
    arguments: &Arguments,
    executor: &Executor,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    arguments
        .directory
        .ca
        .require_certificate(&arguments.directory.signer)?;
    let ports = Ports {
        client: arguments.client_port,
        peer: arguments.peer_port,
    };
    let cluster = NewCluster {
        members: &arguments.member,
        ports,
        settings: &arguments.set,
    };
    let (mut directory, hosts) = arguments.directory.new_directory(common.context())?;
    let over_ssh = arguments.ssh.then_some(OverSsh {
        hosts: &hosts,
        timeout: arguments.wait,
    });
    // A host that cannot be reached is reported below, with the other obstacles.
    if arguments.directory.etcd_binary.is_none()
        && let (Some(transport), Some(first)) = (&over_ssh, arguments.member.first())
        && let Ok(Some(path)) = transport.installed_etcd(&first.name, &first.host)
        && let Ok(program) = path.parse()
    {
        directory.cluster_spec.options.etcd_binary = program;
    }
    if !directory.bootstrap(&cluster, over_ssh.as_ref(), report)? || !arguments.ssh {
        return Ok(());
    }
    // It only fills hosts that are free, so there is nothing to ask.
    let change = Change {
        dir: &arguments.directory.dir,
        mode: Mode::Run,
        consent: Consent {
            is_given: true,
            accepts_pause: true,
        },
        route: Route::Ssh,
        hosts: &hosts,
        control_planes: &[],
        login: None,
        wait: Some(arguments.wait),
        keys: CaKeys::default(),
        history: Some(History::of(
            &arguments.directory.dir,
            &*directory.context.host,
        )?),
        signing: &directory.signing,
    };
    change.run(
        &Install {
            first_control_plane: arguments.directory.control_plane.first().cloned(),
        },
        executor,
        &directory.context,
        report,
    )
}
