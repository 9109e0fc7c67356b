//! The flags of a command for one node or several, and running it on each.

use std::path::{Path, PathBuf};

use host::SshHosts;
use net::Executor;
use operations::cluster_dir::DirectoryHandle;
use report::codes::general;
use report::{Failure, Finding, Report, Route};

use super::common::Common;
use super::ssh::{self, SshFlags};

// A doc comment here would become each command's help.
#[derive(Debug, clap::Args)]
pub struct OnNodes<Arguments: clap::Args> {
    #[command(flatten)]
    pub arguments: Arguments,
    #[command(flatten)]
    pub nodes: NodesFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = None::<&str>)]
pub struct NodesFlags {
    /// Work on these nodes through ssh, with commas between them, or else on the control planes of
    /// --dir. Every server is called from there. A relative --config is this machine's
    #[arg(long, value_name = "HOSTS", num_args = 0..=1, value_delimiter = ',')]
    ssh: Option<Vec<String>>,
    /// A cluster directory
    #[arg(long)]
    pub dir: Option<PathBuf>,
    #[command(flatten)]
    login: SshFlags,
}

pub enum Nodes<'a> {
    One(Common),
    Several(SeveralNodes<'a>),
}

impl NodesFlags {
    pub fn enter<'a>(&self, common: &'a Common, report: &mut Report) -> Result<Nodes<'a>, Finding> {
        report.route.directory = self
            .dir
            .as_deref()
            .map(|dir| self.login.with_directory(dir));
        let Some(named) = &self.ssh else {
            return Ok(Nodes::One(common.clone()));
        };
        ssh::refuse_rootfs(common)?;
        if let [host] = named.as_slice() {
            let ssh = ssh::log_in(&self.login.hosts(None)?, host, report)?;
            return Ok(Nodes::One(common.on(Some(ssh))));
        }
        let this_machine = &*common.context().host;
        let names = match &self.dir {
            Some(dir) if named.is_empty() => DirectoryHandle::open(this_machine, dir)?
                .control_planes()
                .to_vec(),
            _ => text::distinct(named.iter().cloned()),
        };
        if names.is_empty() {
            let fix =
                "name them, as in --ssh cp-1,cp-2; or add a --dir that lists its control planes";
            return Err(general::USAGE.finding("--ssh does not say which nodes", fix));
        }
        let hosts = self
            .login
            .hosts(self.dir.as_deref().map(|dir| (this_machine, dir)))?;
        Ok(Nodes::Several(SeveralNodes {
            common,
            hosts,
            names,
            route: report.route.clone(),
        }))
    }

    /// Returns the directory of a command that uses one only to find the control planes.
    pub fn dir_of_nodes(&self) -> Result<Option<&Path>, Finding> {
        if self.dir.is_some() && self.ssh.as_ref().is_none_or(|named| named.len() == 1) {
            let fix = "add --ssh with no host after it, or leave out --dir";
            return Err(general::USAGE.finding(
                "--dir is for working on all control planes of a cluster",
                fix,
            ));
        }
        Ok(self.dir.as_deref())
    }
}

pub struct SeveralNodes<'a> {
    common: &'a Common,
    hosts: SshHosts,
    pub names: Vec<String>,
    route: Route,
}

pub struct NodeResult<T> {
    pub name: String,
    pub report: Report,
    /// This is None if the command stopped on that node.
    pub value: Option<T>,
}

impl SeveralNodes<'_> {
    /// Does the work on all of these nodes at once. Each has a thread and a report of its own.
    pub fn each<T: Send>(
        &self,
        names: &[String],
        work: impl Fn(&str, &Executor, &Common, &mut Report) -> Result<T, Failure> + Sync,
    ) -> Vec<NodeResult<T>> {
        let (hosts, policy, common_on) =
            (&self.hosts, self.common.policy(), self.common.for_threads());
        let route = &self.route;
        SshHosts::each(names, |name| {
            let mut report = Report::new(policy.clone());
            report.route = route.clone();
            let outcome = Executor::with(|executor| {
                let common = common_on(ssh::log_in(hosts, name, &mut report)?);
                work(name, executor, &common, &mut report)
            });
            let mut value = None;
            let _ = report.conclude(outcome.map(|done| value = Some(done)));
            NodeResult {
                name: name.clone(),
                report,
                value,
            }
        })
    }
}

/// Puts the nodes' reports into one, and returns their values.
pub fn merge<T>(results: Vec<NodeResult<T>>, report: &mut Report) -> Vec<T> {
    let (reports, values): (_, Vec<_>) = results
        .into_iter()
        .map(|result| ((result.name, result.report), result.value))
        .unzip();
    report.merge(reports);
    values.into_iter().flatten().collect()
}
