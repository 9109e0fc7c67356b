//! From one release of etcd to the next: whether the path is supported, and what becomes of each
//! setting.

use std::collections::BTreeMap;

use kubeadm_config::kubeadm::KubernetesRelease;
use member_config::{EtcdRelease, Flag, Successor, parse_bool};
use report::codes::{change, etcd};
use report::{Command, Finding, Fix, Severity};
use text::Version;

/// These are a member's settings, by their flags' names.
pub type Values = BTreeMap<String, String>;

/// This is what every member must run before it goes to the next minor release.
const LEAST_PATCHES: [Version; 2] = [Version::new(3, 5, 32), Version::new(3, 6, 11)];

pub fn check_path(name: &str, from: Version, to: Version, settings: &Values) -> Option<Finding> {
    let refusal = |predicate: String, fix: Fix| {
        Some(
            change::UPGRADE_PATH
                .finding(format!("member {name} runs etcd {from}, {predicate}"), fix),
        )
    };
    let old = EtcdRelease::of(from);
    let new = EtcdRelease::of(to);
    let least = LEAST_PATCHES
        .into_iter()
        .find(|least| EtcdRelease::of(*least) == old && from < *least && new > old);
    let is_on = |flag: &str| settings.get(flag).and_then(|value| parse_bool(value)) == Some(true);
    let forbid_v2 = Command::change("restart --unset enable-v2 --set v2-deprecation=write-only");
    if to < from {
        return refusal(
            format!("and {to} is older"),
            "name a later release; kubeadm-etcd members upgrade --undo rolls the last upgrade back"
                .into(),
        )
        .map(Finding::fatal);
    } else if to.major != from.major || to.minor > from.minor.saturating_add(1) {
        let next = format!("{}.{}", from.major, from.minor.saturating_add(1));
        let fix = format!("upgrade to the latest {next} first").into();
        return refusal(
            format!("and etcd upgrades one minor release at a time, not to {new}"),
            fix,
        )
        .map(Finding::fatal);
    } else if let Some(least) = least {
        return refusal(
            format!("and {new} needs {least} or later first"),
            format!("upgrade to the latest {old} first").into(),
        );
    } else if old != EtcdRelease::V3_5 || new == old {
        return None;
    }
    match settings.get("v2-deprecation") {
        _ if is_on("enable-v2") || settings.contains_key("experimental-enable-v2v3") => refusal(
            format!("and serves the v2 API, which {new} lacks"),
            Fix::from("move its clients to v3, delete its keys, and run ") + forbid_v2,
        ),
        Some(stage) if stage != "not-yet" => None,
        _ => refusal(
            format!("and {new} will not start on any v2 data that it may hold"),
            Fix::by("to find out while 3.5 still runs", forbid_v2),
        )
        .map(|finding| finding.with_severity(Severity::Warning)),
    }
}

pub fn check_auth(from: Version, to: Version) -> Option<Finding> {
    let message = "etcd's auth is on, and a rolling upgrade from 3.4 to 3.5 is then not supported";
    let fix = "run etcdctl auth disable, upgrade, and run etcdctl auth enable";
    (EtcdRelease::of(from) == EtcdRelease::V3_4 && EtcdRelease::of(to) == EtcdRelease::V3_5)
        .then(|| change::UPGRADE_PATH.finding(message, fix))
}

/// Checks the version against the least that kubeadm supports. Only `kubeadm init` refuses less.
pub fn check_floor(version: Version, kubernetes: KubernetesRelease) -> Option<Finding> {
    let least = kubernetes.least_etcd();
    let message =
        format!("the kubeadm of {kubernetes} does not support an external etcd {version}");
    (version < least).then(|| {
        etcd::VERSION
            .finding(message, format!("use etcd {least} or later"))
            .with_severity(Severity::Warning)
    })
}

