//! `members bootstrap`, and the writing of a new cluster folder, which `adopt` shares.

use jiff::Timestamp;
use serde_json::json;

use host::Context;
use host::files::{Lock, LockMode};
use operations::engine::preflight;
use operations::site::bootstrap::NewCluster;
use operations::site::{Blueprint, FileSet, Folder, Layout, MemberSpec, Site};
use report::codes::{cert, change};
use report::{Finding, Location, Policy, Report, Severity, Verb};
use rules::certificates::judge_ca;
use text::shell;
use report::Failure;
use operations::runtime::{HostOperation, OverSsh, Transport};
use report::Findings;
use operations::site::MemberFiles;

use super::signing::{Round, Signing};
use crate::commands::apply;

pub struct NewFolder {
    pub blueprint: Blueprint,
    pub dry_run: bool,
    pub signing: Signing,
    pub context: Context,
}

/// Where the members of a new cluster folder come from.
pub(super) trait MemberSource {
    /// Fills an empty folder.
    fn lay_out(&self, site: &mut Site, policy: &Policy) -> Result<Vec<Finding>, Finding>;

    /// Names a member that a folder from an earlier run lacks.
    fn missing_from(&self, site: &Site) -> Option<String>;

    /// Checks a new folder before it is written.
    fn check(&self, site: &Site) -> Result<Vec<Finding>, Finding>;

    /// Returns what an expired CA counts as.
    fn expired_ca(&self) -> Severity;
}

struct Bootstrap<'a> {
    cluster: &'a NewCluster<'a>,
    hosts: Option<&'a OverSsh<'a>>,
    now: Timestamp,
}

impl MemberSource for Bootstrap<'_> {
    fn lay_out(&self, site: &mut Site, _policy: &Policy) -> Result<Vec<Finding>, Finding> {
        self.cluster.lay_out(site, self.now)?;
        Ok(Vec::new())
    }

    fn missing_from(&self, site: &Site) -> Option<String> {
        let is_there = |spec: &&MemberSpec| site.member(&spec.name).is_some_and(|member| spec.describes(&member.address));
        self.cluster.members.iter().find(|spec| !is_there(spec)).map(ToString::to_string)
    }

    fn check(&self, site: &Site) -> Result<Vec<Finding>, Finding> {
        let installation = preflight::Installation { members: &site.member_names(), starts_empty: true };
        // A program may have signed since this run began, so the clock is read again.
        let mut findings = preflight::errors(site, installation, None, Timestamp::now())?;
        if let Some(hosts) = self.hosts {
            let operations: Vec<_> = site.members.iter().map(|member| (site.deployment(member), HostOperation::Install)).collect();
            findings.extend(hosts.inspect(&operations).into_iter().map(Finding::from));
        }
        Ok(findings)
    }

    fn expired_ca(&self) -> Severity {
        Severity::Error
    }
}

impl NewFolder {
/// With `hosts`, they are looked at before anything is written. Returns true if the folder was written.
    pub fn bootstrap(&self, cluster: &NewCluster, hosts: Option<&OverSsh>, report: &mut Report) -> Result<bool, Failure> {
        MemberSpec::check_distinct(cluster.members)?;
        let Some(site) = self.make(&Bootstrap { cluster, hosts, now: self.context.now }, report)? else { return Ok(false) };
        if hosts.is_none() {
            report.say_all(next_steps(&site));
        }
        Ok(true)
    }

/// Fills an empty folder, or completes one from an earlier run. Returns what the folder holds, if it was written.
    pub(super) fn make(&self, source: &dyn MemberSource, report: &mut Report) -> Result<Option<Site>, Failure> {
        let blueprint = &self.blueprint;
        let host = &*self.context.host;
        let now = self.context.now;
        let lock = if self.dry_run { None } else { Some(Lock::acquire(&blueprint.dir, LockMode::Refuse)?) };

        let mut site = blueprint.empty_site(now)?;
        let mut before = FileSet::new();
        let mut found = Findings::default();
        if let Some(folder) = Folder::open_if_present(host, &blueprint.dir)? {
            site = Site::read(host, &folder)?;
            before = site.files()?;
            let missing = source.missing_from(&site);
            found.add(blueprint.reuse(&mut site, missing)?);
        } else {
            found.add(source.lay_out(&mut site, &report.policy)?);
        }
        for finding in site.ca.iter().flat_map(|ca| judge_ca(&ca.certificate, &ca.location, now)) {
            found.add(if finding.is(&cert::EXPIRED) { finding.with_severity(source.expired_ca()) } else { finding });
        }
        report.accept(found)?;

        let known = site.known.clone();
        if !self.complete(&mut site, report)? {
            return Ok(None);
        }
        let is_new = before.is_empty();
        if is_new {
            report.accept(source.check(&site)?)?;
        } else {
            site.known = known;
        }

        let changes = host.compare(&site.plan_writes(&before)?, now)?;
        if is_new && let Some(path) = changes.replaced().next() {
            let message = format!("{} exists, in a folder that is not a cluster folder", path.display());
            let fix = "name an empty folder; to use a CA of your own, pass --ca-cert and --ca-key";
            return Err(change::FOLDER_CONFLICT.finding(message, fix).at(&Location::of_file(path)).into());
        }
        let after = site.files()?;
        let unchanged = before.iter().filter(|(path, text)| after.get(*path) == Some(text));
        report.act(unchanged.map(|(path, _)| Verb::Reused.of(path.display())), false);
        // The members of an --in-place folder read their files here, and may run as another user.
        if let Some(lock) = &lock
            && is_new
            && !matches!(site.options.layout, Layout::Local { .. })
        {
            lock.make_new_folder_private()?;
        }
        apply(&changes, lock.as_ref(), &self.context, report)?;
        if lock.is_some() {
            self.signing.clear(&site, host)?;
        }
        list_members(&site, report);
        Ok(lock.is_some().then_some(site))
    }

