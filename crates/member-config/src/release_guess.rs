//! Guesses the release from the settings, where neither the files nor the user name it.

use report::codes::member;
use report::{Finding, Severity};

use crate::effective::{ForeignSetting, Origin, Settings};
use crate::release::EtcdRelease;

pub struct ReleaseGuess {
    pub release: EtcdRelease,
    pub reason: Finding,
}

impl ReleaseGuess {
    /// Returns the nearest release that has every setting, where the release of `settings` lacks
    /// one.
    pub fn from_settings(settings: &Settings) -> Option<Self> {
        // Sample files keep the variables of old releases, and etcd ignores those. So only an old
        // flag is evidence.
        let is_evidence =
            |it: &&ForeignSetting| it.origin == Origin::Flag || it.flag.first > settings.release;
        let evidence: Vec<_> = settings.foreign.iter().filter(is_evidence).collect();
        let first = evidence.first()?;
        let flags = settings
            .given()
            .filter(|setting| setting.origin == Origin::Flag)
            .map(|setting| setting.flag);
        let needed: Vec<_> = flags.chain(evidence.iter().map(|it| it.flag)).collect();
        let release = EtcdRelease::NEIGHBOURS
            .into_iter()
            .find(|release| needed.iter().all(|flag| flag.is_in(*release)))?;

        let name = first.origin.spell(first.flag.name);
        let effect = if first.origin == Origin::Flag {
            "refuse to start"
        } else {
            "ignore it"
        };
        let checked = format!("releases {effect}, so the settings are checked for {release}");
        let fix = "name the release that you run with --etcd-version";
        let reason = if release < settings.release {
            let message = format!(
                "{name} was removed after etcd {}: later {checked}",
                first.flag.last
            );
            member::SETTING_REMOVED
                .finding(message, fix)
                .with_severity(Severity::Warning)
        } else {
            let message = format!(
                "{name} was added in etcd {}: earlier {checked}",
                first.flag.first
            );
            member::SETTING_UNKNOWN
                .finding(message, fix)
                .with_severity(Severity::Note)
        };
        Some(Self {
            release,
            reason: reason.at(&first.location),
        })
    }
}
