//! `members adopt`: a cluster directory from the files of members that already run.

use net::Endpoint;
use report::codes::{change, general};
use std::path::PathBuf;

use host::SshHosts;
use host::files::{Lock, LockMode};
use member_config::{MemberConfig, ReadOptions, Reading, Side, read_all};
use observe::ClusterState;
use observe::members::{HostMembers, Remote};
use operations::cluster_dir::{
    Adoptee, ClusterDirectory, DirectoryHandle, Journal, adopt, private_batch_of,
};
use operations::cluster_dir::{FileChange, History, Outcome};
use operations::engine::staleness;
use report::{Failure, Finding, Policy, Report, Severity};
use text::shell;

use super::new_directory::{MemberSource, NewDirectory, list_members};
use crate::commands::apply;

pub struct Adopt {
    pub directory: NewDirectory,
    members: Vec<Adoptee>,
    /// This is set only where the hosts were read.
    state: Option<ClusterState>,
}

impl Adopt {
    pub fn from_files(
        directory: NewDirectory,
        files: &[PathBuf],
        options: ReadOptions,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let Reading {
            members: configs,
            refused,
        } = read_all(files, options, &directory.context);
        report.accept(refused)?;
        let members = configs
            .into_iter()
            .map(|config| Adoptee::read(config, options, false, &directory.context))
            .collect();
        Ok(Self {
            directory,
            members,
            state: None,
        })
    }

    pub async fn from_hosts(
        mut directory: NewDirectory,
        first: Option<&str>,
        remote: Remote<'_>,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let known = known_members(&directory)?;
        let first = match first {
            Some(host) => host.to_owned(),
            None => reachable_host(&known, remote.hosts)?,
        };
        let peer_urls: Vec<_> = known.into_iter().map(|(_, url)| url).collect();
        let cluster = remote
            .discover(&first, &peer_urls, &directory.context)
            .await;
        report.accept(cluster.refused)?;
        let read = |HostMembers { ssh, configs }: &HostMembers| {
            Vec::from_iter(configs.iter().map(|config| {
                Adoptee::read(config.clone(), remote.options, true, &remote.context(ssh))
            }))
        };
        let mut members: Vec<_> = SshHosts::each(&cluster.hosts, read)
            .into_iter()
            .flatten()
            .collect();
        members.sort_by_cached_key(|member| member.config.label());
        // Later commands log in to that member as this one did.
        if let Some((host, ssh)) = cluster
            .hosts
            .first()
            .zip(directory.cluster_spec.ssh.as_mut())
        {
            let is_elsewhere = |config: &&MemberConfig| {
                config
                    .effective
                    .advertised(Side::Peer)
                    .iter()
                    .all(|url| url.host.to_string() != host.ssh.destination())
            };
            ssh.destinations.extend(
                host.configs
                    .iter()
                    .filter(is_elsewhere)
                    .map(|config| (config.label(), host.ssh.destination().to_owned())),
            );
        }
        Ok(Self {
            directory,
            members,
            state: cluster.state,
        })
    }

    pub fn run(mut self, refreshes: bool, report: &mut Report) -> Result<(), Failure> {
        // The data belongs to the user that the members run as now.
        let user = &mut self.directory.cluster_spec.options.service_user;
        *user = user.take().or_else(|| {
            self.members
                .iter()
                .find_map(|member| member.config.execution.user.as_ref()?.value.parse().ok())
        });
        let is_written = if refreshes {
            self.refresh(report)?
        } else {
            self.directory.make(&self, report)?.is_some()
        };
        if is_written {
            let status = format!(
                "kubeadm-etcd members status --dir {}",
                shell(self.directory.cluster_spec.dir.display())
            );
            report.say_all([
                String::new(),
                format!("Nothing on the hosts was changed. Next: {status}"),
            ]);
        }
        Ok(())
    }

