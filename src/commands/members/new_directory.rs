//! `members bootstrap`, and the writing of a new cluster directory, which `adopt` shares.

use host::Context;
use host::files::{Lock, LockMode};
use jiff::Timestamp;
use operations::cluster_dir::bootstrap::NewCluster;
use operations::cluster_dir::{
    ClusterDirectory, ClusterSpec, DirectoryHandle, FileSet, History, Layout, MemberFiles,
    MemberSpec, Outcome,
};
use operations::engine::preflight;
use operations::runtime::{HostOperation, OverSsh, Transport};
use report::codes::{cert, change};
use report::{Failure, Finding, Findings, Location, Policy, Report, Severity, Verb};
use rules::certificates::check_ca;
use serde_json::json;
use text::shell;

use super::signing::{Round, Signing};
use crate::commands::apply;

pub struct NewDirectory {
    pub cluster_spec: ClusterSpec,
    pub dry_run: bool,
    pub signing: Signing,
    pub context: Context,
}

/// This says where the members of a new cluster directory come from.
pub(super) trait MemberSource {
    /// Returns its name in the history.
    fn command(&self) -> &'static str;

    /// Fills an empty directory.
    fn lay_out(
        &self,
        cluster_dir: &mut ClusterDirectory,
        policy: &Policy,
    ) -> Result<Vec<Finding>, Finding>;

    /// Names a member that a directory from an earlier run lacks.
    fn missing_from(&self, cluster_dir: &ClusterDirectory) -> Option<String>;

    /// Checks a new directory before it is written.
    fn check(&self, cluster_dir: &ClusterDirectory) -> Result<Vec<Finding>, Finding>;

    /// Returns what an expired CA counts as.
    fn expired_ca(&self) -> Severity;
}

struct Bootstrap<'a> {
    cluster: &'a NewCluster<'a>,
    hosts: Option<&'a OverSsh<'a>>,
    now: Timestamp,
}

impl MemberSource for Bootstrap<'_> {
    fn command(&self) -> &'static str {
        "bootstrap"
    }

    fn lay_out(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _policy: &Policy,
    ) -> Result<Vec<Finding>, Finding> {
        self.cluster.lay_out(cluster_dir, self.now)?;
        Ok(Vec::new())
    }

    fn missing_from(&self, cluster_dir: &ClusterDirectory) -> Option<String> {
        let is_there = |spec: &&MemberSpec| {
            cluster_dir
                .member(&spec.name)
                .is_some_and(|member| spec.describes(&member.address))
        };
        self.cluster
            .members
            .iter()
            .find(|spec| !is_there(spec))
            .map(ToString::to_string)
    }

    fn check(&self, cluster_dir: &ClusterDirectory) -> Result<Vec<Finding>, Finding> {
        let installation = preflight::Installation {
            members: &cluster_dir.member_names(),
            starts_empty: true,
        };
        // A program may have signed since this run began, so the clock is read again.
        let mut findings =
            preflight::errors(cluster_dir, installation, &|_| None, Timestamp::now())?;
        if let Some(hosts) = self.hosts {
            let operations: Vec<_> = cluster_dir
                .members
                .iter()
                .map(|member| (cluster_dir.deployment(member), HostOperation::Install))
                .collect();
            findings.extend(hosts.inspect(&operations).into_iter().map(Finding::from));
        }
        Ok(findings)
    }

    fn expired_ca(&self) -> Severity {
        Severity::Error
    }
}

impl NewDirectory {
    /// With `hosts`, they are looked at before anything is written. Returns true if the directory
    /// was written.
    pub fn bootstrap(
        &self,
        cluster: &NewCluster,
        hosts: Option<&OverSsh>,
        report: &mut Report,
    ) -> Result<bool, Failure> {
        MemberSpec::check_distinct(cluster.members)?;
        let Some(cluster_dir) = self.make(
            &Bootstrap {
                cluster,
                hosts,
                now: self.context.now,
            },
            report,
        )?
        else {
            return Ok(false);
        };
        let config = cluster_dir
            .control_plane
            .config
            .as_deref()
            .unwrap_or_default();
        if self.cluster_spec.control_planes.len() > 1 && !config.contains("controlPlaneEndpoint") {
            let message = "kubeadm.yaml has no controlPlaneEndpoint, without which kubeadm joins no second control plane";
            let fix = "before prepare, add controlPlaneEndpoint to the first node's config: a name or address that leads to every API server";
            let file =
                Location::of_file(cluster_dir.control_plane_directory().join("kubeadm.yaml"));
            report.add(
                report::codes::config::NO_ENDPOINT
                    .finding(message, fix)
                    .at(&file)
                    .with_severity(Severity::Warning),
            );
        }
        if hosts.is_none() {
            report.say_all(next_steps(&cluster_dir));
        }
        Ok(true)
    }

