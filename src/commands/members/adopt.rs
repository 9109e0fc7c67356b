//! `members adopt`: a cluster folder from the files of members that already run.

use std::path::PathBuf;

use host::files::{Lock, LockMode};
use host::SshHosts;
use member_config::{MemberConfig, ReadOptions, Side, read_all};
use observe::ClusterState;
use observe::members::{HostMembers, Remote};
use operations::engine::currency;
use operations::site::{Adoptee, Folder, Journal, Site, adopt};
use report::{Finding, Policy, Report, Severity};
use text::shell;
use report::Failure;
use operations::site::private_batch_of;
use member_config::Reading;

use super::new_folder::{NewFolder, list_members};
use crate::commands::apply;
use super::new_folder::MemberSource;

pub struct Adopt {
    pub folder: NewFolder,
    members: Vec<Adoptee>,
    /// Only where the hosts were read.
    state: Option<ClusterState>,
}

impl Adopt {
    pub fn from_files(folder: NewFolder, files: &[PathBuf], options: ReadOptions, report: &mut Report) -> Result<Self, Failure> {
        let Reading { members: configs, refused } = read_all(files, options, &folder.context);
        report.accept(refused)?;
        let members =
            configs.into_iter().map(|config| Adoptee::read(config, options, false, &folder.context)).collect();
        Ok(Self { folder, members, state: None })
    }

    pub async fn from_hosts(mut folder: NewFolder, first: &str, remote: Remote<'_>, report: &mut Report) -> Result<Self, Failure> {
        let cluster = remote.discover(first, &folder.context).await;
        report.accept(cluster.refused)?;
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
        Ok(Self { folder, members, state: cluster.state })
    }

    pub fn run(mut self, refreshes: bool, report: &mut Report) -> Result<(), Failure> {
        // The data belongs to the user that the members run as now.
        let user = &mut self.folder.blueprint.options.service_user;
        *user = user.take().or_else(|| {
            self.members.iter().find_map(|member| member.config.execution.user.as_ref()?.value.parse().ok())
        });
        let is_written = if refreshes { self.refresh(report)? } else { self.folder.make(&self, report)?.is_some() };
        if is_written {
            let status = format!("kubeadm-etcd members status --dir {}", shell(self.folder.blueprint.dir.display()));
            report.say_all([String::new(), format!("Nothing on the hosts was changed. Next: {status}")]);
        }
        Ok(())
    }

/// Keeps the folder's options, its CA keys and its snapshots. All that it held before goes to `backups/`.
    fn refresh(&self, report: &mut Report) -> Result<bool, Failure> {
        let NewFolder { blueprint, dry_run, context, .. } = &self.folder;
        let host = &*context.host;
        let folder = Folder::open(host, &blueprint.dir)?;
        let lock = if *dry_run { None } else { Some(Lock::acquire(&folder.path, LockMode::Refuse)?) };
        let (old, _) = Site::salvage(host, &folder);
        let mut site = blueprint.empty_site(context.now)?;
        site.options = old.options.clone();
        report.accept(self.lay_out(&mut site, &report.policy)?)?;
        site.inherit(&old);
        if !self.folder.complete(&mut site, report)? {
            return Ok(false);
        }

        let before = old.files()?;
        let after = site.files()?;
        let backup = host.unused_path(&folder.path.join("backups").join(text::stamp(context.now)), "")?;
        let aside = |path: &PathBuf| path.strip_prefix(&folder.path).map_or_else(|_| path.clone(), |inside| backup.join(inside));
        let mut batch = private_batch_of(before.iter().map(|(path, text)| (aside(path), text.clone())).collect());
        batch.0.extend(site.plan_writes(&before)?.0);
        let changes = host.compare(&batch, context.now)?;

        // A half-done step ends with its journal. A CA's certificate goes after its key, which cannot be read without it.
        let mut dropped: Vec<_> = before.keys().filter(|path| !after.contains_key(*path)).cloned().collect();
        dropped.push(Journal::path(&folder.path));
        dropped.extend(old.shadow_copies().into_iter().filter(|path| site.shadow_copies().contains(path)));
        dropped.sort_by_key(|path| path.starts_with(folder.path.join("ca")) && path.extension().is_some_and(|end| end == "crt"));
        if lock.is_some() {
            for path in &dropped {
                host.rename_if_present(path, &aside(path))?;
            }
        }
        apply(&changes, lock.as_ref(), context, report)?;
        list_members(&site, report);
        Ok(lock.is_some())
    }
}

impl MemberSource for Adopt {
    fn lay_out(&self, site: &mut Site, policy: &Policy) -> Result<Vec<Finding>, Finding> {
        let findings = adopt::lay_out(site, &self.members, policy);
        if let Some(state) = &self.state {
            currency::note(site, state);
        }
        Ok(findings)
    }

    fn missing_from(&self, site: &Site) -> Option<String> {
        self.members.iter().map(|member| member.config.label()).find(|name| site.member(name).is_none())
    }

    /// An adoption installs nothing. Each later step checks the files that it installs.
    fn check(&self, _site: &Site) -> Result<Vec<Finding>, Finding> {
        Ok(Vec::new())
    }

    /// The repair of an expired CA needs a cluster folder, so that must not stop an adoption.
    fn expired_ca(&self) -> Severity {
        Severity::Warning
    }
}
