//! `members adopt`

use std::path::PathBuf;

use super::destination::{DestinationFlags, list_members};
use crate::cli::common::Common;
use crate::members::folder::adopt;
use crate::members::settings::{self, MemberConfig, Release};
use crate::report::{Finding, Report};
use crate::words::shell;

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
    destination: DestinationFlags,
    /// A shell sources the files of variables; systemd does not read them
    #[arg(long)]
    shell: bool,
    /// The release that the members run [default: 3.5]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<Release>,
}

pub fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let context = common.context();
    let options = settings::Options { shell: arguments.shell, release: arguments.etcd_version };
    let (configs, refused) = settings::read_all(&arguments.files, options, &context);
    if !refused.is_empty() {
        refused.into_iter().for_each(|finding| report.stop(finding));
        return Ok(());
    }
    let mut destination = arguments.destination.destination(context.now)?;
    // The data belongs to the user that the members run as now.
    let user_of = |config: &MemberConfig| config.runtime.user.as_ref()?.value.parse().ok();
    destination.options.service_user = destination.options.service_user.or_else(|| configs.iter().find_map(user_of));
    if let Some(contents) = adopt::run(&destination, &configs, &context.root, report)? {
        list_members(&contents, report);
        if !destination.dry_run {
            let status = format!("kubeadm-etcd members status --dir {}", shell(destination.dir.display()));
            report.say_all([String::new(), format!("Nothing on the hosts was changed. Next: {status}")]);
        }
    }
    Ok(())
}
