//! Runs `members check` on files that are not written yet.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::Contents;
use super::member::ENV_FILE;
use super::pem_files::is_key;
use crate::codes::{cert, member};
use crate::context::{Context, Depth};
use crate::files::{Batch, Lock, Mode, Patience, Root};
use crate::members::checks;
use crate::members::settings::{self, Release};
use crate::pki::{self, IssueError};
use crate::report::{Finding, Location, Report, Source};

/// The errors that `members check --offline` finds with some members. The states between two steps would raise
/// warnings that are no news, such as a port that still takes http.
pub async fn errors(
    after: &Contents,
    concerns: impl Fn(&str) -> bool,
    release: Option<Release>,
) -> Result<Vec<Finding>, Finding> {
    let concerned = after.members.iter().filter(|member| concerns(member.name()));
    let concerned: Vec<_> = concerned.map(|member| after.member_folder(member.name())).collect();
    if concerned.is_empty() {
        return Ok(Vec::new());
    }
    let name = format!("kubeadm-etcd-check-{}", hex::encode(pki::random_bytes::<8>().map_err(IssueError::from)?));
    let scratch = Lock::acquire(&std::env::temp_dir().join(name), Patience::Refuse)?;
    let findings = check_copy(after, release, &scratch).await;
    let findings = findings.map(|findings| {
        findings.into_iter().map(|finding| relocate(finding, scratch.folder(), &after.path)).collect::<Vec<_>>()
    });
    scratch.remove_folder();

    let is_mutual = |finding: &Finding| {
        [&member::PEER_REJECTED, &member::DUPLICATE, &member::PORT_CONFLICT].iter().any(|code| finding.is(code))
    };
    let is_theirs = |place: &Location| concerned.iter().any(|folder| Path::new(place.file()).starts_with(folder));
    // A revocation list is on the member's host alone.
    let was_not_copied = |finding: &Finding| {
        finding.is(&cert::FILE_MISSING)
            && ["KEY_FILE ", "CRL_FILE "].iter().any(|setting| finding.message.contains(setting))
    };
    let errors = findings?.into_iter().filter(|finding| finding.is_error() && !was_not_copied(finding));
    Ok(errors.filter(|finding| is_mutual(finding) || finding.location.as_ref().is_none_or(is_theirs)).collect())
}

/// The keys stay out of the copy. That each belongs to its certificate was checked when the folder was read.
async fn check_copy(contents: &Contents, release: Option<Release>, scratch: &Lock) -> Result<Vec<Finding>, Finding> {
    let (mut batch, mut env_files) = (Batch::default(), Vec::new());
    for member in &contents.members {
        let folder = super::member::folder(scratch.folder(), member.name());
        let public = member.files(&folder).into_iter().filter(|(path, _)| !is_key(path));
        for (path, text) in public {
            batch.write(path, text, Mode::Private);
        }
        env_files.push(folder.join(ENV_FILE));
    }
    batch.commit(scratch)?;
    // Under this root the paths in the settings lead nowhere, so the copies beside each file are taken.
    let root = Root::new(Some(scratch.folder().join("host")));
    let context = Context { root, depth: Depth::Offline, timeout: Duration::ZERO, now: Timestamp::now() };
    let mut report = Report::default();
    checks::check(&env_files, settings::Options { shell: false, release }, &context, &mut report).await;
    Ok(report.findings().to_vec())
}

/// Makes a finding about the copy speak of the cluster folder.
fn relocate(finding: Finding, from: &Path, to: &Path) -> Finding {
    let (from, to) = (from.display().to_string(), to.display().to_string());
    let moved = |text: &str| text.replace(&format!("{from}/host"), "").replace(&from, &to);
    let location = finding.location.as_ref().map(|place| {
        let source = Source::new(moved(place.file()), place.source().text());
        place.bytes().map_or_else(|| source.whole(), |bytes| source.locate(bytes))
    });
    Finding { message: moved(&finding.message), fix: moved(&finding.fix), location, ..finding }
}
