//! `members bootstrap`, and the writing of a new cluster folder, which `adopt` shares.

use jiff::Timestamp;
use serde_json::json;

use host::Context;
use host::files::{Lock, LockMode};
use operations::engine::preflight;
use operations::runtime::{OverSsh, Runtime, Visit};
use operations::site::bootstrap::NewCluster;
use operations::site::{Blueprint, FileSet, Folder, Layout, MemberSpec, Site};
use report::codes::{cert, change};
use report::{Finding, Location, Policy, Report, Severity, Verb};
use rules::certificates::judge_ca;
use text::shell;

use super::signing::{Round, Signing};
use crate::commands::apply;

type Judged = Result<Vec<Finding>, Finding>;

pub struct NewFolder {
    pub blueprint: Blueprint,
    pub dry_run: bool,
    pub signing: Signing,
    pub context: Context,
}

impl NewFolder {
    /// With `hosts`, they are looked at before anything is written. True if the folder was written.
    pub fn bootstrap(
        &self,
        cluster: &NewCluster,
        hosts: Option<&OverSsh>,
        report: &mut Report,
    ) -> Result<bool, Finding> {
        MemberSpec::check_distinct(cluster.members)?;
        let missing = |site: &Site| {
            let is_there =
                |spec: &&MemberSpec| site.member(&spec.name).is_some_and(|member| spec.describes(&member.address));
            cluster.members.iter().find(|spec| !is_there(spec)).map(ToString::to_string)
        };
        let lay_out = |site: &mut Site, _: &Policy| cluster.lay_out(site, self.context.now).map(|()| Vec::new());
        let vet = |site: &Site| {
            let visits: Vec<_> = site.members.iter().map(|member| (site.deployment(member), Visit::Install)).collect();
            let obstacles = hosts.map_or(Vec::new(), |hosts| hosts.inspect(&visits));
            let names = Vec::from_iter(cluster.members.iter().map(|spec| spec.name.to_string()));
            // A program may have signed since this run began.
            preflight::errors(site, &names, None, Timestamp::now()).map(|errors| [errors, obstacles].concat())
        };
        let site = self.make(missing, (lay_out, vet), Severity::Error, report)?;
        report.say_all(site.iter().filter(|_| hosts.is_none()).flat_map(next_steps));
        Ok(site.is_some())
    }

    /// Fills an empty folder by `lay_out` and has `vet` judge it, or keeps one that exists unless a member is `missing` from it. Returns what
    /// the folder holds, if it was written. `expiry` is what an expired CA counts as.
    pub(super) fn make(
        &self,
        missing: impl Fn(&Site) -> Option<String>,
        (lay_out, vet): (impl FnOnce(&mut Site, &Policy) -> Judged, impl FnOnce(&Site) -> Judged),
        expiry: Severity,
        report: &mut Report,
    ) -> Result<Option<Site>, Finding> {
        let (blueprint, host, now) = (&self.blueprint, &*self.context.host, self.context.now);
        let lock = (!self.dry_run).then(|| Lock::acquire(&blueprint.dir, LockMode::Refuse)).transpose()?;
        let (mut site, mut before) = (blueprint.empty_site(now)?, FileSet::new());
        if let Some(folder) = Folder::open_if_present(host, &blueprint.dir)? {
            site = Site::read(host, &folder)?;
            before = site.files()?;
            let missing = missing(&site);
            report.add(blueprint.reuse(&mut site, missing)?);
        } else {
            report.add(lay_out(&mut site, &report.policy)?);
        }
        let weigh = |found: Finding| if found.is(&cert::EXPIRED) { found.with_severity(expiry) } else { found };
        report
            .add(Vec::from_iter(site.ca.iter().flat_map(|ca| judge_ca(&ca.certificate, &ca.location, now)).map(weigh)));
        if report.failed() {
            return Ok(None);
        }
        let known = site.known.clone();
        if !self.complete(&mut site, report)? {
            return Ok(None);
        }
        if before.is_empty() {
            report.add(vet(&site)?);
        } else {
            site.known = known;
        }
        if report.failed() {
            return Ok(None);
        }
        let (changes, after) = (host.compare(&site.plan_writes(&before)?, now)?, site.files()?);
        if let Some(path) = changes.replaced().find(|_| before.is_empty()) {
            let message = format!("{} exists, in a folder that is not a cluster folder", path.display());
            let fix = "name an empty folder; to use a CA of your own, pass --ca-cert and --ca-key";
            return Err(change::FOLDER_CONFLICT.finding(message, fix).at(&Location::of_file(path)));
        }
        report.act(
            before
                .iter()
                .filter(|(path, text)| after.get(*path) == Some(text))
                .map(|(path, _)| Verb::Reused.of(path.display())),
            false,
        );
        apply(&changes, lock.as_ref(), &self.context, report)?;
        if lock.is_some() {
            self.signing.clear(&site, host)?;
        }
        list_members(&site, report);
        Ok(lock.map(|_| site))
    }

    /// Makes whatever file the folder lacks. False while a certificate is not to be had.
    pub(super) fn complete(&self, site: &mut Site, report: &mut Report) -> Result<bool, Finding> {
        let (host, now) = (&*self.context.host, self.context.now);
        site.signatures = self.signing.begin(host)?;
        if let Some(signatures) = &site.signatures {
            self.blueprint.complete(&mut site.clone(), now)?;
            let round = Round { signatures, host, validity_hours: site.options.validity_hours, dry_run: self.dry_run };
            if !self.signing.obtain(&round, Timestamp::now, report)? {
                return Ok(false);
            }
            signatures.seal();
        }
        self.blueprint.complete(site, now).map(|()| true)
    }
}

/// Prints the members, and sets them in the JSON report.
pub(super) fn list_members(site: &Site, report: &mut Report) {
    let rows = site.members.iter().map(|member| {
        let (address, placement) = (&member.address, &member.placement);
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
    let (dir, control_plane) = (shell(site.path.display()), site.control_plane_folder());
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