    /// Fills an empty directory, or completes one from an earlier run. Returns what the directory
    /// holds, if it was written.
    pub(super) fn make(
        &self,
        source: &dyn MemberSource,
        report: &mut Report,
    ) -> Result<Option<ClusterDirectory>, Failure> {
        let cluster_spec = &self.cluster_spec;
        let host = &*self.context.host;
        let now = self.context.now;
        let lock = if self.dry_run {
            None
        } else {
            Some(Lock::acquire(&cluster_spec.dir, LockMode::Refuse)?)
        };

        let mut cluster_dir = cluster_spec.empty_cluster_dir(now)?;
        let mut before = FileSet::new();
        let mut found = Findings::default();
        if let Some(directory) = DirectoryHandle::open_if_present(host, &cluster_spec.dir)? {
            cluster_dir = ClusterDirectory::read(host, &directory)?;
            before = cluster_dir.files()?;
            let missing = source.missing_from(&cluster_dir);
            found.add(cluster_spec.reuse(&mut cluster_dir, missing)?);
        } else {
            found.add(source.lay_out(&mut cluster_dir, &report.policy)?);
        }
        for finding in cluster_dir
            .ca
            .iter()
            .flat_map(|ca| check_ca(&ca.certificate, &ca.location, now))
        {
            found.add(if finding.is(&cert::EXPIRED) {
                finding.with_severity(source.expired_ca())
            } else {
                finding
            });
        }
        report.accept(found)?;

        let known = cluster_dir.known.clone();
        if !self.complete(&mut cluster_dir, report)? {
            return Ok(None);
        }
        let is_new = before.is_empty();
        if is_new {
            report.accept(source.check(&cluster_dir)?)?;
        } else {
            cluster_dir.known = known;
        }

        let changes = host.compare(&cluster_dir.plan_writes(&before)?, now)?;
        if is_new && let Some(path) = changes.replaced().next() {
            let message = format!(
                "{} exists, in a directory that is not a cluster directory",
                path.display()
            );
            let fix =
                "name an empty directory; to use a CA of your own, pass --ca-cert and --ca-key";
            return Err(change::DIRECTORY_CONFLICT
                .finding(message, fix)
                .at(&Location::of_file(path))
                .into());
        }
        let after = cluster_dir.files()?;
        let unchanged = before
            .iter()
            .filter(|(path, text)| after.get(*path) == Some(text));
        report.act(
            unchanged.map(|(path, _)| Verb::Reused.of(path.display())),
            false,
        );
        if let Some(lock) = &lock {
            cluster_dir.options.make_private(lock)?;
        }
        apply(&changes, lock.as_ref(), &self.context, report)?;
        if lock.is_some() {
            self.signing.clear(&cluster_dir, host)?;
            cluster_dir.write_git_ignore(host)?;
            if is_new {
                History::of(&cluster_dir.path, host)?.record(
                    source.command(),
                    Outcome::Done,
                    &[],
                )?;
            }
        }
        list_members(&cluster_dir, report);
        Ok(lock.is_some().then_some(cluster_dir))
    }

    /// Makes whatever file the directory lacks. Returns false while a signature is awaited.
    pub(super) fn complete(
        &self,
        cluster_dir: &mut ClusterDirectory,
        report: &mut Report,
    ) -> Result<bool, Failure> {
        let host = &*self.context.host;
        let now = self.context.now;
        cluster_dir.signatures = self.signing.begin(host)?;
        if let Some(signatures) = &cluster_dir.signatures {
            self.cluster_spec.complete(&mut cluster_dir.clone(), now)?;
            let round = Round {
                signatures,
                host,
                validity_hours: cluster_dir.options.validity_hours,
                dry_run: self.dry_run,
            };
            if !self.signing.obtain(&round, Timestamp::now, report)? {
                return Ok(false);
            }
            signatures.seal();
        }
        self.cluster_spec.complete(cluster_dir, now)?;
        Ok(true)
    }
}

/// Prints the members, and sets them in the JSON report.
pub(super) fn list_members(cluster_dir: &ClusterDirectory, report: &mut Report) {
    let rows = cluster_dir.members.iter().map(|member| {
        let MemberFiles {
            address, placement, ..
        } = member;
        [
            placement.name.to_string(),
            address.client.to_string(),
            address.peer.to_string(),
            placement.install_dir.to_string(),
        ]
    });
    let rows: Vec<_> = rows.collect();
    report.say_all(report::table(
        ["MEMBER", "CLIENT URL", "PEER URL", "FILES GO TO"],
        &rows,
    ));
    let object = |row: [String; 4]| {
        let [name, client, peer, directory] = row;
        json!({"name": name, "clientURL": client, "peerURL": peer, "installDir": directory})
    };
    report.set("members", rows.into_iter().map(object).collect::<Vec<_>>());
}

fn next_steps(cluster_dir: &ClusterDirectory) -> Vec<String> {
    let dir = shell(cluster_dir.path.display());
    let control_plane = cluster_dir.control_plane_directory();
    let mut lines = vec![String::new()];
    if let Layout::Local { .. } = cluster_dir.options.layout {
        lines.push("Next, start the members:".to_owned());
        let env_files = cluster_dir
            .members
            .iter()
            .map(|member| cluster_dir.member_directory(member.name()).join("etcd.env"));
        lines.extend(
            env_files.map(|file| format!("  (set -a; . {}; exec etcd) &", shell(file.display()))),
        );
        lines.push(format!(
            "Then: kubeadm-etcd prepare --config {}",
            shell(control_plane.join("kubeadm.yaml").display())
        ));
        return lines;
    }
    lines.extend([
        "Next, run this again with --ssh --control-plane HOST, or do the same by hand:".to_owned(),
        format!(
            "  1. Copy what is in {dir}/members/NAME/ to each host, install its etcd.service, and \
             start them all."
        ),
        format!("  2. kubeadm-etcd members status --dir {dir}"),
        format!(
            "  3. Copy what is in {dir}/control-plane/pki/ to {} on the first control-plane node, \
             with kubeadm.yaml.",
            shell(cluster_dir.options.layout.certificates_dir())
        ),
        "  4. There: kubeadm-etcd prepare --config kubeadm.yaml".to_owned(),
        format!(
            "Keep {dir} safe and off those hosts: anyone who has its keys can read and change \
             the whole cluster."
        ),
    ]);
    lines
}
