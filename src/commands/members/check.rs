//! `members check`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use host::Context;
use host::Host;
use member_config::{
    Form, Installed, MemberConfig, Origin, ReadOptions, Reading, Settings, read_all, shown,
};
use observe::members::{Circumstances, MemberHost, Members, Remote, RemoteCluster};
use operations::cluster_dir::{ClusterDirectory, DirectoryHandle};
use report::Finding;
use report::codes::general;
use report::{Failure, Findings, Report, table};
use serde::Serialize;

/// These are the defaults that are worth showing.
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
    /// This is None if the files do not tell.
    value: Option<String>,
    origin: Origin,
    place: Option<String>,
}

/// Finds this host's member for a call that names no file, and says what it found.
pub fn own_files(context: &Context, report: &mut Report) -> Result<Vec<PathBuf>, Failure> {
    let Installed {
        files,
        unused,
        static_pod_directory,
    } = Installed::find(context)?;
    if files.is_empty() {
        let message = format!(
            "no file is given, and neither a systemd unit nor a static Pod in {} starts etcd",
            static_pod_directory.display()
        );
        return Err(general::USAGE
            .finding(
                message,
                "run this on an etcd host, or name the member's FILE",
            )
            .into());
    }
    let names: Vec<_> = files
        .iter()
        .map(|file| file.display().to_string())
        .collect();
    report.add(Findings::passed(format!("read {}", text::list(&names))));
    report.set("read", names);
    for unit in unused {
        report.add(Findings::skipped(
            unit.display().to_string(),
            "it is not enabled; name it to check it",
        ));
    }
    Ok(files)
}

pub async fn run(
    paths: &[PathBuf],
    options: ReadOptions,
    circumstances: Circumstances<'_>,
    show_effective: bool,
    context: &Context,
    report: &mut Report,
) -> Result<(), Failure> {
    for path in paths {
        report.input(path.display().to_string());
    }
    let Reading {
        mut members,
        refused,
    } = read_all(paths, options, context);
    report.add(refused);
    if circumstances.are_installed {
        report.add(take_out_copies(&mut members, &*context.host));
    }
    if circumstances.log.is_some() && members.len() > 1 {
        let message = format!(
            "--log is one member's log, and the files describe {}",
            members.len()
        );
        return Err(general::USAGE
            .finding(message, "name only that member's FILE")
            .into());
    }
    let mut seen = Members::observe(&members, context).await;
    seen.examine(circumstances, |_| context.clone()).await;
    check(&members, &seen, show_effective, context, report);
    Ok(())
}

/// Reports each member whose settings are not those that the operator has chosen.
pub fn against_directory(
    cluster: &RemoteCluster,
    dir: &Path,
    host: &dyn Host,
) -> Result<Vec<Finding>, Finding> {
    let (cluster_dir, _) = ClusterDirectory::salvage(host, &DirectoryHandle::open(host, dir)?);
    let compare = |config: &MemberConfig| {
        let chosen = cluster_dir
            .member(&config.effective.name()?)?
            .settings
            .config();
        rules::members::with_chosen(&config.effective, &chosen.effective)
    };
    Ok(cluster
        .hosts
        .iter()
        .flat_map(|host| &host.configs)
        .filter_map(compare)
        .collect())
}

pub async fn run_on_hosts(
    mut cluster: RemoteCluster,
    remote: Remote<'_>,
    show_effective: bool,
    context: &Context,
    report: &mut Report,
) {
    report.add(cluster.refused);
    for host in &mut cluster.hosts {
        let copies = take_out_copies(&mut host.configs, &host.ssh.labelled());
        report.add(Findings::from_iter(
            copies
                .into_iter()
                .map(|copy| copy.with_fix("move the copy out of that directory")),
        ));
    }
    let members: Vec<_> = cluster
        .hosts
        .iter()
        .flat_map(|host| host.configs.clone())
        .collect();
    for member in &members {
        report.input(member.path.display().to_string());
    }
    let mut seen = remote.observe(&cluster.hosts, context).await;
    let context_of = |member: &MemberHost| {
        let host = cluster.hosts.iter().find(|host| {
            host.configs
                .iter()
                .any(|config| config.path == member.config.path)
        });
        host.map_or_else(|| context.clone(), |host| remote.context(&host.ssh))
    };
    seen.examine(
        Circumstances {
            are_installed: true,
            log: None,
        },
        context_of,
    )
    .await;
    check(&members, &seen, show_effective, context, report);
}

