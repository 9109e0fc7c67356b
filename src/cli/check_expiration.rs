//! `check-expiration`

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::common::{Common, Output, depth_of, parse_time};
use crate::checks::certificates::PemFile;
use crate::codes::{cert, general};
use crate::context::Context;
use crate::kubeadm;
use crate::members::folder::Folder;
use crate::members::settings;
use crate::node::expiry::Inventory;
use crate::report::{Finding, Report};
use crate::words;

/// Where packages, `members bootstrap` and kubeadm put a member's settings.
const MEMBER_FILES: [&str; 7] = [
    "/etc/systemd/system/etcd.service",
    "/etc/etcd/etcd.env",
    "/etc/etcd/etcd.conf",
    "/etc/etcd/etcd.conf.yml",
    "/etc/etcd.env",
    "/etc/default/etcd",
    "/etc/kubernetes/manifests/etcd.yaml",
];

/// List when each certificate ends, those of an external etcd included
///
/// With no argument, reads this etcd host's settings from the usual places. Exits with 1 if a certificate has expired.
/// Also has -o prometheus, for node_exporter's textfile collector.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd check-expiration --config kubeadm.yaml
  kubeadm-etcd check-expiration --dir etcd-cluster --warn-within 90d
  kubeadm-etcd check-expiration /etc/etcd/etcd.env -o prometheus")]
pub struct Arguments {
    /// A kubeadm config: this node's certificates, and those that the etcd endpoints serve
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A cluster folder: its CA, its members' certificates, and those that they serve
    #[arg(long)]
    dir: Option<PathBuf>,
    /// An etcd member's settings, in any form that `members check` reads
    #[arg(value_name = "FILE")]
    members: Vec<PathBuf>,
    /// Warn of certificates that end within this time
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = words::parse_duration)]
    warn_within: SignedDuration,
    /// Do not ask the endpoints
    #[arg(long)]
    offline: bool,
    /// Judge as of this time: a date, an RFC 3339 time, or a span from now such as 90d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
}

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let context = common.context();
    let context = Context { depth: depth_of(arguments.offline), now: arguments.at.unwrap_or(context.now), ..context };
    let mut inventory = Inventory::default();
    if let Some(path) = &arguments.config {
        let config = kubeadm::read(path, &context.root, report)?;
        inventory.add_node(config.require_cluster()?, &context, report).await;
    }
    if let Some(path) = &arguments.dir {
        add_folder(path, &mut inventory, &context, report).await?;
    }
    let is_bare = arguments.config.is_none() && arguments.dir.is_none() && arguments.members.is_empty();
    let usual = MEMBER_FILES.iter().map(|path| context.root.resolve(path)).filter(|path| is_bare && path.exists());
    for path in arguments.members.iter().cloned().chain(usual) {
        for member in settings::read(&path, settings::Options::default(), &context)? {
            for (flag, file) in member.certificate_files(&context.root) {
                inventory.add_member_file(flag, &PemFile::read(&file.value).named_by(flag, &file.location), report);
            }
        }
    }
    if inventory.is_empty() && !report.failed() {
        let code = if is_bare { &general::USAGE } else { &cert::FILE_MISSING };
        return Err(code.finding(
            "no certificate was found on this machine",
            "name --config FILE, --dir DIR or a member's settings, on the machine that has the files",
        ));
    }
    inventory.judge(arguments.warn_within, context.now, report);
    report.say_all(if common.output == Output::Prometheus {
        inventory.metrics()
    } else {
        inventory.table(context.now)
    });
    Ok(())
}

async fn add_folder(
    path: &Path,
    inventory: &mut Inventory,
    context: &Context,
    report: &mut Report,
) -> Result<(), Finding> {
    let (folder, top) = (Folder::open(path)?, std::path::absolute(path).unwrap_or_default());
    for file in folder.certificate_files() {
        let name = file.strip_prefix(&top).unwrap_or(&file).with_extension("");
        inventory.add_member_file(&name.display().to_string(), &PemFile::read(&file), report);
    }
    inventory.add_served(folder.endpoints()?.iter(), context, report).await;
    Ok(())
}
