//! What etcd really does with a file whose lines do not reach it as they were meant.

use std::collections::HashSet;

use member_config::{
    DEFAULT_CLIENT_URL, DEFAULT_PEER_URL, Setting, Settings, Side, ValueKind, shown,
};
use observe::members::MemberHost;
use report::codes::member;
use report::{Finding, Severity};

use super::startup_errors;

/// Returns the findings of the reading. The first that changes the settings also says what comes of
/// them all.
pub fn of_reading(member: &MemberHost) -> Vec<Finding> {
    let real = &member.config.effective;
    let meant = member.settings();
    let mut findings = member.config.findings.clone();
    let is_lost =
        |setting: &&Setting| real.text(setting.flag.name) != meant.text(setting.flag.name);
    let lost: Vec<_> = meant.given().filter(is_lost).collect();
    let shows_all_effects = member.config.unread.is_empty() && !member.config.is_never_started;
    if lost.is_empty() && shows_all_effects {
        for finding in findings
            .iter_mut()
            .filter(|finding| finding.is(&member::LINE_DROPPED))
        {
            finding.severity = Severity::Warning;
        }
    }
    let silent = [
        &member::LINE_DROPPED,
        &member::VALUE_MANGLED,
        &member::SETTING_IGNORED,
        &member::SETTING_UNKNOWN,
        &member::SETTING_REMOVED,
    ];
    let is_silent = |finding: &Finding| silent.iter().any(|code| finding.is(code));
    let is_tuning = !lost.is_empty() && !lost.iter().any(|setting| matters(setting, real, meant));
    if is_tuning
        && shows_all_effects
        && new_refusal(member).is_none()
        && findings.iter().all(|it| !it.is_error() || is_silent(it))
    {
        for finding in findings.iter_mut().filter(|finding| finding.is_error()) {
            finding.severity = Severity::Warning;
        }
    }
    // The other faults stop etcd, and say so themselves.
    if lost.is_empty()
        || real.has_unknown_flag
        || findings
            .iter()
            .any(|finding| finding.is_error() && !is_silent(finding))
    {
        return findings;
    }
    let is_cause = |finding: &Finding| finding.is_error() || finding.is(&member::LINE_DROPPED);
    let causes = findings
        .iter_mut()
        .filter(|finding| is_cause(finding) || (is_tuning && is_silent(finding)));
    if let Some(first) = causes.min_by_key(|finding| finding.severity) {
        first.message += &format!("; with the file as it is, {}", consequence(member, &lost));
    }
    findings
}

/// Tells whether the member is another, cannot be reached, lets others in or runs full without this
/// setting.
fn matters(setting: &Setting, real: &Settings, meant: &Settings) -> bool {
    const PARTS: [&str; 8] = [
        "initial-",
        "discovery",
        "-allowed-",
        "auto-tls",
        "quota",
        "proxy",
        "skip-",
        "force-",
    ];
    let name = setting.flag.name;
    match Side::BOTH
        .into_iter()
        .find(|side| side.flags().demands_certificate == name)
    {
        Some(side) => real.demands_certificate(side) != meant.demands_certificate(side),
        None if name == "listen-metrics-urls" || name.contains("corrupt") => false,
        None => {
            matches!(setting.flag.kind, ValueKind::Urls | ValueKind::Path)
                || name == "name"
                || PARTS.iter().any(|part| name.contains(part))
        }
    }
}

/// Returns what stops etcd with the file as it is, and would not once its typing is fixed.
fn new_refusal(member: &MemberHost) -> Option<Finding> {
    let refusals =
        |settings| startup_errors::refusals(settings, member.may_have_data()).into_iter();
    let anyway: HashSet<_> = refusals(member.settings())
        .map(|finding| finding.message)
        .collect();
    refusals(&member.config.effective)
        .find(|finding| finding.is_error() && !anyway.contains(&finding.message))
}

fn consequence(member: &MemberHost, lost: &[&Setting]) -> String {
    let real = &member.config.effective;
    let meant = member.settings();
    if let Some(refusal) = new_refusal(member) {
        return refusal.message;
    }
    let mut effects = Vec::new();
    let text = |flag| shown(&real.text(flag).unwrap_or("an unknown value".into()));
    if real.is_alone()
        && (!meant.is_alone() || real.name() != meant.name())
        && real.text("data-dir") != meant.text("data-dir")
    {
        let client = text("listen-client-urls");
        let peer = text("listen-peer-urls");
        let defaults = if (&*client, &*peer) == (DEFAULT_CLIENT_URL, DEFAULT_PEER_URL) {
            " with its defaults"
        } else {
            ""
        };
        effects.push(format!(
            "starts alone{defaults}, as \"{}\" on {client} and {peer}, with data in {}",
            text("name"),
            text("data-dir")
        ));
    } else if real.is_alone() && !meant.is_alone() && !member.may_have_data() {
        effects.push("starts alone, as a new cluster".to_owned());
    }
    let is_opened = |side: &Side| {
        real.demands_certificate(*side) == Some(false)
            && meant.demands_certificate(*side) == Some(true)
    };
    if effects.is_empty() {
        effects.extend(
            Side::BOTH
                .into_iter()
                .filter(is_opened)
                .map(|side| format!("runs with {side} certificate auth off, open to any caller")),
        );
    }
    if effects.is_empty() {
        let effect = |setting: &&Setting| match real.get(setting.flag.name) {
            Some(got) => format!("{} as {:?}", real.spell(setting.flag.name), got.shown()),
            None => format!("no {}", setting.origin.spell(setting.flag.name)),
        };
        effects.push(format!("gets {}", text::list(lost.iter().map(effect))));
    }
    format!("etcd {}", effects.join(" and "))
}

/// Says which faults of the fixed settings do not show yet.
pub fn mark_latent(mut fixed: Vec<Finding>, present: &[Finding]) -> Vec<Finding> {
    let key = |finding: &Finding| {
        (
            finding.code.name,
            finding.location.as_ref().map(ToString::to_string),
        )
    };
    let present: HashSet<_> = present.iter().map(key).collect();
    for finding in fixed
        .iter_mut()
        .filter(|finding| finding.severity != Severity::Note && !present.contains(&key(finding)))
    {
        finding
            .message
            .insert_str(0, "once the lines above are fixed: ");
    }
    fixed
}