/// A forgotten copy of a member's manifest is no second member.
fn take_out_copies(members: &mut Vec<MemberConfig>, host: &dyn Host) -> Vec<Finding> {
    let of_pods = members.iter().filter(|member| member.form == Form::Pod);
    let directories = text::distinct(of_pods.map(|member| member.path.with_file_name("")));
    let mut findings = Vec::new();
    for directory in directories {
        let pods = match observe::static_pods::list(&directory, host) {
            Ok(pods) => pods,
            Err(error) => {
                findings.push(error.into());
                continue;
            }
        };
        for (copy, finding) in rules::static_pods::copies(&pods) {
            members.retain(|member| member.path != copy.path);
            findings.push(finding);
        }
    }
    findings
}

fn check<'a>(
    members: &'a [MemberConfig],
    seen: &'a Members,
    show_effective: bool,
    context: &Context,
    report: &mut Report,
) {
    if !members.is_empty() {
        report.add(rules::members::check(
            seen,
            context.depth,
            &report.policy,
            context.now,
        ));
    }
    // A member that has told its release is shown as that release reads it.
    let as_seen = |read: &'a MemberConfig| {
        if !read.can_learn_release() {
            return read;
        }
        let mut configs = seen.all().map(|member| &member.config);
        configs
            .find(|config| config.path == read.path && config.label() == read.label())
            .unwrap_or(read)
    };
    let members: Vec<_> = members.iter().map(as_seen).collect();
    let summary = |member: &&MemberConfig| Summary {
        name: member.effective.name().map(|name| shown(&name)),
        file: member.path.display().to_string(),
        form: member.form,
        etcd_version: member.effective.release.to_string(),
        effective: show_effective.then(|| effective(&member.effective)),
    };
    let summaries: Vec<_> = members.iter().map(summary).collect();
    for (index, (member, summary)) in members.iter().zip(&summaries).enumerate() {
        let Some(effective) = &summary.effective else {
            continue;
        };
        let row = |(
            flag,
            Effective {
                value,
                origin,
                place,
            },
        ): (&&str, &Effective)| {
            let origin = place.as_ref().map_or("default".to_owned(), |place| {
                format!("{} at {place}", origin.spell(flag))
            });
            [
                (*flag).to_owned(),
                value
                    .clone()
                    .unwrap_or_else(|| "(not known from the files)".to_owned()),
                origin,
            ]
        };
        report.say_all((index > 0).then_some(""));
        report.say(format!(
            "{}, read as {} for etcd {}:",
            member.home, member.form, summary.etcd_version
        ));
        report.say_all(table(
            ["SETTING", "VALUE", "ORIGIN"],
            &effective.iter().map(row).collect::<Vec<_>>(),
        ));
    }
    report.set("members", summaries);
}

fn effective(settings: &Settings) -> BTreeMap<&'static str, Effective> {
    let describe = |flag| {
        let given = settings.get(flag);
        let value = settings.text(flag).map(|text| {
            given
                .filter(|given| given.text == text)
                .map_or_else(|| shown(&text), |given| given.shown())
        });
        let (origin, place) = given.map_or((Origin::Default, None), |given| {
            (given.origin, Some(given.location.to_string()))
        });
        (
            flag,
            Effective {
                value,
                origin,
                place,
            },
        )
    };
    MAIN_FLAGS
        .into_iter()
        .chain(settings.given().map(|setting| setting.flag.name))
        .map(describe)
        .collect()
}
