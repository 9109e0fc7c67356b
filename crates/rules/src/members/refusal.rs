//! The finding for a setting with which etcd refuses to start.

use member_config::Settings;
use report::{Code, Finding, Fix};

pub(super) fn refuse(
    code: &'static Code,
    settings: &Settings,
    flag: &str,
    predicate: &str,
    fix: impl Into<Fix>,
) -> Finding {
    code.finding(message(REFUSES, settings, flag, predicate), fix)
        .at(settings.place(flag))
}

pub(super) const REFUSES: &str = "etcd refuses to start";

pub(super) fn message(
    consequence: &str,
    settings: &Settings,
    flag: &str,
    predicate: &str,
) -> String {
    format!("{consequence}: {} {predicate}", settings.spell(flag))
}
