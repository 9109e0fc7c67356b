//! `check-expiration`

use std::path::PathBuf;

use host::Context;
use jiff::{SignedDuration, Timestamp};
use report::{Failure, Report};

use super::common::{Common, depth_of, parse_time};
use crate::commands::check_expiration::CheckExpiration;

/// List when each certificate ends, those of an external etcd included
///
/// With no argument, reads this node's API server manifest and this etcd host's settings from the
/// usual places. Exits with 1 if a certificate has expired. Also has -o prometheus, for
/// node_exporter's textfile collector.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd check-expiration
  kubeadm-etcd check-expiration --config kubeadm.yaml
  kubeadm-etcd check-expiration --dir etcd-cluster --warn-within 90d
  kubeadm-etcd check-expiration /etc/etcd/etcd.env -o prometheus")]
pub struct Arguments {
    /// A kubeadm config: this node's certificates, and those that the etcd endpoints serve
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A cluster directory: its CA, its members' certificates, and those that they serve
    #[arg(long)]
    dir: Option<PathBuf>,
    /// An etcd member's settings, in any form that `members check` reads
    #[arg(value_name = "FILE")]
    members: Vec<PathBuf>,
    /// Warn of certificates that end within this time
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

pub async fn run(
    arguments: Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let Arguments {
        config,
        dir,
        members,
        warn_within,
        offline,
        at,
    } = arguments;
    let context = common.context();
    let context = Context {
        depth: depth_of(offline),
        now: at.unwrap_or(context.now),
        ..context
    };
    CheckExpiration {
        config,
        dir,
        members,
        notice: warn_within,
    }
    .run(&context, report)
    .await
}
