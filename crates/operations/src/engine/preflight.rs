//! Runs the rules of `members check` on files that are not written yet.

use std::path::Path;

use jiff::Timestamp;

use host::files::FileMode;
use host::{Context, Memory};
use member_config::{EtcdRelease, ReadOptions, Side, read_all};
use observe::members::{Members, Names};
use report::codes::member;
use report::{Finding, Location, Policy, Severity};

use crate::site::{ENV_FILE, Site, batch_of};

/// The errors that concern the named members. The states between two steps would raise warnings that are no news,
/// such as a port that still takes http.
pub fn errors(
    site: &Site,
    names: &[String],
    release: Option<EtcdRelease>,
    now: Timestamp,
) -> Result<Vec<Finding>, Finding> {
    let concerned: Vec<_> =
        names.iter().filter_map(|name| Some(site.member_folder(site.member(name)?.name()))).collect();
    if concerned.is_empty() {
        return Ok(Vec::new());
    }
    let mut errors = judge(site, release, now)?;
    errors.retain(Finding::is_error);
    let is_mutual = |finding: &Finding| {
        [&member::PEER_REJECTED, &member::DUPLICATE, &member::PORT_CONFLICT].iter().any(|code| finding.is(code))
    };
    let is_theirs = |place: &Location| concerned.iter().any(|folder| Path::new(place.file()).starts_with(folder));
    errors.retain(|finding| is_mutual(finding) || finding.location.as_ref().is_none_or(is_theirs));
    Ok(errors)
}

/// The warnings that an edit brings.
pub fn new_warnings(
    before: &Site,
    after: &Site,
    release: Option<EtcdRelease>,
    now: Timestamp,
) -> Result<Vec<Finding>, Finding> {
    let (mut seen, mut new) = (judge(before, release, now)?, Vec::new());
    for finding in judge(after, release, now)?.into_iter().filter(|finding| finding.severity == Severity::Warning) {
        if seen.iter().all(|earlier| earlier.message != finding.message) {
            seen.push(finding.clone());
            new.push(finding);
        }
    }
    Ok(new)
}

fn judge(site: &Site, release: Option<EtcdRelease>, now: Timestamp) -> Result<Vec<Finding>, Finding> {
    let (host, mut env_files) = (Memory::with(&batch_of(site.files()?), None), Vec::new());
    for member in &site.members {
        let folder = site.member_folder(member.name());
        // A revocation list is on the member's host alone, so an empty one stands in, there and among the copies.
        for list in Side::BOTH.into_iter().filter_map(|side| member.env.get(side.flags().revocations)).map(Path::new) {
            for path in list.file_name().map(|name| folder.join("pki").join(name)).into_iter().chain([list.to_owned()])
            {
                host.put(path, [], FileMode::Public);
            }
        }
        env_files.push(folder.join(ENV_FILE));
    }
    let context = Context::in_memory(host, now);
    let (configs, mut found) = read_all(&env_files, ReadOptions { shell: false, release }, &context);
    let members = Members::read(&configs, Names::read(&context), &context);
    // A slip that would cost a running member only some tuning is still not written into a new file.
    let slips: Vec<_> = configs.iter().flat_map(|config| &config.findings).filter(|it| it.is_error()).collect();
    let weigh = |finding: Finding| match slips.iter().any(|slip| finding.message.starts_with(&slip.message)) {
        true => finding.with_severity(Severity::Error),
        false => finding,
    };
    found.extend(rules::members::judge(&members, context.depth, &Policy::default(), now).list.into_iter().map(weigh));
    Ok(found)
}
