//! The flags that say how to log in to hosts.

use std::path::Path;

use host::{Host, HostError, Ssh, SshHosts, SshOptions};
use operations::cluster_dir::DirectoryHandle;
use report::codes::general;
use report::{Finding, Report};

use super::common::Common;

#[derive(Debug, clap::Args)]
pub struct SshFlags {
    /// The user to log in as [default: ssh's own]. Any user except root then uses sudo -n
    #[arg(long, value_name = "USER")]
    ssh_user: Option<String>,
    /// What to give ssh for a member or a host, such as a=admin@etcd-a. May be repeated
    #[arg(long, value_name = "NAME=DESTINATION", value_parser = parse_destination)]
    ssh_host: Vec<(String, String)>,
    /// Stay the user who logs in
    #[arg(long)]
    ssh_no_sudo: bool,
}

/// Returns the flags that take a change to a directory's cluster.
pub fn directory_flags(dir: &Path) -> Vec<String> {
    vec![
        "--dir".to_owned(),
        dir.display().to_string(),
        "--ssh".to_owned(),
    ]
}

impl SshFlags {
    /// Returns [`directory_flags`], and these flags as they were given.
    pub fn with_directory(&self, dir: &Path) -> Vec<String> {
        let mut flags = directory_flags(dir);
        if let Some(user) = &self.ssh_user {
            flags.extend(["--ssh-user".to_owned(), user.clone()]);
        }
        for (name, destination) in &self.ssh_host {
            flags.extend(["--ssh-host".to_owned(), format!("{name}={destination}")]);
        }
        if self.ssh_no_sudo {
            flags.push("--ssh-no-sudo".to_owned());
        }
        flags
    }

    /// What the flags leave open is as the cluster directory has it, if there is one.
    pub fn hosts(&self, directory: Option<(&dyn Host, &Path)>) -> Result<SshHosts, Finding> {
        let directory = directory
            .map(|(host, dir)| DirectoryHandle::open_if_present(host, dir))
            .transpose()?
            .flatten();
        let SshOptions {
            user,
            mut destinations,
            unprivileged,
        } = directory
            .and_then(|directory| directory.ssh().cloned())
            .unwrap_or_default();
        destinations.extend(self.ssh_host.iter().cloned());
        Ok(SshHosts::new(SshOptions {
            user: self.ssh_user.clone().or(user),
            destinations,
            unprivileged: unprivileged || self.ssh_no_sudo,
        }))
    }
}

// This is a command for one node, which need not be this machine. A doc comment here would become
// each command's help.
#[derive(Debug, clap::Args)]
pub struct OnNode<Arguments: clap::Args> {
    #[command(flatten)]
    pub arguments: Arguments,
    #[command(flatten)]
    pub node: Node,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = None::<&str>)]
pub struct Node {
    /// Work on this node through ssh, and call every server from there. A relative --config is this
    /// machine's
    #[arg(long, value_name = "HOST")]
    ssh: Option<String>,
    #[command(flatten)]
    pub login: SshFlags,
}

impl Node {
    pub fn is_remote(&self) -> bool {
        self.ssh.is_some()
    }

    pub fn enter(&self, common: &Common, report: &mut Report) -> Result<Common, Finding> {
        let Some(host) = &self.ssh else {
            return Ok(common.clone());
        };
        refuse_rootfs(common)?;
        let ssh = log_in(&self.login.hosts(None)?, host, report)?;
        Ok(common.on(Some(ssh)))
    }
}

pub fn refuse_rootfs(common: &Common) -> Result<(), Finding> {
    if common.context().host.is_running() {
        return Ok(());
    }
    Err(general::USAGE.finding(
        "--ssh and --rootfs both say where the node's files are",
        "pass one of them",
    ))
}

/// From here on, the commands of the report's fixes lead to this host too.
pub fn log_in(hosts: &SshHosts, host: &str, report: &mut Report) -> Result<Ssh, HostError> {
    let ssh = hosts.reach(host, host)?;
    let options = hosts.options();
    let mut flags = vec!["--ssh", ssh.destination()];
    if let Some(user) = &options.user {
        flags.extend(["--ssh-user", user]);
    }
    if options.unprivileged {
        flags.push("--ssh-no-sudo");
    }
    report.route.flags = flags.into_iter().map(str::to_owned).collect();
    report.route.login = ssh.login_words()?;
    Ok(ssh)
}

fn parse_destination(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, destination)| !name.is_empty() && !destination.is_empty());
    parts
        .map(|(name, destination)| (name.to_owned(), destination.to_owned()))
        .ok_or("expected NAME=DESTINATION, such as a=admin@etcd-a")
}
