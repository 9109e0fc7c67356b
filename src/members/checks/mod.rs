//! The rules of `members check`, `members endpoints` and `members status`.

mod access;
mod addresses;
mod agreement;
mod certificates;
pub mod client_urls;
mod data;
pub mod health;
mod live;
mod network;
mod outcome;
mod peers;
mod pem_files;
mod running;
mod security;
mod stale;
mod values;

use std::cell::Cell;
use std::path::PathBuf;

use futures_util::future::join_all;

use super::settings::{self, MemberConfig, Options, Settings};
use crate::codes::member;
use crate::context::{Context, Depth};
use crate::report::{Finding, Report};
use network::{Locality, Names};
use pem_files::Pki;

/// A member's settings, and what this machine shows of it.
struct Subject<'a> {
    config: &'a MemberConfig,
    /// With the typing mended, so that one run names every fault.
    settings: &'a Settings,
    label: String,
    locality: Locality,
    /// With data in place, etcd ignores the `initial-` settings. The disk shows it, or later the running member.
    has_data: Cell<bool>,
    pki: Pki,
}

/// Judges the members of these files, as deep as the context allows, and returns them.
pub async fn check(paths: &[PathBuf], options: Options, context: &Context, report: &mut Report) -> Vec<MemberConfig> {
    let (members, refused) = settings::read_all(paths, options, context);
    refused.into_iter().for_each(|finding| report.stop(finding));
    if members.is_empty() {
        return members;
    }
    let mut names = Names::read(context);
    names.look_up(members.iter().flat_map(|config| network::hosts_of(&config.intended)), context).await;
    let mut subjects: Vec<_> = members.iter().map(|config| Subject::observe(config, &names, context)).collect();
    let reads_files = context.allows(Depth::Offline, "certificates, keys and their owners", report);
    if reads_files {
        pem_files::attach(&mut subjects, &names, context, report);
        names.look_up(subjects.iter().flat_map(peers::names_in_certificate), context).await;
    }
    let clusters = agreement::clusters(&subjects);
    let is_live = context.allows(Depth::Live, "the running members", report);
    let observe = |cluster| live::observe(cluster, context);
    let sightings = if is_live { join_all(clusters.iter().map(Vec::as_slice).map(observe)).await } else { Vec::new() };

    for running in sightings.iter().flat_map(|sighting| &sighting.members).filter(|running| running.entry().is_some()) {
        running.subject.has_data.set(true);
    }

    let mut findings = report.fork();
    subjects.iter().for_each(|subject| findings.add_all(outcome::of_reading(subject)));
    subjects.iter().for_each(|subject| judge_settings(subject, &mut findings));
    if reads_files {
        subjects.iter().for_each(|subject| certificates::judge(subject, context, &mut findings));
        subjects.iter().for_each(|subject| access::judge(subject, context, &mut findings));
    }
    subjects.iter().for_each(|subject| findings.add_all(data::judge(subject, context)));
    findings.add_all(agreement::separate(&clusters));
    for (index, cluster) in clusters.iter().enumerate() {
        let is_formed = sightings.get(index).is_some_and(live::Sighting::shows_one_cluster);
        agreement::judge(cluster, is_formed, &mut findings);
        if reads_files {
            peers::judge(cluster, &names, context, &mut findings);
        }
    }
    let is_explained = findings.findings().iter().any(stops_members);
    for sighting in &sightings {
        running::judge(sighting, is_explained, context, &mut findings);
    }
    report.merge(findings);
    members
}

impl<'a> Subject<'a> {
    fn observe(config: &'a MemberConfig, names: &Names, context: &Context) -> Self {
        let locality = Locality::of(config, names, context);
        let may_look = context.depth > Depth::ConfigOnly && locality != Locality::Elsewhere;
        let data = config.host_path("data-dir", &context.root).filter(|_| may_look);
        let has_data = data.is_some_and(|folder| folder.value.join("member/snap").exists());
        Self {
            config,
            settings: &config.intended,
            label: config.label(),
            locality,
            has_data: Cell::new(has_data),
            pki: Pki::default(),
        }
    }
}

fn judge_settings(subject: &Subject, report: &mut Report) {
    let rules = |settings| {
        let mut findings = values::refusals(settings, subject.has_data.get());
        findings.extend(addresses::judge(settings, subject));
        findings.extend(security::judge(settings));
        findings
    };
    let findings = outcome::mark_latent(rules(subject.settings), &rules(&subject.config.effective));
    if !findings.iter().chain(&subject.config.findings).any(Finding::is_error) {
        report.pass(format!(
            "the settings of {}, read as {} for etcd {}",
            subject.label, subject.config.form, subject.settings.release
        ));
    }
    report.add_all(findings);
    for reason in &subject.config.unread {
        report.skip(format!("the settings that {} does not spell out", subject.config.home), reason);
    }
    let unknown: Vec<_> = subject.settings.given().filter(|setting| !setting.is_known).collect();
    if !unknown.is_empty() {
        let names = crate::words::list(unknown.iter().map(|setting| setting.origin.spell(setting.flag.name)));
        report.skip(format!("{names} of {}", subject.label), "the files do not give the final value");
    }
}

/// Whether a finding would account for a member that is down or cut off.
fn stops_members(finding: &Finding) -> bool {
    let harmless = [&member::ETCDCTL_ENDPOINTS, &member::DATA_VOLUME, &member::SETTING_REMOVED];
    finding.is_error() && !harmless.iter().any(|code| finding.is(code))
}