    /// Makes whatever file the folder lacks. Returns false while a signature is awaited.
    pub(super) fn complete(&self, site: &mut Site, report: &mut Report) -> Result<bool, Failure> {
        let host = &*self.context.host;
let now = self.context.now;
        site.signatures = self.signing.begin(host)?;
        if let Some(signatures) = &site.signatures {
            self.blueprint.complete(&mut site.clone(), now)?;
            let round = Round { signatures, host, validity_hours: site.options.validity_hours, dry_run: self.dry_run };
            if !self.signing.obtain(&round, Timestamp::now, report)? {
                return Ok(false);
            }
            signatures.seal();
        }
        self.blueprint.complete(site, now)?;
Ok(true)
    }
}

/// Prints the members, and sets them in the JSON report.
pub(super) fn list_members(site: &Site, report: &mut Report) {
    let rows = site.members.iter().map(|member| {
        let MemberFiles { address, placement, .. } = member;
        [
            placement.name.to_string(),
            address.client.to_string(),
            address.peer.to_string(),
            placement.install_dir.to_string(),
        ]
    });
    let rows: Vec<_> = rows.collect();
    report.say_all(report::table(["MEMBER", "CLIENT URL", "PEER URL", "FILES GO TO"], &rows));
    let object = |row: [String; 4]| {
        let [name, client, peer, folder] = row;
        json!({"name": name, "clientURL": client, "peerURL": peer, "installDir": folder})
    };
    report.set("members", rows.into_iter().map(object).collect::<Vec<_>>());
}

fn next_steps(site: &Site) -> Vec<String> {
    let dir = shell(site.path.display());
let control_plane = site.control_plane_folder();
    let mut lines = vec![String::new()];
    if let Layout::Local { .. } = site.options.layout {
        lines.push("Next, start the members:".to_owned());
        let env_files = site.members.iter().map(|member| site.member_folder(member.name()).join("etcd.env"));
        lines.extend(env_files.map(|file| format!("  (set -a; . {}; exec etcd) &", shell(file.display()))));
        lines.push(format!(
            "Then: kubeadm-etcd prepare --config {}",
            shell(control_plane.join("kubeadm.yaml").display())
        ));
        return lines;
    }
    lines.extend([
        "Next, run this again with --ssh --control-plane HOST, or do the same by hand:".to_owned(),
        format!("  1. Copy what is in {dir}/members/NAME/ to each host, install its etcd.service, and start them all."),
        format!("  2. kubeadm-etcd members status --dir {dir}"),
        format!(
            "  3. Copy what is in {dir}/control-plane/pki/ to {} on the first control-plane node, with kubeadm.yaml.",
            shell(site.options.layout.certificates_dir())
        ),
        "  4. There: kubeadm-etcd prepare --config kubeadm.yaml".to_owned(),
        format!("Keep {dir} safe and off those hosts: whoever has its keys can read and change the whole cluster."),
    ]);
    lines
}