/// Returns the same settings as this release spells them, and without those that it lacks.
pub fn rewritten(settings: &Values, to: EtcdRelease) -> Values {
    let mut kept = Values::new();
    let mut renamed = Values::new();
    let mut gates = Vec::new();
    for (name, value) in settings {
        let is_there = Flag::named(name).is_none_or(|flag| flag.is_in(to));
        let mut rename =
            |new: &str, value: &str| drop(renamed.insert(new.to_owned(), value.to_owned()));
        match (name.as_str(), to.successor(name)) {
            (_, Some(Successor::Flag(flag))) => rename(flag.name, value),
            (_, Some(Successor::Gate(gate))) => {
                gates.extend(parse_bool(value).map(|is_on| (gate, is_on)))
            }
            ("logger", _) if value == "capnslog" && to > EtcdRelease::V3_4 => {}
            _ if is_there => drop(kept.insert(name.clone(), value.clone())),
            ("debug", _) if parse_bool(value) == Some(true) => rename("log-level", "debug"),
            ("log-output", _) => rename("log-outputs", value),
            _ => {}
        }
    }
    for (gate, is_on) in gates {
        let list = kept.entry("feature-gates".to_owned()).or_default();
        if !list
            .split(',')
            .any(|item| item.split('=').next() == Some(gate))
        {
            *list += &format!("{}{gate}={is_on}", if list.is_empty() { "" } else { "," });
        }
    }
    // What is written under the new name already wins.
    renamed.into_iter().chain(kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Values {
        text.split_whitespace()
            .filter_map(|word| word.split_once('='))
            .map(|(a, b)| (a.into(), b.into()))
            .collect()
    }

    #[test]
    fn paths() {
        let no_v2 = "v2-deprecation=write-only";
        for (from, to, settings, expected) in [
            ("3.4.16", "3.5.30", "enable-v2=true", ""),
            ("3.5.9", "3.5.30", "", ""),
            ("3.5.30", "3.5.30", "", ""),
            ("3.5.30", "3.5.9", "", "error is older"),
            ("3.6.1", "3.5.32", "", "error is older"),
            ("3.4.37", "3.6.5", "", "error one minor release at a time"),
            ("3.5.32", "4.6.0", "", "error one minor release at a time"),
            ("3.5.31", "3.6.5", no_v2, "error needs 3.5.32 or later"),
            ("3.5.32", "3.6.5", no_v2, ""),
            ("3.5.32", "3.6.5", "", "warning any v2 data"),
            (
                "3.5.32",
                "3.6.5",
                "v2-deprecation=not-yet enable-v2=false",
                "warning any v2 data",
            ),
            (
                "3.5.32",
                "3.6.5",
                "enable-v2=true",
                "error serves the v2 API",
            ),
            (
                "3.5.32",
                "3.6.5",
                "experimental-enable-v2v3=/v2",
                "error serves the v2 API",
            ),
            ("3.6.10", "3.7.0", "", "error needs 3.6.11 or later"),
            ("3.6.11", "3.7.0", "", ""),
        ] {
            let found = check_path(
                "a",
                from.parse().unwrap(),
                to.parse().unwrap(),
                &values(settings),
            );
            let fits = |finding: &Finding| {
                let (severity, text) = expected.split_once(' ').unwrap_or(("none", ""));
                finding.severity.name() == severity && finding.message.contains(text)
            };
            assert!(
                found.as_ref().map_or(expected.is_empty(), fits),
                "{from} to {to}: {found:?}"
            );
        }
    }

    #[test]
    fn settings_under_their_new_names() {
        for (to, before, after) in [
            (
                "3.4",
                "debug=true logger=capnslog",
                "debug=true logger=capnslog",
            ),
            (
                "3.5",
                "debug=true log-output=stderr logger=capnslog name=a",
                "log-level=debug log-outputs=stderr name=a",
            ),
            (
                "3.5",
                "debug=false log-package-levels=a=DEBUG logger=zap",
                "logger=zap",
            ),
            ("3.5", "debug=true log-level=warn", "log-level=warn"),
            (
                "3.5",
                "experimental-backend-bbolt-freelist-type=map",
                "backend-bbolt-freelist-type=map",
            ),
            (
                "3.5",
                "experimental-initial-corrupt-check=true",
                "experimental-initial-corrupt-check=true",
            ),
            (
                "3.6",
                "experimental-initial-corrupt-check=true \
                 experimental-watch-progress-notify-interval=5s",
                "feature-gates=InitialCorruptCheck=true watch-progress-notify-interval=5s",
            ),
            (
                "3.6",
                "enable-v2=false proxy=off proxy-read-timeout=0 snapshot-count=7",
                "snapshot-count=7",
            ),
            (
                "3.7",
                "feature-gates=LeaseCheckpointPersist=true experimental-enable-lease-checkpoint=1 \
                 discovery=x",
                "feature-gates=LeaseCheckpointPersist=true,LeaseCheckpoint=true",
            ),
            (
                "3.7",
                "feature-gates=CompactHashCheck=false experimental-compact-hash-check-enabled=true",
                "feature-gates=CompactHashCheck=false",
            ),
            (
                "3.7",
                "experimental-warning-unary-request-duration=1s",
                "warning-unary-request-duration=1s",
            ),
        ] {
            let to = to.parse().unwrap();
            assert_eq!(rewritten(&values(before), to), values(after), "{before}");
            assert_eq!(rewritten(&values(after), to), values(after), "{after}");
        }
    }
}
