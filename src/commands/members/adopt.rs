//! `members adopt`: a cluster folder from the files of members that already run.

use std::path::PathBuf;

use host::files::{Lock, LockMode};
use host::{Context, SshHosts};
use member_config::{MemberConfig, ReadOptions, Side, read_all};
use observe::ClusterState;
use observe::members::{HostMembers, Remote};
use operations::engine::currency;
use operations::site::{Adoptee, FileSet, Folder, Journal, Site, adopt, batch_of};
use report::{Finding, Policy, Report, Severity};
use text::shell;

use super::new_folder::{NewFolder, list_members};
use crate::commands::apply;

pub struct Adopt {
    pub folder: NewFolder,
    members: Vec<Adoptee>,
    /// Only where the hosts were read.
    state: Option<ClusterState>,
}

impl Adopt {
    pub fn from_files(folder: NewFolder, files: &[PathBuf], options: ReadOptions, report: &mut Report) -> Self {
        let (configs, refused) = read_all(files, options, &folder.context);
        report.add(refused);
        let members =
            configs.into_iter().map(|config| Adoptee::read(config, options, false, &folder.context)).collect();
        Self { folder, members, state: None }
    }

    pub async fn from_hosts(mut folder: NewFolder, first: &str, remote: Remote<'_>, report: &mut Report) -> Self {
        let cluster = remote.discover(first, &folder.context).await;
        report.add(cluster.refused);
        let read = |HostMembers { ssh, configs }: &HostMembers| {
            Vec::from_iter(
                configs.iter().map(|config| Adoptee::read(config.clone(), remote.options, true, &remote.context(ssh))),
            )
        };
        let mut members: Vec<_> = SshHosts::each(&cluster.hosts, read).into_iter().flatten().collect();
        members.sort_by_cached_key(|member| member.config.label());
        // Later commands log in to that member as this one did.
        if let Some((host, ssh)) = cluster.hosts.first().zip(folder.blueprint.ssh.as_mut()) {
            let is_elsewhere = |config: &&MemberConfig| {
                config.effective.advertised(Side::Peer).iter().all(|url| url.host.to_string() != host.ssh.destination())
            };
            ssh.destinations.extend(
                host.configs
                    .iter()
                    .filter(is_elsewhere)
                    .map(|config| (config.label(), host.ssh.destination().to_owned())),
            );
        }
        Self { folder, members, state: cluster.state }
    }

    pub fn run(mut self, refreshes: bool, report: &mut Report) -> Result<(), Finding> {
        if report.failed() {
            return Ok(());
        }
        // The data belongs to the user that the members run as now.
        let user = &mut self.folder.blueprint.options.service_user;
        *user = user.take().or_else(|| {
            self.members.iter().find_map(|member| member.config.execution.user.as_ref()?.value.parse().ok())
        });
        let missing = |site: &Site| {
            self.members.iter().map(|member| member.config.label()).find(|name| site.member(name).is_none())
        };
        let is_written = match refreshes {
            true => self.refresh(report)?,
            // A folder is what mends an expired CA.
            false => self
                .folder
                .make(
                    missing,
                    (|site: &mut Site, policy: &Policy| Ok(self.lay_out(site, policy)), |_: &Site| Ok(Vec::new())),
                    Severity::Warning,
                    report,
                )?
                .is_some(),
        };
        if is_written {
            let status = format!("kubeadm-etcd members status --dir {}", shell(self.folder.blueprint.dir.display()));
            report.say_all([String::new(), format!("Nothing on the hosts was changed. Next: {status}")]);
        }
        Ok(())
    }

    fn lay_out(&self, site: &mut Site, policy: &Policy) -> Vec<Finding> {
        let findings = adopt::lay_out(site, &self.members, policy);
        if let Some(state) = &self.state {
            currency::note(site, state);
        }
        findings
    }

    /// Keeps the folder's options, its CA keys and its snapshots. All that it held before goes to `backups/`.
    fn refresh(&self, report: &mut Report) -> Result<bool, Finding> {
        let NewFolder { blueprint, dry_run, context: context @ Context { host, now, .. }, .. } = &self.folder;
        let folder = Folder::open(&**host, &blueprint.dir)?;
        let lock = (!dry_run).then(|| Lock::acquire(&folder.path, LockMode::Refuse)).transpose()?;
        let (old, _) = Site::salvage(&**host, &folder);
        let mut site = blueprint.empty_site(*now)?;
        site.options = old.options.clone();
        report.add(self.lay_out(&mut site, &report.policy));
        if report.failed() {
            return Ok(false);
        }
        site.inherit(&old);
        if !self.folder.complete(&mut site, report)? {
            return Ok(false);
        }
        let (before, after) = (old.files()?, site.files()?);
        let backup = host.unused_path(&folder.path.join("backups").join(text::stamp(*now)), "");
        let aside = |path: &PathBuf| {
            path.strip_prefix(&folder.path).map_or_else(|_| path.clone(), |inside| backup.join(inside))
        };
        let mut batch = batch_of(before.iter().map(|(path, text)| (aside(path), text.clone())).collect::<FileSet>());
        batch.0.extend(site.plan_writes(&before)?.0);
        let changes = host.compare(&batch, *now)?;
        // First, so that no old key is ever beside a new certificate. A half-done step ends with its journal.
        let journal = Journal::path(&folder.path);
        let is_ca_certificate = |path: &&PathBuf| {
            path.extension().is_some_and(|end| end == "crt") && path.parent() == Some(&folder.path.join("ca"))
        };
        let mut dropped: Vec<_> = before.keys().filter(|path| !after.contains_key(*path)).chain([&journal]).collect();
        dropped.sort_by_key(is_ca_certificate);
        for path in dropped.into_iter().filter(|_| lock.is_some()) {
            host.rename(path, &aside(path))?;
        }
        apply(&changes, lock.as_ref(), context, report)?;
        list_members(&site, report);
        Ok(lock.is_some())
    }
}
