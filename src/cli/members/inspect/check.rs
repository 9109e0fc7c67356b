//! `members check`

use std::collections::BTreeMap;

use serde::Serialize;

use super::Files;
use crate::cli::common::{Common, Scope};
use crate::members::checks;
use crate::members::settings::{Form, MemberConfig, Origin, Settings, shown};
use crate::report::{Report, table};

/// The defaults that are worth showing.
const MAIN_FLAGS: [&str; 11] = [
    "name",
    "data-dir",
    "listen-client-urls",
    "advertise-client-urls",
    "listen-peer-urls",
    "initial-advertise-peer-urls",
    "initial-cluster",
    "initial-cluster-state",
    "initial-cluster-token",
    "heartbeat-interval",
    "election-timeout",
];

/// Check etcd members' settings, their certificates, and the running members against both
///
/// Each file is read as the program that really reads it would. Give several members' files to check them against each
/// other. Nothing is changed.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members check /etc/etcd/etcd.env
  kubeadm-etcd members check /etc/systemd/system/etcd.service --offline --show-effective
  kubeadm-etcd members check hosts/*/etcd.env --config-only -o junit")]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Print the settings that etcd really gets, each with its origin
    #[arg(long)]
    show_effective: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    name: Option<String>,
    file: String,
    form: Form,
    etcd_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    effective: Option<BTreeMap<&'static str, Effective>>,
}

#[derive(Serialize)]
struct Effective {
    /// None if the files do not tell.
    value: Option<String>,
    origin: Origin,
    place: Option<String>,
}

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) {
    arguments.files.paths.iter().for_each(|path| report.input(path.display().to_string()));
    let context = arguments.scope.context(common);
    let members = checks::check(&arguments.files.paths, arguments.files.options(), &context, report).await;
    let summary = |member: &MemberConfig| Summary {
        name: member.effective.name().map(|name| shown(&name)),
        file: member.path.display().to_string(),
        form: member.form,
        etcd_version: member.effective.release.to_string(),
        effective: arguments.show_effective.then(|| effective(&member.effective)),
    };
    let summaries: Vec<_> = members.iter().map(summary).collect();
    for (index, (member, summary)) in members.iter().zip(&summaries).enumerate() {
        let Some(effective) = &summary.effective else { continue };
        let row = |(flag, Effective { value, origin, place }): (&&str, &Effective)| {
            let origin =
                place.as_ref().map_or("default".to_owned(), |place| format!("{} at {place}", origin.spell(flag)));
            [(*flag).to_owned(), value.clone().unwrap_or_else(|| "(not known from the files)".to_owned()), origin]
        };
        report.say_all((index > 0).then_some(""));
        report.say(format!("{}, read as {} for etcd {}:", member.home, member.form, summary.etcd_version));
        report.say_all(table(["SETTING", "VALUE", "ORIGIN"], &effective.iter().map(row).collect::<Vec<_>>()));
    }
    report.set("members", summaries);
}

fn effective(settings: &Settings) -> BTreeMap<&'static str, Effective> {
    let describe = |flag| {
        let given = settings.get(flag);
        let value = settings
            .text(flag)
            .map(|text| given.filter(|given| given.text == text).map_or_else(|| shown(&text), |given| given.shown()));
        let (origin, place) =
            given.map_or((Origin::Default, None), |given| (given.origin, Some(given.location.to_string())));
        (flag, Effective { value, origin, place })
    };
    MAIN_FLAGS.into_iter().chain(settings.given().map(|setting| setting.flag.name)).map(describe).collect()
}
