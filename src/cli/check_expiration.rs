//! `check-expiration`

use std::path::PathBuf;

use host::Context;
use jiff::{SignedDuration, Timestamp};
use net::Executor;
use report::{Failure, Report};

use super::common::{Common, depth_of, parse_time};
use super::nodes::{Nodes, OnNodes, merge};
use crate::commands::check_expiration::CheckExpiration;

/// List when each certificate expires, those of an external etcd included
///
/// With no argument, reads this node's API server manifest and this etcd host's settings from the
/// usual places. With --dir, lists a cluster directory's CA, its members' certificates and those that
/// they serve. Exits with 1 if a certificate has expired. Also has -o prometheus, for
/// node_exporter's textfile collector.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
-o also takes junit, sarif, github and prometheus.

Examples:
  kubeadm-etcd check-expiration
  kubeadm-etcd check-expiration --config kubeadm.yaml
  kubeadm-etcd check-expiration --ssh cp-1,cp-2,cp-3
  kubeadm-etcd check-expiration --dir etcd-cluster --warn-within 90d
  kubeadm-etcd check-expiration /etc/etcd/etcd.env -o prometheus")]
pub struct Arguments {
    /// A kubeadm config: this node's certificates, and those that the etcd endpoints serve
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// An etcd member's settings, in any form that `members check` reads
    #[arg(value_name = "FILE")]
    members: Vec<PathBuf>,
    /// Warn of certificates that expire within this time
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "30d",
        value_parser = text::parse_duration
    )]
    warn_within: SignedDuration,
    /// Do not ask the endpoints
    #[arg(long)]
    offline: bool,
    /// Check as of this time: a date, an RFC 3339 time, or a span from now such as 90d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
}

pub fn run(
    OnNodes { arguments, nodes }: &OnNodes<Arguments>,
    executor: &Executor,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let several = match nodes.enter(common, report)? {
        Nodes::One(common) => {
            let listing = CheckExpiration {
                dir: nodes.dir.clone(),
                ..arguments.listing()
            };
            return executor.wait(listing.run(&arguments.context(&common), report));
        }
        Nodes::Several(several) => several,
    };
    let results = several.each(&several.names, |_, executor, common, report| {
        executor.wait(arguments.listing().run(&arguments.context(common), report))
    });
    merge(results, report);
    if nodes.dir.is_none() {
        return Ok(());
    }
    let listing = CheckExpiration {
        config: None,
        dir: nodes.dir.clone(),
        members: Vec::new(),
        notice: arguments.warn_within,
        has_read_nodes: true,
    };
    executor.wait(listing.run(&arguments.context(common), report))
}

impl Arguments {
    fn listing(&self) -> CheckExpiration {
        CheckExpiration {
            config: self.config.clone(),
            dir: None,
            members: self.members.clone(),
            notice: self.warn_within,
            has_read_nodes: false,
        }
    }

    fn context(&self, common: &Common) -> Context {
        let context = common.context();
        Context {
            depth: depth_of(self.offline),
            now: self.at.unwrap_or(context.now),
            ..context
        }
    }
}