    /// Keeps the directory's options, its CA keys and its snapshots. All that it held before goes
    /// to `backups/`.
    fn refresh(&self, report: &mut Report) -> Result<bool, Failure> {
        let NewDirectory {
            cluster_spec,
            dry_run,
            context,
            ..
        } = &self.directory;
        let host = &*context.host;
        let directory = DirectoryHandle::open(host, &cluster_spec.dir)?;
        let lock = if *dry_run {
            None
        } else {
            Some(Lock::acquire(&directory.path, LockMode::Refuse)?)
        };
        let (old, _) = ClusterDirectory::salvage(host, &directory);
        if let Some(closed) = &old.known.closed {
            let message = format!(
                "a repair is half done, and member {} listens on another port for it",
                closed.name
            );
            return Err(change::OUT_OF_ORDER
                .finding(
                    message,
                    "run that repair again, with --undo to roll it back",
                )
                .into());
        }
        let mut cluster_dir = cluster_spec.empty_cluster_dir(context.now)?;
        cluster_dir.options = old.options.clone();
        report.accept(self.lay_out(&mut cluster_dir, &report.policy)?)?;
        refuse_other_cluster(&old, &cluster_dir)?;
        cluster_dir.inherit(&old);
        if !self.directory.complete(&mut cluster_dir, report)? {
            return Ok(false);
        }

        let before = old.files()?;
        let after = cluster_dir.files()?;
        let differences = FileChange::between(&old, &cluster_dir, &cluster_dir.member_names());
        report.say_all(differences.iter().flat_map(FileChange::lines));
        report.set("files", &differences);
        let is_settled = Journal::read(host, &directory.path)
            .is_ok_and(|last| last.is_none_or(|last| last.finished));
        if is_settled && !cluster_dir.differs_from(&before)? {
            // What the directory has seen of the cluster is brought up to date all the same.
            if let Some(lock) = &lock {
                host.write(
                    &host.compare(&cluster_dir.plan_writes(&before)?, context.now)?,
                    lock.directory(),
                )?;
            }
            report.say("The directory matches the members.");
            list_members(&cluster_dir, report);
            return Ok(false);
        }
        let backup = host.unused_path(
            &directory
                .path
                .join("backups")
                .join(text::stamp(context.now)),
            "",
        )?;
        let aside = |path: &PathBuf| {
            path.strip_prefix(&directory.path)
                .map_or_else(|_| path.clone(), |inside| backup.join(inside))
        };
        let mut batch = private_batch_of(
            before
                .iter()
                .map(|(path, text)| (aside(path), text.clone()))
                .collect(),
        );
        batch.0.extend(cluster_dir.plan_writes(&before)?.0);
        let changes = host.compare(&batch, context.now)?;

        // A half-done step ends with its journal. A CA's certificate goes after its key, which
        // cannot be read without it.
        let mut dropped: Vec<_> = before
            .keys()
            .filter(|path| !after.contains_key(*path))
            .cloned()
            .collect();
        dropped.push(Journal::path(&directory.path));
        dropped.extend(
            old.shadow_copies()
                .into_iter()
                .filter(|path| cluster_dir.shadow_copies().contains(path)),
        );
        dropped.sort_by_key(|path| {
            path.starts_with(directory.path.join("ca"))
                && path.extension().is_some_and(|end| end == "crt")
        });
        if lock.is_some() {
            for path in &dropped {
                host.rename_if_present(path, &aside(path))?;
            }
        }
        apply(&changes, lock.as_ref(), context, report)?;
        if lock.is_some() {
            cluster_dir.write_git_ignore(host)?;
            History::of(&directory.path, host)?.record("adopt --refresh", Outcome::Done, &[])?;
        }
        list_members(&cluster_dir, report);
        Ok(lock.is_some())
    }
}

/// Returns the name and the peer URL of each member that the directory has, if it exists. A host
/// may run several clusters, and these say which one is meant.
fn known_members(
    NewDirectory {
        cluster_spec,
        context,
        ..
    }: &NewDirectory,
) -> Result<Vec<(String, Endpoint)>, Finding> {
    let Some(directory) = DirectoryHandle::open_if_present(&*context.host, &cluster_spec.dir)?
    else {
        return Ok(Vec::new());
    };
    let (old, _) = ClusterDirectory::salvage(&*context.host, &directory);
    Ok(old
        .members
        .iter()
        .map(|member| (member.name().to_string(), member.address.peer.clone()))
        .collect())
}

fn reachable_host(members: &[(String, Endpoint)], hosts: &SshHosts) -> Result<String, Finding> {
    let mut failure = general::USAGE.finding(
        "--ssh names no host, and the directory has no member to start from",
        "name the host of one member, as in --ssh 10.0.0.11",
    );
    for (name, peer_url) in members {
        match hosts.reach(name, &peer_url.host.to_string()) {
            Ok(ssh) => return Ok(ssh.destination().to_owned()),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

fn refuse_other_cluster(old: &ClusterDirectory, new: &ClusterDirectory) -> Result<(), Finding> {
    if old.members.is_empty() || new.is_same_cluster(old) {
        return Ok(());
    }
    let peers = |cluster_dir: &ClusterDirectory| {
        text::list(
            cluster_dir
                .members
                .iter()
                .map(|member| member.address.peer.authority()),
        )
    };
    let message = format!(
        "the members at {} are not this directory's cluster, which is at {}",
        peers(new),
        peers(old)
    );
    Err(change::DIRECTORY_CONFLICT.finding(
        message,
        "name a host or the files of that cluster; for another cluster, adopt into an empty \
         directory",
    ))
}

impl MemberSource for Adopt {
    fn command(&self) -> &'static str {
        "adopt"
    }

    fn lay_out(
        &self,
        cluster_dir: &mut ClusterDirectory,
        policy: &Policy,
    ) -> Result<Vec<Finding>, Finding> {
        let findings = adopt::lay_out(cluster_dir, &self.members, policy);
        if let Some(state) = &self.state {
            staleness::note(cluster_dir, state);
        }
        Ok(findings)
    }

    fn missing_from(&self, cluster_dir: &ClusterDirectory) -> Option<String> {
        self.members
            .iter()
            .map(|member| member.config.label())
            .find(|name| cluster_dir.member(name).is_none())
    }

    /// An adoption installs nothing. Each later step checks the files that it installs.
    fn check(&self, _cluster_dir: &ClusterDirectory) -> Result<Vec<Finding>, Finding> {
        Ok(Vec::new())
    }

    /// The repair of an expired CA needs a cluster directory, so that must not stop an adoption.
    fn expired_ca(&self) -> Severity {
        Severity::Warning
    }
}
