//! Reports the names that etcd does not know.

use report::Severity;
use report::codes::member;

use super::EtcdRelease;
use super::catalog::{Flag, Successor, ValueKind};
use super::effective::{Origin, shown};
use crate::effective::ForeignSetting;
use crate::gatherer::Gatherer;

pub(super) fn may_be_new(name: &str, release: EtcdRelease) -> bool {
    release.is_newer_than_known() && Flag::named(name).is_none()
}

pub(super) fn flag_name(variable: &str) -> String {
    variable
        .get("ETCD_".len()..)
        .unwrap_or_default()
        .to_ascii_lowercase()
        .replace('_', "-")
}

impl Gatherer<'_> {
    /// Returns those that another release has.
    pub(super) fn check_strays(&mut self) -> Vec<ForeignSetting> {
        let mut foreign = Vec::new();
        for (written, value, origin) in std::mem::take(&mut self.strays) {
            let name = if origin == Origin::Variable {
                flag_name(&written)
            } else {
                written.clone()
            };
            let release = self.release;
            let meant = self.release.meant_by(&name);
            let other_release = Flag::named(&name).filter(|flag| !flag.is_in(release));
            if origin == Origin::Variable && meant.is_none() && other_release.is_none() {
                continue;
            }
            if may_be_new(&name, release) {
                let message = format!(
                    "{} does not exist in etcd {}, and may be new in {release}",
                    shown(&written),
                    release.nearest_known()
                );
                let finding =
                    member::SETTING_UNKNOWN.finding(message, "look for it in etcd --help");
                self.report(finding.at(&value.location).with_severity(Severity::Warning));
                continue;
            }
            let (code, predicate) = match other_release {
                Some(flag) if flag.last < release => (
                    &member::SETTING_REMOVED,
                    format!("was removed after etcd {}", flag.last),
                ),
                Some(flag) => (
                    &member::SETTING_UNKNOWN,
                    format!("is not in etcd {release}: it was added in {}", flag.first),
                ),
                None => (
                    &member::SETTING_UNKNOWN,
                    format!("does not exist in etcd {release}"),
                ),
            };
            let is_needed = meant.is_some_and(|flag| !self.has(flag));
            let fix = match (meant, release.successor(&name)) {
                (_, Some(Successor::Gate(gate))) => {
                    format!(
                        "set the gate {gate} in {} instead",
                        origin.spell("feature-gates")
                    )
                }
                (Some(flag), _) if is_needed => format!("write {}", origin.spell(flag.name)),
                (Some(flag), _) => format!(
                    "remove it; the setting that etcd reads is {}",
                    origin.spell(flag.name)
                ),
                _ if name == "debug" => format!("set {} to debug", origin.spell("log-level")),
                _ => "remove it, or name the release that you run with --etcd-version".to_owned(),
            };
            let message = match origin {
                Origin::Flag => format!(
                    "--{} {predicate}, so etcd refuses to start",
                    shown(&written)
                ),
                _ => format!("{} {predicate}, and is ignored", shown(&written)),
            };
            // Where the release is a guess, the member may well run the one that reads this
            // setting.
            let is_supported = |flag: &Flag| {
                EtcdRelease::SUPPORTED
                    .iter()
                    .any(|release| flag.is_in(*release))
            };
            let may_be_read =
                self.launch.release.is_none() && other_release.is_some_and(is_supported);
            let severity = if origin == Origin::Flag || (is_needed && !may_be_read) {
                Severity::Error
            } else if other_release.is_some() && ["false", "off"].contains(&value.text.as_str()) {
                // The sample files of earlier releases have such switches, and off is what etcd
                // does without them.
                Severity::Note
            } else {
                Severity::Warning
            };
            let is_secret = other_release
                .or(meant)
                .is_some_and(|flag| flag.kind == ValueKind::Secret);
            let place = if is_secret {
                value.location.source().whole()
            } else {
                value.location.clone()
            };
            self.report(
                code.finding(message, fix)
                    .at(&place)
                    .with_severity(severity),
            );
            if let Some(flag) = meant
                && is_needed
                && self.is_fixed_view()
            {
                self.set(flag, value, origin);
            }
            foreign.extend(other_release.map(|flag| ForeignSetting {
                flag,
                origin,
                location: place,
            }));
        }
        foreign
    }
}
