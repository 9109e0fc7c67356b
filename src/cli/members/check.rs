//! `members check`

use std::path::PathBuf;

use host::Context;
use observe::members::{Circumstances, Remote, SavedLog};
use operations::cluster_dir::DirectoryHandle;
use report::codes::general;
use report::{Failure, Report};

use super::member_files::Files;
use crate::cli::common::{Common, Scope};
use crate::cli::ssh::SshFlags;
use crate::commands::members::check;

/// Check etcd members' settings, their certificates, and the running members against both
///
/// Each file is read as the program that really reads it would. Give several members' files to
/// check them against each other. With no file, this host's systemd unit or static Pod is checked.
/// For a stopped member, its data, its host and its log are read for why it does not start. Nothing
/// is changed.
#[derive(Debug, clap::Args)]
#[command(mut_arg("paths", |files| files.required(false)), after_help = "\
-o also takes junit, sarif and github.

Examples:
  kubeadm-etcd members check
  kubeadm-etcd members check --ssh 10.0.0.11
  kubeadm-etcd members check --ssh --dir etcd-cluster
  kubeadm-etcd members check /etc/etcd/etcd.env --log etcd.log
  kubeadm-etcd members check /etc/systemd/system/etcd.service --offline \\
    --show-effective
  kubeadm-etcd members check hosts/*/etcd.env --config-only -o junit")]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Check every member on its own host, through ssh: those of --dir, or this host's and the
    /// others of its cluster
    #[arg(long, value_name = "HOST", conflicts_with = "config_only")]
    ssh: Option<Option<String>>,
    /// With --ssh, the cluster directory that lists the hosts
    #[arg(long, requires = "ssh")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    login: SshFlags,
    /// A saved log of the member, or - for standard input, in place of its journal or its Pod's
    /// log
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ssh", "config_only"])]
    log: Option<PathBuf>,
    /// Print the settings that etcd really gets, each with its origin
    #[arg(long)]
    show_effective: bool,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let files = &arguments.files;
    let context = arguments.scope.context(common);
    report.route.directory = arguments
        .dir
        .as_deref()
        .map(|dir| arguments.login.with_directory(dir));
    if let Some(first) = &arguments.ssh {
        let hosts = &arguments
            .login
            .hosts(arguments.dir.as_deref().map(|dir| (&*context.host, dir)))?;
        let Context {
            depth,
            timeout,
            now,
            ..
        } = context;
        let remote = Remote {
            hosts,
            files: &files.paths,
            options: files.options(),
            labels_paths: true,
            depth,
            timeout,
            now,
        };
        let cluster = match (first, &arguments.dir) {
            (Some(first), _) => remote.discover(first, &[], &context).await,
            (None, Some(dir)) => {
                remote.read(&DirectoryHandle::open(&*context.host, dir)?.hosts(&*context.host)?)
            }
            (None, None) => {
                return Err(general::USAGE
                    .finding(
                        "--ssh does not say which hosts",
                        "add a member's HOST, or --dir",
                    )
                    .into());
            }
        };
        if let Some(dir) = &arguments.dir {
            report.add(check::against_directory(&cluster, dir, &*context.host)?);
        }
        check::run_on_hosts(cluster, remote, arguments.show_effective, &context, report).await;
        return Ok(());
    }
    let paths = if files.paths.is_empty() {
        &check::own_files(&context, report)?
    } else {
        &files.paths
    };
    let log = arguments
        .log
        .as_deref()
        .map(|log| SavedLog::read(log, &*context.host))
        .transpose()?;
    let circumstances = Circumstances {
        are_installed: files.paths.is_empty(),
        log: log.as_ref(),
    };
    check::run(
        paths,
        files.options(),
        circumstances,
        arguments.show_effective,
        &context,
        report,
    )
    .await
}
