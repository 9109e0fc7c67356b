//! The rules of `members check` and `members endpoints`.

mod access;
mod addresses;
mod agreement;
mod certificates;
pub mod client_urls;
mod conflicts;
mod data;
mod dropped_lines;
mod isolation;
mod listeners;
mod peers;
mod refusal;
mod running;
mod security;
mod stale;
mod start;
mod startup_errors;
mod values;

use host::Depth;
use jiff::Timestamp;
use member_config::Form;
use member_config::Starter;
use observe::members::{MemberHost, Members};
use report::codes::member;
use report::{Finding, Findings, Policy};

/// A fault in the files explains a member that is down, unless the policy allows it.
pub fn check(members: &Members, depth: Depth, policy: &Policy, now: Timestamp) -> Findings {
    let mut found = depth.skips(Depth::Offline, "certificates, keys and their owners");
    found.add(depth.skips(Depth::Live, "the running members"));
    let each =
        |rule: &dyn Fn(&MemberHost) -> Findings| members.all().map(rule).collect::<Findings>();
    found.add(each(&|member| dropped_lines::of_reading(member).into()));
    found.add(each(&check_settings));
    found.add(each(&|member| member.unchecked.clone()));
    found.add(members.names.unchecked());
    if depth >= Depth::Offline {
        found.add(each(&|member| certificates::check(member, now)));
        found.add(each(&access::check));
    }
    found.add(each(&|member| data::check(member).into()));
    let clusters: Vec<Vec<_>> = members
        .groups
        .iter()
        .map(|group| group.members.iter().collect())
        .collect();
    found.add(agreement::separate(&clusters));
    for cluster in &clusters {
        found.add(agreement::check(cluster));
        if depth >= Depth::Offline {
            found.add(peers::check(cluster, &members.names, now));
        }
    }
    let has_cause = |found: &Findings| {
        found
            .list
            .iter()
            .any(|it| stops_members(it) && !policy.allows(it))
    };
    let is_explained = has_cause(&found);
    let mut with_own_cause = Vec::new();
    for member in members.all() {
        let mut own = start::check(member, &members.names);
        own.add(start::fatal_log_line(
            member,
            is_explained || has_cause(&own),
        ));
        with_own_cause.extend(has_cause(&own).then_some(member));
        found.add(own);
    }
    if !with_own_cause.is_empty() {
        found.list.sort_by_key(|finding| !stops_members(finding));
    }
    let has_own_cause = |member: &MemberHost| {
        with_own_cause
            .iter()
            .any(|other| std::ptr::eq(*other, member))
    };
    let of_group = |group| running::check_beside(group, is_explained, &has_own_cause, now);
    found.add(members.groups.iter().map(of_group).collect::<Findings>());
    found
}

fn check_settings(member: &MemberHost) -> Findings {
    let config = &member.config;
    let settings = member.settings();
    if settings.is_v2_proxy() {
        return Findings::skipped(
            format!("the settings of {}", member.label),
            "it is a v2 proxy, not a member",
        );
    }
    let rules = |settings| {
        [
            startup_errors::refusals(settings, member.may_have_data()),
            addresses::check(settings, member),
            security::check(settings),
        ]
        .concat()
    };
    let mut found = Findings::from(dropped_lines::mark_latent(
        rules(settings),
        &rules(&config.effective),
    ));
    if config.form == Form::ConfigFile
        && config.unread.is_empty()
        && config.findings.is_empty()
        && settings.given().next().is_none()
    {
        let message = format!(
            "{} sets nothing, so etcd starts alone with its defaults",
            config.home
        );
        found.add(
            member::PARTIAL
                .finding(
                    message,
                    "remove the # before the settings that it should have",
                )
                .at(settings.place("name")),
        );
    }
    let is_seen = config.execution.starter != Starter::Unknown;
    if is_seen && !found.has_error() && !config.findings.iter().any(Finding::is_error) {
        found.add(Findings::passed(format!(
            "the settings of {}, read as {} for etcd {}",
            member.label, config.form, settings.release
        )));
    }
    for reason in &config.unread {
        found.add(Findings::skipped(
            format!("the settings that {} does not state", config.home),
            reason,
        ));
    }
    let unknown: Vec<_> = settings
        .given()
        .filter(|setting| !setting.is_known)
        .collect();
    if !unknown.is_empty() {
        let names = text::list(
            unknown
                .iter()
                .map(|setting| setting.origin.spell(setting.flag.name)),
        );
        found.add(Findings::skipped(
            format!("{names} of {}", member.label),
            "the files do not give the final value",
        ));
    }
    found
}

/// Tells whether a finding would account for a member that is down or cut off.
fn stops_members(finding: &Finding) -> bool {
    let harmless = [
        &member::ETCDCTL_ENDPOINTS,
        &member::DATA_VOLUME,
        &member::SETTING_REMOVED,
    ];
    finding.is_error() && !harmless.iter().any(|code| finding.is(code))
}

pub use agreement::with_chosen;
