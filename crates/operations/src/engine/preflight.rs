//! Runs the rules of `members check` on the very files that a step is about to install.

use std::path::Path;

use host::files::FileMode;
use host::{Context, Depth, Memory};
use jiff::Timestamp;
use member_config::{EtcdRelease, Side};
use observe::members::{Members, PlannedMember};
use report::codes::{cert, change, member};
use report::{Command, Finding, Fix, Location, Policy, Severity};

use crate::cluster_dir::{ClusterDirectory, DirectoryError, MemberFiles};
use crate::runtime::FileRole;

/// These are the members that a step installs.
#[derive(Clone, Copy, Default)]
pub struct Installation<'a> {
    pub members: &'a [String],
    /// This tells whether they start without data, so that etcd reads their `initial-` settings.
    pub starts_empty: bool,
}

/// Returns the release of a member by its name, where that is known. Members differ during an
/// upgrade.
pub type ReleaseOf<'a> = dyn Fn(&str) -> Option<EtcdRelease> + 'a;

/// Returns the errors that concern the installed members. The states between two steps would raise
/// warnings that are no news, such as a port that still takes http.
pub fn errors(
    cluster_dir: &ClusterDirectory,
    installation: Installation,
    release: &ReleaseOf,
    now: Timestamp,
) -> Result<Vec<Finding>, Finding> {
    let installed: Vec<_> = installation
        .members
        .iter()
        .filter_map(|name| cluster_dir.member(name))
        .collect();
    let is_mutual = |finding: &Finding| {
        [
            &member::PEER_REJECTED,
            &member::DUPLICATE,
            &member::PORT_CONFLICT,
        ]
        .iter()
        .any(|code| finding.is(code))
    };
    let is_theirs = |place: &Location| {
        installed.iter().any(|member| {
            Path::new(place.file()).starts_with(cluster_dir.member_directory(member.name()))
        })
    };
    let mut errors: Vec<_> = installed
        .iter()
        .filter_map(|member| forced_new_cluster(member))
        .collect();
    let found = check(cluster_dir, installation, release, now)?
        .into_iter()
        .filter(Finding::is_error);
    errors.extend(
        found.filter(|finding| {
            is_mutual(finding) || finding.location.as_ref().is_none_or(is_theirs)
        }),
    );
    Ok(errors)
}

/// Returns the warnings that an edit brings.
pub fn new_warnings(
    before: &ClusterDirectory,
    after: &ClusterDirectory,
    release: Option<EtcdRelease>,
    now: Timestamp,
) -> Result<Vec<Finding>, Finding> {
    let mut seen = check(before, Installation::default(), &|_| release, now)?;
    let mut new = Vec::new();
    for finding in check(after, Installation::default(), &|_| release, now)? {
        let is_seen = seen
            .iter()
            .any(|earlier| earlier.is(finding.code) && earlier.message == finding.message);
        if finding.severity == Severity::Warning && !is_seen {
            seen.push(finding.clone());
            new.push(finding);
        }
    }
    Ok(new)
}

/// The flag is often left over from a recovery by hand. It does no harm until the member's next
/// start.
fn forced_new_cluster(member: &MemberFiles) -> Option<Finding> {
    let settings = &member.settings.config().effective;
    if settings.is_on("force-new-cluster") != Some(true) {
        return None;
    }
    let message = format!(
        "member {} has force-new-cluster on, so a start would remove every other member",
        member.name()
    );
    let fix = Fix::run(Command::change("restart --unset force-new-cluster"))
        + "; if the cluster is down, remove the setting on the host, and run members adopt --refresh";
    Some(
        change::HOST_UNFIT
            .finding(message, fix)
            .at(settings.place("force-new-cluster"))
            .fatal(),
    )
}

fn check(
    cluster_dir: &ClusterDirectory,
    installation: Installation,
    release: &ReleaseOf,
    now: Timestamp,
) -> Result<Vec<Finding>, Finding> {
    let mut planned = Vec::new();
    let mut only_on_hosts = Vec::new();
    for member in &cluster_dir.members {
        let context = Context::in_memory(host_with_files_of(member, cluster_dir), now);
        let mut files = member.settings.files().clone();
        files.release = release(member.name()).or(files.release);
        files.paths = files
            .paths
            .iter()
            .map(|path| context.host.resolve(path))
            .collect();
        let config = files
            .read_on(&context)
            .map_err(|source| DirectoryError::NotEditable {
                member: member.name().to_string(),
                source,
            })?;
        only_on_hosts
            .extend(unmanaged_flags(member).map(|flag| config.intended.place(flag).to_string()));
        let is_installed = installation
            .members
            .iter()
            .any(|name| *name == **member.name());
        planned.push(PlannedMember {
            config,
            context,
            has_data: !(is_installed && installation.starts_empty),
        });
    }
    let mut found = rules::members::check(
        &Members::planned(&planned),
        Depth::Offline,
        &Policy::default(),
        now,
    )
    .list;

    let place = |finding: &Finding| finding.location.as_ref().map(ToString::to_string);
    found.retain(|finding| {
        !finding.is(&cert::FILE_MISSING)
            || place(finding).is_none_or(|it| !only_on_hosts.contains(&it))
    });
    // A slip that costs a running member only some tuning is a warning there, and is still not
    // written into a new file.
    for slip in planned
        .iter()
        .flat_map(|member| &member.config.findings)
        .filter(|slip| slip.is_error())
    {
        for finding in found
            .iter_mut()
            .filter(|finding| finding.is(slip.code) && place(finding) == place(slip))
        {
            finding.severity = Severity::Error;
        }
    }
    Ok(found)
}

/// Returns the member's host as it will be. Each file lies at its copy's path, so that a finding
/// names a file here.
fn host_with_files_of(member: &MemberFiles, cluster_dir: &ClusterDirectory) -> Memory {
    let directory = cluster_dir.member_directory(member.name());
    let mut tls_files = cluster_dir.deployment(member).files;
    tls_files.retain(|file| file.role != FileRole::Settings);
    let settings = member.settings.files();
    let paths = settings
        .texts
        .keys()
        .chain(tls_files.iter().map(|file| &file.path));
    let copies = paths
        .map(|path| (path.clone(), member.copy_of(path, &directory)))
        .collect();

    let host = settings.in_memory(Memory {
        copies,
        ..Memory::default()
    });
    for file in tls_files {
        host.put(
            member.copy_of(&file.path, &directory),
            file.content,
            FileMode::Private,
        );
    }
    host
}

/// Returns the settings that name a file of which the cluster directory has no copy, such as a
/// revocation list.
fn unmanaged_flags(member: &MemberFiles) -> impl Iterator<Item = &'static str> {
    let is_managed = |side: Side, flag: &str| {
        flag != side.flags().revocations && member.tls_path(flag).is_some()
    };
    let flags = Side::BOTH.into_iter().flat_map(|side| {
        side.flags()
            .files()
            .into_iter()
            .map(move |flag| (side, flag))
    });
    flags
        .filter(move |(side, flag)| member.settings.get(flag).is_some() && !is_managed(*side, flag))
        .map(|(_, flag)| flag)
}
